//! The runs that may be called, and which of them goes next.

use std::collections::BTreeMap;

use super::window::Run;
use crate::record::{RecordId, random_token};

/// By their first record. No two have the same key.
#[derive(Default)]
pub(super) struct ReadyRuns {
    runs: BTreeMap<RecordId, Run>,
    probe_count: usize,
}

impl ReadyRuns {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn push(&mut self, run: Run) {
        if let Some(first) = run.front() {
            self.runs.insert(first.record.id.clone(), run);
        }
    }

    pub fn is_oldest_a_retry(&self) -> bool {
        self.runs.first_key_value().is_some_and(|(_, run)| run[0].history.attempts > 0)
    }

    pub fn has_untried(&self) -> bool {
        self.runs.values().any(is_untried)
    }

    pub fn pop_oldest(&mut self) -> Option<Run> {
        self.runs.pop_first().map(|(_, run)| run)
    }

    /// The run with which to probe an outage. Records that fail for reasons of their own look like
    /// one, so three probes in four go to untried records: the newest, any, and the oldest.
    pub fn pop_probe(&mut self) -> Option<Run> {
        self.probe_count += 1;
        let mut untried = self.runs.iter().filter(|(_, run)| is_untried(run)).map(|(id, _)| id);
        let chosen = match self.probe_count % 4 {
            1 => untried.next_back(),
            2 => untried.clone().nth(random_token() as usize % untried.count().max(1)),
            3 => untried.next(),
            _ => None,
        };
        let fallback = if self.probe_count % 2 == 1 { self.runs.last_key_value() } else { self.runs.first_key_value() };
        let id = chosen.or(fallback.map(|(id, _)| id))?.clone();
        self.runs.remove(&id)
    }
}

fn is_untried(run: &Run) -> bool {
    run[0].history.attempts == 0 && run[0].history.doubted_at.is_none()
}
