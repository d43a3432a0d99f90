//! Claims: who may write the ledger of a route, of an execution, or of a share of one.

use std::sync::Arc;

use rowgate_adapters::database::Access;

use super::tables::Tables;
use super::{Lease, Store};
use crate::record::{Execution, Fingerprint};
use crate::sql::{Session, Transaction, Writes, sql};
use crate::{Error, Result};

/// The condition that the claim `c` has a lease that still runs.
pub(super) const IS_LIVE: &str = "EXISTS (SELECT 1 FROM RG_LEASE l WHERE l.TOKEN = c.TOKEN AND l.EXPIRES_AT > {now})";

/// What one must hold to get a [`Ledger`] transaction.
#[derive(Clone)]
pub struct Claim {
    pub(super) id: i64,
    pub(super) lease: Lease,
    pub cc_id: String,
    /// `None` for a route, whose claim covers all its executions.
    pub(super) part: Option<Part>,
}

/// What a claim on one execution covers, and how it is to be recorded.
#[derive(Debug, Clone)]
pub struct Part {
    pub execution: Arc<Execution>,
    /// Nodes share out the chunks. Otherwise one node has them all.
    pub shared: bool,
    /// Goes into the delivery id of each record.
    pub tag: u32,
    pub keep_chunks: bool,
}

/// A transaction that has locked its claim, and so cannot commit once the claim has changed hands.
pub struct Ledger<'a> {
    pub(super) transaction: Transaction,
    pub(super) claim: &'a Claim,
    pub(super) tables: &'a Tables,
}

/// Who serves a route now, and who has asked to.
#[derive(Debug, Clone, PartialEq)]
pub struct Ownership {
    pub cc_id: String,
    pub owner: i64,
    pub wanted_by: Option<i64>,
    /// Rises when a visitor has left work for the owner.
    pub nudges: Option<i64>,
}

/// The token of a visitor, which no lease has.
const VISITOR: i64 = -1;

pub(super) fn route_claim_id(cc_id: &str) -> i64 {
    Fingerprint::of(&[cc_id]).short()
}

impl Store {
    /// For one who does not own the route. Its transactions take turns with the owner's, and nudge the owner.
    pub fn visit(&self, cc_id: &str, who: &str) -> Claim {
        let lease = Lease { store: self.clone(), token: VISITOR, node_id: who.into(), length: Default::default() };
        Claim { id: route_claim_id(cc_id), lease, cc_id: cc_id.into(), part: None }
    }

    /// The routes that have a live owner. Nodes are told by their lease's token.
    pub async fn ownerships(&self) -> Result<Vec<Ownership>> {
        let all = format!(
            "SELECT c.CC_ID, c.TOKEN, w.TOKEN, c.NUDGES FROM RG_CLAIM c LEFT JOIN RG_LEASE w ON w.TOKEN = c.WANTED_BY AND w.EXPIRES_AT > {{now}} \
             WHERE c.CC_EXE_ID IS NULL AND {IS_LIVE} ORDER BY c.CC_ID"
        );
        let rows = self.database.reader().await?.fetch(sql!(all)).await?;
        Ok(rows
            .into_iter()
            .map(|(cc_id, owner, wanted_by, nudges)| Ownership { cc_id, owner, wanted_by, nudges })
            .collect())
    }
}

impl Lease {
    pub async fn claim_route(&self, cc_id: &str) -> Result<Option<Claim>> {
        let (id, mut transaction) = (route_claim_id(cc_id), self.store.database.begin(Access::Write).await?);
        let taken = self.take(&mut transaction, id).await?;
        transaction.commit("claim").await?;
        Ok(taken.then(|| Claim { id, lease: self.clone(), cc_id: cc_id.into(), part: None }))
    }

    /// Takes the claim if it is ours already, or if its owner's lease has ended and ours has not.
    ///
    /// This waits for any ledger transaction that is still open, so what is read afterwards
    /// shows whether a commit of unknown outcome went through.
    pub(super) async fn take(&self, transaction: &mut Session, id: i64) -> Result<bool> {
        const TAKE: &str = "UPDATE RG_CLAIM SET TOKEN = ? WHERE CLAIM_ID = ? AND TOKEN = ? \
            AND EXISTS (SELECT 1 FROM RG_LEASE l WHERE l.TOKEN = ? AND l.EXPIRES_AT > {now}) \
            AND (TOKEN = ? OR NOT EXISTS (SELECT 1 FROM RG_LEASE l WHERE l.TOKEN = ? AND l.EXPIRES_AT > {now}))";
        let owner =
            transaction.fetch_first::<(i64,)>(sql!("SELECT TOKEN FROM RG_CLAIM WHERE CLAIM_ID = ?", id)).await?;
        let (Some((theirs,)), ours) = (owner, self.token) else { return Ok(false) };
        Ok(transaction.execute(sql!(TAKE, ours, id, theirs, ours, ours, theirs)).await? == 1)
    }

    /// Asks the route's owner to hand it over.
    pub async fn ask_for_route(&self, cc_id: &str) -> Result<()> {
        let mut transaction = self.store.database.begin(Access::Write).await?;
        transaction
            .execute(sql!("UPDATE RG_CLAIM SET WANTED_BY = ? WHERE CLAIM_ID = ?", self.token, route_claim_id(cc_id)))
            .await?;
        transaction.commit("request").await
    }
}

impl Claim {
    pub fn store(&self) -> &Store {
        &self.lease.store
    }

    pub fn part(&self) -> Option<&Part> {
        self.part.as_ref()
    }

    pub(super) async fn reader(&self) -> Result<Session> {
        self.store().database.reader().await
    }

    pub async fn begin(&self) -> Result<Ledger<'_>> {
        self.enter(self.store().database.begin(Access::Write).await?).await
    }

    /// Makes a ledger transaction of one that is open on the store.
    pub async fn enter(&self, mut transaction: Transaction) -> Result<Ledger<'_>> {
        let mut writes = Writes::default();
        self.fence(&mut writes);
        transaction.write_all(writes).await?;
        Ok(Ledger { transaction, claim: self, tables: &self.store().tables })
    }

    /// The write that locks the claim, and fails if it has changed hands.
    pub(super) fn fence(&self, writes: &mut Writes<'_>) {
        match self.lease.token {
            VISITOR => writes.add_or_fail(
                sql!("UPDATE RG_CLAIM SET NUDGES = COALESCE(NUDGES, 0) + 1 WHERE CLAIM_ID = ?", self.id),
                Error::Conflict(format!("no node has ever served `{}`", self.cc_id)),
            ),
            token => writes.add_or_fail(
                sql!("UPDATE RG_CLAIM SET TOKEN = TOKEN WHERE CLAIM_ID = ? AND TOKEN = ?", self.id, token),
                Error::ClaimLost,
            ),
        }
    }

    /// The claim of a route's further leg, which goes with that of its first.
    pub async fn take_leg(&self, cc_id: &str) -> Result<Claim> {
        let (mut ledger, id) = (self.begin().await?, route_claim_id(cc_id));
        ledger
            .transaction
            .execute(sql!("UPDATE RG_CLAIM SET TOKEN = ? WHERE CLAIM_ID = ?", self.lease.token, id))
            .await?;
        ledger.commit("claim").await.map(|()| Claim { id, cc_id: cc_id.into(), ..self.clone() })
    }

    /// Gives the claim to the node that has asked for it.
    pub async fn hand_over(&self) -> Result<()> {
        let mut ledger = self.begin().await?;
        let give = sql!(
            "UPDATE RG_CLAIM SET TOKEN = COALESCE(WANTED_BY, TOKEN), WANTED_BY = NULL WHERE CLAIM_ID = ?",
            self.id
        );
        ledger.transaction.execute(give).await?;
        ledger.commit("handover").await
    }
}

impl Ledger<'_> {
    /// The same transaction, on the ledger of another leg of the route.
    pub async fn pass_to(self, claim: &Claim) -> Result<Ledger<'_>> {
        match self.claim.id == claim.id {
            true => Ok(Ledger { transaction: self.transaction, claim, tables: &claim.store().tables }),
            false => claim.enter(self.transaction).await,
        }
    }

    pub async fn commit(self, what: &str) -> Result<()> {
        self.transaction.commit(what).await
    }
}
