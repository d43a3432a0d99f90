//! RG_VERDICT: what a source has yet to be told about its families.
//!
//! It is written with the record's status and applied later, so that no ledger transaction
//! waits for the ERP's locks or depends on the ERP being up.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Claim, Ledger};
use crate::Result;
use crate::record::random_token;
use crate::sql::sql;

/// The latest news of one family.
#[derive(Debug, Clone)]
pub struct Verdict {
    pub family: String,
    pub failed: bool,
    /// That of its failed record.
    pub reason: Option<String>,
    /// Tells this verdict from a later one on the same family.
    stamp: i64,
}

impl Claim {
    /// A page of verdicts.
    pub async fn verdicts_after(&self, previous: Option<&Verdict>, limit: usize) -> Result<Vec<Verdict>> {
        const SELECT: &str = "SELECT FAMILY, FAILED, STAMP FROM RG_VERDICT WHERE CC_ID = ?";
        let page = match previous {
            None => sql!(format!("{SELECT} ORDER BY FAMILY"), self.cc_id),
            Some(previous) => sql!(format!("{SELECT} AND FAMILY > ? ORDER BY FAMILY"), self.cc_id, previous.family),
        };
        let rows: Vec<(String, i64, i64)> = self.reader().await?.fetch(page.limit(limit)).await?;
        let mut verdicts: Vec<_> = rows
            .into_iter()
            .map(|(family, failed, stamp)| Verdict { family, failed: failed == 1, reason: None, stamp })
            .collect();
        for (i, reason) in self.failed_among(&verdicts).await? {
            verdicts[i].reason = reason;
        }
        Ok(verdicts)
    }

    /// The position of each of these families that has a failed record here, with the reason.
    pub async fn failed_among(&self, verdicts: &[Verdict]) -> Result<Vec<(usize, Option<String>)>> {
        self.find_failed_families(&Vec::from_iter(verdicts.iter().map(|verdict| verdict.family.as_str()))).await
    }
}

impl Ledger<'_> {
    pub(super) async fn add_verdicts(&mut self, failed_by_family: &HashMap<Arc<str>, bool>) -> Result<()> {
        let (cc_id, stamp) = (self.claim.cc_id.as_str(), random_token());
        let row = |(family, &failed): (&Arc<str>, &bool)| {
            vec![cc_id.into(), (**family).into(), i64::from(failed).into(), stamp.into()]
        };
        let rows: Vec<Vec<_>> = failed_by_family.iter().map(row).collect();
        let keys: Vec<_> = rows.iter().map(|row| row[..2].to_vec()).collect();
        self.tables.verdict.delete(&mut self.transaction, "CC_ID, FAMILY", &keys).await?;
        self.tables.verdict.insert(&mut self.transaction, "CC_ID, FAMILY, FAILED, STAMP", &rows).await.map(drop)
    }

    /// Forgets verdicts that the source has taken, unless newer ones have replaced them.
    pub async fn drop_verdicts(&mut self, taken: &[&Verdict]) -> Result<()> {
        let cc_id = self.claim.cc_id.as_str();
        let keys: Vec<_> = taken
            .iter()
            .map(|verdict| vec![cc_id.into(), verdict.family.as_str().into(), verdict.stamp.into()])
            .collect();
        self.tables.verdict.delete(&mut self.transaction, "CC_ID, FAMILY, STAMP", &keys).await.map(drop)
    }
}
