//! The latest appends, on their way from the source to the backlog, so that they need not be read back.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::backlog::{SLICE, SLICE_BYTES};
use crate::store::{Appended, Chunk};

/// Only a cache: what it has no room for is found in the store.
#[derive(Default)]
pub(super) struct Handover(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    appends: VecDeque<Appended>,
    /// After them, the store may have more.
    has_missed: bool,
}

pub(super) enum Next {
    Nothing,
    Append(Appended),
    InTheStore,
}

impl Handover {
    /// The append must have committed. One without chunks only says that something may have.
    pub fn offer(&self, appended: Appended) {
        let Waiting { appends, has_missed } = &mut *self.waiting();
        let sizes = || appends.iter().chain([&appended]).flat_map(|own| &own.records).map(|own| own.payload_bytes);
        match !appended.chunks.is_empty() && sizes().count() <= 2 * SLICE && sizes().sum::<usize>() <= SLICE_BYTES {
            true => appends.push_back(appended),
            false => *has_missed = true,
        }
    }

    pub fn has_news(&self) -> bool {
        let waiting = self.waiting();
        waiting.has_missed || !waiting.appends.is_empty()
    }

    /// What comes right after the `latest` chunk that is known. A visitor's append, or a new day, leaves a gap.
    pub fn after(&self, latest: Option<&Chunk>) -> Next {
        let (mut waiting, place) = (self.waiting(), |chunk: &Chunk, step| (chunk.execution.clone(), chunk.task + step));
        let next = latest.map(|latest| place(latest, 1));
        waiting.appends.retain(|own| Some(place(&own.chunks[0], 0)) >= next);
        match waiting.appends.pop_front_if(|own| Some(place(&own.chunks[0], 0)) == next) {
            Some(appended) => Next::Append(appended),
            None if waiting.appends.is_empty() && !waiting.has_missed => Next::Nothing,
            None => {
                *waiting = Waiting::default();
                Next::InTheStore
            }
        }
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::record::Execution;

    fn chunk(day: &str, task: i64) -> Chunk {
        Chunk { execution: Arc::new(Execution::new("orders", day)), task, first: task, last: task, begun: false }
    }

    /// What a backlog that knows of chunk 4 of day 1 is told, when these have been offered.
    fn told(offered: &[Option<(&str, i64)>]) -> Vec<String> {
        let (handover, mut latest, mut told) = (Handover::default(), chunk("1", 4), Vec::new());
        for place in offered {
            handover
                .offer(Appended { records: vec![], chunks: Vec::from_iter(place.map(|(day, task)| chunk(day, task))) });
        }
        while handover.has_news() {
            match handover.after(Some(&latest)) {
                Next::Nothing => {}
                Next::InTheStore => told.push("store".into()),
                Next::Append(Appended { mut chunks, .. }) => {
                    latest = chunks.remove(0);
                    told.push(latest.task.to_string());
                }
            }
        }
        told
    }

    #[test]
    fn only_the_very_next_append_is_handed_over() {
        assert_eq!(told(&[Some(("1", 4)), Some(("1", 5)), Some(("1", 6))]), ["5", "6"]);
        assert_eq!(told(&[Some(("1", 5)), Some(("1", 7)), Some(("1", 8))]), ["5", "store"]);
        assert_eq!(told(&[Some(("2", 5))]), ["store"]);
        assert_eq!(told(&[Some(("1", 5)), None]), ["5", "store"]);
    }
}
