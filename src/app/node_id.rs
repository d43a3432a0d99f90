//! Keeps `serve --once` from taking the id of a node that is alive, which would stop that node.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::store::Store;
use crate::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A temporary file that is locked while its process lives. It spares a successor on this machine the wait for a lease.
pub(super) struct ProcessMarker {
    path: PathBuf,
    _file: File,
}

impl ProcessMarker {
    pub fn create(lease_token: i64) -> Option<Self> {
        let path = get_marker_path(lease_token);
        let file = File::create_new(&path).ok()?;
        let is_locked = file.try_lock().is_ok();
        let marker = Self { path, _file: file };
        is_locked.then_some(marker)
    }

    /// Returns whether the process with this token has left its marker behind, and so has died.
    fn remove_if_abandoned(lease_token: i64) -> bool {
        let path = get_marker_path(lease_token);
        let is_abandoned = File::open(&path).is_ok_and(|file| file.try_lock().is_ok());
        if is_abandoned {
            fs::remove_file(path).ok();
        }
        is_abandoned
    }
}

impl Drop for ProcessMarker {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

fn get_marker_path(lease_token: i64) -> PathBuf {
    std::env::temp_dir().join(format!("rowgate-node-{lease_token:x}.lock"))
}

/// Returns once the last process with `node_id` is known to be gone, or at once if it `may_replace` that process.
pub(super) async fn wait_for_node_id(store: &Store, node_id: &str, lease: Duration, may_replace: bool) -> Result<()> {
    let Some(first_seen @ (token, _)) = store.find_lease(node_id).await? else { return Ok(()) };
    if ProcessMarker::remove_if_abandoned(token) || may_replace {
        return Ok(());
    }
    let started_at = Instant::now();
    while started_at.elapsed() < lease {
        sleep(POLL_INTERVAL).await;
        match store.find_lease(node_id).await? {
            None => break,
            Some(current) if current == first_seen => {}
            Some(_) => {
                return Err(Error::Conflict(format!(
                    "node `{node_id}` is running, and does what is due; to run beside it, name another with --node"
                )));
            }
        }
    }
    Ok(())
}
