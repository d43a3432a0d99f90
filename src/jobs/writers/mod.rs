//! Where a task's items go: one for each `type` of `write`.

mod drafts;
mod formats;
mod ledger;
mod rust;
mod service;
mod sql;
mod table;

use std::sync::Arc;

use async_trait::async_trait;
pub(super) use drafts::Draft;
pub use ledger::LedgerSettings;
use schemars::JsonSchema;
use serde::Deserialize;

use super::execution::BACKOFF;
use super::partition::Progress;
use super::readers::Shape;
use super::settings::TaskSettings;
use super::{Context, Item, Setup};
use crate::engine::Failure;
use crate::error::{Error, Result};
use crate::setting::Located;
use crate::sql::{Database, Session};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(tag = "type")]
pub enum WriteSettings {
    Table(table::TableWriter),
    Sql(sql::SqlWriter),
    Service(service::ServiceWriter),
    Ledger(LedgerSettings),
    Csv(formats::CsvOutput),
    Jsonl(formats::JsonlOutput),
    Fixed(formats::FixedOutput),
    Xml(formats::XmlOutput),
    Rust(rust::RustWriter),
}

/// What a chunk is written to.
pub(super) struct Target<'a> {
    /// On the sink's database, if it has one.
    pub transaction: Option<&'a mut Session>,
    pub draft: &'a mut Option<Draft>,
    pub retry_limit: u32,
    pub skips_left: i64,
}

impl<'a> Target<'a> {
    fn transaction(self) -> &'a mut Session {
        self.transaction.expect("a sink with a database is given a transaction")
    }
}

#[async_trait]
pub(super) trait Sink: Send + Sync {
    /// The checkpoint commits there, with the chunk. With none it follows the chunk, in the store.
    fn database(&self) -> Option<&Database> {
        None
    }

    fn usual_chunk(&self) -> usize {
        20_000
    }

    /// Before the task's first partition. It may be called again after a crash.
    async fn begin(&self, _task: &Context, _partitions: &[Context]) -> Result<()> {
        Ok(())
    }

    /// Whether what a partition has written is still there. If not, it starts over.
    fn still_has(&self, _: &Context, _: &Progress) -> Result<bool> {
        Ok(true)
    }

    async fn resume(&self, _: &Context, _: &mut Option<Draft>) -> Result<()> {
        Ok(())
    }

    /// Does what needs no transaction, and gives a fault to each item that cannot be written.
    async fn prepare(&self, _: &mut [Item], _: &Context) -> Result<()> {
        Ok(())
    }

    /// Whether it only appends the items' outputs to a file, so that they may be joined beforehand.
    fn appends(&self) -> bool {
        false
    }

    /// In a transaction, it fails if any item does. Outside one, it gives those items their faults.
    async fn write(&self, target: Target<'_>, items: &mut [&mut Item], context: &Context) -> Result<()>;

    /// After the task's last partition. It may be called again after a crash.
    async fn finish(&self, _task: &Context, _partitions: Vec<(Context, Progress)>) -> Result<()> {
        Ok(())
    }
}

/// Calls again after an unclear failure while there are tries, and after an outage for as long as it lasts,
/// so that what went before is not sent again. Returns the fault that stands.
async fn persist<F>(
    mut outcome: Result<(), Failure>,
    call: impl Fn() -> F,
    retry_limit: u32,
    context: &Context,
) -> Result<Option<String>>
where
    F: Future<Output = Result<(), Failure>>,
{
    let (mut tries, mut outages) = (0, 0);
    loop {
        match outcome {
            Err(Failure::Unclear(_)) if tries < retry_limit => tries += 1,
            Err(Failure::Outage(reason)) => {
                tracing::warn!(reason, "the service is out; backing off");
                outages += 1;
                context
                    .facts
                    .stop
                    .run_until_cancelled(tokio::time::sleep(BACKOFF.after(outages).unwrap_or_default()))
                    .await;
                context.unless_stopping()?;
            }
            outcome => return Ok(outcome.err().map(|failure| failure.to_string())),
        }
        outcome = call().await.map_err(|failure| if tries > 0 { failure.after_unknown_outcome() } else { failure });
    }
}

impl WriteSettings {
    pub(super) fn can_run_alone(&self) -> bool {
        matches!(self, Self::Sql(_) | Self::Service(_) | Self::Rust(_))
    }

    pub(super) fn database(&self) -> Option<&Located> {
        match self {
            Self::Table(table::TableWriter { database, .. })
            | Self::Sql(sql::SqlWriter { database, .. })
            | Self::Rust(rust::RustWriter { database, .. }) => database.as_ref(),
            _ => None,
        }
    }

    /// The path template of its file, if it writes one.
    pub(super) fn get_path(&self) -> Option<&Located> {
        match self {
            Self::Csv(formats::CsvOutput { path, .. })
            | Self::Jsonl(formats::JsonlOutput { path, .. })
            | Self::Fixed(formats::FixedOutput { path, .. })
            | Self::Xml(formats::XmlOutput { path, .. }) => Some(path),
            _ => None,
        }
    }

    /// A file that the job reads again must give back the text that was written.
    pub(super) fn mark_as_intermediate(&mut self) {
        if let Self::Csv(output) = self {
            output.formulas.get_or_insert(crate::files::Formulas::Keep);
        }
    }

    pub(super) fn get_mapping(&self) -> Option<&Located> {
        if let Self::Xml(xml) = self { Some(&xml.mapping) } else { None }
    }

    pub(super) fn service(&self) -> Option<&Located> {
        if let Self::Service(writer) = self { Some(&writer.service) } else { None }
    }

    pub(super) async fn build(&self, task: &TaskSettings, shape: &Shape, setup: &Setup<'_>) -> Result<Arc<dyn Sink>> {
        if matches!(shape, Shape::Families) && !matches!(self, Self::Service(_) | Self::Ledger(_)) {
            return Err(Error::other("the mapping has child rows, which only a `service` or the ledger can take"));
        }
        let database = setup.host.database(self.database())?.with_timeout(task.timeout);
        Ok(match self {
            Self::Table(table) => Arc::new(table.build(database).await?),
            Self::Sql(sql) => Arc::new(sql.build(database, task, setup).await?),
            Self::Service(service) => service.build(setup).await?,
            Self::Ledger(ledger) => Arc::new(ledger.build(setup).await?),
            Self::Csv(csv) => csv.build(shape, setup)?,
            Self::Jsonl(jsonl) => jsonl.build(setup),
            Self::Fixed(fixed) => fixed.build(setup)?,
            Self::Xml(xml) => xml.build(setup).await?,
            Self::Rust(rust) => rust.build(database, setup)?,
        })
    }
}
