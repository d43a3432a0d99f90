//! One task: its partitions, so many at once, and what follows the last.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tracing::Instrument;

use super::board::Board;
use super::context::Facts;
use super::input_file::{ChangedFile, InputTracker, refuse_changed_file};
use super::partition::{self, Progress};
use super::partitioner::Partitions;
use super::readers::{Input, Once};
use super::reload::reload_file;
use super::rust::{Processor, find};
use super::settings::TaskSettings;
use super::writers::{Sink, WriteSettings};
use super::{Context, JobSettings, Setup};
use crate::engine::Node;
use crate::error::{Error, Result};
use crate::record::{Execution, Status};
use crate::setting::Spanned;
use crate::store::{Halt, TaskRow, TaskType};

/// A task's settings, checked against the databases.
pub(super) struct Plan {
    pub settings: TaskSettings,
    pub input: Arc<dyn Input>,
    pub processor: Option<Arc<dyn Processor>>,
    pub sink: Arc<dyn Sink>,
    pub input_tracker: Option<InputTracker>,
    partitions: Partitions,
}

impl Plan {
    pub fn kind(task: &Spanned<TaskSettings>) -> Result<TaskType> {
        let TaskSettings { read, process, write, online, run, .. } = task.get_ref();
        match (read, write, online, run) {
            (Some(_), Some(_), None, None) => Ok(TaskType::Etl),
            (Some(_), None, Some(_), None) => Ok(TaskType::Online),
            (None, None, None, Some(run)) if process.is_none() && run.can_run_alone() => Ok(TaskType::Normal),
            (None, None, None, Some(_)) => {
                Err(Error::setting(task, "`run` takes the type `sql`, `service` or `rust`, and no `process`"))
            }
            _ => Err(Error::setting(task, "a task needs `read` with one of `write` and `online`, or just `run`")),
        }
    }

    pub async fn new(task: &Spanned<TaskSettings>, job: &JobSettings, setup: &Setup<'_>) -> Result<Self> {
        let mut settings = task.get_ref().clone();
        if let Some(write) = &mut settings.write
            && write.get_path().is_some_and(|path| job.list_input_paths().any(|input| input == path))
        {
            write.mark_as_intermediate();
        }
        let input: Arc<dyn Input> = match &settings.read {
            Some(read) => {
                read.build(settings.partition.as_ref().is_some_and(|partition| partition.is_range()), setup).await?
            }
            None => Arc::new(Once),
        };
        let (processor, online) = (settings.process.as_ref(), settings.online.clone().map(WriteSettings::Ledger));
        let write = settings.write.as_ref().or(settings.run.as_ref()).or(online.as_ref());
        let shape = input.shape().after(processor.is_some());
        let sink =
            write.ok_or_else(|| Error::setting(task, "the task writes nowhere"))?.build(&settings, &shape, setup).await;
        let placed = |error| if let Error::Other(why) = error { Error::setting(task, why) } else { error };
        Ok(Self {
            partitions: Partitions::new(settings.partition.as_ref(), &*input, setup).await.map_err(placed)?,
            processor: processor.map(|name| find(&setup.code.processors, name, "processor")).transpose()?,
            sink: sink.map_err(placed)?,
            input_tracker: InputTracker::new(&settings, job, setup.base),
            input,
            settings,
        })
    }

    /// Returns false if it was stopped.
    pub async fn run(
        self: Arc<Self>,
        board: &Arc<Board>,
        facts: Facts,
        setup: &Setup<'_>,
        node: &Node,
    ) -> Result<bool> {
        let context_of =
            |row: &TaskRow| Context::new(Facts { seq: row.seq, partition: row.values.clone(), ..facts.clone() });
        let task = Context::new(facts.clone());
        if board.partitions(facts.seq).is_empty() {
            let row = board.row(facts.seq);
            let partition = |(seq, values)| TaskRow {
                seq,
                kind: TaskType::Partition,
                parent: Some(row.seq),
                values,
                ..row.clone()
            };
            let rows: Vec<_> =
                (row.seq + 1..).zip(self.partitions.all(&task, &*self.input).await?).map(partition).collect();
            self.sink.begin(&task, &Vec::from_iter(rows.iter().map(context_of))).await?;
            board.add(rows).await?;
        }
        let mut left = Vec::new();
        let mut to_reload = None;
        // The records of one partition are in the order of its file, so they can be compared with it.
        let can_reload =
            self.settings.online.is_some() && self.processor.is_none() && board.partitions(facts.seq).len() == 1;
        for row in board.partitions(facts.seq) {
            let (context, progress) = (context_of(&row), Progress::parse(row.state.as_deref())?);
            if row.status != Status::Done || !self.sink.still_has(&context, &progress)? {
                left.push(context);
            } else if let Some(tracker) = &self.input_tracker {
                match tracker.find_changed_file(&context, &board.claim).await? {
                    Some(ChangedFile { file, .. }) if can_reload => {
                        tracker.check_not_repeated(&file, &board.claim).await?;
                        to_reload = Some((file, context));
                    }
                    changed => refuse_changed_file(changed)?,
                }
            }
        }
        if !self.clone().run_partitions(board, left, &facts).await? {
            return Ok(false);
        }
        let ended = |row: TaskRow| Ok((context_of(&row), Progress::parse(row.state.as_deref())?));
        self.sink.finish(&task, board.partitions(facts.seq).into_iter().map(ended).collect::<Result<_>>()?).await?;
        let Some(online) = &self.settings.online else { return Ok(true) };
        let execution = online.execution(&task)?;
        if let Some((file, context)) = to_reload {
            let item_count = reload_file(&self, online, &file, &context, setup).await?;
            setup.host.set_going(&execution, node, true).await?;
            file.save(&context, item_count, &board.claim).await?;
        } else {
            // A takeover must not undo what an operator has ordered.
            setup.host.set_going(&execution, node, facts.job.status == Status::Ready).await?;
        }
        self.attend(&execution, board, &facts, setup).await
    }

    /// After a failure the others end with their chunk, so that all counts are true.
    async fn run_partitions(self: Arc<Self>, board: &Arc<Board>, left: Vec<Context>, facts: &Facts) -> Result<bool> {
        let (mut left, mut running, mut result) = (left.into_iter(), JoinSet::new(), Ok(()));
        loop {
            while running.len() < self.parallelism() as usize
                && !facts.stop.is_cancelled()
                && let Some(context) = left.next()
            {
                running.spawn(partition::run(self.clone(), board.clone(), context).in_current_span());
            }
            let Some(ended) = running.join_next().await else { return result.map(|()| !facts.stop.is_cancelled()) };
            result = result.and(ended.map_err(Error::other).flatten()).inspect_err(|_| facts.stop.cancel());
        }
    }

    pub fn parallelism(&self) -> u32 {
        self.settings.parallelism.map_or(4, Into::into)
    }

    /// Waits for an online task's execution. A stop suspends it, and a restart retries what has failed.
    async fn attend(&self, execution: &Execution, board: &Board, facts: &Facts, setup: &Setup<'_>) -> Result<bool> {
        let unread: i64 = board.partitions(facts.seq).iter().map(|partition| partition.errors).sum();
        loop {
            let report = setup.store.execution(execution).await?;
            let (done, errors) = (report.totals.done.count, unread + report.totals.failed.count);
            board.count(facts.seq, (done, errors), i64::MAX);
            let why = match (report.status, report.suspended_by) {
                (Status::Done, _) => return Ok(true),
                (Status::Failed, _)
                    if report.note.is_none() && errors + report.totals.pending() <= self.settings.skip_limit.into() =>
                {
                    return Ok(true);
                }
                (Status::Failed, _) | (_, Some(Halt::Errors)) => {
                    report.note.unwrap_or(format!("{errors} records have failed"))
                }
                (Status::Terminated, _) => "it was terminated".into(),
                _ if facts.stop.run_until_cancelled(tokio::time::sleep(Duration::from_millis(50))).await.is_some() => {
                    continue;
                }
                _ if board.claim.is_stopping().await? => {
                    return setup.store.halt(execution, Halt::Operator, true).await.map(|_| false);
                }
                _ => return Ok(false),
            };
            return Err(Error::other(format!("center-cut {execution}: {why}; see `rowgate cc status {execution}`")));
        }
    }
}
