//! Messages that are posted to a route. Those that arrive together share a commit.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::App;
use super::failures::record_id;
use super::routes::Leg;
use crate::engine::{Admitted, Failure, Legs, Node, Route};
use crate::error::{Error, Result};
use crate::record::{Fingerprint, NewRecord};
use crate::setting::{Secret, Spanned};
use crate::sources::{Admission, SourceSettings};
use crate::store::MessageId;

const BATCH: usize = 500;

type Posting = ((Option<MessageId>, NewRecord), oneshot::Sender<Admitted>);

/// By the route's name. Each opens when its route starts, if that takes posts.
pub(super) type Doors = HashMap<String, OnceLock<Door>>;

pub(super) struct Door {
    admission: Admission,
    legs: Legs,
    postings: mpsc::Sender<Posting>,
    _appending: AbortOnDropHandle<()>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Outcome {
    pub id: String,
    /// `pending`, `done` or `failed`. With several services, the worst of theirs.
    pub state: &'static str,
    pub reason: Option<String>,
}

async fn append(legs: Legs, node: Arc<Node>, mut postings: mpsc::Receiver<Posting>) {
    let mut batch = Vec::new();
    while postings.recv_many(&mut batch, BATCH).await > 0 {
        let (messages, replies): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        let audience = node.audience(&legs.first().cc_id);
        match legs.append_unseen(messages, &Default::default()).await {
            Ok((admitted, appended)) => {
                replies.into_iter().zip(admitted).for_each(|(reply, own)| drop(reply.send(own)));
                audience.announce(appended);
            }
            Err(error) => tracing::warn!(%error, "cannot take what was posted"),
        }
    }
}

impl App {
    pub(super) fn open_door(&self, first: &Leg<'_>, route: &Route, node: &Arc<Node>) {
        let SourceSettings::Http(_) = first.settings.from else { return };
        let store = node.lease.store();
        let visits = route.legs.iter().map(|(cc_id, work)| (store.visit(cc_id, &node.lease.node_id), work.key.clone()));
        let legs = Legs(visits.collect());
        let (postings, received) = mpsc::channel(BATCH);
        let _appending = AbortOnDropHandle::new(tokio::spawn(append(legs.clone(), node.clone(), received)));
        let admission = self.admission(store.clone(), first.settings);
        self.doors[first.route.get_ref()].get_or_init(|| Door { admission, legs, postings, _appending });
    }

    /// The route's own token, if it takes posts and has one.
    pub fn door_token(&self, route: &str) -> Option<&Spanned<Secret>> {
        if let SourceSettings::Http(posted) = &self.config.routes.get(route)?.from {
            posted.token.as_ref()
        } else {
            None
        }
    }

    fn door(&self, route: &str) -> Result<&Door> {
        if !self.config.routes.get(route).is_some_and(|settings| matches!(settings.from, SourceSettings::Http(_))) {
            return Err(Error::Missing(format!("no route `{route}` takes posts")));
        }
        self.doors[route].get().ok_or(Error::Failure(Failure::Outage("the route has not started yet".into())))
    }

    /// Returns its delivery id once it is durable. A repeat of `idempotency_key` gets the first one's.
    pub async fn post(
        &self,
        route: &str,
        text: &str,
        idempotency_key: Option<&[u8]>,
        key: Option<String>,
    ) -> Result<String> {
        let (door, (reply, admitted)) = (self.door(route)?, oneshot::channel());
        let id = idempotency_key.map(|own| MessageId {
            id: Fingerprint::of_bytes(&[own]).to_string(),
            content: Fingerprint::of(&[text]).short(),
        });
        door.postings.send(((id, door.admission.record(text, key).map_err(Error::Request)?), reply)).await.ok();
        let in_doubt = |_| Failure::Outage("the message may not be in the ledger; post it again".into());
        match admitted.await.map_err(in_doubt).map_err(Error::Failure)? {
            Admitted::As(delivery_id) => Ok(delivery_id),
            Admitted::Conflict => Err(Error::Conflict("another message has had this Idempotency-Key".into())),
        }
    }

    pub async fn outcome(&self, route: &str, delivery_id: &str) -> Result<Outcome> {
        let (legs, missing) =
            (&self.door(route)?.legs, || Error::Missing(format!("`{route}` has no record {delivery_id}")));
        let (store, first) =
            (legs.first().store(), record_id(&legs.first().cc_id, delivery_id).map_err(|_| missing())?);
        let mut reports = store.record_reports(&[first], false).await?;
        reports.first().filter(|found| found.delivery_id.as_deref() == Some(delivery_id)).ok_or_else(missing)?;
        for (claim, _) in &legs.0[1..] {
            let twin = claim.twin_of(delivery_id).await?.map(|own| record_id(&claim.cc_id, &own)).transpose()?;
            reports.extend(store.record_reports(twin.as_slice(), false).await?);
        }
        let rank = |state: &str| match state {
            "done" => (0, "done"),
            "pending" | "waiting" | "held" => (1, "pending"),
            _ => (2, "failed"),
        };
        let worst = reports.into_iter().max_by_key(|report| rank(&report.state)).ok_or_else(missing)?;
        Ok(Outcome { id: delivery_id.into(), state: rank(&worst.state).1, reason: worst.reason })
    }
}
