//! NATS JetStream.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::context::{PublishAckFuture, PublishError, PublishErrorKind};
use async_nats::jetstream::{self, Context, stream};
use async_nats::{Client, ConnectOptions, HeaderMap, HeaderValue, ServerAddr};
use async_trait::async_trait;
use futures_util::StreamExt;
use tokio::sync::Mutex;

use super::nats_retention::RetentionCheck;
use super::{Access, Failure, ID_HEADER, Incoming, KEY_HEADER, Outgoing, PREFETCH, Queue, Receiver, Sender};

/// How soon a consumer that we have made gets back what a dead node had taken.
const ACK_WAIT: Duration = Duration::from_secs(3);

/// The server cuts off a client that is 64 MiB behind. A message has at most 8 MiB, unless the server allows more.
const PULL_BYTES: usize = 16 << 20;

pub struct Nats {
    access: Access,
    servers: Vec<ServerAddr>,
    /// The one to send to. For a queue, the only ones to take, if it is not empty.
    subject: String,
    pub stream: String,
    pub consumer: String,
    /// Makes the stream, for the subject, if there is none.
    pub declare: bool,
    /// A `.creds` file.
    pub credentials: Option<PathBuf>,
    sending: Mutex<Option<Context>>,
    retention: RetentionCheck,
}

fn said(error: impl std::fmt::Display) -> String {
    format!("the broker: {error}")
}

impl Nats {
    /// The URL may be several, with commas. No error quotes it.
    pub fn new(access: Access, subject: &str) -> Result<Self, String> {
        let servers = access.url.split(',').map(|url| url.trim().parse()).collect::<Result<_, _>>();
        let servers = servers.map_err(|_| "expected a URL such as tls://user:password@host:4222, or nats://host")?;
        let (stream, consumer, declare, credentials, sending) = Default::default();
        Ok(Self {
            access,
            servers,
            subject: subject.into(),
            stream,
            consumer,
            declare,
            credentials,
            sending,
            retention: RetentionCheck::default(),
        })
    }

    async fn connect(&self) -> Result<(Client, Context), String> {
        let (Access { tls, login, timeout, .. }, first) = (&self.access, &self.servers[0]);
        let decoded = |part: &str| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned();
        let mut options =
            ConnectOptions::new().name("rowgate").require_tls(tls.is_given()).connection_timeout(*timeout);
        options = match (login.clone(), first.username().map(decoded), first.password().map(decoded)) {
            (Some((user, password)), ..) | (None, Some(user), Some(password)) => {
                options.user_and_password(user, password)
            }
            (None, Some(token), None) => options.token(token),
            _ => options,
        };
        options = tls.ca.iter().fold(options, |options, ca| options.add_root_certificates(ca.clone()));
        options = tls
            .identity
            .iter()
            .fold(options, |options, (chain, key)| options.add_client_certificate(chain.clone(), key.clone()));
        if let Some(path) = &self.credentials {
            let text =
                std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            options = options.credentials(&text).map_err(|_| format!("{} is no .creds file", path.display()))?;
        }
        let client = options.connect(&self.servers).await.map_err(said)?;
        let mut context = jetstream::new(client.clone());
        context.set_timeout(*timeout);
        if self.declare {
            let config = stream::Config {
                name: self.stream.clone(),
                subjects: vec![self.subject.clone()],
                ..Default::default()
            };
            context.get_or_create_stream(config).await.map_err(said)?;
        }
        Ok((client, context))
    }

    async fn context(&self) -> Result<Context, String> {
        let mut sending = self.sending.lock().await;
        match sending
            .clone()
            .filter(|context| context.client().connection_state() == async_nats::connection::State::Connected)
        {
            Some(context) => Ok(context),
            None => Ok(sending.insert(self.connect().await?.1).clone()),
        }
    }

    async fn publish(&self, context: &Context, message: Outgoing) -> Result<PublishAckFuture, Failure> {
        let mut headers = HeaderMap::new();
        for (name, value) in
            [("Nats-Msg-Id", &*message.id), (ID_HEADER, &*message.id), ("Content-Type", message.format().1)]
                .into_iter()
                .chain(message.headers())
        {
            headers.insert(
                name,
                value.parse::<HeaderValue>().map_err(|_| Failure::Rejected(format!("{name} has a line break")))?,
            );
        }
        context
            .publish_with_headers(message.name.unwrap_or_else(|| self.subject.clone()), headers, message.body)
            .await
            .map_err(failure)
    }
}

fn failure(error: PublishError) -> Failure {
    match error.kind() {
        PublishErrorKind::StreamNotFound => Failure::Outage("no stream takes the subject".into()),
        kind if kind == PublishErrorKind::MaxPayloadExceeded || error.to_string().contains("size exceeds maximum") => {
            Failure::Rejected(said(error))
        }
        _ => Failure::Outage(said(error)),
    }
}

#[async_trait]
impl Sender for Nats {
    fn batch_size(&self) -> usize {
        128
    }

    async fn send(&self, messages: Vec<Outgoing>) -> Vec<Result<(), Failure>> {
        let subjects = Vec::from_iter(messages.iter().map(|message| message.name.as_deref().unwrap_or(&self.subject)));
        let preparing = async {
            let context = self.context().await?;
            let dropping_streams = self.retention.find_dropping_streams(&context, &subjects).await.map_err(said)?;
            Ok((context, dropping_streams))
        };
        let (context, dropping_streams) = match self.access.in_time(preparing).await {
            Ok(prepared) => prepared,
            Err(reason) => return vec![Err(Failure::Outage(reason)); messages.len()],
        };
        let mut pending = Vec::with_capacity(messages.len());
        for (message, dropping_stream) in messages.into_iter().zip(dropping_streams) {
            pending.push(match dropping_stream {
                Some(name) => Err(Failure::Outage(format!(
                    "stream `{name}` has interest retention and no consumer for the subject, so it would keep nothing"
                ))),
                None => self.publish(&context, message).await,
            });
        }
        let confirmed = async |pending: Result<PublishAckFuture, Failure>| pending?.await.map(drop).map_err(failure);
        futures_util::future::join_all(Vec::from_iter(pending.into_iter().map(confirmed))).await
    }
}

struct Pulling {
    client: Client,
    messages: pull::Stream,
    /// The consumer's own number of the last delivery.
    delivered: Option<u64>,
    /// What an earlier receiver has left, by its place in the stream.
    left: BTreeMap<u64, Incoming>,
    unacknowledged: Vec<async_nats::Subject>,
}

#[async_trait]
impl Queue for Nats {
    async fn open(&self, _position: Option<&str>, prefetch_bytes: usize) -> Result<Box<dyn Receiver>, String> {
        let opening = async {
            let (client, context) = self.connect().await?;
            let (durable_name, filter_subject) = (Some(self.consumer.clone()), self.subject.clone());
            let config = pull::Config {
                durable_name,
                filter_subject,
                ack_policy: AckPolicy::Explicit,
                ack_wait: ACK_WAIT,
                ..Default::default()
            };
            let stream = context.get_stream(&self.stream).await.map_err(said)?;
            Ok((client, stream.get_or_create_consumer(&self.consumer, config).await.map_err(said)?))
        };
        let (client, consumer) = self.access.in_time(opening).await?;
        let state = consumer.cached_info();
        if state.config.ack_policy == AckPolicy::None || state.config.max_deliver > 0 {
            return Err(format!(
                "consumer `{}` could drop messages; it must want acknowledgements, and have no max_deliver",
                self.consumer
            ));
        }
        // What an earlier receiver has left is due again only then, and must not be overtaken.
        if state.num_ack_pending > 0 {
            tokio::time::sleep(state.config.ack_wait + ACK_WAIT / 6).await;
        }
        // The server refuses a request beyond the consumer's own limits, where 0 is none.
        let apply_limit =
            |requested: usize, limit: i64| if limit > 0 { requested.min(limit as usize) } else { requested };
        let message_count = apply_limit(PREFETCH.into(), state.config.max_batch);
        let byte_count = apply_limit(
            prefetch_bytes.min(PULL_BYTES).max(2 * client.server_info().max_payload),
            state.config.max_bytes,
        );
        let pulling = consumer.stream().max_messages_per_batch(message_count).max_bytes_per_batch(byte_count);
        let pulling = pulling.heartbeat(Duration::from_secs(5));
        let messages = pulling.messages().await.map_err(said)?;
        let mut own = Pulling { client, messages, delivered: None, left: BTreeMap::new(), unacknowledged: vec![] };
        // It comes again in any order. If some of it does not, the next attempt counts anew.
        let gathering = async {
            while own.left.range(..=state.delivered.stream_sequence).count() < state.num_ack_pending {
                let (place, message) =
                    own.pull(ACK_WAIT).await?.ok_or("messages that an earlier node had taken have not come back")?;
                own.left.insert(place, message);
            }
            Ok(())
        };
        self.access.in_time(gathering).await?;
        Ok(Box::new(own))
    }
}

impl Pulling {
    async fn pull(&mut self, patience: Duration) -> Result<Option<(u64, Incoming)>, String> {
        // The library would reconnect, and go on past what was lost on the way.
        let statistics = self.client.statistics();
        let has_reconnected = || statistics.connects.load(std::sync::atomic::Ordering::Relaxed) > 1;
        let next = tokio::time::timeout(patience, self.messages.next()).await;
        if has_reconnected() || self.client.connection_state() != async_nats::connection::State::Connected {
            return Err("the connection to the broker was lost".into());
        }
        let Ok(next) = next else { return Ok(None) };
        let message = next.ok_or("the broker has ended the consumer")?.map_err(said)?;
        let info = message.info().map_err(said)?;
        if self.delivered.replace(info.consumer_sequence).is_some_and(|before| info.consumer_sequence != before + 1) {
            return Err("a message was lost on the way, or another program uses the consumer".into());
        }
        let headers = message.headers.as_ref();
        // Another sender's Nats-Msg-Id is unique only within the stream's duplicate window.
        let own_id = headers.and_then(|headers| headers.get(ID_HEADER)).map(ToString::to_string);
        let id = own_id.unwrap_or_else(|| {
            format!("{} {} {}", info.stream, info.stream_sequence, info.published.unix_timestamp_nanos())
        });
        self.unacknowledged.extend(message.reply.clone());
        Ok(Some((
            info.stream_sequence,
            Incoming {
                id: Some(id),
                key: headers.and_then(|headers| headers.get(KEY_HEADER)).map(ToString::to_string),
                body: message.payload.clone(),
                position: None,
            },
        )))
    }
}

#[async_trait]
impl Receiver for Pulling {
    async fn next(&mut self, patience: Duration) -> Result<Option<Incoming>, String> {
        let next = if self.left.is_empty() { self.pull(patience).await? } else { self.left.pop_first() };
        Ok(next.map(|(_, message)| message))
    }

    async fn acknowledge(&mut self) -> Result<(), String> {
        // Some of these belong to messages that have not been given yet.
        if !self.left.is_empty() {
            return Ok(());
        }
        for reply in std::mem::take(&mut self.unacknowledged) {
            self.client.publish(reply, Default::default()).await.map_err(said)?;
        }
        tokio::time::timeout(ACK_WAIT, self.client.flush()).await.map_err(said)?.map_err(said)
    }
}
