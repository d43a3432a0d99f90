//! RabbitMQ, and other brokers of AMQP 0-9-1.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lapin::options::{BasicPublishOptions, QueueDeclareOptions};
use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::uri::{AMQPScheme, AMQPUri, AMQPUserInfo};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties};
use tokio::sync::Mutex;

use super::amqp_consumer::Consuming;
use super::{Access, Failure, Outgoing, Queue, Receiver, Sender, Tls};

/// RabbitMQ may keep word of a new queue in a write cache for two seconds. If it is killed
/// meanwhile, it forgets the queue, with every message that it has confirmed.
const UNTIL_A_QUEUE_LASTS: Duration = Duration::from_millis(2500);

pub struct Amqp {
    access: Access,
    uri: AMQPUri,
    tls: OwnedTLSConfig,
    exchange: ShortString,
    /// With the default exchange, it is the routing key too.
    queue: ShortString,
    declare: bool,
    /// The connection that sends, and its channels that no call is using.
    idle: Mutex<(Option<Arc<Connection>>, Vec<Channel>)>,
}

pub(super) fn said(error: impl std::fmt::Display) -> String {
    format!("the broker: {error}")
}

impl Amqp {
    /// `declare` makes a durable queue if there is none. No error quotes the URL.
    pub fn new(access: Access, exchange: &str, queue: &str, declare: bool) -> Result<Self, String> {
        let mut uri: AMQPUri =
            access.url.parse().map_err(|_| "expected a URL such as amqps://user:password@host/vhost")?;
        if let Some((username, password)) = access.login.clone() {
            uri.authority.userinfo = AMQPUserInfo { username, password };
        }
        if uri.scheme == AMQPScheme::AMQP && access.tls.is_given() {
            return Err("`tls` needs a URL that starts with amqps://".into());
        }
        // A bare slash is commonly meant as the default virtual host.
        uri.vhost.extend(uri.vhost.is_empty().then_some('/'));
        // The broker frees a silent consumer's messages after two of these.
        uri.query.heartbeat.get_or_insert(5);
        let identity = |(chain, key): &(std::path::PathBuf, std::path::PathBuf)| {
            Ok::<_, String>(OwnedIdentity::PKCS8 { pem: Tls::read(chain)?, key: Tls::read(key)? })
        };
        let tls = OwnedTLSConfig {
            identity: access.tls.identity.as_ref().map(identity).transpose()?,
            cert_chain: access.tls.ca.as_deref().map(Tls::read).transpose()?.map(String::from_utf8_lossy_owned),
        };
        let [exchange, queue] = [exchange, queue].map(|name| ShortString::try_new(name).map_err(said));
        Ok(Self { access, uri, tls, exchange: exchange?, queue: queue?, declare, idle: Mutex::default() })
    }

    async fn connect(&self) -> Result<Connection, String> {
        let (properties, runtime) = (
            ConnectionProperties::default().with_connection_name("rowgate".into()),
            lapin::runtime::default_runtime().map_err(said)?,
        );
        Connection::connect_uri_with_config(self.uri.clone(), properties, self.tls.clone(), runtime).await.map_err(said)
    }

    /// Fails if there is no such queue. That closes the channel, so it has its own.
    async fn consumers(&self, connection: &Connection) -> lapin::Result<u32> {
        let (channel, passive) =
            (connection.create_channel().await?, QueueDeclareOptions { passive: true, ..Default::default() });
        Ok(channel.queue_declare(self.queue.clone(), passive, FieldTable::default()).await?.consumer_count())
    }

    /// After making the queue it waits for `pause`.
    async fn channel(&self, connection: &Connection, pause: Duration) -> Result<Channel, String> {
        let channel = connection.create_channel().await.map_err(said)?;
        if self.declare && self.consumers(connection).await.is_err() {
            channel
                .queue_declare(self.queue.clone(), QueueDeclareOptions::durable(), FieldTable::default())
                .await
                .map_err(said)?;
            tokio::time::sleep(pause).await;
        }
        Ok(channel)
    }

    async fn confirming_channel(&self) -> Result<Channel, String> {
        let (connection, channels) = &mut *self.idle.lock().await;
        channels.retain(|channel| channel.status().connected());
        if let Some(channel) = channels.pop() {
            return Ok(channel);
        }
        let alive = match connection.take().filter(|own| own.status().connected()) {
            Some(alive) => alive,
            None => Arc::new(self.connect().await?),
        };
        let channel = self.channel(connection.insert(alive), UNTIL_A_QUEUE_LASTS).await?;
        channel.confirm_select(Default::default()).await.map_err(said).map(|()| channel)
    }

    /// All are published before the first confirm is awaited.
    async fn publish(&self, messages: &[Outgoing]) -> Result<Vec<Result<(), Failure>>, String> {
        let (channel, mandatory) =
            (self.confirming_channel().await?, BasicPublishOptions { mandatory: true, immediate: false });
        let mut pending = Vec::with_capacity(messages.len());
        for message in messages {
            let routing_key = message.name.as_deref().map_or(self.queue.clone(), ShortString::truncated);
            let published = channel.basic_publish(
                self.exchange.clone(),
                routing_key,
                mandatory,
                &message.body,
                properties(message),
            );
            pending.push(async move { published.await?.await });
        }
        let confirms = futures_util::future::try_join_all(pending).await.map_err(said)?;
        let refused = Failure::Outage("the broker has refused it; the queue may be full".into());
        let mut outcomes =
            Vec::from_iter(confirms.iter().map(|confirm| if confirm.is_ack() { Ok(()) } else { Err(refused.clone()) }));
        // The library hands a returned message to whichever confirm comes next, so only its id says whose it is.
        for returned in confirms.into_iter().filter_map(lapin::Confirmation::take_message) {
            let is_it = |message: &Outgoing| {
                returned.delivery.properties.message_id().as_ref().is_some_and(|id| id.as_str() == message.id)
            };
            let at = messages.iter().position(is_it).ok_or("the broker has returned a message that was not sent")?;
            outcomes[at] = Err(Failure::Outage(format!(
                "no queue is bound for the routing key `{}`",
                returned.delivery.routing_key
            )));
        }
        // A new channel declares the queue again.
        if outcomes.iter().all(Result::is_ok) {
            self.idle.lock().await.1.push(channel);
        }
        Ok(outcomes)
    }
}

fn properties(message: &Outgoing) -> BasicProperties {
    const PERSISTENT: u8 = 2;
    let mut headers = FieldTable::default();
    message.headers().for_each(|(name, value)| _ = headers.insert(name.into(), AMQPValue::LongString(value.into())));
    let properties = BasicProperties::default().with_delivery_mode(PERSISTENT).with_headers(headers);
    properties.with_message_id(ShortString::truncated(&*message.id)).with_content_type(message.format().1.into())
}

#[async_trait]
impl Sender for Amqp {
    fn batch_size(&self) -> usize {
        128
    }

    async fn send(&self, messages: Vec<Outgoing>) -> Vec<Result<(), Failure>> {
        let why = match self.access.in_time(self.publish(&messages)).await {
            Ok(outcomes) => return outcomes,
            Err(why) => why,
        };
        // A message that is too large closes the channel on all of them.
        match (why.contains("message size"), messages.len()) {
            (true, 1) => vec![Err(Failure::Rejected(why))],
            (true, _) => {
                let mut outcomes = Vec::new();
                for message in messages {
                    outcomes.extend(self.send(vec![message]).await);
                }
                outcomes
            }
            (false, count) => vec![Err(Failure::Outage(why)); count],
        }
    }
}

#[async_trait]
impl Queue for Amqp {
    async fn open(&self, position: Option<&str>, prefetch_bytes: usize) -> Result<Box<dyn Receiver>, String> {
        let opening = async {
            let connection = self.connect().await?;
            self.channel(&connection, Duration::ZERO).await?;
            // While another consumer holds messages, later ones would overtake them. A quorum queue ignores `exclusive`.
            if self.consumers(&connection).await.map_err(said)? > 0 {
                return Err("the queue has another consumer".into());
            }
            let consuming = Consuming::start(connection, self.queue.clone(), position, prefetch_bytes).await;
            Ok(Box::new(consuming.map_err(said)?) as Box<dyn Receiver>)
        };
        self.access.in_time(opening).await
    }
}
