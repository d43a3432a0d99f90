//! RG_JOB_INPUT: the content hash of each file that a job's partition has read.

use super::JobClaim;
use crate::Result;
use crate::sql::sql;

impl JobClaim {
    pub async fn get_input_hash(&self, partition_seq: i64) -> Result<Option<String>> {
        let query = "SELECT INPUT_HASH FROM RG_JOB_INPUT WHERE JOB_EXECUTION_ID = ? AND TASK_SEQ = ?";
        let found = self.store.database.reader().await?.fetch_first(sql!(query, self.job.id, partition_seq)).await?;
        Ok(found.map(|(hash,)| hash))
    }

    /// Records the file that a partition has read to its end.
    pub async fn save_input(&self, partition_seq: i64, hash: &str, item_count: i64) -> Result<()> {
        let delete = "DELETE FROM RG_JOB_INPUT WHERE JOB_EXECUTION_ID = ? AND TASK_SEQ = ?";
        let insert = "INSERT INTO RG_JOB_INPUT (JOB_EXECUTION_ID, TASK_SEQ, INPUT_HASH, ITEM_CNT) VALUES (?, ?, ?, ?)";
        let mut transaction = self.begin().await?;
        transaction.execute(sql!(delete, self.job.id, partition_seq)).await?;
        transaction.execute(sql!(insert, self.job.id, partition_seq, hash, item_count)).await?;
        transaction.commit("input").await
    }

    /// The id of another execution of this job that has read items from a file with this hash.
    pub async fn find_execution_with_input(&self, hash: &str) -> Result<Option<String>> {
        const QUERY: &str = "SELECT j.JOB_EXECUTION_ID FROM RG_JOB_INPUT i JOIN RG_JOB j ON j.JOB_EXECUTION_ID = i.JOB_EXECUTION_ID \
            WHERE i.INPUT_HASH = ? AND i.ITEM_CNT > 0 AND j.JOB_ID = ? AND j.JOB_EXECUTION_ID <> ? ORDER BY j.MADE_AT";
        let query = sql!(QUERY, hash, self.job.job, self.job.id).limit(1);
        Ok(self.store.database.reader().await?.fetch_first(query).await?.map(|(id,)| id))
    }
}
