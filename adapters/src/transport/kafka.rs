//! Kafka, on librdkafka, which reconnects by itself.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rdkafka::consumer::{CommitMode, Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tokio::sync::Mutex;

use super::{Access, Failure, ID_HEADER, Incoming, Outgoing, Queue, Receiver, Sender};

pub struct Kafka {
    access: Access,
    config: ClientConfig,
    topic: String,
    /// The consumer group.
    pub group: String,
    producer: Mutex<Option<FutureProducer>>,
    /// Puts each message in a batch of its own.
    unbatched_producer: Mutex<Option<FutureProducer>>,
}

/// An error in a property would quote its value.
fn said(error: KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, _, name, _) => format!("the property `{name}` cannot be used"),
        other => format!("the broker: {other}"),
    }
}

impl Kafka {
    /// The URL is `host:port`, or several with commas. `properties` are librdkafka's; those that a promise rests on are fixed.
    pub fn new(access: Access, topic: &str, properties: BTreeMap<String, String>) -> Result<Self, String> {
        let is_local =
            |broker: &str| crate::is_loopback(broker.trim().rsplit_once(':').map_or(broker, |(host, _)| host));
        let mut config = ClientConfig::new();
        let protocol = match (access.tls.is_given() || !access.url.split(',').all(is_local), &access.login) {
            (true, Some(_)) => "sasl_ssl",
            (true, None) => "ssl",
            (false, Some(_)) => "sasl_plaintext",
            (false, None) => "plaintext",
        };
        config.set("bootstrap.servers", &access.url).set("client.id", "rowgate").set("security.protocol", protocol);
        if let Some((user, password)) = &access.login {
            config.set("sasl.mechanism", "PLAIN").set("sasl.username", user).set("sasl.password", password);
        }
        let identity = access
            .tls
            .identity
            .iter()
            .flat_map(|(chain, key)| [("ssl.certificate.location", chain), ("ssl.key.location", key)]);
        for (name, path) in access.tls.ca.iter().map(|ca| ("ssl.ca.location", ca)).chain(identity) {
            config.set(name, path.to_string_lossy());
        }
        // Java's clients put a key in the same partition.
        config
            .set("partitioner", "murmur2_random")
            .set("auto.offset.reset", "earliest")
            .set("session.timeout.ms", "10000");
        config.set("queued.max.messages.kbytes", "8192").extend(properties);
        config.create_native_config().map_err(said)?;
        Ok(Self {
            access,
            config,
            topic: topic.into(),
            group: String::new(),
            producer: Mutex::default(),
            unbatched_producer: Mutex::default(),
        })
    }

    fn create_producer(&self, batching: Batching) -> Result<FutureProducer, KafkaError> {
        let mut config = self.config.clone();
        config
            .set("enable.idempotence", "true")
            .set("acks", "all")
            .set("message.timeout.ms", self.access.timeout.as_millis().to_string());
        if batching == Batching::Off {
            config.set("batch.num.messages", "1");
        }
        config.create()
    }

    async fn produce(&self, messages: &[&Outgoing], batching: Batching) -> Vec<Result<(), Failure>> {
        let slot = if batching == Batching::Off { &self.unbatched_producer } else { &self.producer };
        let producer = match &mut *slot.lock().await {
            Some(producer) => producer.clone(),
            empty => match self.create_producer(batching) {
                Ok(producer) => empty.insert(producer).clone(),
                Err(error) => return vec![Err(failure(error)); messages.len()],
            },
        };
        let deliver = async |message: &Outgoing| {
            let own =
                [(ID_HEADER, &*message.id), ("content-type", message.format().1)].into_iter().chain(message.headers());
            let headers = own
                .fold(OwnedHeaders::new(), |headers, (key, value)| headers.insert(Header { key, value: Some(value) }));
            let record = FutureRecord::<str, [u8]>::to(message.name.as_deref().unwrap_or(&self.topic))
                .payload(&*message.body)
                .headers(headers);
            let sent = producer.send(FutureRecord { key: message.key.as_deref(), ..record }, self.access.timeout).await;
            sent.map(drop).map_err(|(error, _)| failure(error))
        };
        let outcomes = futures_util::future::join_all(Vec::from_iter(messages.iter().copied().map(deliver))).await;
        // After such an error, an idempotent producer refuses everything.
        if rdkafka::producer::Producer::client(&producer).fatal_error().is_some() {
            *slot.lock().await = None;
        }
        outcomes
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Batching {
    On,
    Off,
}

fn failure(error: KafkaError) -> Failure {
    match error.rdkafka_error_code() {
        Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidRecord) => {
            Failure::Rejected(said(error))
        }
        _ => Failure::Outage(said(error)),
    }
}

#[async_trait]
impl Sender for Kafka {
    fn batch_size(&self) -> usize {
        128
    }

    async fn send(&self, messages: Vec<Outgoing>) -> Vec<Result<(), Failure>> {
        let mut outcomes = self.produce(&Vec::from_iter(&messages), Batching::On).await;
        // A broker rejects a whole batch, which may hold the messages of several calls.
        let rejected =
            Vec::from_iter((0..messages.len()).filter(|&index| matches!(outcomes[index], Err(Failure::Rejected(_)))));
        if !rejected.is_empty() {
            let resent =
                self.produce(&Vec::from_iter(rejected.iter().map(|&index| &messages[index])), Batching::Off).await;
            for (index, outcome) in rejected.into_iter().zip(resent) {
                outcomes[index] = outcome;
            }
        }
        outcomes
    }
}

struct Consuming {
    /// `None` only while it is dropped.
    consumer: Option<Arc<StreamConsumer>>,
    topic: String,
    /// The next offset of each partition that has given something.
    offsets: HashMap<i32, i64>,
    first: Option<Incoming>,
}

#[async_trait]
impl Queue for Kafka {
    async fn open(&self, _position: Option<&str>, _prefetch_bytes: usize) -> Result<Box<dyn Receiver>, String> {
        let mut config = self.config.clone();
        let consumer: StreamConsumer =
            config.set("group.id", &self.group).set("enable.auto.commit", "false").create().map_err(said)?;
        consumer.subscribe(&[&self.topic]).map_err(said)?;
        let consumer = Arc::new(consumer);
        let mut own = Consuming {
            consumer: Some(consumer.clone()),
            topic: self.topic.clone(),
            offsets: HashMap::new(),
            first: None,
        };
        // Until it has joined its group and fetched once, silence would pass for an empty topic.
        let joining = async {
            while own.first.is_none() && consumer.assignment().map_err(said)?.count() == 0 {
                own.first = own.next(Duration::from_millis(50)).await?;
            }
            own.first = own.next(Duration::from_secs(1)).await?;
            Ok(())
        };
        self.access.in_time(joining).await.map(|()| Box::new(own) as Box<dyn Receiver>)
    }
}

#[async_trait]
impl Receiver for Consuming {
    async fn next(&mut self, patience: Duration) -> Result<Option<Incoming>, String> {
        let (None, Some(consumer)) = (&self.first, &self.consumer) else { return Ok(self.first.take()) };
        let Ok(received) = tokio::time::timeout(patience, consumer.recv()).await else { return Ok(None) };
        let (message, text) = (received.map_err(said)?, |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
        self.offsets.insert(message.partition(), message.offset() + 1);
        let own_id = message
            .headers()
            .and_then(|headers| headers.iter().find(|header| header.key == ID_HEADER)?.value)
            .map(text);
        let id = own_id.unwrap_or_else(|| {
            format!("{} {} {} {:?}", self.topic, message.partition(), message.offset(), message.timestamp().to_millis())
        });
        Ok(Some(Incoming {
            id: Some(id),
            key: message.key().map(text),
            body: message.payload().unwrap_or_default().to_vec().into(),
            position: None,
        }))
    }

    async fn acknowledge(&mut self) -> Result<(), String> {
        let (Some(consumer), mut next) =
            (self.consumer.clone().filter(|_| !self.offsets.is_empty()), TopicPartitionList::new())
        else {
            return Ok(());
        };
        self.offsets
            .drain()
            .try_for_each(|(partition, offset)| {
                next.add_partition_offset(&self.topic, partition, Offset::Offset(offset))
            })
            .map_err(said)?;
        let committed = tokio::task::spawn_blocking(move || consumer.commit(&next, CommitMode::Sync)).await;
        committed.map_err(|panic| panic.to_string())?.map_err(said)
    }
}

/// Leaving the group blocks.
impl Drop for Consuming {
    fn drop(&mut self) {
        let consumer = self.consumer.take();
        tokio::task::spawn_blocking(move || drop(consumer));
    }
}

/// librdkafka's own stand-in for a cluster, for tests.
#[doc(hidden)]
pub use rdkafka::{
    mocking::MockCluster,
    types::{RDKafkaApiKey, RDKafkaRespErr},
};
