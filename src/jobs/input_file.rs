//! A task's input file, by its content: a job neither goes on with a file that has changed, nor takes one twice.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use xxhash_rust::xxh3::Xxh3;

use super::settings::TaskSettings;
use super::{Context, JobSettings};
use crate::setting::Located;
use crate::store::JobClaim;
use crate::{Error, Result};

const BLOCK_BYTES: usize = 256 * 1024;
const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

/// Where a task's input files are, and which checks apply to them.
#[derive(Clone)]
pub(super) struct InputTracker {
    base: PathBuf,
    path: Located,
    refuses_repeats: bool,
}

/// A file as it was when it was hashed.
pub(super) struct InputFile {
    pub path: PathBuf,
    hash: String,
    version: (u64, Option<SystemTime>),
}

impl InputTracker {
    /// Returns `None` unless the task reads a file that the job does not write itself.
    pub fn new(task: &TaskSettings, job: &JobSettings, base: &Path) -> Option<Self> {
        let path = task.read.as_ref()?.get_path()?;
        if job.list_output_paths().any(|output| output == path) {
            return None;
        }
        Some(Self { base: base.into(), path: path.clone(), refuses_repeats: !job.allow_repeated_input })
    }

    /// Returns `None` for a file that is missing, or that can be read only once, such as a pipe.
    pub async fn hash_file(&self, context: &Context) -> Result<Option<InputFile>> {
        let path = context.path(&self.base, &self.path)?;
        if !path.is_file() {
            return Ok(None);
        }
        let hashing = move || match hash_content(&path) {
            Ok((version, hash)) => Ok(Some(InputFile { path, hash, version })),
            Err(error) => Err(Error::other(format!("cannot read {}: {error}", path.display()))),
        };
        tokio::task::spawn_blocking(hashing).await.map_err(Error::other)?
    }

    /// Fails if another execution of the job has read this content, unless this one was started with `--fresh`.
    pub async fn check_not_repeated(&self, file: &InputFile, claim: &JobClaim) -> Result<()> {
        if !self.refuses_repeats || claim.job.is_fresh {
            return Ok(());
        }
        match claim.find_execution_with_input(&file.hash).await? {
            Some(id) => Err(Error::Conflict(format!(
                "{} has the same content as the file that execution {id} has read; to process it again, \
                 run with --fresh, or give the job `allow_repeated_input = true`",
                file.path.display()
            ))),
            None => Ok(()),
        }
    }

    /// The file of a partition that is done, unless it is gone or known to be unchanged.
    pub async fn find_changed_file(&self, context: &Context, claim: &JobClaim) -> Result<Option<ChangedFile>> {
        let Some(file) = self.hash_file(context).await? else { return Ok(None) };
        Ok(match claim.get_input_hash(context.facts.seq).await? {
            Some(hash) if hash == file.hash => None,
            recorded => Some(ChangedFile { file, is_certain: recorded.is_some() }),
        })
    }
}

pub(super) struct ChangedFile {
    pub file: InputFile,
    /// False if no hash was recorded, as in store format 1.
    pub is_certain: bool,
}

/// For a partition that is done, and cannot read its file again.
pub(super) fn refuse_changed_file(changed: Option<ChangedFile>) -> Result<()> {
    match changed {
        Some(ChangedFile { file, is_certain: true }) => Err(file.build_change_error("its items have been written")),
        _ => Ok(()),
    }
}

impl InputFile {
    /// Records that the partition has read all of it.
    pub async fn save(&self, context: &Context, item_count: i64, claim: &JobClaim) -> Result<()> {
        // A file that has been moved away meanwhile was read through its open handle.
        if get_version(&self.path).is_ok_and(|version| version != self.version) {
            let path = self.path.display();
            return Err(Error::Conflict(format!("{path} changed while it was being read; run the job again")));
        }
        claim.save_input(context.facts.seq, &self.hash, item_count).await
    }

    /// The refusal to go on, for the given cause.
    pub fn build_change_error(&self, cause: &str) -> Error {
        Error::Conflict(format!(
            "{} has changed since this execution read it, and {cause}; put the old file back and run the job again, \
             or run with --fresh to process all of the new one",
            self.path.display()
        ))
    }
}

fn get_version(path: &Path) -> io::Result<(u64, Option<SystemTime>)> {
    let metadata = path.metadata()?;
    Ok((metadata.len(), metadata.modified().ok()))
}

/// The hash is the same whatever the line endings, empty lines and UTF-8 byte order mark.
fn hash_content(path: &Path) -> io::Result<((u64, Option<SystemTime>), String)> {
    let version = get_version(path)?;
    let mut file = BufReader::with_capacity(BLOCK_BYTES, File::open(path)?);
    if file.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
        file.consume(BYTE_ORDER_MARK.len());
    }
    let mut hasher = Xxh3::new();
    let mut has_pending_line_break = false;
    while let block @ [_, ..] = file.fill_buf()? {
        for (index, piece) in block.split(|byte| matches!(byte, b'\r' | b'\n')).enumerate() {
            has_pending_line_break |= index > 0;
            if !piece.is_empty() && std::mem::take(&mut has_pending_line_break) {
                hasher.update(b"\n");
            }
            hasher.update(piece);
        }
        let byte_count = block.len();
        file.consume(byte_count);
    }
    Ok((version, format!("{:032x}", hasher.digest128())))
}
