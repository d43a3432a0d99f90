//! Three nodes, a live ERP, and faults drawn from a seed. ROWGATE_TEST_FAULTS and ROWGATE_TEST_SEED choose a longer run.

mod checker;
mod proxy;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use crate::rig::{
    Bank, Consumer, Crashing, Dice, Kind, Needs, Process, Session, Store, Suite, World, tests, wait_until,
};
use checker::Evidence;
use proxy::{Cut, Proxy};

const ORDERS_A_FAULT: usize = 12;
const POSTINGS_A_FAULT: usize = 60;
const LEASE: Duration = Duration::from_secs(2);

/// The orders also go into a table with no key, so that an effect that happens twice shows.
const EFFECTS: &str = r#"
[services.book]
type = "sql"
database = "erp"
sql = "INSERT INTO booked (order_no, version) VALUES (:order_no, :note)"
"#;

/// While the sequence stands at 1, writes fail as they do on a full disk.
const FULL_DISK: &str = "CREATE SEQUENCE is_full MINVALUE 0;
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF (SELECT last_value FROM is_full) = 1 THEN RAISE disk_full; END IF; RETURN NULL; END $$;
    DO $$ DECLARE name text; BEGIN FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'public' LOOP
        EXECUTE format('CREATE TRIGGER full_disk AFTER INSERT OR UPDATE ON %I EXECUTE FUNCTION refuse()', name);
    END LOOP; END $$";

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::POSTGRES.and("ROWGATE_TEST_CRASH_COMMAND"); promises_hold_with_the_store_inside, promises_hold_with_the_store_outside);
}

fn promises_hold_with_the_store_inside(_: Kind) {
    promises_hold(Store::Inside);
}

fn promises_hold_with_the_store_outside(_: Kind) {
    promises_hold(Store::Outside);
}

#[derive(Debug, Clone, Copy)]
enum Fault {
    Kill,
    Freeze,
    DatabaseCrash,
    CutCommit(Cut),
    FullDisk,
    ConnectionLimit,
    LockedTable,
    PoisonRecords,
}

const FAULTS: [Fault; 12] = {
    use Fault::*;
    [
        Kill,
        Kill,
        Kill,
        Freeze,
        Freeze,
        DatabaseCrash,
        CutCommit(Cut::Request),
        CutCommit(Cut::Answer),
        FullDisk,
        ConnectionLimit,
        LockedTable,
        PoisonRecords,
    ]
};

/// How long a table stays locked.
const LOCK_DURATION: Duration = Duration::from_millis(600);
/// Limits and poison last this long, and so overlap with the next faults.
const LINGERING_DURATION: Duration = Duration::from_secs(2);

fn promises_hold(store: Store) {
    let setting = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (faults, seed) = (setting("ROWGATE_TEST_FAULTS", FAULTS.len()), setting("ROWGATE_TEST_SEED", 1) as u64);
    let server = Crashing::take();
    let poisoned_until = Arc::new(Mutex::new(Instant::now()));
    let consumer = start_consumer(poisoned_until.clone());
    let (mut bank, proxy) = (set_up(&server, store, &consumer, faults), Proxy::to(server.address()));
    // A superuser has no connection limit.
    let role = format!("node_{}", uuid::Uuid::new_v4().simple());
    bank.erp.script(&format!("CREATE ROLE {role} LOGIN IN ROLE postgres"));
    bank.config = bank.config.replace(&format!("postgres@{}", server.address()), &format!("{role}@{}", proxy.address));
    let set_limit = |limit: i64| bank.db.session().script(&format!("ALTER ROLE {role} CONNECTION LIMIT {limit}"));
    let (mut nodes, is_over) = (Nodes::start(&bank), AtomicBool::new(false));

    scope(|threads| {
        let (url, is_over) = (bank.db.url.clone(), &is_over);
        threads.spawn(move || rewrite_orders(&url, faults * ORDERS_A_FAULT, Dice(!seed), is_over));
        let (_end, mut dice, mut deck) = (SetOnDrop(is_over), Dice(seed), Vec::new());
        let mut limited_until = None;
        for _ in 0..faults {
            if limited_until.take_if(|until| *until < Instant::now()).is_some() {
                set_limit(-1);
            }
            sleep(Duration::from_millis(100 + dice.below(400) as u64));
            if deck.is_empty() {
                deck = FAULTS.to_vec();
            }
            let node = dice.below(3) as usize;
            match deck.swap_remove(dice.below(deck.len() as u64) as usize) {
                Fault::Kill => nodes.restart(node, &bank),
                Fault::Freeze => nodes.freeze(node, LEASE * dice.below(8) as u32 / 4),
                Fault::DatabaseCrash => server.crash(),
                Fault::CutCommit(cut) => proxy.cut_next_commit(cut, || nodes.tend(&bank)),
                Fault::FullDisk => {
                    let mut session = [&bank.db, bank.store()][node % 2].session();
                    session.script("SELECT setval('is_full', 1)");
                    sleep(Duration::from_millis(300));
                    session.script("SELECT setval('is_full', 0)");
                }
                Fault::ConnectionLimit => {
                    set_limit(1 + dice.below(12));
                    let terminate =
                        format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{role}'");
                    bank.db.session().script(&terminate);
                    limited_until = Some(Instant::now() + LINGERING_DURATION);
                }
                Fault::LockedTable => {
                    let table = ["trig", "order_line", "booked", "posting"][dice.below(4) as usize];
                    let lock =
                        format!("BEGIN; LOCK TABLE {table}; SELECT pg_sleep({}); COMMIT", LOCK_DURATION.as_secs_f64());
                    // The server may end it to break a deadlock with the ERP.
                    bank.db.session().try_script(&lock).ok();
                }
                Fault::PoisonRecords => *poisoned_until.lock().unwrap() = Instant::now() + LINGERING_DURATION,
            }
            nodes.tend(&bank);
        }
        set_limit(-1);
    });

    (bank.0.erp, bank.0.ledger) = (bank.db.session(), bank.store().session());
    let mut left = usize::MAX;
    while left > 0 {
        let before = left;
        wait_until("more is sent", || {
            nodes.tend(&bank);
            // In this order, since a capture moves work from the first to the second.
            left = bank.erp.count("trig WHERE status = 0") + bank.ledger.count("PO_CC_DATA WHERE DATA_STATUS <> 15");
            left < before
        });
    }
    let evidence = Evidence::gather(&mut bank, &consumer);
    assert_eq!(evidence.check(), Ok(()), "with the seed {seed}");
    evidence.assert_planted_faults_are_caught();
    bank.assert_each_posted_once(faults * POSTINGS_A_FAULT);
    bank.run("reconcile", 0);
    eprintln!("{faults} faults, {} deliveries", consumer.requests().len());
}

/// It keeps every message, and says of one in ten that it has not. While poisoned, it says so of most orders each time.
fn start_consumer(poisoned_until: Arc<Mutex<Instant>>) -> Consumer {
    Consumer::start(move |request| {
        let is_poison = Instant::now() < *poisoned_until.lock().unwrap() && request.order_no() % 4 != 0;
        if is_poison || (request.repeats == 0 && request.id().ends_with('7')) { 500 } else { 200 }
    })
}

fn set_up(server: &Crashing, store: Store, consumer: &Consumer, faults: usize) -> Bank {
    let mut world = World::on(server.database(), (store == Store::Outside).then(|| server.database()));
    world.deliver_to(consumer);
    world.edit("to = \"warehouse\"", "to = [\"warehouse\", \"book\"]\nretries = 100");
    let route = world.config[world.config.find("[mappings").unwrap()..].to_owned();
    world.erp.sql("CREATE TABLE booked (turn bigserial, order_no {int}, version {int})");
    world.erp.add_orders(1..=(faults * ORDERS_A_FAULT) as i64);
    world.erp.sql("UPDATE order_head SET note = '0'; UPDATE order_line SET item = '0'");

    let mut bank = Bank::on(world);
    bank.config += &(route + EFFECTS);
    bank.set("store", &format!("lease = '{LEASE:?}'"));
    // So that it lasts about as long as the faults.
    bank.set("center_cuts.PAY", "rate = 250");
    bank.add_postings(0..(faults * POSTINGS_A_FAULT) as i64);
    bank.run("migrate", 0);
    bank.run("cc start PAY 1", 0);
    bank.erp.script(FULL_DISK);
    if store == Store::Outside {
        bank.ledger.script(FULL_DISK);
    }
    bank
}

/// Each transaction gives one order's head and lines a new version, and re-arms its trigger rows.
/// It keeps to a few orders and then leaves them for good, since a later version would hide a lost one.
fn rewrite_orders(url: &str, orders: usize, mut dice: Dice, is_over: &AtomicBool) {
    let mut session = None;
    for version in (1..).take_while(|_| !is_over.load(Relaxed)) {
        let order = 1 + (version / 5 + dice.below(12)) % orders as i64;
        let rewrite = format!(
            "UPDATE order_head SET note = '{version}' WHERE order_no = {order};
            UPDATE order_line SET item = '{version}' WHERE order_no = {order};
            UPDATE trig SET status = 0 WHERE rowkey BETWEEN {order}0 AND {order}9"
        );
        session = session.or_else(|| Session::try_open(Kind::Postgres, url, LEASE).ok());
        session.take_if(|session| session.try_script(&rewrite).is_err());
        sleep(Duration::from_millis(5));
    }
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Each with the time at which it thaws.
struct Nodes([(Process, Option<Instant>); 3]);

impl Nodes {
    fn start(bank: &Bank) -> Self {
        let nodes = Self(std::array::from_fn(|node| Self::spawn(node, bank)));
        nodes.0.iter().for_each(|(node, _)| node.logs("started"));
        nodes
    }

    fn spawn(node: usize, bank: &Bank) -> (Process, Option<Instant>) {
        (bank.spawn(&format!("serve --node n{node}")), None)
    }

    fn restart(&mut self, node: usize, bank: &Bank) {
        self.0[node].0.signal("KILL");
        self.0[node] = Self::spawn(node, bank);
    }

    fn freeze(&mut self, node: usize, length: Duration) {
        self.0[node].0.signal("STOP");
        self.0[node].1 = Some(Instant::now() + length);
    }

    /// Thaws what is due. A node that could not start is started again, as a service manager would.
    fn tend(&mut self, bank: &Bank) {
        for (i, node) in self.0.iter_mut().enumerate() {
            if node.0.has_exited() {
                assert!(!node.0.log().contains("started"), "a node gave up: {}", node.0.log());
                *node = Self::spawn(i, bank);
            } else if node.1.take_if(|thaw| *thaw < Instant::now()).is_some() {
                node.0.signal("CONT");
            }
        }
    }
}
