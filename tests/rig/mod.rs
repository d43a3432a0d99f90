//! What the tests stand on: databases, an ERP, a consumer, and the real binary.

mod api;
mod bank;
mod broker;
mod browser;
mod consumer;
mod crashing;
mod database;
mod erp;
mod message;
mod process;
mod suite;
mod world;

use std::time::{Duration, Instant};

pub use api::{Api, request};
pub use bank::Bank;
pub use broker::{BROKERS, NatsStream, RabbitQueue};
pub use browser::Browser;
pub use consumer::{Consumer, Request};
pub use crashing::Crashing;
pub use database::{Db, RUNTIME, Session, steps};
pub use erp::Trigger;
pub use message::Message;
pub use process::Process;
pub use rowgate_adapters::database::Kind;
pub(crate) use suite::tests;
pub use suite::{Needs, Suite};
pub use world::{Store, World};

/// A seeded source of numbers.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, limit: u64) -> i64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((self.0 >> 33) % limit) as i64
    }
}

/// A row of values: `row![1, "text", None::<i64>]`.
macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$(rowgate_adapters::Value::from($value)),*] };
}
pub(crate) use row;

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
