//! One execution of a job, from its claim to its end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::board::Board;
use super::context::{Facts, Scopes};
use super::input_file::{InputTracker, refuse_changed_file};
use super::task::Plan;
use super::writers::WriteSettings;
use super::{Context, JobSettings, Setup};
use crate::engine::{Backoff, Failure, Mode, Node, failure_of};
use crate::error::{Error, Result};
use crate::record::Status;
use crate::store::{Halt, JobClaim, JobExecution, TaskRow, TaskType};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// How long a chunk in flight gets to commit after a stop.
const GRACE: Duration = Duration::from_secs(5);
pub(super) const BACKOFF: Backoff = Backoff { most: Duration::from_secs(10), mode: Mode::Serve };

/// Checks the settings, and so many of the first tasks against their databases.
pub async fn check(settings: &JobSettings, setup: &Setup<'_>, in_full: usize) -> Result<()> {
    if names(settings)?.is_empty() {
        return Err(Error::other("the job has no tasks"));
    }
    settings.tasks.iter().try_for_each(|task| Plan::kind(task).map(drop))?;
    for task in settings.tasks.iter().take(in_full) {
        Plan::new(task, settings, setup).await?;
    }
    Ok(())
}

/// The step and the name of each task.
fn names(settings: &JobSettings) -> Result<Vec<(String, String)>> {
    let mut names: Vec<(String, String)> = Vec::new();
    for task in &settings.tasks {
        // Known by its place, a task that is done would run again after another was put before it.
        let usual = if settings.tasks.len() == 1 { "task1" } else { "" };
        let name = task.get_ref().name.as_ref().map_or(usual.into(), ToString::to_string);
        let step = task.get_ref().step.clone().unwrap_or(name.clone());
        if name.is_empty() || step.is_empty() || names.iter().any(|(_, other)| *other == name) {
            return Err(Error::setting(task, "the task needs a `name` of its own, by which a restart knows it"));
        }
        if names.last().is_some_and(|(last, _)| *last != step) && names.iter().any(|(other, _)| *other == step) {
            return Err(Error::setting(task, format!("the tasks of step `{step}` must stand together")));
        }
        names.push((step, name));
    }
    Ok(names)
}

/// Runs the execution to its end, unless another node has it or takes it. If this node stops first,
/// it is left for the next.
pub async fn run(id: &str, settings: &JobSettings, setup: &Setup<'_>, node: &Node) {
    let (mut outages, mut last) = (0, Instant::now());
    loop {
        let error = match attempt(id, settings, setup, node).await {
            Ok(()) => return,
            Err(Error::ClaimLost) => return tracing::warn!("another node has taken the job over"),
            Err(error) => error,
        };
        tracing::warn!(%error, "going on from the last commit after a pause");
        outages =
            if std::mem::replace(&mut last, Instant::now()).elapsed() > 2 * BACKOFF.most { 1 } else { outages + 1 };
        if node.stop.run_until_cancelled(sleep(BACKOFF.after(outages).unwrap_or_default())).await.is_none() {
            return;
        }
    }
}

/// An error is an outage: anything else ends the job.
async fn attempt(id: &str, settings: &JobSettings, setup: &Setup<'_>, node: &Node) -> Result<()> {
    let job = match setup.store.job(id).await {
        Err(Error::Missing(_)) => return Ok(()),
        found => found?,
    };
    let Some(claim) = node.lease.claim_job(&job).await? else { return Ok(()) };
    if claim.is_stopping().await? {
        return claim.end(Status::Terminated, None).await;
    }
    let (board, stop) = (Arc::new(Board::read(claim.clone()).await?), node.stop.child_token());
    let ended = tokio::select! {
        ended = run_tasks(&board, settings, setup, node, &stop) => ended,
        error = watch(&claim, &stop) => return Err(error),
        error = show(&board, &job) => return Err(error),
        () = async { stop.cancelled().await; sleep(GRACE).await } => Ok(false),
    };
    board.save().await?;
    match ended.map_err(|error| setup.host.locate(error)) {
        Ok(true) => claim.end(Status::Done, None).await.inspect(|()| tracing::info!("done")),
        Ok(false) if claim.is_stopping().await? => claim.end(Status::Terminated, None).await,
        Ok(false) => Ok(()),
        Err(Error::ClaimLost) => Err(Error::ClaimLost),
        Err(error) if matches!(failure_of(&error), Failure::Outage(_)) => {
            claim.show_outage(Some(&format!("outage: {error}"))).await.and(Err(error))
        }
        Err(error) => {
            claim.end(Status::Failed, Some(&error.to_string())).await.inspect(|()| tracing::warn!(%error, "failed"))
        }
    }
}

/// Suspends the center-cut of a stopped job's online task, as its node would have, had it lived.
pub async fn suspend_online(job: &JobExecution, settings: &JobSettings, setup: &Setup<'_>) -> Result<()> {
    let rows = setup.store.tasks(&job.id).await?;
    for ((_, name), task) in names(settings)?.into_iter().zip(&settings.tasks) {
        let is_it = |row: &&TaskRow| row.task == name && row.kind == TaskType::Online && row.status != Status::Done;
        let Some((online, row)) = task.get_ref().online.as_ref().zip(rows.iter().find(is_it)) else { continue };
        let facts = Facts::of_task(job, row, Scopes::default(), setup, CancellationToken::new());
        let execution = online.execution(&Context::new(facts))?;
        if setup.store.running().await?.iter().any(|running| *running.execution == execution) {
            setup.store.halt(&execution, Halt::Operator, true).await?;
        }
    }
    Ok(())
}

async fn watch(claim: &JobClaim, stop: &CancellationToken) -> Error {
    loop {
        sleep(LOOK_EVERY).await;
        match claim.is_stopping().await {
            Ok(true) => stop.cancel(),
            Ok(false) => {}
            Err(error) => return error,
        }
    }
}

/// An attempt that has lasted this long has got past the outage that is on show.
async fn show(board: &Board, job: &JobExecution) -> Error {
    let showing = async {
        for look in 0.. {
            sleep(LOOK_EVERY).await;
            board.save().await?;
            if look == 8 && job.note.is_some() {
                board.claim.show_outage(None).await?;
            }
        }
        Ok(())
    };
    showing.await.err().unwrap_or(Error::ClaimLost)
}

/// Refuses a repeated file of a later task before the first task has any effect.
async fn check_later_inputs(claim: &JobClaim, settings: &JobSettings, setup: &Setup<'_>) -> Result<()> {
    let context = Context::new(Facts::of_job(&claim.job, setup));
    for [previous, task] in settings.tasks.array_windows() {
        // Code or a service may be what fetches the file.
        if previous.get_ref().run.as_ref().is_some_and(|run| !matches!(run, WriteSettings::Sql(_))) {
            break;
        }
        // A path may need values that only an earlier task sets. Each partition checks its file anyway.
        if let Some(tracker) = InputTracker::new(task.get_ref(), settings, setup.base)
            && let Ok(Some(file)) = tracker.hash_file(&context).await
        {
            tracker.check_not_repeated(&file, claim).await?;
        }
    }
    Ok(())
}

/// Returns false if it was stopped.
async fn run_tasks(
    board: &Arc<Board>,
    settings: &JobSettings,
    setup: &Setup<'_>,
    node: &Node,
    stop: &CancellationToken,
) -> Result<bool> {
    let (tasks, mut inherited) = (Vec::from_iter(names(settings)?.into_iter().zip(&settings.tasks)), Scopes::default());
    let is_gone = |row: &TaskRow| !tasks.iter().any(|((step, name), _)| (step, name) == (&row.step, &row.task));
    if let Some(gone) = board.tasks_with_work().into_iter().find(is_gone) {
        return Err(Error::other(format!(
            "this execution has run task `{}` of step `{}`, which the job has no more; put it back, or run with --fresh",
            gone.task, gone.step
        )));
    }
    if board.tasks_with_work().is_empty() {
        check_later_inputs(&board.claim, settings, setup).await?;
    }
    for of_step in tasks.chunk_by(|((a, _), _), ((b, _), _)| a == b) {
        let step = board.enter(&of_step[0].0.0, &of_step[0].0.0, TaskType::Step).await?;
        for ((_, name), task) in of_step {
            let row = board.enter(&step.step, name, Plan::kind(task)?).await?;
            if row.status != Status::Done {
                [step.seq, row.seq].into_iter().for_each(|seq| board.change(seq, |row| row.status = Status::Running));
                let facts = Facts::of_task(&board.claim.job, &row, inherited.clone(), setup, stop.child_token());
                if stop.is_cancelled()
                    || !Arc::new(Plan::new(task, settings, setup).await?).run(board, facts, setup, node).await?
                {
                    return Ok(false);
                }
                board.change(row.seq, |row| row.status = Status::Done);
                board.save().await?;
            } else if let Some(tracker) = InputTracker::new(task.get_ref(), settings, setup.base) {
                let facts = Facts::of_task(&board.claim.job, &row, inherited.clone(), setup, stop.clone());
                for partition in board.partitions(row.seq) {
                    let context =
                        Context::new(Facts { seq: partition.seq, partition: partition.values, ..facts.clone() });
                    refuse_changed_file(tracker.find_changed_file(&context, &board.claim).await?)?;
                }
            }
            for partition in board.partitions(row.seq) {
                inherited.inherit(&super::partition::Progress::parse(partition.state.as_deref())?.context);
            }
        }
        if board.row(step.seq).status != Status::Done {
            board.change(step.seq, |row| row.status = Status::Done);
        }
        inherited.leave_step();
    }
    Ok(true)
}
