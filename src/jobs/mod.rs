//! Batch jobs. From the outside in:
//!
//! | file | its part |
//! |---|---|
//! | `execution` | claims a job's execution, runs its tasks in order, and sits out outages |
//! | `task` | asks the `partitioner`, and runs so many partitions at once |
//! | `partition` | commits each chunk with its checkpoint, and skips within the limit |
//! | `readers`, `feed` | make items, and cut them into chunks from where the checkpoint stands |
//! | `input_file`, `reload` | refuse a file that was read before, and refuse or read again one that has changed |
//! | `writers` | write a chunk to a table, a file, a service or the ledger |
//! | `board` | keeps PO_TASK_STATUS live |
//!
//! Every task is the same loop: a normal one has a single empty item, and an online one writes to the ledger.

mod board;
mod context;
mod execution;
mod feed;
mod input_file;
mod item;
mod partition;
mod partitioner;
mod readers;
mod reload;
mod rust;
mod settings;
mod task;
mod writers;

use std::path::Path;

use async_trait::async_trait;
pub use context::Context;
pub use execution::{check, run, suspend_online};
pub use feed::Items;
pub use item::Item;
pub use rust::{JobCode, Partitioner, Processor, Reader, Task, Writer};
pub use settings::{BatchSettings, JobSettings};

use crate::engine::{Node, Service};
use crate::error::Result;
use crate::mapping::MappingSettings;
use crate::record::Execution;
use crate::sequencer::Sequencers;
use crate::setting::{Limits, Located};
use crate::sql::Database;
use crate::store::Store;

/// Knows what the names in a job's settings stand for.
#[async_trait]
pub trait Host: Send + Sync {
    /// Left out, the store's.
    fn database(&self, name: Option<&Located>) -> Result<&Database>;

    fn mapping(&self, name: &Located) -> Result<(&MappingSettings, Option<crate::xsd::Schema>)>;

    /// Without receipts, since a checkpoint does their work.
    async fn service(&self, name: &Located) -> Result<Service>;

    async fn check_center_cut(&self, cc_id: &Located) -> Result<()>;

    /// Starts the execution, with `node` among those at work. `again` also resumes or retries it.
    async fn set_going(&self, execution: &Execution, node: &Node, again: bool) -> Result<()>;

    /// Gives an error in a setting its file and line.
    fn locate(&self, error: crate::Error) -> crate::Error;
}

/// What a job runs in.
pub struct Setup<'a> {
    pub host: &'a dyn Host,
    pub store: &'a Store,
    pub code: &'a JobCode,
    pub sequencers: Sequencers,
    /// Where relative paths start.
    pub base: &'a Path,
    pub limits: Limits,
}
