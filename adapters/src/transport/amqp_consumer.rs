//! Consuming an AMQP queue or stream, with a prefetch that follows the size of its messages.
//!
//! RabbitMQ limits the prefetch only by count, and only for a new consumer. So the consumer starts
//! with one message, and is replaced whenever the sizes call for another count.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::Fuse;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Acker, Channel, Connection, Consumer};

use super::amqp::said;
use super::{Incoming, KEY_HEADER, PREFETCH, Receiver};

/// The consumer's argument, and each delivery's header, with a position in a stream.
const STREAM_OFFSET: &str = "x-stream-offset";
const GROWTH_FACTOR: usize = 8;
/// After a pause of this length, the sizes so far say nothing about the next messages.
const IDLE_RESET: Duration = Duration::from_secs(5);

/// What a queue lets its consumer ask for.
#[derive(Clone, Copy)]
struct Capabilities {
    takes_offset: bool,
    is_exclusive: bool,
}

pub(super) struct Consuming {
    /// A cancelled consumer reports its end only once.
    deliveries: Fuse<Consumer>,
    channel: Channel,
    queue: ShortString,
    capabilities: Capabilities,
    /// That of the last message that a stream has delivered.
    offset: Option<i64>,
    prefetch: Prefetch,
    /// The consumer has been cancelled, and what it had been sent is still being read.
    is_draining: bool,
    unacknowledged: Option<Acker>,
    _connection: Connection,
}

struct Prefetch {
    count: usize,
    max_bytes: usize,
    /// Of the messages since the count was last reviewed.
    received_count: usize,
    largest_bytes: usize,
    received_at: Instant,
}

impl Prefetch {
    /// Returns whether the count has changed.
    fn review(&mut self) -> bool {
        let fitting_count = (self.max_bytes / self.largest_bytes.max(1)).clamp(1, PREFETCH.into());
        let new_count = if self.received_at.elapsed() > IDLE_RESET {
            1
        } else if 2 * fitting_count <= self.count {
            fitting_count
        } else if self.received_count >= self.count {
            let grown_count = fitting_count.min(GROWTH_FACTOR * self.count);
            if grown_count >= 2 * self.count { grown_count } else { self.count }
        } else {
            return false;
        };
        (self.received_count, self.largest_bytes) = (0, 0);
        std::mem::replace(&mut self.count, new_count) != new_count
    }
}

impl Consuming {
    /// A `position` is the name of a stream and an offset in it. Without one, a stream is read from its start.
    pub async fn start(
        connection: Connection,
        queue: ShortString,
        position: Option<&str>,
        max_bytes: usize,
    ) -> lapin::Result<Self> {
        let own_position = position.and_then(|text| text.rsplit_once(' ')).filter(|(name, _)| *name == queue.as_str());
        let offset = own_position.and_then(|(_, offset)| offset.parse().ok());
        let prefetch =
            Prefetch { count: 1, max_bytes, received_count: 0, largest_bytes: 0, received_at: Instant::now() };
        let mut capabilities = Capabilities { takes_offset: true, is_exclusive: true };
        // AMQP does not tell a queue's type, and each refusal closes its channel.
        loop {
            let channel = connection.create_channel().await?;
            let error = match subscribe(&channel, &queue, capabilities, offset, prefetch.count).await {
                Ok(consumer) => {
                    return Ok(Self {
                        deliveries: consumer.fuse(),
                        channel,
                        queue,
                        capabilities,
                        offset,
                        prefetch,
                        is_draining: false,
                        unacknowledged: None,
                        _connection: connection,
                    });
                }
                Err(error) => error,
            };
            if capabilities.takes_offset && error.to_string().contains(STREAM_OFFSET) {
                capabilities.takes_offset = false;
            } else if capabilities.is_exclusive && error.to_string().contains("exclusive") {
                // A queue with a single active consumer keeps the order by itself.
                capabilities.is_exclusive = false;
            } else {
                return Err(error);
            }
        }
    }

    async fn cancel_if_prefetch_changes(&mut self) -> Result<(), String> {
        if !self.is_draining && self.prefetch.review() {
            self.channel.basic_cancel(self.deliveries.get_ref().tag(), Default::default()).await.map_err(said)?;
            self.is_draining = true;
        }
        Ok(())
    }

    /// Whether a queue that has just gone silent still has messages. A stream counts those that we have read too.
    async fn is_broker_behind(&self) -> Result<bool, String> {
        if self.offset.is_some() || self.prefetch.received_at.elapsed() > IDLE_RESET {
            return Ok(false);
        }
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let queue = self.channel.queue_declare(self.queue.clone(), passive, FieldTable::default()).await;
        Ok(queue.map_err(said)?.message_count() > 0)
    }

    fn convert_delivery(&mut self, delivery: Delivery) -> Incoming {
        let get_header = |name: &str| delivery.properties.headers().as_ref()?.inner().get(name);
        let id = delivery.properties.message_id().as_ref().map(ToString::to_string);
        let key = get_header(KEY_HEADER).and_then(AMQPValue::as_long_string).map(ToString::to_string);
        self.offset = get_header(STREAM_OFFSET).and_then(AMQPValue::as_long_long_int);
        self.prefetch.received_count += 1;
        self.prefetch.largest_bytes = self.prefetch.largest_bytes.max(delivery.data.len());
        self.prefetch.received_at = Instant::now();
        self.unacknowledged = Some(delivery.acker);
        let position = self.offset.map(|offset| format!("{} {offset}", self.queue));
        Incoming { id, key, body: delivery.data.into(), position }
    }
}

async fn subscribe(
    channel: &Channel,
    queue: &ShortString,
    capabilities: Capabilities,
    last_offset: Option<i64>,
    prefetch_count: usize,
) -> lapin::Result<Consumer> {
    let mut arguments = FieldTable::default();
    if capabilities.takes_offset {
        let start =
            last_offset.map_or(AMQPValue::LongString("first".into()), |offset| AMQPValue::LongLongInt(offset + 1));
        arguments.insert(STREAM_OFFSET.into(), start);
    }
    channel.basic_qos(prefetch_count as u16, Default::default()).await?;
    let options = BasicConsumeOptions { exclusive: capabilities.is_exclusive, ..Default::default() };
    channel.basic_consume(queue.clone(), "".into(), options, arguments).await
}

#[async_trait]
impl Receiver for Consuming {
    async fn next(&mut self, timeout: Duration) -> Result<Option<Incoming>, String> {
        loop {
            match tokio::time::timeout(timeout, self.deliveries.next()).await {
                Ok(Some(delivery)) => return Ok(Some(self.convert_delivery(delivery.map_err(said)?))),
                Ok(None) if !self.is_draining => return Err("the broker has cancelled the consumer".into()),
                Ok(None) | Err(_) if self.unacknowledged.is_some() => return Ok(None),
                Ok(None) => {
                    let subscribing =
                        subscribe(&self.channel, &self.queue, self.capabilities, self.offset, self.prefetch.count);
                    self.deliveries = subscribing.await.map_err(said)?.fuse();
                    self.is_draining = false;
                }
                Err(_) if self.is_broker_behind().await? => {}
                Err(_) => return self.cancel_if_prefetch_changes().await.map(|()| None),
            }
        }
    }

    async fn acknowledge(&mut self) -> Result<(), String> {
        let Some(last) = self.unacknowledged.take() else { return Ok(()) };
        // The acknowledgement would let the old consumer have more.
        self.cancel_if_prefetch_changes().await?;
        last.ack(BasicAckOptions { multiple: true }).await.map(drop).map_err(said)
    }
}
