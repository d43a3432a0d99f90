//! Taking part in an execution: its first hook, its records, its last hook.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use super::allocation::{Dealer, Roster};
use super::backoff::{Backoff, Failures};
use super::delivery::Delivery;
use super::shift::{Limits, Shift};
use super::{Mode, Node, Registry, Work};
use crate::record::Execution;
use crate::store::{CenterCut, Part, Phase, Running, Side};
use crate::{Error, Result};

enum Step {
    /// The execution has come further.
    Made,
    /// There is nothing for this node to do just now.
    Idle,
    /// A shift ended with work left.
    Left,
}

/// Does what this node can until the execution ends. Returns whether work that was due is left.
pub(super) async fn attend(node: &Node, registry: &dyn Registry, execution: &Execution) -> bool {
    let mut failures = Failures::new(Backoff { most: Duration::from_secs(10), mode: node.mode });
    let (mut outlooks, mut work, mut idle_since) = (node.outlook.subscribe(), None, Instant::now());
    while let Some((running, main)) = state(node, execution) {
        let attempt = async {
            let work = match &work {
                Some(work) => work,
                None => work.insert(show_failure(node, execution, registry.work(&main).await).await?),
            };
            step(node, work, &running).await
        };
        let goes_on = match (attempt.await, node.mode) {
            (Ok(Step::Made), _) => {
                idle_since = Instant::now();
                node.nudge.notify_one();
                true
            }
            // Whoever has the work may be dead, which shows within a lease.
            (Ok(Step::Idle), Mode::Once) => running.halt.is_none() && idle_since.elapsed() <= node.lease.length,
            (Ok(_), mode) => mode == Mode::Serve,
            (Err(error), _) => node.pause(failures.count(&error)).await,
        };
        outlooks.mark_unchanged();
        if !goes_on || node.stop.run_until_cancelled(outlooks.changed()).await.is_none() || node.stop.is_cancelled() {
            return true;
        }
    }
    false
}

/// Shows in `status` a failure outside any shift, or that it is over.
async fn show_failure<T>(node: &Node, execution: &Execution, result: Result<T>) -> Result<T> {
    let reason = result.as_ref().err().map(|error| format!("node {}: {error}", node.lease.node_id));
    node.lease.store().show_unclaimed_outage(&execution.cc_id, Side::Setup, reason.as_deref()).await.ok();
    result
}

fn state(node: &Node, execution: &Execution) -> Option<(Running, CenterCut)> {
    let outlook = node.outlook.borrow();
    let running = outlook.running.iter().find(|running| *running.execution == *execution)?;
    Some((running.clone(), outlook.center_cuts.get(&execution.cc_id).cloned().unwrap_or_default()))
}

async fn step(node: &Node, work: &Work, running: &Running) -> Result<Step> {
    let (store, execution, tenure) = (node.lease.store(), &*running.execution, node.tenure());
    if running.halt.is_some() {
        return Ok(Step::Idle);
    }
    let roster = Roster::read(store, running).await?;
    // What a node has taken it must finish, even if it is no longer asked.
    let node_id = &node.lease.node_id;
    if !roster.admits(node_id) && store.shares(execution).await?.iter().all(|share| share.node_id != *node_id) {
        return Ok(Step::Idle);
    }
    let shared = running.phase == Phase::Work && work.key.is_none();
    let dealer = shared.then(|| Dealer::new(node_id, roster, work.rules.allocation));
    if let Some(dealer) = &dealer
        && !dealer.has_work(store, execution).await?
    {
        return Ok(Step::Idle);
    }

    let part =
        Part { execution: running.execution.clone(), shared, tag: running.tag, keep_chunks: work.rules.keep_chunks };
    let Some(claim) = node.lease.join(part.clone(), running.phase).await? else { return Ok(Step::Idle) };
    if running.phase != Phase::Work {
        let passed = work.hooks.pass(&claim, &part, running.phase).await;
        return show_failure(node, execution, passed).await.map(|()| Step::Made);
    }

    tracing::debug!("working");
    let shift = Shift::new(node, work, claim, tenure);
    shift.signals.closed.cancel();
    adjust(node, &shift, execution).await?;
    if !shift.run(Delivery::run(&shift, dealer), steer(node, &shift, execution)).await? {
        shift.claim.hold_slots(execution, 0, 0, 0).await?;
        return Ok(Step::Left);
    }
    shift.claim.leave(execution, if work.hooks.after.is_some() { Phase::After } else { Phase::Ended }).await?;
    Ok(Step::Made)
}

async fn steer(node: &Node, shift: &Shift<'_>, execution: &Execution) -> Error {
    let mut outlooks = node.outlook.subscribe();
    while outlooks.changed().await.is_ok() {
        match adjust(node, shift, execution).await {
            // The next shift inherits it.
            Ok(true) if node.mode == Mode::Serve => shift.stop.cancel(),
            Ok(_) => {}
            Err(error) => return error,
        }
    }
    Error::other("the node has stopped")
}

/// Follows a suspend, and keeps this node's calls to its share of CONCURRENT_NUM.
/// Returns whether a node that has died still has a share.
async fn adjust(node: &Node, shift: &Shift<'_>, execution: &Execution) -> Result<bool> {
    let Some((running, main)) =
        state(node, execution).filter(|(running, _)| running.halt.is_none() && running.phase == Phase::Work)
    else {
        shift.stop.cancel();
        return Ok(false);
    };
    let (store, claim) = (node.lease.store(), &shift.claim);
    let (roster, shares) = (Roster::read(store, &running).await?, store.shares(execution).await?);
    let wanted = roster.slots_for(&node.lease.node_id, &shares, main.concurrency);
    let limits = |concurrency: i64| Limits {
        concurrency,
        retries: main.retries,
        rate: shift.work.rules.rate.map(|rate| rate * concurrency.max(1) as f64 / main.concurrency.max(1) as f64),
    };
    // Down at once, and up only when the other nodes have made room.
    let mut allowed = wanted.min(shift.limits.borrow().concurrency);
    shift.set_limits(limits(allowed));
    let held = shares.iter().find(|share| claim.is(share)).ok_or(Error::ClaimLost)?.slots;
    if (held, allowed) != (wanted, wanted) {
        allowed = claim
            .hold_slots(execution, wanted, main.concurrency, shift.signals.calls_in_flight.load(Ordering::SeqCst))
            .await?;
        shift.set_limits(limits(allowed));
    }
    Ok(shares.iter().any(|share| !share.is_live))
}
