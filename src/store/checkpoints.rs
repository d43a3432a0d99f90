//! RG_CHECKPOINT, in the database that a job's partition writes to, so that both commit together.

use rowgate_adapters::database::Access;

use super::migrate::{Schema, ensure_current};
use super::{JobClaim, Store};
use crate::error::{Error, Result};
use crate::sql::{Database, Session, sql};

/// What a partition must hold to commit. A later epoch of its job takes it away.
pub struct Checkpoint {
    pub database: Database,
    id: String,
    epoch: i64,
}

impl JobClaim {
    /// Takes the checkpoint over, and returns what it holds. This waits out a commit of unknown outcome.
    pub async fn checkpoint(&self, database: Option<&Database>, task_seq: i64) -> Result<(Checkpoint, Option<String>)> {
        let database = database.unwrap_or(self.store.database()).clone();
        if !database.is(self.store.database()) {
            ensure_current(&database, Schema::Receipts).await?;
        }
        let (id, epoch) = (format!("{:x}-{task_seq}", self.job.tag), self.job.epoch);
        let mut transaction = database.begin(Access::Write).await?;
        transaction
            .execute(sql!(
                "UPDATE RG_CHECKPOINT SET EPOCH = ? WHERE CHECKPOINT_ID = ? AND EPOCH <= ?",
                epoch,
                id,
                epoch
            ))
            .await?;
        let found = transaction
            .fetch_first::<(Option<String>,)>(sql!("SELECT STATE FROM RG_CHECKPOINT WHERE CHECKPOINT_ID = ?", id))
            .await?;
        if found.is_none() {
            transaction
                .execute(sql!("INSERT INTO RG_CHECKPOINT (CHECKPOINT_ID, EPOCH) VALUES (?, ?)", id, epoch))
                .await?;
        }
        transaction.commit("checkpoint").await?;
        // A later epoch may have finished the partition and removed its checkpoint.
        self.is_stopping().await?;
        Ok((Checkpoint { database, id, epoch }, found.and_then(|(state,)| state)))
    }
}

/// Removes the checkpoints of the job's execution with this tag.
pub(super) async fn remove_checkpoints(database: &Database, tag: i64) -> Result<()> {
    let delete = sql!("DELETE FROM RG_CHECKPOINT WHERE CHECKPOINT_ID LIKE ?", format!("{tag:x}-%"));
    database.writer().await?.execute(delete).await.map(drop)
}

impl Checkpoint {
    pub async fn save(&self, transaction: &mut Session, state: &str) -> Result<()> {
        let save = sql!(
            "UPDATE RG_CHECKPOINT SET STATE = ? WHERE CHECKPOINT_ID = ? AND EPOCH = ?",
            state,
            self.id,
            self.epoch
        );
        if transaction.execute(save).await? == 1 { Ok(()) } else { Err(Error::ClaimLost) }
    }

    /// For when the store knows that the partition is done. A checkpoint in another database stays
    /// until the job is purged, so that a store that is restored from a backup finds it.
    pub async fn release(self, store: &Store) -> Result<()> {
        if !self.database.is(store.database()) {
            return Ok(());
        }
        let remove = sql!("DELETE FROM RG_CHECKPOINT WHERE CHECKPOINT_ID = ? AND EPOCH = ?", self.id, self.epoch);
        self.database.writer().await?.execute(remove).await.map(drop)
    }
}
