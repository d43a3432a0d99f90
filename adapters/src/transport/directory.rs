//! A file a message. It appears whole and durable, or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use super::{Failure, Outgoing, Sender};

const LONGEST_NAME: usize = 255;
const NANOSECONDS_PER_MILLISECOND: u32 = 1_000_000;

pub struct Directory {
    path: PathBuf,
}

impl Directory {
    /// Creates the directory if it is missing.
    pub fn open(path: PathBuf) -> io::Result<Self> {
        create(&path)?;
        Ok(Self { path })
    }
}

#[async_trait]
impl Sender for Directory {
    /// The files of a batch share the file system's journal commits.
    fn batch_size(&self) -> usize {
        32
    }

    async fn send(&self, messages: Vec<Outgoing>) -> Vec<Result<(), Failure>> {
        let (path, count) = (self.path.clone(), messages.len());
        let written = tokio::task::spawn_blocking(move || write_all(&path, &messages)).await;
        // No message can be to blame for a full disk or a lost share.
        let outage = |error| Failure::Outage(format!("cannot write to {}: {error}", self.path.display()));
        match written.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(results) => results.into_iter().map(|result| result.map_err(outage)).collect(),
            Err(error) => vec![Err(outage(error)); count],
        }
    }
}

/// Returns a result for each message, so that a file that has appeared is not written again for another's failure.
fn write_all(directory: &Path, messages: &[Outgoing]) -> io::Result<Vec<io::Result<()>>> {
    create(directory)?;
    let get_draft_path = |message: &Outgoing| directory.join(format!(".{}.part", message.id));
    // Opened twice, so that a call holds one descriptor at a time.
    for message in messages {
        write_draft(&get_draft_path(message), message)?;
    }
    for message in messages {
        open_draft(&get_draft_path(message))?.sync_all()?;
    }
    let can_sync_directory = can_open(directory);
    let publish = |message: &Outgoing| {
        let draft = get_draft_path(message);
        // Journaling file systems commit a rename with the file, which is all that a write-only directory allows.
        let file = if can_sync_directory { None } else { Some(open_draft(&draft)?) };
        place(&draft, message)?;
        file.map_or(Ok(()), |file| file.sync_all())
    };
    let results = messages.iter().map(publish).collect();
    sync_folder(directory)?;
    Ok(results)
}

/// The fraction of a millisecond in a templated file's modification time is a hash of the message's id.
/// After a crash, it tells this message's file from that of another with the same name and content.
fn write_draft(path: &Path, message: &Outgoing) -> io::Result<()> {
    let mut file = open_draft(path)?;
    file.write_all(&message.body)?;
    if message.name.is_some() {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let signature =
            1 + xxhash_rust::xxh3::xxh3_64(message.id.as_bytes()) % u64::from(NANOSECONDS_PER_MILLISECOND - 1);
        let modified = Duration::from_millis(now.as_millis() as u64) + Duration::from_nanos(signature);
        // A share may refuse it. The file is then never recognised, and a repeat gets a second name.
        file.set_modified(SystemTime::UNIX_EPOCH + modified).ok();
    }
    Ok(())
}

/// Whether an earlier attempt at this message has written `target`.
fn is_earlier_attempt(target: &Path, draft: &Path, message: &Outgoing) -> bool {
    let read_signature = |path: &Path| {
        let modified = path.metadata().ok()?.modified().ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
        // A file system with coarse times keeps none.
        Some(modified.subsec_nanos() % NANOSECONDS_PER_MILLISECOND).filter(|signature| *signature != 0)
    };
    read_signature(target).is_some_and(|signature| Some(signature) == read_signature(draft))
        && fs::read(target).is_ok_and(|content| content == message.body)
}

/// A name with the id in it is this message's alone. Any other must not replace a file that has it.
fn place(draft: &Path, message: &Outgoing) -> io::Result<()> {
    let usual = format!("{}.{}", message.id, message.format().0);
    let Some(name) = message.name.as_deref().filter(|name| !name.is_empty() && !name.starts_with('.')) else {
        return fs::rename(draft, draft.with_file_name(usual));
    };
    if name.len() <= LONGEST_NAME && name.contains(&message.id) {
        return fs::rename(draft, draft.with_file_name(name));
    }
    let (stem, extension) =
        name.rsplit_once('.').filter(|(_, extension)| extension.len() < 10).unwrap_or((name, message.format().0));
    let stem = &stem[..stem.floor_char_boundary(LONGEST_NAME.saturating_sub(message.id.len() + 12))];
    let own = draft.with_file_name(format!("{stem}-{}.{extension}", message.id));
    if name.len() > LONGEST_NAME || own.exists() {
        return fs::rename(draft, own);
    }
    let target = draft.with_file_name(name);
    if is_earlier_attempt(&target, draft, message) {
        return fs::remove_file(draft);
    }
    match tempfile::TempPath::try_from_path(draft)?.persist_noclobber(target) {
        Err(taken) if taken.error.kind() == io::ErrorKind::AlreadyExists => {
            taken.path.persist(own).map_err(|failed| failed.error)
        }
        placed => placed.map_err(|failed| failed.error),
    }
}

/// Does not truncate: another attempt at this id writes the same bytes, so it can neither
/// spoil a draft that is being renamed nor leave a second one behind.
fn open_draft(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).open(path)
}

fn create(directory: &Path) -> io::Result<()> {
    let missing = directory.ancestors().take_while(|path| !path.is_dir()).count();
    if missing > 0 {
        fs::create_dir_all(directory)?;
    }
    directory.ancestors().skip(1).take(missing).try_for_each(sync_folder)
}

/// Windows cannot open a directory as a file, and neither can a user who may only write to it.
fn can_open(directory: &Path) -> bool {
    cfg!(unix)
        && !File::open(Path::new(".").join(directory))
            .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

/// Makes a directory's entries durable, if the directory can be opened.
pub fn sync_folder(directory: &Path) -> io::Result<()> {
    if can_open(directory) { File::open(Path::new(".").join(directory))?.sync_all() } else { Ok(()) }
}
