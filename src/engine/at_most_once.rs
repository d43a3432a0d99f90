//! `delivery = "at_most_once"`: a record that may have reached its service is never sent again.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::service::no_outcome;
use super::{External, Failure};
use crate::record::Record;
use crate::store::{Store, UNKNOWN_OUTCOME};

/// The pauses between the attempts to cancel a call while the store is unavailable.
const CANCEL_PAUSES: [Duration; 3] = [Duration::from_millis(100), Duration::from_secs(1), Duration::from_secs(5)];

/// Commits a note before each call, and removes it only if the service has refused the record.
pub struct AtMostOnce {
    pub service: Arc<dyn External>,
    pub store: Store,
}

impl AtMostOnce {
    async fn send(&self, record: &Record) -> Result<(), Failure> {
        let is_first_call =
            self.store.begin_call(&record.id).await.map_err(|error| Failure::Outage(error.to_string()))?;
        if !is_first_call {
            let reason = format!(
                "an earlier call may have delivered it, so only --resend-unknown sends it again{UNKNOWN_OUTCOME}"
            );
            return Err(Failure::Rejected(reason));
        }
        let result = self.service.call(&[record]).await.pop().unwrap_or(Err(no_outcome()));
        if matches!(result, Err(Failure::Rejected(_) | Failure::Outage(_))) {
            // If the note stays, the record fails as unknown, which is safe.
            for pause in CANCEL_PAUSES {
                if self.store.cancel_call(&record.id).await.is_ok() {
                    break;
                }
                tokio::time::sleep(pause).await;
            }
        }
        result
    }
}

#[async_trait]
impl External for AtMostOnce {
    async fn call(&self, records: &[&Record]) -> Vec<Result<(), Failure>> {
        let mut outcomes = Vec::with_capacity(records.len());
        for record in records {
            outcomes.push(self.send(record).await);
        }
        outcomes
    }
}
