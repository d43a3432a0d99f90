//! Sources that are handed their messages: a broker's queue, and the HTTP port.

use std::time::Duration;

use async_trait::async_trait;
use rowgate_adapters::Value;
use rowgate_adapters::transport::{Incoming, PREFETCH, Queue, Receiver};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::budget::MemoryBudget;
use crate::engine::{Inlet, Mode, Source, Swept};
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::mapping::too_large;
use crate::record::{Fingerprint, NewRecord};
use crate::setting::{Limits, Secret, Spanned};
use crate::store::{MessageId, PollUpdate, Store};
use crate::xml;

const BATCH_BYTES: usize = 4 << 20;
/// A broker may hand over this fraction of `limits.ingest` ahead of its acknowledgement.
const PREFETCH_SHARES: usize = 4;
/// How long a silent queue is waited for, before it counts as empty.
const PATIENCE: Duration = Duration::from_millis(500);
/// How long a batch waits for one more message.
const LINGER: Duration = Duration::from_millis(1);

/// Messages that are posted to `/in/ROUTE` on any node's `[http]` port.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PostedSettings {
    /// A token that can do nothing but post to this route and ask what became of it. The port's own works too.
    pub token: Option<Spanned<Secret>>,
}

/// What turns a message's text into a record.
pub struct Admission {
    pub store: Store,
    /// The field that fills AMT.
    pub amount: Option<String>,
    pub limits: Limits,
}

impl Admission {
    pub fn record(&self, text: &str, key: Option<String>) -> Result<NewRecord, String> {
        if text.len() > self.limits.message.0 {
            return Err(too_large(self.limits.message.0));
        }
        let fields = Fields::parse(text.as_bytes(), self.limits)?;
        let amount = self.store.amount(&self.amount.as_ref().map_or(Ok(Value::Null), |field| fields.get(field))?)?;
        Ok(NewRecord { key: key.filter(|key| !key.is_empty()), ..NewRecord::plain(text.into(), amount) })
    }

    /// The broker forgets it, so one that is unfit is kept in the ledger: as it is, or else in base64.
    fn keep(&self, Incoming { id, key, body, .. }: Incoming) -> (Option<MessageId>, NewRecord) {
        // Some senders give all their messages one id.
        let id = id.map(|id| MessageId { id: Fingerprint::of_bytes(&[id.as_bytes(), &body]).to_string(), content: 0 });
        let (text, key) = (xml::decode(&body), key.filter(|key| !key.is_empty()));
        let record =
            text.as_deref().map_err(String::clone).and_then(|text| self.record(text, key.clone())).unwrap_or_else(
                |why| match text.ok().filter(|text| !text.contains('\0')) {
                    Some(text) => NewRecord { key, ..NewRecord::failed(why, text) },
                    None => NewRecord {
                        key,
                        ..NewRecord::failed(
                            format!("{why}; it is kept in base64"),
                            Value::Bytes(body.into()).into_text().unwrap_or_default(),
                        )
                    },
                },
            );
        (id, record)
    }
}

pub struct FromQueue {
    queue: Box<dyn Queue>,
    admission: Admission,
    budget: MemoryBudget,
    subscription: Mutex<Option<Subscription>>,
}

/// Dropping it returns the unacknowledged messages to the broker.
struct Subscription {
    receiver: Box<dyn Receiver>,
    /// Received, and not in the ledger yet. It outlasts an append that fails, since a broker may
    /// drop a message that it has delivered too often.
    batch: Vec<Incoming>,
}

impl Subscription {
    async fn fill_batch(&mut self) -> Result<(), String> {
        let mut bytes = 0;
        while self.batch.len() < usize::from(PREFETCH)
            && bytes < BATCH_BYTES
            && let Some(message) = self.receiver.next(if self.batch.is_empty() { PATIENCE } else { LINGER }).await?
        {
            bytes += message.body.len();
            self.batch.push(message);
        }
        Ok(())
    }
}

impl FromQueue {
    pub fn new(queue: Box<dyn Queue>, admission: Admission, budget: MemoryBudget) -> Self {
        Self { queue, admission, budget, subscription: Mutex::default() }
    }

    /// Moves one batch into the ledger, and returns its size. The inner error is the broker's.
    async fn transfer_batch(&self, subscription: &mut Subscription, inlet: &Inlet) -> Result<Result<usize, String>> {
        if subscription.batch.is_empty()
            && let Err(reason) = subscription.fill_batch().await
        {
            return Ok(Err(reason));
        }
        let Some(last) = subscription.batch.last() else { return Ok(Ok(0)) };
        let update = PollUpdate { cursor: last.position.clone(), ..PollUpdate::default() };
        // While this waits nothing is acknowledged, so the broker sends no more.
        let _allotment = self.budget.reserve(subscription.batch.iter().map(|message| message.body.len()).sum()).await;
        let messages = subscription.batch.iter().map(|message| self.admission.keep(message.clone())).collect();
        inlet.append_unseen(messages, &update).await?;
        let message_count = subscription.batch.drain(..).count();
        Ok(subscription.receiver.acknowledge().await.map(|()| message_count))
    }
}

#[async_trait]
impl Source for FromQueue {
    fn every(&self) -> Duration {
        Duration::ZERO
    }

    async fn sweep(&self, inlet: &Inlet) -> Result<Swept> {
        let mut slot = self.subscription.lock().await;
        let subscription = match &mut *slot {
            Some(subscription) => subscription,
            empty => {
                let position = inlet.claim().get_poll_cursor().await?;
                let prefetch_bytes = self.admission.limits.ingest.0 / PREFETCH_SHARES;
                let opening = self.queue.open(position.as_deref(), prefetch_bytes);
                let Some(opened) = inlet.stop.run_until_cancelled(opening).await else {
                    return Ok(Swept::default());
                };
                empty.insert(Subscription { receiver: opened.map_err(Error::other)?, batch: Vec::new() })
            }
        };
        while !inlet.is_stopping() {
            match self.transfer_batch(subscription, inlet).await? {
                // A pass that has ended well takes an outage off show.
                Ok(message_count) if message_count == 0 || inlet.mode == Mode::Serve => break,
                Ok(_) => {}
                Err(reason) => {
                    *slot = None;
                    return Err(Error::other(reason));
                }
            }
        }
        Ok(Swept::default())
    }

    fn rest(&self) {
        // It is called between sweeps, so the lock is free.
        if let Ok(mut slot) = self.subscription.try_lock() {
            *slot = None;
        }
    }
}

/// Any node appends what is posted to it, so the owner has nothing to fetch.
pub struct Posted;

#[async_trait]
impl Source for Posted {
    fn every(&self) -> Duration {
        Duration::from_secs(3600)
    }

    async fn sweep(&self, _: &Inlet) -> Result<Swept> {
        Ok(Swept::default())
    }
}
