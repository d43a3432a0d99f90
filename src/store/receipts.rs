//! RG_RECEIPT, in a service's database that is not the store: which records have taken effect there.

use rowgate_adapters::Row;

use super::Store;
use super::migrate::{Schema, ensure_current};
use super::tables::OwnTable;
use crate::record::Record;
use crate::sql::{Database, Session, sql};
use crate::{Error, Result};

pub struct Receipts(OwnTable);

impl Receipts {
    pub async fn open(database: &Database) -> Result<Self> {
        ensure_current(database, Schema::Receipts).await?;
        let [table] = OwnTable::describe(&mut database.reader().await?, ["RG_RECEIPT"]).await?;
        Ok(Self(table))
    }

    /// For each record, whether it has one.
    pub async fn find(&self, session: &mut Session, records: &[&Record]) -> Result<Vec<bool>> {
        let keys: Vec<_> = records.iter().map(|record| vec![record.delivery_id().into()]).collect();
        let mut found = vec![false; records.len()];
        self.0.lookup::<Row>(session, "", "DELIVERY_ID", &keys).await?.into_iter().for_each(|(i, _)| found[i] = true);
        Ok(found)
    }

    /// Fails if a route has delivered a record that `store` lacks, as after a restore from a backup.
    pub async fn check_all_are_known(database: &Database, store: &Store, cc_id: &str) -> Result<()> {
        // A route's delivery ids sort by date and SEQ.
        let pattern = format!("{cc_id}-________-__________-________");
        let prefix = format!("{cc_id}-");
        let query = "SELECT MAX(DELIVERY_ID) FROM RG_RECEIPT WHERE DELIVERY_ID LIKE ? AND REPLACE(DELIVERY_ID, ?, '.') <> DELIVERY_ID";
        let found = database.reader().await?.fetch_first::<(Option<String>,)>(sql!(query, pattern, prefix)).await?;
        let Some((Some(latest),)) = found else { return Ok(()) };
        let query = sql!("SELECT CC_EXE_ID, NEXT_SEQ FROM RG_ROUTE WHERE CC_ID = ?", cc_id);
        let next_id = match store.database.reader().await?.fetch_first::<(Option<String>, i64)>(query).await? {
            Some((Some(exe_id), next_seq)) => format!("{prefix}{exe_id}-{next_seq:010}"),
            _ => prefix,
        };
        if latest < next_id {
            return Ok(());
        }
        Err(Error::Conflict(format!(
            "database `{}` has the receipt {latest}, which the store does not know, so the store is an older copy \
             or a new one and its cursor would repeat rows; use the current store, or give the route a new `id` \
             and set the cursor's `initial` after the last row that was delivered",
            database.name()
        )))
    }

    pub async fn remove(&self, session: &mut Session, records: impl Iterator<Item = &Record>) -> Result<()> {
        self.0
            .delete(session, "DELIVERY_ID", &Vec::from_iter(records.map(|record| vec![record.delivery_id().into()])))
            .await
            .map(drop)
    }

    pub async fn add(&self, session: &mut Session, records: &[&Record]) -> Result<()> {
        let now = jiff::Timestamp::now().as_millisecond();
        let rows: Vec<_> = records.iter().map(|record| vec![record.delivery_id().into(), now.into()]).collect();
        self.0.insert(session, "DELIVERY_ID, MADE_AT", &rows).await.map(drop)
    }
}
