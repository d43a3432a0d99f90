//! A node's lease, on the database's clock.

use std::time::Duration;

use rowgate_adapters::ErrorKind;
use rowgate_adapters::database::Access;

use super::Store;
use crate::Result;
use crate::record::random_token;
use crate::sql::sql;

/// No node's lease is taken to be longer than this many times our own.
const MAX_LEASE_RATIO: i64 = 3;

/// A process's right to act as a node. Its claims last as long as it does.
#[derive(Clone)]
pub struct Lease {
    pub(super) store: Store,
    pub(super) token: i64,
    pub node_id: String,
    pub length: Duration,
}

impl Store {
    /// Starts a lease, which at once ends that of any older process with this node id.
    pub async fn lease(&self, node_id: &str, length: Duration) -> Result<Lease> {
        let (token, millis) = (random_token(), length.as_millis() as i64);
        let mut session = self.database.heartbeat().await?;
        loop {
            let replace = "UPDATE RG_LEASE SET TOKEN = ?, EXPIRES_AT = {now} + ? WHERE NODE_ID = ?";
            if session.execute(sql!(replace, token, millis, node_id)).await? == 1 {
                return Ok(Lease { store: self.clone(), token, node_id: node_id.into(), length });
            }
            let add = "INSERT INTO RG_LEASE (NODE_ID, TOKEN, EXPIRES_AT) VALUES (?, ?, 0)";
            match session.execute(sql!(add, node_id, token)).await {
                Err(error) if error.kind() != Some(ErrorKind::Duplicate) => return Err(error),
                _ => {}
            }
        }
    }
}

impl Store {
    /// The token of the process that has this node id, and when its lease ends, unless that has passed.
    pub async fn find_lease(&self, node_id: &str) -> Result<Option<(i64, i64)>> {
        let query = sql!("SELECT TOKEN, EXPIRES_AT FROM RG_LEASE WHERE NODE_ID = ? AND EXPIRES_AT > {now}", node_id);
        self.database.reader().await?.fetch_first(query).await
    }

    /// Lists a serving node in PO_NODE, with STATUS 1 while it runs and 0 after a clean stop.
    pub async fn list_node(&self, node_id: &str, host: &str, running: bool) -> Result<()> {
        let (mut transaction, status) = (self.database.begin(Access::Write).await?, if running { "1" } else { "0" });
        let update = "UPDATE PO_NODE SET STATUS = ?, UPDATE_TIME = CURRENT_TIMESTAMP WHERE NODE_ID = ?";
        if transaction.execute(sql!(update, status, node_id)).await? == 0 {
            let add = "INSERT INTO PO_NODE (NODE_ID, NODE_NAME, HOST, STATUS) VALUES (?, ?, ?, ?)";
            transaction.execute(sql!(add, node_id, node_id, host, status)).await?;
        }
        transaction.commit("node").await
    }
}

impl Lease {
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Tells this process from every other.
    pub fn token(&self) -> i64 {
        self.token
    }

    /// Returns false if a newer process has taken this node id.
    pub async fn renew(&self) -> Result<bool> {
        let update = "UPDATE RG_LEASE SET EXPIRES_AT = {now} + ? WHERE NODE_ID = ? AND TOKEN = ?";
        let (mut session, millis) = (self.store.database.heartbeat().await?, self.length.as_millis() as i64);
        let is_renewed = session.execute(sql!(update, millis, self.node_id, self.token)).await? == 1;
        // After the database's clock has been set back, a dead node's lease would last that much longer.
        let shorten = "UPDATE RG_LEASE SET EXPIRES_AT = {now} + ? WHERE EXPIRES_AT > {now} + ?";
        session.execute(sql!(shorten, MAX_LEASE_RATIO * millis, MAX_LEASE_RATIO * millis)).await?;
        Ok(is_renewed)
    }

    /// Frees the node's claims for others at once.
    pub async fn end(&self) -> Result<()> {
        let end = sql!("DELETE FROM RG_LEASE WHERE NODE_ID = ? AND TOKEN = ?", self.node_id, self.token);
        self.store.database.heartbeat().await?.execute(end).await.map(drop)
    }
}
