//! Queues and streams as a broker's other users create and fill them.

use std::sync::{RwLock, RwLockReadGuard};

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream::Config;
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection};

use super::RUNTIME;

/// The tests of RabbitMQ and of NATS share their broker, but for the one that kills it.
pub static BROKERS: [RwLock<()>; 2] = [const { RwLock::new(()) }; 2];

pub struct NatsStream {
    /// It is also the stream's subject.
    pub name: String,
    context: async_nats::jetstream::Context,
    _shared: Option<RwLockReadGuard<'static, ()>>,
}

pub struct RabbitQueue {
    name: String,
    channel: Channel,
    _connection: Connection,
    _shared: Option<RwLockReadGuard<'static, ()>>,
}

impl RabbitQueue {
    pub fn declare(arguments: &[(&str, AMQPValue)]) -> Self {
        let name = format!("q{}", uuid::Uuid::new_v4().simple());
        let _shared = BROKERS[0].read().ok();
        let mut table = FieldTable::default();
        for (key, value) in arguments {
            table.insert((*key).into(), value.clone());
        }
        RUNTIME.block_on(async {
            let connection = Connection::connect(&get_url("AMQP"), Default::default()).await.unwrap();
            let channel = connection.create_channel().await.unwrap();
            channel.confirm_select(Default::default()).await.unwrap();
            channel.queue_declare(name.as_str().into(), QueueDeclareOptions::durable(), table).await.unwrap();
            Self { name, channel, _connection: connection, _shared }
        })
    }

    /// The settings of a source that reads this queue, as an inline table.
    pub fn format_source(&self) -> String {
        format!("{{ type = 'amqp', url = '{}', queue = '{}' }}", get_url("AMQP"), self.name)
    }

    /// How many messages the broker has not handed to a consumer.
    pub fn count_ready(&self) -> u32 {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let declaring = self.channel.queue_declare(self.name.as_str().into(), passive, FieldTable::default());
        RUNTIME.block_on(declaring).unwrap().message_count()
    }

    pub fn publish(&self, body: &str) {
        RUNTIME.block_on(async {
            let (routing_key, properties) = (self.name.as_str().into(), BasicProperties::default());
            let publishing =
                self.channel.basic_publish("".into(), routing_key, Default::default(), body.as_bytes(), properties);
            assert!(publishing.await.unwrap().await.unwrap().is_ack());
        });
    }
}

impl NatsStream {
    pub fn create(config: Config) -> Self {
        let name = format!("s{}", uuid::Uuid::new_v4().simple());
        let _shared = BROKERS[1].read().ok();
        RUNTIME.block_on(async {
            let context = async_nats::jetstream::new(async_nats::connect(get_url("NATS")).await.unwrap());
            context.create_stream(Config { name: name.clone(), subjects: vec![name.clone()], ..config }).await.unwrap();
            Self { name, context, _shared }
        })
    }

    /// The settings of a source or a service on this stream, a key to a line.
    pub fn format_settings(&self) -> String {
        format!("type = 'nats'\nurl = '{}'\nstream = '{name}'\nsubject = '{name}'", get_url("NATS"), name = self.name)
    }

    pub fn create_consumer(&self, config: pull::Config) {
        RUNTIME.block_on(self.context.create_consumer_on_stream(config, &self.name)).unwrap();
    }

    /// Returns whether the stream has dropped the message as a duplicate.
    pub fn publish(&self, message_id: &str, body: &str) -> bool {
        let mut headers = async_nats::HeaderMap::new();
        headers.insert("Nats-Msg-Id", message_id);
        RUNTIME.block_on(async {
            let publishing = self.context.publish_with_headers(self.name.clone(), headers, body.to_owned().into());
            publishing.await.unwrap().await.unwrap().duplicate
        })
    }
}

fn get_url(broker: &str) -> String {
    std::env::var(format!("ROWGATE_TEST_{broker}_URL")).unwrap()
}
