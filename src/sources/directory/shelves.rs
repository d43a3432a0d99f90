//! Where files go once they are in the ledger: `done/DATE/`, or `refused/` beside their reason.

use rowgate_adapters::transport::sync_folder;
use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::record::{Fingerprint, random_token};

/// How far a file server's clock may be ahead of ours.
const MAX_CLOCK_SKEW: Duration = Duration::from_mins(10);

pub(super) struct Shelves {
    inbox: PathBuf,
    most_bytes: usize,
}

/// What finds a file again. Spelt out, it is the family of the file's record.
pub(super) struct Filed {
    fingerprint: String,
    date: String,
    name: String,
}

impl Filed {
    pub fn today(name: &str, fingerprint: String) -> Self {
        // Its end, which leaves room for what is added.
        let name = name[name.ceil_char_boundary(name.len().saturating_sub(200))..].into();
        Self { fingerprint, date: jiff::Timestamp::now().strftime("%Y%m%d").to_string(), name }
    }

    pub fn parse(family: &str) -> Option<Self> {
        let [fingerprint, date, name] = family.splitn(3, ' ').map(String::from).collect::<Vec<_>>().try_into().ok()?;
        Some(Self { fingerprint, date, name })
    }

    /// Its own name, and the one that it takes when another file has that.
    fn places(&self, folder: &Path) -> [PathBuf; 2] {
        [folder.join(&self.name), folder.join(format!("{:.16}-{}", self.fingerprint, self.name))]
    }
}

impl fmt::Display for Filed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.fingerprint, self.date, self.name)
    }
}

impl Shelves {
    pub fn new(inbox: PathBuf, most_bytes: usize) -> Self {
        Self { inbox, most_bytes }
    }

    /// At most one byte more than a message may have, and how long ago it changed.
    pub fn read(&self, path: &Path) -> io::Result<(Vec<u8>, Duration)> {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        bytes.reserve((file.metadata()?.len() as usize).min(self.most_bytes) + 1);
        (&file).take((self.most_bytes as u64).saturating_add(1)).read_to_end(&mut bytes)?;
        // A time far in the future is no sign of a writer: a clock has been set back.
        let age = SystemTime::now().duration_since(file.metadata()?.modified()?);
        Ok((bytes, age.unwrap_or_else(|ahead| ahead.duration().saturating_sub(MAX_CLOCK_SKEW))))
    }

    pub fn put_away(&self, name: &str, filed: &Filed, reason: Option<&str>) -> io::Result<()> {
        let target = self.shelve(&self.inbox.join(name), filed, reason)?;
        // Its writer has put another in its place since we read it.
        if fingerprint(&self.read(&target)?.0) != filed.fingerprint {
            fs::rename(&target, self.inbox.join(format!("{:x}-{}", random_token() >> 32, filed.name)))?;
        }
        Ok(())
    }

    /// For a file whose record has failed. One that has been cleaned away is no fault.
    pub fn refuse(&self, filed: &Filed, reason: &str) -> io::Result<()> {
        match (self.find(filed, &self.done(filed)), self.find(filed, &self.refused())) {
            (Some(path), _) => self.shelve(&path, filed, Some(reason)).map(drop),
            // One that was refused as it was read has its reason, and the record's only adds its name.
            (None, Some(_)) if reason.starts_with(&format!("{}: ", filed.name)) => Ok(()),
            (None, Some(path)) => explain(&path, reason),
            (None, None) => Ok(()),
        }
    }

    /// For a file whose record has gone through after all.
    pub fn accept(&self, filed: &Filed) -> io::Result<()> {
        let Some(path) = self.find(filed, &self.refused()) else { return Ok(()) };
        fs::remove_file(path.with_added_extension("reason.txt")).ok();
        self.shelve(&path, filed, None).map(drop)
    }

    /// Moves a refused file back to the inbox, whatever it holds by now. `record_reason` tells it from its namesakes.
    pub fn take_back(&self, filed: &Filed, record_reason: &str) -> io::Result<bool> {
        let has_reason = |path: &PathBuf| {
            let reason = fs::read_to_string(path.with_added_extension("reason.txt"));
            path.exists() && reason.is_ok_and(|reason| record_reason.contains(&format!("{:.200}", reason.trim())))
        };
        let Some(path) = filed.places(&self.refused()).into_iter().rev().find(has_reason) else { return Ok(false) };
        fs::rename(&path, find_free_path(&self.inbox, &filed.name))?;
        fs::remove_file(path.with_added_extension("reason.txt")).map(|()| true)
    }

    /// Makes the moves of these files durable.
    pub fn sync<'a>(&self, files: impl Iterator<Item = &'a Filed>) -> io::Result<()> {
        let folders: BTreeSet<_> = files.map(|filed| self.done(filed)).collect();
        let all = folders.into_iter().chain([self.refused(), self.inbox.clone()]);
        all.filter(|folder| folder.exists()).try_for_each(|folder| sync_folder(&folder))
    }

    fn shelve(&self, from: &Path, filed: &Filed, reason: Option<&str>) -> io::Result<PathBuf> {
        let folder = if reason.is_some() { self.refused() } else { self.done(filed) };
        if !folder.exists() {
            fs::create_dir_all(&folder)?;
        }
        let [own, other] = filed.places(&folder);
        // Files that are too large are known only by their beginnings, so even the second name may be another's.
        let free = [own, other].into_iter().find(|place| !place.exists());
        let target = free.unwrap_or_else(|| folder.join(format!("{:x}-{}", random_token(), filed.name)));
        reason.iter().try_for_each(|reason| explain(&target, reason))?;
        fs::rename(from, &target).map(|()| target)
    }

    fn find(&self, filed: &Filed, folder: &Path) -> Option<PathBuf> {
        let is_it = |path: &PathBuf| self.read(path).is_ok_and(|(bytes, _)| fingerprint(&bytes) == filed.fingerprint);
        filed.places(folder).into_iter().rev().find(is_it)
    }

    fn done(&self, filed: &Filed) -> PathBuf {
        self.inbox.join("done").join(&filed.date)
    }

    fn refused(&self) -> PathBuf {
        self.inbox.join("refused")
    }
}

/// `name` in `directory`, after a random prefix if another file has it.
pub(super) fn find_free_path(directory: &Path, name: &str) -> PathBuf {
    let path = directory.join(name);
    if path.exists() { directory.join(format!("{:x}-{name}", random_token() >> 32)) } else { path }
}

fn explain(file: &Path, reason: &str) -> io::Result<()> {
    fs::write(file.with_added_extension("reason.txt"), format!("{reason}\n"))
}

/// A last line break may come late, and changes nothing.
pub(super) fn fingerprint(bytes: &[u8]) -> String {
    let end = bytes.iter().rposition(|byte| !byte.is_ascii_whitespace() && *byte != 0).map_or(0, |last| last + 1);
    Fingerprint::of_bytes(&[&bytes[..end]]).to_string()
}
