//! All SQL on our own tables, written once for every database.

/// Stores an enum as one of these words.
macro_rules! words {
    ($name:ident: $($variant:ident = $word:literal),+) => {
        impl crate::sql::Bind for $name {
            fn bind<'a>(&self, sql: crate::sql::Sql<'a>) -> crate::sql::Sql<'a> {
                sql.bind(match self { $(Self::$variant => $word),+ })
            }
        }

        impl crate::sql::FromValue for $name {
            fn from_value(value: rowgate_adapters::Value) -> Result<Self, rowgate_adapters::Value> {
                match value.text().as_deref() {
                    $(Some($word) => Ok(Self::$variant),)+
                    _ => Err(value),
                }
            }
        }
    };
}

mod append;
mod audit;
mod calls;
mod center_cuts;
mod checkpoints;
mod chunks;
mod claims;
mod events;
mod execution_reports;
mod executions;
mod failure_kind;
mod failures;
mod hook_state;
mod job_inputs;
mod jobs;
mod leases;
mod load;
mod migrate;
mod new_rows;
mod outages;
mod parked;
mod payload;
mod polls;
mod purge;
mod receipts;
mod records;
mod reload;
mod resolutions;
mod route_reports;
mod samples;
mod seen;
mod settlement;
mod shares;
mod start;
mod tables;
mod tasks;
mod timers;
mod totals;
mod trace;
mod verdicts;

use std::sync::Arc;

use rowgate_adapters::{Row, Value};

use crate::record::{Execution, RecordId, Status};
use crate::sql::{Bind, Database, FromValue, Sql, sql};
use crate::{Error, Result};
pub use append::Appended;
pub use audit::Entry;
pub use center_cuts::{CenterCut, DEFAULT_CONCURRENCY, Tuning};
pub use checkpoints::Checkpoint;
pub use chunks::{CallLog, Chunk, ChunkProgress};
pub use claims::{Claim, Ledger, Ownership, Part};
pub use events::Action;
pub use execution_reports::{ExecutionDetails, ExecutionReport};
pub use executions::{Halt, Phase, Running};
pub use failures::{FailureGroup, FailureReport, Resolvable};
pub(crate) use jobs::to_text;
pub use jobs::{JobClaim, JobExecution, NewJob, Values};
pub use leases::Lease;
pub use migrate::{Migrated, Schema, ensure_current, migrate, migration_sql};
pub use outages::{ExecutionOutage, Side};
pub use parked::{History, Parked, ParkedState, Supersede, UNKNOWN_OUTCOME};
pub use polls::{Expiry, PollUpdate, PolledRow};
pub use receipts::Receipts;
pub use records::{Ending, Stored};
pub use reload::ReloadConflict;
pub use route_reports::RouteReport;
pub use samples::Sample;
pub use seen::MessageId;
pub use settlement::Settlement;
pub use shares::Share;
pub use start::Start;
use tables::Tables;
pub use tasks::{Skipped, TaskRow, TaskType};
pub use timers::Timer;
pub use trace::RecordReport;
pub use verdicts::Verdict;

/// The condition that an [`Execution`] fills when it is bound.
const EXECUTION: &str = "CC_ID = ? AND CC_EXE_ID = ? AND CC_DATE = ?";
/// The columns of [`RecordId::key`].
const RECORD_KEY: &str = "CC_ID, CC_EXE_ID, CC_DATE, SEQ";

/// Text columns are measured in bytes, which fits however a database counts.
const TEXT_BYTES: usize = 4000;
const KEY_BYTES: usize = 400;

/// The database that holds the ledger. Clones are cheap.
#[derive(Clone)]
pub struct Store {
    database: Database,
    tables: Arc<Tables>,
    /// RG_STORE.STORE_ID. A restored backup has the same one, and a store that was created anew another.
    id: Arc<str>,
    append_marks: Arc<append::AppendMarks>,
}

impl Store {
    /// Fails, saying what to do, unless the tables are those of this version.
    pub async fn open(database: Database) -> Result<Self> {
        migrate::ensure_current(&database, Schema::Store).await?;
        let mut session = database.reader().await?;
        let tables = Arc::new(Tables::describe(&mut session).await?);
        let id = session.fetch_first::<(String,)>(sql!("SELECT STORE_ID FROM RG_STORE ORDER BY STORE_ID")).await?;
        let (id,) = id.ok_or_else(|| Error::other("RG_STORE has lost its row; run migration 4 again"))?;
        Ok(Self { database, tables, id: id.into(), append_marks: Arc::default() })
    }

    /// Identifies a route's ledger among those of all stores. A copy of a store's file is another store.
    pub fn get_ledger_id(&self, cc_id: &str) -> String {
        format!("{} {:?} {cc_id}", self.id, self.database.driver().get_file_number())
    }

    pub fn database(&self) -> &Database {
        &self.database
    }
}

impl Execution {
    /// A row that starts with CC_ID, CC_EXE_ID and CC_DATE.
    fn row(&self, rest: impl IntoIterator<Item = Value>) -> Row {
        [&self.cc_id, &self.exe_id, &self.date].map(|text| text.as_str().into()).into_iter().chain(rest).collect()
    }
}

impl RecordId {
    fn key(&self) -> Row {
        self.row([])
    }

    /// A row that starts with the key.
    fn row(&self, rest: impl IntoIterator<Item = Value>) -> Row {
        self.execution.row([self.seq.into()].into_iter().chain(rest))
    }

    /// A row that ends with the key, as an update takes it.
    fn after(&self, values: impl IntoIterator<Item = Value>) -> Row {
        let Execution { cc_id, exe_id, date } = &*self.execution;
        let key = [cc_id.as_str().into(), exe_id.as_str().into(), date.as_str().into(), self.seq.into()];
        values.into_iter().chain(key).collect()
    }
}

impl Bind for Execution {
    fn bind<'a>(&self, sql: Sql<'a>) -> Sql<'a> {
        sql.bind(&self.cc_id).bind(&self.exe_id).bind(&self.date)
    }
}

impl Bind for Status {
    fn bind<'a>(&self, sql: Sql<'a>) -> Sql<'a> {
        sql.bind(&(*self as i64))
    }
}

impl From<Status> for Value {
    fn from(status: Status) -> Self {
        Self::Int(status as i64)
    }
}

/// A status that the user left out is ready.
impl FromValue for Status {
    fn from_value(value: Value) -> Result<Self, Value> {
        let code = Option::<i64>::from_value(value)?.unwrap_or(0);
        Self::from_code(code).ok_or(code.into())
    }
}

fn stamp() -> String {
    stamp_at(jiff::Timestamp::now().as_millisecond())
}

/// A time as the PO_* tables spell it, YYYYMMddHHmmss, in the node's time zone.
pub fn stamp_at(millis: i64) -> String {
    let time = jiff::Timestamp::from_millisecond(millis).unwrap_or_default();
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y%m%d%H%M%S").to_string()
}

/// They change nothing, and show whether the ledger may be written.
pub const UPDATES_TO_TRY: [&str; 3] =
    ["UPDATE PO_CC_DATA SET CC_ID = CC_ID", "UPDATE PO_CC_SUMR SET CC_ID = CC_ID", "UPDATE RG_CLAIM SET CC_ID = CC_ID"];
