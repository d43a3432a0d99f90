//! Queues and consumers with limits of their own.

use async_nats::jetstream::consumer::pull;
use lapin::types::AMQPValue;

use crate::rig::{Kind, NatsStream, Needs, RabbitQueue, Suite, World, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::SQLITE.and("ROWGATE_TEST_AMQP_URL");
        every_type_of_queue_is_read_once_and_in_order, the_prefetch_follows_the_size_of_messages);
    tests!(suite, Needs::SQLITE.and("ROWGATE_TEST_NATS_URL"); a_consumer_with_small_limits_is_read);
}

fn list_payloads(world: &mut World) -> Vec<String> {
    world.ledger.lines("SELECT DATA1 FROM PO_CC_DATA ORDER BY SEQ")
}

fn every_type_of_queue_is_read_once_and_in_order(_: Kind) {
    let messages = Vec::from_iter((0..150).map(|index| format!("<a>{index}</a>")));
    for (queue_type, has_single_consumer) in
        [("classic", false), ("classic", true), ("quorum", false), ("quorum", true), ("stream", false)]
    {
        let mut arguments = vec![("x-queue-type", AMQPValue::LongString(queue_type.into()))];
        arguments.extend(has_single_consumer.then_some(("x-single-active-consumer", AMQPValue::Boolean(true))));
        let queue = RabbitQueue::declare(&arguments);
        messages.iter().for_each(|message| queue.publish(message));
        let mut world = World::from_source(&format!("from = {}", queue.format_source()));
        world.once(0);
        assert_eq!(list_payloads(&mut world), messages, "{queue_type}");
    }
}

fn the_prefetch_follows_the_size_of_messages(_: Kind) {
    let queue = RabbitQueue::declare(&[]);
    let mut world = World::from_source(&format!("from = {}\n[limits]\ningest = '1MiB'", queue.format_source()));
    for _ in 0..40 {
        queue.publish(&format!("<a>{}</a>", "x".repeat(100_000)));
    }
    world.ledger.script("CREATE TRIGGER is_full BEFORE INSERT ON PO_CC_DATA WHEN NEW.SEQ >= 20 BEGIN SELECT RAISE(ABORT, 'no space'); END");
    let node = world.spawn("serve");
    node.logs("no space");
    let prefetched_count = 40 - queue.count_ready() as usize - world.ledger.count("PO_CC_DATA");
    assert!((1..=2).contains(&prefetched_count), "{prefetched_count}");
}

fn a_consumer_with_small_limits_is_read(_: Kind) {
    let stream = NatsStream::create(Default::default());
    let durable_name = Some("small".into());
    stream.create_consumer(pull::Config { durable_name, max_batch: 3, max_bytes: 4096, ..Default::default() });
    let messages = Vec::from_iter((0..20).map(|index| format!("<a>{index}</a>")));
    for message in &messages {
        stream.publish(message, message);
    }
    let mut world = World::from_source(&format!("[routes.in.from]\nconsumer = 'small'\n{}", stream.format_settings()));
    world.once(0);
    assert_eq!(list_payloads(&mut world), messages);
}
