//! Queues and streams that would drop messages.

use std::time::Duration;

use async_nats::jetstream::stream::{Config, RetentionPolicy};
use lapin::types::AMQPValue;

use crate::rig::{Kind, NatsStream, Needs, RabbitQueue, Suite, World, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::SQLITE.and("ROWGATE_TEST_AMQP_URL");
        a_store_outage_does_not_reach_the_delivery_limit, a_stream_goes_on_from_its_offset);
    tests!(suite, Needs::SQLITE.and("ROWGATE_TEST_NATS_URL");
        a_reused_nats_id_is_a_new_message, a_stream_that_would_keep_nothing_is_an_outage);
    #[cfg(feature = "kafka")]
    tests!(suite, Needs::SQLITE; a_kafka_batch_that_is_too_large_is_resent_singly);
}

fn a_store_outage_does_not_reach_the_delivery_limit(_: Kind) {
    let queue_type = ("x-queue-type", AMQPValue::LongString("quorum".into()));
    let queue = RabbitQueue::declare(&[queue_type, ("x-delivery-limit", AMQPValue::LongInt(1))]);
    let mut world = World::from_source(&format!("from = {}", queue.format_source()));
    world
        .ledger
        .script("CREATE TRIGGER is_full BEFORE INSERT ON PO_CC_DATA BEGIN SELECT RAISE(ABORT, 'no space'); END");
    for index in 0..20 {
        queue.publish(&format!("<a>{index}</a>"));
    }
    let node = world.spawn("serve");
    node.logs("no space");
    std::thread::sleep(Duration::from_secs(3));
    world.ledger.script("DROP TRIGGER is_full");
    queue.publish("<a>last</a>");
    wait_until("the last message is in the ledger", || world.ledger.count("PO_CC_DATA WHERE DATA1 LIKE '%last%'") == 1);
    assert_eq!(world.ledger.count("PO_CC_DATA"), 21);
}

fn a_stream_goes_on_from_its_offset(_: Kind) {
    let queue = RabbitQueue::declare(&[("x-queue-type", AMQPValue::LongString("stream".into()))]);
    let mut world = World::from_source(&format!("from = {}", queue.format_source()));
    for message in ["<a>1</a>", "<a>2</a>"] {
        queue.publish(message);
        world.once(0);
    }
    assert_eq!(world.files(), ["<a>1</a>", "<a>2</a>"]);
}

#[cfg(feature = "kafka")]
fn a_kafka_batch_that_is_too_large_is_resent_singly(kind: Kind) {
    use rowgate_adapters::transport::{MockCluster, RDKafkaApiKey, RDKafkaRespErr};

    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("orders", 1, 1).unwrap();
    cluster.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE]);
    let mut world = World::new(kind);
    let settings = format!("type = 'kafka'\nbrokers = '{}'\ntopic = 'orders'", cluster.bootstrap_servers());
    world.edit("type = \"directory\"\npath = \"out\"", &settings);
    world.erp.add_orders(1..=5);
    world.once(0);
    assert_eq!(world.record_statuses(), "15 15 15 15 15");
}

fn a_reused_nats_id_is_a_new_message(_: Kind) {
    let stream = NatsStream::create(Config { duplicate_window: Duration::from_millis(100), ..Config::default() });
    let mut world = World::from_source(&format!("[routes.in.from]\n{}", stream.format_settings()));
    for _ in 0..2 {
        wait_until("the stream takes the id", || !stream.publish("order-1", "<a/>"));
        world.once(0);
    }
    assert_eq!(world.files().len(), 2);
}

fn a_stream_that_would_keep_nothing_is_an_outage(kind: Kind) {
    let stream = NatsStream::create(Config { retention: RetentionPolicy::Interest, ..Config::default() });
    let settings = stream.format_settings();
    let mut sender = World::new(kind);
    sender.edit("type = \"directory\"\npath = \"out\"", &settings);
    sender.erp.add_orders(1..=2);
    sender.once(3);
    assert_eq!(sender.record_statuses(), "0 0");

    let mut receiver = World::from_source(&format!("[routes.in.from]\n{settings}"));
    receiver.once(0);
    sender.once(0);
    receiver.once(0);
    assert_eq!(receiver.files().len(), 2);
}
