//! rowgate moves business documents out of an ERP's database tables, through a ledger that always adds up.
//!
//! As a library it is a [`Program`]: rowgate's command line, with services, hooks and parts of jobs that
//! you write, and that `rowgate.toml` then names.
//!
//! ```no_run
//! use rowgate::{Failure, Program, Record, Service, async_trait};
//!
//! struct Print;
//!
//! #[async_trait]
//! impl Service for Print {
//!     async fn call(&self, record: &Record) -> Result<(), Failure> {
//!         println!("{:?}", record.field("account")?);
//!         Ok(())
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     Program::new().service("print", Print).main()
//! }
//! ```

// ARCHITECTURE.md is the map. Each module imports only from those above it here.
mod spanned;

mod budget;
mod encoding;
mod error;
mod setting;
mod template;

mod cron;
mod record;

mod fail_point;
mod xml;
mod xsd;

mod files;

mod family_id;
mod fields;

mod mapping;

mod sql;

mod store;

mod engine;

mod brokers;
mod sequencer;
mod trigger_table;

mod services;
mod sources;

mod jobs;
mod schedule;

mod config;

mod app;

mod http;

mod cli;
mod program;

pub use app::{JobReport, JobRequest};
pub use async_trait::async_trait;
pub use bigdecimal::BigDecimal;
pub use bytes::Bytes;
pub use engine::Failure;
pub use error::{Error, Result};
pub use jobs::{Context, Item, Items, Partitioner, Processor, Reader, Task, Writer};
pub use program::{Handle, Program, RunningJob};
pub use record::{Execution, Record, RecordId, Status};
pub use rowgate_adapters::Value;
pub use services::{DatabaseService, Db, Hook, RustService as Service};
pub use store::{JobExecution, Skipped, TaskRow, TaskType};

/// Property tests draw the same cases on every run. PROPTEST_CASES asks for more.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |more| more.parse().unwrap());
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
