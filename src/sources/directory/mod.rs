//! The directory source: each XML file becomes one record.
//!
//! No part of an XML document is well-formed, so a file that parses is whole. One that does not
//! is left to its writer for as long as it keeps changing.

mod shelves;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, io};

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::budget::MemoryBudget;
use crate::engine::{Inlet, Source, Swept};
use crate::fields::Fields;
use crate::mapping::too_large;
use crate::record::NewRecord;
use crate::setting::{Limits, Located, Period};
use crate::store::Verdict;
use crate::{Error, Result, fail_point, xml};
use shelves::{Filed, Shelves, find_free_path, fingerprint};

/// How long a file that could not be moved is passed over, so that it holds up no others.
const SET_ASIDE: Duration = Duration::from_secs(60);

/// It leaves room for a prefix within a file system's 255 bytes.
const MAX_NAME_BYTES: usize = 200;

const BATCH_FILES: usize = 500;
const BATCH_BYTES: usize = 4 << 20;

/// `from = { type = "directory", … }`
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InboxSettings {
    /// Created if it is missing, with `done` and `refused` in it.
    path: Located,
    /// Default `xml`, in any letter case.
    extension: Option<String>,
    /// The pause between two sweeps. Default 500ms.
    every: Option<Period>,
    /// How long a malformed file must have lain unchanged to be refused. Default 60s.
    settle: Option<Period>,
}

impl InboxSettings {
    /// The same for two sources that would take each other's files.
    pub fn place(&self, base: &Path) -> String {
        let path = base.join(self.path.get_ref());
        let path = path.canonicalize().or_else(|_| std::path::absolute(&path)).unwrap_or(path);
        format!("{} {}", PathBuf::from_iter(path.components()).display(), self.extension().to_lowercase())
    }

    fn extension(&self) -> &str {
        self.extension.as_deref().unwrap_or("xml").trim_start_matches('.')
    }

    /// Puts the refused file of a failed record back in the inbox, since its writer may have finished it since.
    /// Returns false if the file is gone.
    pub fn take_back(&self, base: &Path, family: &str, reason: &str, limits: Limits) -> Result<bool> {
        let Some(filed) = Filed::parse(family) else { return Ok(false) };
        let shelves = Shelves::new(base.join(self.path.get_ref()), limits.message.0);
        shelves.take_back(&filed, reason).map_err(|error| Error::other(format!("{}: {error}", self.path)))
    }

    /// `base` is where a relative path starts.
    pub fn build(
        &self,
        base: &Path,
        amount: Option<&Located>,
        limits: Limits,
        budget: MemoryBudget,
    ) -> Result<Box<dyn Source>> {
        crate::template::check_no_placeholder(&self.path, "path", self.path.get_ref())?;
        let path = base.join(self.path.get_ref());
        fs::create_dir_all(path.join("done"))
            .map_err(|error| Error::setting(&self.path, format!("cannot create `{}`: {error}", self.path)))?;
        Ok(Box::new(Arc::new(Inbox {
            shelves: Shelves::new(path.clone(), limits.message.0),
            path,
            settings: self.clone(),
            amount: amount.map(Located::to_string),
            limits,
            budget,
            stuck: Mutex::default(),
        })))
    }
}

struct Inbox {
    path: PathBuf,
    shelves: Shelves,
    settings: InboxSettings,
    /// The field that fills AMT.
    amount: Option<String>,
    limits: Limits,
    budget: MemoryBudget,
    /// Files that could not be moved, with when and why.
    stuck: Mutex<HashMap<String, (Instant, String)>>,
}

/// A file that has been read.
struct Arrival {
    name: String,
    fingerprint: String,
    /// Its text and its amount, or why it is refused.
    content: Result<(String, rowgate_adapters::Value), String>,
}

impl Inbox {
    /// The name and size of each file, oldest first.
    fn list(&self) -> io::Result<Vec<(String, usize)>> {
        let (extension, mut files) = (self.settings.extension(), Vec::new());
        for entry in fs::read_dir(&self.path)? {
            let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
            let is_hidden = name.as_encoded_bytes().starts_with(b".");
            if is_hidden || !path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension)) {
                continue;
            }
            if let Some(metadata) = fs::metadata(path).ok().filter(fs::Metadata::is_file) {
                let name = name.into_string().unwrap_or_else(|name| self.rename_to_unicode(&name));
                files.push((metadata.modified().ok(), name, (metadata.len() as usize).min(self.limits.message.0)));
            }
        }
        files.sort();
        Ok(files.into_iter().map(|(_, name, size)| (name, size)).collect())
    }

    /// The ledger keeps names as text, so the bytes of one that is not UTF-8 are percent-encoded. Returns the new name.
    fn rename_to_unicode(&self, name: &OsStr) -> String {
        let encoded = percent_encoding::percent_encode(name.as_encoded_bytes(), percent_encoding::CONTROLS).to_string();
        let target = find_free_path(&self.path, &encoded[encoded.len().saturating_sub(MAX_NAME_BYTES)..]);
        let new_name = target.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if let Err(error) = fs::rename(self.path.join(name), target) {
            self.stuck().insert(new_name.clone(), (Instant::now(), error.to_string()));
        }
        new_name
    }

    /// `None` while it may still be being written.
    fn read(&self, name: &str) -> io::Result<Option<Arrival>> {
        if let Some((_, why)) = self.stuck().get(name) {
            return Err(io::Error::other(format!("it cannot be moved: {why}")));
        }
        let (bytes, age) = self.shelves.read(&self.path.join(name))?;
        let text = if bytes.len() > self.limits.message.0 {
            Err(too_large(self.limits.message.0))
        } else {
            xml::decode(&bytes)
        };
        let parsed = text.and_then(|text| {
            let fields = Fields::Xml(xml::parse(&text, self.limits)?);
            let amount = self.amount.as_ref().map_or(Ok(Default::default()), |field| fields.get(field));
            Ok((text, amount))
        });
        if parsed.is_err() && age < self.settings.settle.unwrap_or(Period::seconds(60)).0 {
            return Ok(None);
        }
        let content = parsed.and_then(|(text, amount)| Ok((text, amount?)));
        Ok(Some(Arrival { name: name.into(), fingerprint: fingerprint(&bytes), content }))
    }

    fn read_batch(&self, names: Vec<String>, swept: &mut Swept) -> Vec<Arrival> {
        let mut batch = Vec::new();
        for name in names {
            match self.read(&name) {
                Ok(Some(arrival)) => batch.push(arrival),
                Ok(None) => swept.left = true,
                Err(error) => (swept.left, swept.trouble) = (true, Some(format!("cannot take {name}: {error}"))),
            }
        }
        batch
    }

    /// Moves files that are safe in the ledger out of the way, each with the reason if it is refused.
    fn put_away(&self, files: &[(String, Filed, Option<String>)]) -> io::Result<()> {
        for (name, filed, reason) in files {
            let moved = self.shelves.put_away(name, filed, reason.as_deref());
            moved.inspect_err(|error| drop(self.stuck().insert(name.clone(), (Instant::now(), error.to_string()))))?;
            fail_point::reach("moved-file");
        }
        self.shelves.sync(files.iter().map(|(_, filed, _)| filed))
    }

    fn stuck(&self) -> MutexGuard<'_, HashMap<String, (Instant, String)>> {
        let mut stuck = self.stuck.lock().unwrap_or_else(PoisonError::into_inner);
        stuck.retain(|_, (since, _)| since.elapsed() < SET_ASIDE);
        stuck
    }

    fn trouble(&self, error: io::Error) -> Error {
        Error::other(format!("{}: {error}", self.path.display()))
    }
}

async fn blocking<T: Send + 'static>(
    inbox: &Arc<Inbox>,
    work: impl FnOnce(&Inbox) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let inbox = inbox.clone();
    tokio::task::spawn_blocking(move || work(&inbox).map_err(|error| inbox.trouble(error)))
        .await
        .map_err(Error::other)?
}

#[async_trait]
impl Source for Arc<Inbox> {
    fn every(&self) -> Duration {
        self.settings.every.map_or(Duration::from_millis(500), |every| every.0)
    }

    async fn sweep(&self, inlet: &Inlet) -> Result<Swept> {
        let (mut listed, mut swept) = (blocking(self, Inbox::list).await?.into_iter(), Swept::default());
        while listed.len() > 0 && !inlet.is_stopping() {
            let (mut names, mut batch_bytes) = (Vec::new(), 0);
            while names.len() < BATCH_FILES
                && batch_bytes < BATCH_BYTES
                && let Some((name, size)) = listed.next()
            {
                names.push(name);
                batch_bytes += size;
            }
            let _allotment = self.budget.reserve(batch_bytes).await;
            let arrivals;
            (arrivals, swept) = blocking(self, move |inbox| Ok((inbox.read_batch(names, &mut swept), swept))).await?;
            let (mut records, mut files) = (Vec::new(), Vec::new());
            for Arrival { name, fingerprint, content } in arrivals {
                let record = content.and_then(|(text, amount)| Ok(NewRecord::plain(text, inlet.amount(&amount)?)));
                let (witness, reason) = (Some(format!("{fingerprint} {name}")), record.as_ref().err().cloned());
                let filed = Filed::today(&name, fingerprint);
                records.push(NewRecord {
                    witness,
                    family: Some(filed.to_string()),
                    ..record.unwrap_or_else(|why| NewRecord::failed(format!("{name}: {why}"), String::new()))
                });
                files.push((name, filed, reason));
            }
            if !files.is_empty() {
                let unconfirmed = inlet.append_unconfirmed(records, &Default::default()).await?;
                blocking(self, move |inbox| inbox.put_away(&files)).await?;
                inlet.confirm(unconfirmed).await?;
            }
        }
        Ok(swept)
    }

    /// A file that is still there as it was will be read again.
    async fn committed(&self, witnesses: &[&str]) -> Result<Vec<bool>> {
        let witnesses: Vec<_> = witnesses.iter().map(|witness| witness.to_string()).collect();
        let is_gone = |inbox: &Inbox, witness: &str| {
            let (as_read, name) = witness.split_once(' ').unwrap_or_default();
            match inbox.shelves.read(&inbox.path.join(name)) {
                // The inbox itself may be what is missing.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    fs::metadata(inbox.path.join("done")).map(|_| true)
                }
                found => found.map(|(bytes, _)| fingerprint(&bytes) != as_read),
            }
        };
        blocking(self, move |inbox| witnesses.iter().map(|witness| is_gone(inbox, witness)).collect()).await
    }

    async fn reflect<'a>(&self, verdicts: &'a [Verdict]) -> Result<Vec<&'a Verdict>> {
        let news = verdicts.to_vec();
        let show = |inbox: &Inbox, verdict: &Verdict| match Filed::parse(&verdict.family) {
            Some(filed) if verdict.failed => {
                inbox.shelves.refuse(&filed, verdict.reason.as_deref().unwrap_or_default())
            }
            Some(filed) => inbox.shelves.accept(&filed),
            None => Ok(()),
        };
        blocking(self, move |inbox| news.iter().try_for_each(|verdict| show(inbox, verdict))).await?;
        Ok(verdicts.iter().collect())
    }
}
