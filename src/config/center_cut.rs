//! The `[center_cuts.CC_ID]` and `[hooks.NAME]` tables.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::engine::{Allocation, IndeterminatePolicy, Rules};
use crate::setting::{Located, Period, Spanned};
use crate::store::Tuning;
use crate::{Error, Result};

/// `[center_cuts."*"]` is for those that have no table of their own.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CenterCutSettings {
    /// The service that gets each record. Written to SVC_NAME in PO_CC_MAIN when an execution starts.
    pub service: Option<Located>,
    /// The name of a `[hooks.NAME]` table. Written to HANDLER_CLASS in PO_CC_MAIN.
    pub hooks: Option<Located>,
    /// The most calls in flight on all nodes together, from 1 to 999. Written to CONCURRENT_NUM in PO_CC_MAIN.
    pub concurrency: Option<Spanned<i64>>,
    /// Records in a chunk, from 1 to 9999. Written to CHUNK_SIZE in PO_CC_MAIN.
    pub chunk_size: Option<Spanned<i64>>,
    /// How often a record is tried again after a rejection, a timeout or a 5xx. Written to CALL_RETRY_CNT in PO_CC_MAIN.
    pub retries: Option<Spanned<i64>>,
    /// `"join"` makes each chunk one transaction. Default `"separate"`: each record succeeds or fails by itself.
    pub transaction: Policy,
    /// `"at_most_once"` never sends a record again that may have reached an external service, even after a crash.
    pub delivery: Option<Spanned<Delivery>>,
    /// Whether a node that has done its part goes on with the others'. Default `"dynamic"`, with which it does.
    pub allocation: Allocation,
    /// The most records a second, on all nodes together.
    pub rate: Option<Spanned<f64>>,
    /// More failed records than this suspend an execution.
    pub max_errors: Option<u32>,
    /// Keeps a chunk's PO_CC_SVCM row when it ends.
    pub keep_chunks: bool,
    /// Writes a PO_CC_SVCM_UNIT row for each call.
    pub log_calls: bool,
    /// The longest wait between two attempts. Default 10s.
    pub max_backoff: Option<Period>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    /// Each record succeeds or fails by itself.
    #[default]
    #[serde(alias = "SEPARATE")]
    Separate,
    /// A chunk is one transaction.
    #[serde(alias = "JOIN")]
    Join,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    AtLeastOnce,
    AtMostOnce,
}

/// Each names a service.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HookSettings {
    /// Called before an execution's first record, with its ids and totals.
    pub before_execution: Option<Located>,
    /// Called after an execution's last record, with its ids and totals.
    pub after_execution: Option<Located>,
    /// Called before each record. If it fails, so does the record.
    pub before_record: Option<Located>,
    /// Called after each record. If it fails, so does the record.
    pub after_record: Option<Located>,
}

impl CenterCutSettings {
    pub fn tuning(&self) -> Result<Tuning> {
        let name = |name: &Option<Located>| name.clone().map(Located::into_inner);
        Ok(Tuning {
            service: name(&self.service),
            hooks: name(&self.hooks),
            ..numbers(&self.concurrency, &self.chunk_size, &self.retries)?
        })
    }

    pub fn rules(&self) -> Result<Rules> {
        if let Some(rate) = self.rate.as_ref().filter(|rate| !(0.001..=1e9).contains(rate.get_ref())) {
            return Err(Error::setting(rate, "expected a positive number of records a second"));
        }
        let indeterminate = match self.delivery.as_ref().map(Spanned::get_ref) {
            Some(Delivery::AtMostOnce) => IndeterminatePolicy::Fail,
            Some(Delivery::AtLeastOnce) | None => IndeterminatePolicy::Count,
        };
        Ok(Rules {
            indeterminate,
            max_backoff: self.max_backoff.unwrap_or(Period::seconds(10)).0,
            join: self.transaction == Policy::Join,
            allocation: self.allocation,
            rate: self.rate.as_ref().map(|rate| *rate.get_ref()),
            max_errors: self.max_errors.map(i64::from),
            keep_chunks: self.keep_chunks,
            log_calls: self.log_calls,
            ..Rules::default()
        })
    }
}

type Number = Option<Spanned<i64>>;

/// The upper limits are those of ProObject's own columns.
pub(super) fn numbers(concurrency: &Number, chunk_size: &Number, retries: &Number) -> Result<Tuning> {
    let within = |setting: &Number, least, most| match setting {
        Some(number) if !(least..=most).contains(number.get_ref()) => {
            Err(Error::setting(number, format!("expected a number from {least} to {most}")))
        }
        _ => Ok(setting.as_ref().map(|number| *number.get_ref())),
    };
    Ok(Tuning {
        concurrency: within(concurrency, 1, 999)?,
        chunk_size: within(chunk_size, 1, 9999)?,
        retries: within(retries, 0, 9999)?,
        ..Tuning::default()
    })
}
