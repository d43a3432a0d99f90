//! How our statements are planned, and when a session plans them anew.
//!
//! Making a plan costs more than running most of them, so the server keeps it. But one that was made
//! while a table was small may walk all of it for each key, and nothing tells when it has grown.

use std::time::{Duration, Instant};

/// Our statements all go by key. Left to stale statistics, the planner scans whole tables for them.
const OUR_SETTINGS: [(&str, &str); 2] = [("enable_seqscan", "off"), ("random_page_cost", "1.1")];

/// The most time that plans which have gone bad can waste.
const MOST_WORK: Duration = Duration::from_millis(500);

/// How old a plan may be that joins a key to a table. For a thousand keys it is a thousandth of that.
const MOST_AGE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Author {
    Rowgate,
    /// Their SQL is planned as on any other connection.
    User,
}

pub(super) struct Planner {
    /// Whose settings hold for the session, and whose for its open transaction.
    session: Author,
    transaction: Option<Author>,
    /// When the plans were last discarded, and how long they have run since.
    discarded: Instant,
    work: Duration,
}

impl Planner {
    pub fn new() -> Self {
        Self { session: Author::User, transaction: None, discarded: Instant::now(), work: Duration::ZERO }
    }

    pub fn begin(&mut self) {
        self.transaction = Some(self.session);
    }

    pub fn end(&mut self) {
        self.transaction = None;
    }

    pub fn is_in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    /// The script that must run before a statement of this author. It is mostly empty.
    pub fn turn_to(&mut self, author: Author) -> String {
        let scope = if self.is_in_transaction() { "LOCAL" } else { "SESSION" };
        if std::mem::replace(self.transaction.as_mut().unwrap_or(&mut self.session), author) == author {
            return String::new();
        }
        let value = |ours| if author == Author::Rowgate { ours } else { "DEFAULT" };
        OUR_SETTINGS.map(|(name, ours)| format!("SET {scope} {name} = {}; ", value(ours))).concat()
    }

    /// The same for a statement of ours, which joins so many keys to a table.
    pub fn prepare_for(&mut self, joined_keys: usize) -> String {
        let script = self.turn_to(Author::Rowgate);
        if self.work <= MOST_WORK && self.discarded.elapsed().mul_f64(joined_keys as f64) <= MOST_AGE {
            return script;
        }
        (self.discarded, self.work) = (Instant::now(), Duration::ZERO);
        script + "DISCARD PLANS"
    }

    /// The time until the result is dropped counts as work, even if it ends in a timeout.
    pub fn run(&mut self) -> Running<'_> {
        Running(self, Instant::now())
    }
}

pub(super) struct Running<'a>(&'a mut Planner, Instant);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.work += self.1.elapsed();
    }
}
