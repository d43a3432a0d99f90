//! One partition: each chunk is processed, written and committed together with its checkpoint.

use std::sync::Arc;

use rowgate_adapters::ErrorKind;
use rowgate_adapters::database::Access;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::board::Board;
use super::context::Scopes;
use super::execution::BACKOFF;
use super::feed::{Cutting, Position};
use super::task::Plan;
use super::writers::{Draft, Target};
use super::{Context, Item, Items};
use crate::engine::{Failure, failure_of};
use crate::error::{Error, Result};
use crate::record::Status;
use crate::services::guarded;
use crate::store::{Checkpoint, Skipped, to_text};

/// What a checkpoint holds.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    position: Position,
    done: i64,
    skipped: i64,
    pub context: Scopes,
    pub draft: Option<Draft>,
}

impl Progress {
    pub fn parse(state: Option<&str>) -> Result<Self> {
        state.map_or(Ok(Self::default()), |state| serde_json::from_str(state).map_err(Error::other))
    }

    fn spelt(&self) -> Result<String> {
        to_text("a task's contexts and its last key", self)
    }
}

struct Partition {
    plan: Arc<Plan>,
    board: Arc<Board>,
    context: Context,
    checkpoint: Checkpoint,
    progress: Progress,
}

/// Ends early, and well, if the job is stopped.
pub(super) async fn run(plan: Arc<Plan>, board: Arc<Board>, context: Context) -> Result<()> {
    let seq = context.facts.seq;
    let mut input_file = None;
    if let Some(tracker) = &plan.input_tracker
        && let Some(file) = tracker.hash_file(&context).await?
    {
        tracker.check_not_repeated(&file, &board.claim).await?;
        input_file = Some(file);
    }
    let (checkpoint, state) = board.claim.checkpoint(plan.sink.database(), seq).await?;
    let mut progress = Some(Progress::parse(state.as_deref())?)
        .filter(|progress| plan.sink.still_has(&context, progress).unwrap_or(false))
        .unwrap_or_default();
    plan.sink.resume(&context, &mut progress.draft).await?;
    *context.own() = progress.context.clone();
    board.change(seq, |row| row.status = Status::Running);
    board.count(seq, (progress.done, progress.skipped), i64::MAX);
    if plan.settings.skip_limit > 0 {
        board.claim.save_skipped(seq, progress.position.read, &[]).await?;
    }
    let mut partition = Partition { plan, board, context, checkpoint, progress };
    let ended =
        partition.run().await.or_else(|error| if partition.context.is_stopping() { Ok(false) } else { Err(error) });
    let Partition { board, checkpoint, progress, context, .. } = partition;
    board.count(seq, (progress.done, progress.skipped), i64::MAX);
    if ended? {
        if let Some(file) = input_file {
            file.save(&context, progress.done, &board.claim).await?;
        }
        let state = progress.spelt()?;
        board.change(seq, |row| (row.status, row.state) = (Status::Done, Some(state)));
        board.save().await?;
        checkpoint.release(&board.claim.store).await.ok();
    }
    Ok(())
}

impl Partition {
    /// Returns false if it was stopped.
    async fn run(&mut self) -> Result<bool> {
        let Plan { settings, input, processor, sink, .. } = &*self.plan;
        let cutting = Cutting {
            most_items: settings.commit_interval.map(|items| items.get() as usize),
            usual_items: sink.usual_chunk(),
            anywhere: settings.skip_limit > 0,
            ahead: processor.is_none().then(|| (sink.clone(), self.context.clone())),
        };
        let ((sender, mut chunks), stop) = (mpsc::channel(1), self.context.facts.stop.clone());
        let items = Items::new(self.progress.position.clone(), cutting, sender);
        let reading = AbortOnDropHandle::new(tokio::spawn(input.clone().read(self.context.clone(), items)));
        loop {
            match stop.run_until_cancelled(chunks.recv()).await {
                Some(Some(mut chunk)) => self.commit_all(&mut chunk).await?,
                Some(None) => break,
                None => return Ok(false),
            }
        }
        reading.await.map_err(Error::other)??;
        // A reader may have set something after its last item.
        self.progress.context = self.context.own().clone();
        Ok(true)
    }

    /// Commits the chunk at once if it can. If not, it narrows down to the item that is to blame.
    async fn commit_all(&mut self, mut rest: &mut [Item]) -> Result<()> {
        let (mut size, mut tries, mut conflicts) = (rest.len(), 0, 0);
        while !rest.is_empty() {
            size = size.min(rest.len());
            let before = self.context.own().clone();
            let Err(error) = self.attempt(&mut rest[..size], true).await? else {
                (rest, size, tries) = (&mut rest[size..], 2 * size, 0);
                continue;
            };
            *self.context.own() = before;
            match (error.kind(), failure_of(&error)) {
                (Some(ErrorKind::Deadlock | ErrorKind::Busy), _) => {
                    conflicts += 1;
                    tokio::time::sleep(BACKOFF.after(conflicts).unwrap_or_default()).await;
                }
                (Some(ErrorKind::Invalid), _) | (_, Failure::Outage(_)) => return Err(error),
                (_, Failure::Unclear(_)) if tries < self.plan.settings.retry_limit => tries += 1,
                // A lock or a slow server is no fault of an item.
                (Some(ErrorKind::Timeout), _) => return Err(error),
                (_, failure) if size == 1 => rest[0].fault = Some(failure.to_string()),
                _ if self.skips_left() > 0 => size /= 2,
                _ => return Err(self.find_culprit(&mut rest[..size], error).await?),
            }
        }
        Ok(())
    }

    fn skips_left(&self) -> i64 {
        i64::from(self.plan.settings.skip_limit) - self.board.row(self.context.facts.task_seq).errors
    }

    /// The error of the first item that fails, found without committing anything.
    async fn find_culprit(&mut self, items: &mut [Item], mut error: Error) -> Result<Error> {
        let (mut good, mut bad, mut is_found) = (0, items.len(), false);
        while !is_found || bad - good > 1 {
            let size = if is_found { good.midpoint(bad) } else { bad };
            match self.attempt(&mut items[..size], false).await? {
                Err(own) => (bad, error, is_found) = (size, own, true),
                Ok(()) if is_found => good = size,
                // Such as a deferred constraint.
                Ok(()) => {
                    return Ok(Error::other(format!(
                        "{} or one of the next {}: {error}",
                        self.place(&items[0]),
                        bad - 1
                    )));
                }
            }
        }
        Ok(self.too_many(&items[bad - 1], &failure_of(&error).to_string()))
    }

    /// The inner error is the writer's. The outer ends the partition.
    async fn attempt(&mut self, items: &mut [Item], commits: bool) -> Result<Result<()>> {
        let position = items.last().and_then(|last| last.position.as_deref()).cloned().unwrap_or_default();
        let mut processed = self.process(items).await?;
        let (items, sink) = (processed.as_deref_mut().unwrap_or(items), self.plan.sink.clone());
        let mut next = Progress { position, ..self.progress.clone() };
        self.tally(items, &mut next).await?;
        let mut transaction = match sink.database() {
            Some(database) => Some(database.for_calls_of(&*self.plan).begin(Access::Write).await?),
            None => None,
        };
        let mut sound: Vec<_> = items.iter_mut().filter(|item| item.fault.is_none()).collect();
        let target = Target {
            transaction: transaction.as_deref_mut(),
            draft: &mut next.draft,
            retry_limit: self.plan.settings.retry_limit,
            skips_left: self.skips_left(),
        };
        let written = if sound.is_empty() { Ok(()) } else { sink.write(target, &mut sound, &self.context).await };
        let mut transaction = match (transaction, written) {
            (Some(transaction), Ok(())) if commits => transaction,
            (Some(transaction), written) => {
                transaction.rollback().await;
                self.board.count(self.context.facts.seq, (self.progress.done, self.progress.skipped), i64::MAX);
                return Ok(written);
            }
            // A target that cannot roll back tells which items it has refused.
            (None, written) => {
                written?;
                self.tally(items, &mut next).await?;
                self.checkpoint.database.begin(Access::Write).await?
            }
        };
        next.context = self.context.own().clone();
        self.checkpoint.save(&mut transaction, &next.spelt()?).await?;
        match transaction.commit("chunk").await {
            Err(error) if error.kind().is_some_and(|kind| kind.is_outage() || kind == ErrorKind::Timeout) => {
                return Err(Error::Failure(Failure::Outage(error.to_string())));
            }
            Err(error) => return Ok(Err(error)),
            Ok(()) => self.progress = next,
        }
        self.board.count(self.context.facts.seq, (self.progress.done, self.progress.skipped), i64::MAX);
        Ok(Ok(()))
    }

    /// Copies of the items as the processor leaves them, ready to be written.
    async fn process(&self, items: &[Item]) -> Result<Option<Vec<Item>>> {
        let Some(processor) = &self.plan.processor else { return Ok(None) };
        let mut processed = Vec::with_capacity(items.len());
        for item in items {
            let mut tries = 0;
            processed.extend(loop {
                if item.fault.is_some() {
                    break Some(item.clone());
                }
                match guarded(processor.process(item.clone(), &self.context)).await {
                    Ok(new) => break new.map(|new| Item { number: item.number, line: item.line, ..new }),
                    Err(outage @ Failure::Outage(_)) => return Err(Error::Failure(outage)),
                    Err(Failure::Unclear(_)) if tries < self.plan.settings.retry_limit => tries += 1,
                    Err(failure) => break Some(Item { fault: Some(failure.to_string()), ..item.clone() }),
                }
            });
        }
        self.plan.sink.prepare(&mut processed, &self.context).await.map(|()| Some(processed))
    }

    /// Counts the items into `next`, and records the bad ones unless they are too many.
    async fn tally(&self, items: &[Item], next: &mut Progress) -> Result<()> {
        let (seq, limit, mut skipped) = (self.context.facts.seq, self.plan.settings.skip_limit.into(), Vec::new());
        for (item, why) in items.iter().filter_map(|item| Some((item, item.fault.as_ref()?))) {
            if !self.board.count(seq, (self.progress.done, self.progress.skipped + skipped.len() as i64 + 1), limit) {
                return Err(self.too_many(item, why));
            }
            let content = item.payload().ok().filter(|_| !item.values.is_empty() || item.message.is_some());
            skipped.push(Skipped {
                task_seq: seq,
                item: item.number,
                reason: format!("{}: {why}", self.place(item)),
                content,
            });
        }
        let all: usize = items.iter().map(|item| 1 + item.absorbed).sum();
        (next.done, next.skipped) =
            (self.progress.done + (all - skipped.len()) as i64, self.progress.skipped + skipped.len() as i64);
        if skipped.is_empty() {
            Ok(())
        } else {
            self.board.claim.save_skipped(seq, self.progress.position.read, &skipped).await
        }
    }

    fn too_many(&self, item: &Item, why: &str) -> Error {
        let limit = self.plan.settings.skip_limit;
        let past = if limit > 0 { format!(", and the skip limit of {limit} is spent") } else { String::new() };
        Error::other(format!("{}: {why}{past}", self.place(item)))
    }

    fn place(&self, item: &Item) -> String {
        let row = self.board.row(self.context.facts.seq);
        let values: String = row.values.iter().map(|(name, value)| format!(", {name} {value}")).collect();
        match self.plan.input.file(&self.context) {
            Some(file) => format!("{}:{}", file.display(), item.line),
            None if self.plan.settings.read.is_none() => format!("{}{values}", row.task),
            None => format!("{}{values}, item {}", row.task, item.number),
        }
    }
}
