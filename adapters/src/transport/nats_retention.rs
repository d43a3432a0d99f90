//! Finds the subjects whose stream would confirm a message and drop it.
//!
//! A stream with interest retention keeps a message only if a consumer's filter matches it. This must
//! be known before publishing: the id of a dropped message stays in the duplicate window.

use std::time::{Duration, Instant};

use async_nats::jetstream::Context;
use async_nats::jetstream::stream::{Config, RetentionPolicy};
use futures_util::TryStreamExt;
use tokio::sync::Mutex;

/// How long the list of streams is trusted.
const MAX_LIST_AGE: Duration = Duration::from_secs(30);
/// A user who may only publish gets no answer from the JetStream API.
const LIST_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct RetentionCheck {
    /// When the streams were last listed, and their settings. `None` for a list that was refused.
    streams: Mutex<Option<(Instant, Option<Vec<Config>>)>>,
}

impl RetentionCheck {
    /// For each subject, the name of the stream that would drop its message.
    pub async fn find_dropping_streams(
        &self,
        context: &Context,
        subjects: &[&str],
    ) -> Result<Vec<Option<String>>, async_nats::Error> {
        let mut dropping = vec![None; subjects.len()];
        for config in self.list_interest_streams(context, subjects).await {
            let stream = context.get_stream_no_info(&config.name).await?;
            let mut filters = Vec::new();
            let mut consumers = stream.consumers();
            while let Some(consumer) = consumers.try_next().await? {
                let mut own_filters = consumer.config.filter_subjects;
                if own_filters.is_empty() {
                    own_filters.push(
                        Some(consumer.config.filter_subject).filter(|filter| !filter.is_empty()).unwrap_or(">".into()),
                    );
                }
                filters.extend(own_filters);
            }
            for (subject, name) in subjects.iter().zip(&mut dropping) {
                if matches_any(&config.subjects, subject) && !matches_any(&filters, subject) {
                    *name = Some(config.name.clone());
                }
            }
        }
        Ok(dropping)
    }

    /// The streams with interest retention that take any of `subjects`.
    async fn list_interest_streams(&self, context: &Context, subjects: &[&str]) -> Vec<Config> {
        let mut cached = self.streams.lock().await;
        let is_covered = |streams: &Vec<Config>| {
            subjects.iter().all(|subject| streams.iter().any(|config| matches_any(&config.subjects, subject)))
        };
        if !cached.as_ref().is_some_and(|(listed_at, streams)| {
            listed_at.elapsed() < MAX_LIST_AGE && streams.as_ref().is_none_or(is_covered)
        }) {
            let listing = context.streams().map_ok(|info| info.config).try_collect();
            *cached =
                Some((Instant::now(), tokio::time::timeout(LIST_TIMEOUT, listing).await.ok().and_then(Result::ok)));
        }
        let is_relevant = |config: &&Config| {
            config.retention == RetentionPolicy::Interest
                && subjects.iter().any(|subject| matches_any(&config.subjects, subject))
        };
        cached.iter().flat_map(|(_, streams)| streams.iter().flatten()).filter(is_relevant).cloned().collect()
    }
}

fn matches_any(patterns: &[String], subject: &str) -> bool {
    patterns.iter().any(|pattern| matches_pattern(pattern, subject))
}

/// `*` stands for one token, and a final `>` for one or more.
fn matches_pattern(pattern: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    for expected in pattern.split('.') {
        match tokens.next() {
            Some(_) if expected == ">" => return true,
            Some(token) if expected == "*" || expected == token => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}
