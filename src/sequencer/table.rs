//! A row of SEQUENCER, which holds the highest number that has been reserved.

use std::ops::RangeInclusive;

use rowgate_adapters::ErrorKind;
use rowgate_adapters::database::Access;
use tokio::sync::OnceCell;

use crate::engine::Failure;
use crate::error::{Error, Result};
use crate::sql::{Database, Session, sql};
use crate::store::{Schema, ensure_current};

pub(super) struct InTable {
    id: String,
    /// With connections of its own, since its callers may hold all the others.
    database: Database,
    initial: i64,
    range: i64,
    is_existing: bool,
    has_table: OnceCell<()>,
}

impl InTable {
    pub fn new(id: String, database: &Database, initial: i64, range: i64, is_existing: bool) -> Result<Self> {
        Ok(Self { id, database: database.for_nested_use(), initial, range, is_existing, has_table: OnceCell::new() })
    }

    pub fn is_locked_by(&self, transaction: &Session) -> bool {
        self.database.driver().kind().is_a_file() && self.database.is(transaction.database())
    }

    pub async fn reserve(&self, wanted: i64) -> Result<RangeInclusive<i64>> {
        self.has_table.get_or_try_init(|| ensure_current(&self.database, Schema::Sequencers)).await?;
        loop {
            let mut transaction = self.database.begin(Access::Write).await?;
            match self.raise(&mut transaction, wanted.max(self.range)).await {
                Ok(range) => return transaction.commit("numbers").await.map(|()| range),
                // Another process has made the row at the same moment.
                Err(error) if error.kind() == Some(ErrorKind::Duplicate) => transaction.rollback().await,
                Err(error) => return transaction.abandon(error).await,
            }
        }
    }

    /// Reserves `count` numbers, or as many as are left.
    pub async fn raise(&self, transaction: &mut Session, count: i64) -> Result<RangeInclusive<i64>> {
        if transaction.execute(sql!("UPDATE SEQUENCER SET SEQUENCE = SEQUENCE WHERE ID = ?", self.id)).await? == 0 {
            if self.is_existing {
                let why = format!(
                    "SEQUENCER has no row `{}`; copy it there, or replace `existing` with a safe `initial`",
                    self.id
                );
                return Err(Error::Failure(Failure::Outage(why)));
            }
            transaction
                .execute(sql!("INSERT INTO SEQUENCER (ID, SEQUENCE) VALUES (?, ?)", self.id, self.initial - 1))
                .await?;
        }
        let highest =
            transaction.fetch_first::<(i64,)>(sql!("SELECT SEQUENCE FROM SEQUENCER WHERE ID = ?", self.id)).await?;
        let used_up = || Error::Failure(Failure::Outage(format!("sequencer `{}` has no numbers left", self.id)));
        let first = highest.and_then(|(highest,)| highest.checked_add(1)).ok_or_else(used_up)?.max(self.initial);
        let last = first.saturating_add(count - 1);
        transaction.execute(sql!("UPDATE SEQUENCER SET SEQUENCE = ? WHERE ID = ?", last, self.id)).await?;
        Ok(first..=last)
    }

    pub async fn give_back(&self, used: i64, last: i64) -> Result<()> {
        let lower = sql!("UPDATE SEQUENCER SET SEQUENCE = ? WHERE ID = ? AND SEQUENCE = ?", used, self.id, last);
        self.database.writer().await?.execute(lower).await.map(drop)
    }
}
