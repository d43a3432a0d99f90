//! What a source keeps from one poll to the next: RG_ROUTE.POLL_CURSOR, RG_POLL and RG_POLLED.

use rowgate_adapters::Row;

use super::{Claim, Ledger};
use crate::Result;
use crate::sql::sql;

/// Identifies a row that a polling cursor has sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct PolledRow {
    /// Of its cursor column.
    pub value_hash: i64,
    /// Of its content.
    pub row_hash: i64,
}

/// What commits with a poll's records. The default changes nothing.
#[derive(Debug, Default)]
pub struct PollUpdate {
    pub cursor: Option<String>,
    pub state: Option<String>,
    /// The generation that `new_rows` and `repeated_rows` get.
    pub generation: i64,
    pub new_rows: Vec<PolledRow>,
    pub repeated_rows: Vec<PolledRow>,
    pub expiry: Option<Expiry>,
}

/// Deletes the rows of earlier generations, except those with one cursor value.
#[derive(Debug, Clone, Copy)]
pub struct Expiry {
    pub before_generation: i64,
    pub kept_value_hash: i64,
}

impl Claim {
    pub async fn get_poll_cursor(&self) -> Result<Option<String>> {
        let query = sql!("SELECT POLL_CURSOR FROM RG_ROUTE WHERE CC_ID = ?", self.cc_id);
        Ok(self.reader().await?.fetch_first(query).await?.and_then(|(cursor,)| cursor))
    }

    pub async fn get_poll_state(&self) -> Result<Option<String>> {
        let query = sql!("SELECT STATE FROM RG_POLL WHERE CC_ID = ?", self.cc_id);
        Ok(self.reader().await?.fetch_first(query).await?.map(|(state,)| state))
    }

    /// The rows that were sent with these cursor values.
    pub async fn find_polled_rows(&self, value_hashes: &[i64]) -> Result<Vec<PolledRow>> {
        let keys: Vec<Row> = value_hashes.iter().map(|&hash| vec![self.cc_id.as_str().into(), hash.into()]).collect();
        let table = &self.store().tables.polled;
        let found = table.lookup(&mut self.reader().await?, "ROW_HASH", "CC_ID, VALUE_HASH", &keys).await?;
        Ok(found
            .into_iter()
            .map(|(index, (row_hash,))| PolledRow { value_hash: value_hashes[index], row_hash })
            .collect())
    }
}

impl Ledger<'_> {
    pub async fn save_poll(&mut self, update: &PollUpdate) -> Result<()> {
        const KEY: &str = "CC_ID, VALUE_HASH, ROW_HASH";
        let cc_id = self.claim.cc_id.as_str();
        let session = &mut *self.transaction;
        if let Some(cursor) = &update.cursor {
            session.execute(sql!("UPDATE RG_ROUTE SET POLL_CURSOR = ? WHERE CC_ID = ?", cursor, cc_id)).await?;
        }
        if let Some(state) = &update.state
            && session.execute(sql!("UPDATE RG_POLL SET STATE = ? WHERE CC_ID = ?", state, cc_id)).await? == 0
        {
            session.execute(sql!("INSERT INTO RG_POLL (STATE, CC_ID) VALUES (?, ?)", state, cc_id)).await?;
        }
        let to_rows = |rows: &[PolledRow]| -> Vec<Row> {
            let to_row = |row: &PolledRow| {
                vec![update.generation.into(), cc_id.into(), row.value_hash.into(), row.row_hash.into()]
            };
            rows.iter().map(to_row).collect()
        };
        if !update.new_rows.is_empty() {
            self.tables.polled.insert(session, &format!("GENERATION, {KEY}"), &to_rows(&update.new_rows)).await?;
        }
        if !update.repeated_rows.is_empty() {
            self.tables.polled.update(session, "GENERATION", KEY, None, &to_rows(&update.repeated_rows)).await?;
        }
        if let Some(Expiry { before_generation, kept_value_hash }) = update.expiry {
            let delete = "DELETE FROM RG_POLLED WHERE CC_ID = ? AND GENERATION < ? AND VALUE_HASH <> ?";
            session.execute(sql!(delete, cc_id, before_generation, kept_value_hash)).await?;
        }
        Ok(())
    }
}
