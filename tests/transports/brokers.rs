//! One suite for every transport that can both send and receive: one rowgate sends, and another takes.

use std::sync::RwLockReadGuard;

use crate::rig::{BROKERS, Consumer, Kind, Needs, Process, Suite, World, tests, wait_until};

const AMQP: Needs = Needs::SQLITE.and("ROWGATE_TEST_AMQP_URL");
const NATS: Needs = Needs::SQLITE.and("ROWGATE_TEST_NATS_URL");

macro_rules! on_every_transport {
    ($suite:expr; $($test:ident),+) => {$(
        let name = |transport| format!("{}::{}::{transport}", module_path!(), stringify!($test));
        $suite.add(&name("amqp"), AMQP, |_| $test(Link::amqp()));
        $suite.add(&name("nats"), NATS, |_| $test(Link::nats()));
        $suite.add(&name("http"), Needs::SQLITE, |_| $test(Link::http()));
        #[cfg(feature = "kafka")]
        $suite.add(&name("kafka"), Needs::SQLITE, |_| $test(Link::kafka()));
    )+};
}

pub fn register(suite: &mut Suite) {
    on_every_transport!(suite;
        messages_arrive_whole_and_in_order_with_their_keys,
        a_kill_at_either_end_doubles_nothing,
        a_message_that_is_too_large_fails_alone,
        nothing_is_done_that_has_nowhere_to_go
    );
    tests!(suite, NATS; a_stall_and_a_kill_reorder_nothing);
    tests!(suite, AMQP; an_unroutable_message_among_others_is_not_done, what_is_no_message_is_kept_as_a_failure);
    tests!(suite, Needs::SQLITE.and("ROWGATE_TEST_CERTIFICATES"); brokers_take_tls_and_credentials);
    tests!(suite, Needs::POSTGRES.and("ROWGATE_PUBLIC_DATA"); northwind_survives_kills_over_amqp, northwind_survives_kills_over_nats);
}

/// The settings of both ends, a key to a line.
struct Link {
    service: String,
    source: String,
    /// What changes in the service to leave it with nowhere to go.
    nowhere: (&'static str, &'static str),
    _shared: Option<RwLockReadGuard<'static, ()>>,
    _cluster: Option<Box<dyn std::any::Any>>,
}

fn unique() -> String {
    format!("q{}", uuid::Uuid::new_v4().simple())
}

fn variable(name: &str) -> String {
    std::env::var(format!("ROWGATE_TEST_{name}")).unwrap()
}

impl Link {
    fn both(settings: String, broker: Option<usize>) -> Self {
        let _shared = broker.and_then(|broker| BROKERS[broker].read().ok());
        Self { service: settings.clone(), source: settings, nowhere: ("declare = true", ""), _shared, _cluster: None }
    }

    fn amqp() -> Self {
        Self::both(
            format!("type = 'amqp'\nurl = '{}'\nqueue = '{}'\ndeclare = true", variable("AMQP_URL"), unique()),
            Some(0),
        )
    }

    fn nats() -> Self {
        Self::both(
            format!(
                "type = 'nats'\nurl = '{}'\nstream = '{name}'\nsubject = '{name}'\ndeclare = true",
                variable("NATS_URL"),
                name = unique()
            ),
            Some(1),
        )
    }

    fn http() -> Self {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let source = format!(
            "type = 'http'\ntoken = 'partner'\n[limits]\nmessage = '1MiB'\n[http]\nlisten = '127.0.0.1:{port}'\ntoken = 'own'"
        );
        Self {
            source,
            nowhere: ("partner", "stranger"),
            ..Self::both(format!("type = 'http'\nurl = 'http://127.0.0.1:{port}/in/back'\ntoken = 'partner'"), None)
        }
    }

    /// On the real cluster at ROWGATE_TEST_KAFKA_BROKERS, which must make topics unasked, or else on librdkafka's mock.
    #[cfg(feature = "kafka")]
    fn kafka() -> Self {
        let (cluster, topic) = (rowgate_adapters::transport::MockCluster::new(1).unwrap(), unique());
        cluster.create_topic(&topic, 3, 1).unwrap();
        let absent = rowgate_adapters::transport::RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
        cluster.topic_error(&format!("no such {topic}"), absent).unwrap();
        let brokers = std::env::var("ROWGATE_TEST_KAFKA_BROKERS").unwrap_or(cluster.bootstrap_servers());
        let settings = format!(
            "type = 'kafka'\nbrokers = '{brokers}'\ntopic = '{topic}'\nproperties = {{ 'heartbeat.interval.ms' = '500', 'session.timeout.ms' = '6000' }}"
        );
        Self {
            nowhere: ("topic = '", "timeout = '100ms'\ntopic = 'no such "),
            _cluster: Some(Box::new(cluster)),
            ..Self::both(settings, None)
        }
    }

    fn sender(&self) -> World {
        let mut world = World::new(Kind::Sqlite);
        world.edit("type = \"directory\"\npath = \"out\"", &self.service);
        world
    }

    fn receiver(&self, consumer: &Consumer) -> World {
        let mut world = World::new(Kind::Sqlite);
        world.configure(&format!("[routes.back]\nto = 'out'\namount = 'total'\n[routes.back.from]\n{}\n[services.out]\ntype = 'http'\nurl = '{}'", self.source, consumer.url));
        world
    }
}

fn serving(world: &World) -> Process {
    let node = world.spawn("serve");
    node.logs("serving");
    node
}

fn all_done(world: &mut World, count: usize) {
    wait_until(&format!("{count} are done"), || world.ledger.count("PO_CC_DATA WHERE DATA_STATUS = 15") >= count);
    assert_eq!(world.ledger.count("PO_CC_DATA"), count);
    world.assert_ledger_adds_up();
}

fn messages_arrive_whole_and_in_order_with_their_keys(link: Link) {
    let consumer = Consumer::start(|_| 200);
    let (mut sender, mut receiver) = (link.sender(), link.receiver(&consumer));
    let _node = serving(&receiver);
    sender.set("mappings.order", "encoding = 'UTF-16'");
    sender.erp.add_orders(1..=1);
    sender.once(0);
    sender.edit("encoding = 'UTF-16'", "");
    sender.erp.add_orders(2..=300);
    for version in ["Åsa 주문", "third"] {
        sender.erp.sql(&format!(
            "UPDATE order_head SET note = '{version}' WHERE order_no = 2; UPDATE trig SET status = 0 WHERE rowkey = 20"
        ));
        sender.once(0);
    }
    let sent = "SELECT r.RECORD_KEY, d.AMT, d.DATA1 FROM PO_CC_DATA d JOIN RG_RECORD r ON r.SEQ = d.SEQ ORDER BY r.RECORD_KEY, d.SEQ";
    wait_until("all have come", || receiver.ledger.count("PO_CC_DATA") >= 301);
    assert_eq!(receiver.ledger.lines(sent), sender.ledger.lines(sent));
}

fn a_kill_at_either_end_doubles_nothing(link: Link) {
    let consumer = Consumer::start(|_| 200);
    let (mut sender, mut receiver) = (link.sender(), link.receiver(&consumer));
    sender.erp.add_orders(1..=50);
    let mut doomed = receiver.spawn_with("serve", &[("FAILPOINTS", "after-reception=return")]);
    doomed.logs("serving");
    sender.spawn_with("serve", &[("FAILPOINTS", "before-settlement=return")]).wait();
    assert_eq!(doomed.wait().code(), None);
    let _nodes = [serving(&receiver), serving(&sender)];
    all_done(&mut sender, 50);
    sender.erp.add_orders(51..=60);
    all_done(&mut sender, 60);
    all_done(&mut receiver, 60);
    assert_eq!(receiver.ledger.lines("SELECT COUNT(DISTINCT RECORD_KEY) FROM RG_RECORD"), ["60"]);
}

fn a_message_that_is_too_large_fails_alone(link: Link) {
    let consumer = Consumer::start(|_| 200);
    let (mut sender, mut receiver) = (link.sender(), link.receiver(&consumer));
    sender.erp.add_orders(1..=3);
    sender.erp.sql("UPDATE order_head SET note = hex(zeroblob(550000)) WHERE order_no = 2");
    let _nodes = [serving(&receiver), serving(&sender)];
    wait_until("just that one has failed", || sender.record_statuses() == "15 16 15");
    all_done(&mut receiver, 2);
}

fn nothing_is_done_that_has_nowhere_to_go(link: Link) {
    let (consumer, mut sender) = (Consumer::start(|_| 200), link.sender());
    let receiver = link.receiver(&consumer);
    let _node = link.source.contains("[http]").then(|| serving(&receiver));
    sender.edit(link.nowhere.0, link.nowhere.1);
    sender.erp.add_orders(1..=3);
    sender.once(3);
    assert_eq!(sender.record_statuses(), "0 0 0");
    assert!(sender.status()["routes"][0]["service_outage"].is_string());
}

fn a_stall_and_a_kill_reorder_nothing(_: Kind) {
    let (link, consumer) = (Link::nats(), Consumer::start(|_| 200));
    let (mut sender, mut receiver) = (link.sender(), link.receiver(&consumer));
    sender.erp.add_orders(1..=1);
    sender.once(0);
    let stalled = serving(&receiver);
    all_done(&mut receiver, 1);
    stalled.signal("STOP");
    sender.set("routes.orders", "concurrency = 1");
    sender.erp.add_orders(2..=301);
    sender.once(0);
    // Long enough for the server to deliver them again.
    std::thread::sleep(std::time::Duration::from_secs(4));
    drop(stalled);
    let _node = serving(&receiver);
    all_done(&mut receiver, 301);
    let amounts = "SELECT AMT FROM PO_CC_DATA ORDER BY SEQ";
    assert_eq!(receiver.ledger.lines(amounts), sender.ledger.lines(amounts));
}

fn an_unroutable_message_among_others_is_not_done(_: Kind) {
    let (link, consumer) = (Link::amqp(), Consumer::start(|_| 200));
    let (mut sender, mut receiver) = (link.sender(), link.receiver(&consumer));
    receiver.once(0);
    let queue = link.service.split('\'').nth(5).unwrap();
    sender.edit(&format!("queue = '{queue}'\ndeclare = true"), "exchange = ''\nrouting_key = '{note}'");
    sender.erp.add_orders(1..=100);
    sender.erp.sql(&format!("UPDATE order_head SET note = '{queue}' WHERE order_no % 25 <> 0"));
    sender.once(3);
    assert_eq!(
        sender.ledger.lines("SELECT SEQ + 1 FROM PO_CC_DATA WHERE DATA_STATUS <> 15"),
        ["25", "50", "75", "100"]
    );
    receiver.once(0);
    assert_eq!(consumer.accepted_count(), 96);
}

fn what_is_no_message_is_kept_as_a_failure(_: Kind) {
    let (link, consumer) = (Link::amqp(), Consumer::start(|_| 200));
    let (mut sender, mut receiver) = (link.sender(), link.receiver(&consumer));
    sender.config += "[center_cuts.X]\nservice = 'warehouse'\nconcurrency = 1";
    sender.ledger.sql(
        "INSERT INTO PO_CC_DATA (CC_ID, CC_EXE_ID, SEQ, DATA1) VALUES ('X', '1', 0, '<a>'), ('X', '1', 1, x'ff00'), ('X', '1', 2, '{\"total\": 1}');
        INSERT INTO PO_CC_SUMR (CC_ID, CC_EXE_ID, TOT_DSCNT) VALUES ('X', '1', 3)",
    );
    sender.run("cc run X 1", 0);
    receiver.once(3);
    assert_eq!(
        receiver.ledger.lines("SELECT DATA_STATUS, DATA1 FROM PO_CC_DATA"),
        ["16 <a>", "16 /wA=", "15 {\"total\": 1}"]
    );
}

fn brokers_take_tls_and_credentials(_: Kind) {
    let login = |user, password| {
        format!("\nlogin = {{ user = '{user}', password = '${{file:{password}}}' }}\n{}", super::mutual_tls())
    };
    for (mut link, urls, login) in [
        (Link::amqp(), ["AMQP_URL", "AMQPS_URL"], login("guest", "guest")),
        (Link::nats(), ["NATS_URL", "NATS_TLS_URL"], login("app", "app")),
    ] {
        link.service = link.service.replace(&variable(urls[0]), &variable(urls[1])) + &login;
        link.source = link.service.clone();
        let consumer = Consumer::start(|_| 200);
        let (mut sender, mut receiver) = (link.sender(), link.receiver(&consumer));
        sender.erp.add_orders(1..=2);
        ["guest", "app"].into_iter().for_each(|name| sender.write(name, "not-the-password"));
        let refused = sender.run("serve --once", 3);
        assert!(!(refused.log() + &refused.printed()).contains("not-the-password"));
        for world in [&mut sender, &mut receiver] {
            world.write("guest", "guest\n");
            world.write("app", "\u{FEFF}s3cr/t\r\n");
            world.once(0);
        }
        assert_eq!(consumer.accepted_count(), 2);
    }
}

fn northwind_survives_kills_over_amqp(kind: Kind) {
    northwind_survives_kills(kind, Link::amqp(), 0, "AMQP_CRASH");
}

fn northwind_survives_kills_over_nats(kind: Kind) {
    northwind_survives_kills(kind, Link::nats(), 1, "NATS_CRASH");
}

fn northwind_survives_kills(kind: Kind, mut link: Link, broker: usize, crash: &str) {
    let (mut from, mut to) = (World::new(Kind::Sqlite), World::new(kind));
    let mapping = "[mappings.order]\nelement = 'Order'\ntable = 'orders'\ncontent = [{ columns = '*' }, { path = 'line', table = 'order_details' }]";
    [&mut from, &mut to].into_iter().for_each(|world| crate::scenarios::northwind::load(&mut world.erp));
    let tables = ["SELECT * FROM orders ORDER BY 1", "SELECT * FROM order_details ORDER BY 1, 2"];
    let expected = tables.map(|table| to.erp.lines(table));
    to.erp.sql("DELETE FROM order_details; DELETE FROM orders");
    from.erp.sql("INSERT INTO trig (rowkey, tablename, tablekeyname, tablekey, direction, status) SELECT order_id, 'orders', 'order_id', order_id, 'O', -1 FROM orders");
    let trigger = "{ type = 'trigger_table', database = 'erp', table = 'trig', mapping = 'order', every = '50ms' }";
    from.configure(&format!(
        "{mapping}\n[routes.out]\nfrom = {trigger}\nto = 'broker'\nmax_backoff = '200ms'\n[services.broker]\n{}",
        link.service
    ));
    to.configure(&format!(
        "{mapping}\n[routes.in]\nto = 'save'\nmax_backoff = '200ms'\n[routes.in.from]\n{}\n[services.save]\ntype = 'write_tables'\ndatabase = 'erp'\nmapping = 'order'",
        link.source
    ));
    let release = |from: &mut World, last: i64| {
        from.erp.sql(&format!("UPDATE trig SET status = 0 WHERE status = -1 AND rowkey <= {last}"))
    };
    link._shared = None;
    let _alone = BROKERS[broker].write();

    release(&mut from, 10500);
    from.spawn_with("serve", &[("FAILPOINTS", "before-settlement=return")]).wait();
    to.spawn_with("serve", &[("FAILPOINTS", "after-reception=return")]).wait();
    let (_sending, receiving) = (serving(&from), serving(&to));
    release(&mut from, 10800);
    wait_until("more are on their way", || from.ledger.count("PO_CC_DATA WHERE DATA_STATUS = 15") > 260);
    assert!(std::process::Command::new(variable(crash)).status().unwrap().success());
    release(&mut from, 11000);
    wait_until("both have found the broker again", || to.erp.count("orders WHERE order_id > 10800") > 0);
    drop(receiving);
    release(&mut from, 20000);
    let _receiving = serving(&to);
    all_done(&mut from, 830);
    all_done(&mut to, 830);
    assert_eq!(tables.map(|table| to.erp.lines(table)), expected);
}
