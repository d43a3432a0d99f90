//! PO_CC_MAIN, which names a center-cut's service and owns its concurrency, chunk size and retries.

use std::collections::HashMap;

use rowgate_adapters::ErrorKind;
use rowgate_adapters::database::Access;

use super::Store;
use super::claims::route_claim_id;
use crate::sql::{Session, sql};
use crate::{Error, Result};

pub const DEFAULT_CONCURRENCY: i64 = 16;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CenterCut {
    pub cc_id: String,
    pub application: Option<String>,
    pub group: Option<String>,
    pub service: Option<String>,
    /// HANDLER_CLASS.
    pub hooks: Option<String>,
    /// The most calls in flight, on all nodes together. 0 suspends, and less terminates.
    pub concurrency: i64,
    pub chunk_size: i64,
    pub retries: i64,
    pub is_route: bool,
}

/// What the configuration says about a center-cut's row. What it leaves out stays as it is.
#[derive(Debug, Clone, Default)]
pub struct Tuning {
    pub service: Option<String>,
    pub hooks: Option<String>,
    pub concurrency: Option<i64>,
    pub chunk_size: Option<i64>,
    pub retries: Option<i64>,
}

impl Store {
    pub async fn center_cuts(&self) -> Result<HashMap<String, CenterCut>> {
        const ALL: &str = "SELECT m.CC_ID, m.APP_NAME, m.SVC_GRP_NAME, m.SVC_NAME, m.HANDLER_CLASS, m.CONCURRENT_NUM, m.CHUNK_SIZE, \
            m.CALL_RETRY_CNT, r.CC_ID FROM PO_CC_MAIN m LEFT JOIN RG_ROUTE r ON r.CC_ID = m.CC_ID";
        let named = |name: Option<String>| name.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
        let center_cut = |(cc_id, application, group, service, hooks, concurrency, chunk_size, retries, route): (
            String,
            _,
            _,
            _,
            _,
            _,
            _,
            _,
            _,
        )| {
            let [application, group, service, hooks, route] = [application, group, service, hooks, route].map(named);
            (
                cc_id.clone(),
                CenterCut {
                    cc_id,
                    application,
                    group,
                    service,
                    hooks,
                    concurrency,
                    chunk_size,
                    retries,
                    is_route: route.is_some(),
                },
            )
        };
        Ok(self.database.reader().await?.fetch(sql!(ALL)).await?.into_iter().map(center_cut).collect())
    }

    /// Creates a center-cut's rows, or brings them up to its settings. Never undoes a suspend.
    pub async fn register(&self, cc_id: &str, tuning: &Tuning, is_route: bool) -> Result<()> {
        if is_route && !self.tables.is_unicode {
            return Err(Error::other(
                "a route needs a store whose PO_CC_DATA can hold all of Unicode; name another database in [store]",
            ));
        }
        let attempt = || async {
            let mut transaction = self.database.begin(Access::Write).await?;
            tune(&mut transaction, cc_id, tuning).await?;
            if is_route {
                add_route(&mut transaction, cc_id).await?;
            }
            transaction.commit("registration").await
        };
        match attempt().await {
            // Another node created them at the same moment.
            Err(error) if error.kind() == Some(ErrorKind::Duplicate) => attempt().await,
            result => result,
        }
    }

    /// Sets CONCURRENT_NUM to 0, and remembers what it was.
    pub async fn suspend_all(&self, cc_id: &str) -> Result<()> {
        let mut transaction = self.database.begin(Access::Write).await?;
        let running = sql!("SELECT CONCURRENT_NUM FROM PO_CC_MAIN WHERE CC_ID = ? AND CONCURRENT_NUM > 0", cc_id);
        if let Some((concurrency,)) = transaction.fetch_first::<(i64,)>(running).await? {
            transaction.execute(sql!("UPDATE PO_CC_MAIN SET CONCURRENT_NUM = 0 WHERE CC_ID = ?", cc_id)).await?;
            transaction.execute(sql!("DELETE FROM RG_SUSPENDED WHERE CC_ID = ?", cc_id)).await?;
            transaction
                .execute(sql!("INSERT INTO RG_SUSPENDED (CC_ID, CONCURRENT_NUM) VALUES (?, ?)", cc_id, concurrency))
                .await?;
        }
        transaction.commit("concurrency").await
    }

    /// Raises CONCURRENT_NUM to what it was, or else to `configured`. Returns false if there is neither.
    pub async fn resume_all(&self, cc_id: &str, configured: Option<i64>) -> Result<bool> {
        let mut transaction = self.database.begin(Access::Write).await?;
        let before =
            transaction.fetch_first(sql!("SELECT CONCURRENT_NUM FROM RG_SUSPENDED WHERE CC_ID = ?", cc_id)).await?;
        let concurrency: Option<i64> = before.map(|(before,)| before).or(configured);
        let raise = "UPDATE PO_CC_MAIN SET CONCURRENT_NUM = COALESCE(?, CONCURRENT_NUM) WHERE CC_ID = ? AND CONCURRENT_NUM <= 0";
        transaction.execute(sql!(raise, concurrency, cc_id)).await?;
        transaction.execute(sql!("DELETE FROM RG_SUSPENDED WHERE CC_ID = ?", cc_id)).await?;
        transaction.commit("concurrency").await.map(|()| concurrency.is_some())
    }
}

impl Tuning {
    /// The row as it will be once this is written to `stored`, or to a new one.
    pub fn applied(&self, cc_id: &str, stored: Option<CenterCut>) -> Option<CenterCut> {
        let new = || CenterCut {
            cc_id: cc_id.into(),
            concurrency: DEFAULT_CONCURRENCY,
            chunk_size: 500,
            ..CenterCut::default()
        };
        let main = stored.or_else(|| self.service.is_some().then(new))?;
        Some(CenterCut {
            service: self.service.clone().or(main.service),
            hooks: self.hooks.clone().or(main.hooks),
            concurrency: self.concurrency.filter(|_| main.concurrency > 0).unwrap_or(main.concurrency),
            chunk_size: self.chunk_size.unwrap_or(main.chunk_size),
            retries: self.retries.unwrap_or(main.retries),
            ..main
        })
    }
}

pub(super) async fn tune(session: &mut Session, cc_id: &str, tuning: &Tuning) -> Result<()> {
    const TUNE: &str = "UPDATE PO_CC_MAIN SET SVC_NAME = COALESCE(?, SVC_NAME), HANDLER_CLASS = COALESCE(?, HANDLER_CLASS), \
        CONCURRENT_NUM = CASE WHEN CONCURRENT_NUM > 0 THEN COALESCE(?, CONCURRENT_NUM) ELSE CONCURRENT_NUM END, \
        CHUNK_SIZE = COALESCE(?, CHUNK_SIZE), CALL_RETRY_CNT = COALESCE(?, CALL_RETRY_CNT) WHERE CC_ID = ?";
    const CREATE: &str = "INSERT INTO PO_CC_MAIN (CC_ID, SVC_NAME, HANDLER_CLASS, CONCURRENT_NUM, CHUNK_SIZE, CALL_RETRY_CNT) VALUES (?, ?, ?, ?, ?, ?)";
    let Tuning { service, hooks, concurrency, chunk_size, retries } = tuning;
    if session.execute(sql!(TUNE, service, hooks, concurrency, chunk_size, retries, cc_id)).await? == 0
        && let Some(new) = tuning.applied(cc_id, None)
    {
        session.execute(sql!(CREATE, cc_id, service, hooks, new.concurrency, new.chunk_size, new.retries)).await?;
    }
    Ok(())
}

async fn add_route(session: &mut Session, cc_id: &str) -> Result<()> {
    if session.fetch_first::<(String,)>(sql!("SELECT CC_ID FROM RG_ROUTE WHERE CC_ID = ?", cc_id)).await?.is_some() {
        return Ok(());
    }
    let executions = sql!("SELECT CC_EXE_ID FROM PO_CC_SUMR WHERE CC_ID = ? ORDER BY CC_EXE_ID", cc_id).limit(1);
    if session.fetch_first::<(String,)>(executions).await?.is_some() {
        return Err(Error::other(format!("`{cc_id}` is a center-cut already; give the route another `id`")));
    }
    session
        .execute(sql!("INSERT INTO RG_ROUTE (CC_ID, NEXT_SEQ, CONFIRMED_TO, NEXT_TASK_SER) VALUES (?, 0, 0, 0)", cc_id))
        .await?;
    let claim = "INSERT INTO RG_CLAIM (CLAIM_ID, CC_ID, TOKEN, SLOTS) VALUES (?, ?, 0, 0)";
    session.execute(sql!(claim, route_claim_id(cc_id), cc_id)).await.map(drop)
}
