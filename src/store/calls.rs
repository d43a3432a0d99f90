//! RG_CALL: under `delivery = "at_most_once"`, the records that may have reached their service.

use rowgate_adapters::database::Access;
use rowgate_adapters::{ErrorKind, Row};

use super::{EXECUTION, RECORD_KEY, Store};
use crate::Result;
use crate::record::{Execution, RecordId};
use crate::sql::sql;

impl Store {
    /// Durably notes that a record is about to be sent. Returns false if that was noted before.
    pub async fn begin_call(&self, id: &RecordId) -> Result<bool> {
        let mut transaction = self.database.begin(Access::Write).await?;
        match self.tables.call.insert(&mut transaction, RECORD_KEY, &[id.key()]).await {
            Ok(_) => transaction.commit("call").await.map(|()| true),
            Err(error) if error.kind() == Some(ErrorKind::Duplicate) => {
                transaction.rollback().await;
                Ok(false)
            }
            Err(error) => transaction.abandon(error).await,
        }
    }

    /// Lets a record be sent again, since its service is known not to have taken it.
    pub async fn cancel_call(&self, id: &RecordId) -> Result<()> {
        let keys: [Row; 1] = [id.key()];
        self.tables.call.delete(&mut self.database.writer().await?, RECORD_KEY, &keys).await.map(drop)
    }

    /// Lets all of an execution's records that are not done be sent again.
    pub async fn cancel_calls(&self, execution: &Execution) -> Result<()> {
        let delete = sql!(format!("DELETE FROM RG_CALL WHERE {EXECUTION}"), execution);
        self.database.writer().await?.execute(delete).await.map(drop)
    }
}
