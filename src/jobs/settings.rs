//! The `[jobs.NAME]` tables.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use super::partitioner::PartitionSettings;
use super::readers::ReadSettings;
use super::writers::{LedgerSettings, WriteSettings};
use crate::setting::{Located, Period, Scalar, Spanned};

/// A batch program: tasks that run one after another.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobSettings {
    /// APP_NAME.
    pub application: Option<String>,
    /// SVC_GRP_NAME.
    pub group: Option<String>,
    /// The sequencer that it means when it names none. Left out, its group's, or else its application's.
    pub sequencer: Option<Located>,
    /// The values of parameters that a caller leaves out. `{date}` in one is the execution's date.
    #[serde(default)]
    pub parameters: BTreeMap<String, Scalar>,
    /// Refuses to start while an execution with the same parameters runs. Left out, as `[batch]` says.
    pub duplicate_check: Option<bool>,
    /// Reads a file whose content an earlier execution has read. By default that needs `--fresh`.
    #[serde(default)]
    pub allow_repeated_input: bool,
    /// In the order in which they run.
    pub tasks: Vec<Spanned<TaskSettings>>,
}

/// An ETL task has `read` and `write`, an online one `read` and `online`, and a normal one `run`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskSettings {
    /// A restart knows the task by it. Only a job's single task may leave it out.
    pub name: Option<Located>,
    /// Neighbours with the same step share its context. Left out, a step of its own.
    pub step: Option<String>,
    /// Where the items come from.
    pub read: Option<ReadSettings>,
    /// A processor that the program has registered.
    pub process: Option<Located>,
    /// Where the items go. Its types are those of `run`.
    pub write: Option<WriteSettings>,
    /// Puts the items through a center-cut, and waits for it.
    pub online: Option<LedgerSettings>,
    /// Runs a statement, a service or Rust code once for each partition.
    pub run: Option<WriteSettings>,
    /// Left out, there is one partition.
    pub partition: Option<PartitionSettings>,
    /// The most partitions at once. Default 4.
    pub parallelism: Option<NonZeroU32>,
    /// Items to a commit. Default 20000, or as many as make 3 MiB; for a statement or a service, 1000.
    pub commit_interval: Option<NonZeroU32>,
    /// How many bad items the task may skip, or how many records of an online task may fail.
    #[serde(default)]
    pub skip_limit: u32,
    /// How often an item is tried again after a timeout or another unclear failure. Outages cost no tries.
    #[serde(default)]
    pub retry_limit: u32,
    /// The longest that a statement of the writer may take. Default the database's `timeout`.
    pub timeout: Option<Period>,
}

/// What holds for every job.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BatchSettings {
    /// Refuses to start a job while an execution with the same parameters runs.
    pub duplicate_check: bool,
}

impl Default for BatchSettings {
    fn default() -> Self {
        Self { duplicate_check: true }
    }
}

impl JobSettings {
    /// Each database that a task names as the one it writes to.
    pub fn databases(&self) -> impl Iterator<Item = &Located> {
        self.writers().filter_map(WriteSettings::database)
    }

    /// Each service that a task writes to.
    pub fn services(&self) -> impl Iterator<Item = &Located> {
        self.writers().filter_map(WriteSettings::service)
    }

    pub fn list_read_mappings(&self) -> impl Iterator<Item = &Located> {
        self.tasks.iter().filter_map(|task| task.get_ref().read.as_ref()?.get_mapping())
    }

    pub fn list_written_mappings(&self) -> impl Iterator<Item = &Located> {
        self.writers().filter_map(WriteSettings::get_mapping)
    }

    /// The path template of each file that a task writes.
    pub(super) fn list_output_paths(&self) -> impl Iterator<Item = &Located> {
        self.writers().filter_map(WriteSettings::get_path)
    }

    pub(super) fn list_input_paths(&self) -> impl Iterator<Item = &Located> {
        self.tasks.iter().filter_map(|task| task.get_ref().read.as_ref()?.get_path())
    }

    fn writers(&self) -> impl Iterator<Item = &WriteSettings> {
        self.tasks.iter().flat_map(|task| task.get_ref().write.iter().chain(&task.get_ref().run))
    }
}
