//! Serving a route. It has one owner at a time, and nodes even out how many they own.

use std::collections::{HashMap, HashSet};

use futures_util::future::try_join;
use futures_util::future::{select_all, try_join_all};
use tokio::time::{Instant, timeout};

use super::backoff::Failures;
use super::delivery::Delivery;
use super::intake::Intake;
use super::progress::STALL_TIMEOUT;
use super::shift::{Audience, Limits, Shift};
use super::{Mode, Node, Route};
use crate::store::Ownership;
use crate::store::Side;
use crate::{Error, Result};

/// Starts a new shift whenever one ends. Returns whether work that was due is left.
pub(super) async fn serve(node: &Node, route: &Route) -> bool {
    let (mut failures, started) = (Failures::new(node.backoff(&route.legs[0].1)), Instant::now());
    loop {
        let result = shift(node, route).await;
        // While the store only refuses writes, a source keeps what it has received. A broker may drop what it gets back too often.
        if matches!(result, Ok(_) | Err(Error::ClaimLost)) || !node.tenure().holds() {
            route.source.rest();
        }
        let pause = match result {
            Ok(Some(left)) => return left,
            // The owner may be dead, which shows within a lease.
            Ok(None) if node.mode == Mode::Once && started.elapsed() > node.lease.length => None,
            Ok(None) => Some(node.lease.length / 20),
            Err(error) => failures.count(&error),
        };
        if !node.pause(pause).await {
            return true;
        }
    }
}

/// `None` if another node owns the route, or has been given it.
async fn shift(node: &Node, route: &Route) -> Result<Option<bool>> {
    let (tenure, us) = (node.tenure(), node.lease.token());
    let is_anothers = |ownership: &Ownership| ownership.cc_id == *route.cc_id() && ownership.owner != us;
    if node.outlook.borrow().ownerships.iter().any(is_anothers) {
        return Ok(None);
    }
    let Some(claim) = node.lease.claim_route(route.cc_id()).await? else { return Ok(None) };
    tracing::info!("serving");
    let mut shifts = vec![Shift::new(node, &route.legs[0].1, claim, tenure.clone())];
    for (cc_id, work) in &route.legs[1..] {
        shifts.push(Shift {
            stop: shifts[0].stop.clone(),
            ..Shift::new(node, work, shifts[0].claim.take_leg(cc_id).await?, tenure.clone())
        });
    }
    let (shift, mut intake) = (&shifts[0], Intake::new(&shifts, &*route.source));
    let work = async {
        let deliveries = try_join_all(Vec::from_iter(shifts.iter().map(|shift| Delivery::run(shift, None))));
        let (left, _) = try_join(intake.run(), deliveries).await?;
        Ok(left | intake.finish().await)
    };
    let steering = select_all(Vec::from_iter(shifts.iter().map(|shift| Box::pin(steer(node, shift)))));
    node.audiences().insert(route.cc_id().clone(), Audience::of(&shifts));
    let ended = shift.run(work, async { steering.await.0 }).await;
    node.audiences().remove(route.cc_id());
    let left = match ended {
        Err(error @ (Error::Database { .. } | Error::Other(_))) => {
            // The next shift's first good sweep takes it off show.
            shift.claim.show_outage(Side::Source, Some(&format!("the ledger: {error}"))).await.ok();
            return Err(error);
        }
        left => left?,
    };
    if shift.stop.is_cancelled() && !node.stop.is_cancelled() {
        shift.claim.hand_over().await?;
        tracing::info!("handed over to a node with fewer routes");
        return Ok(None);
    }
    Ok(Some(left))
}

async fn steer(node: &Node, shift: &Shift<'_>) -> Error {
    let (mut outlooks, cc_id, mut heard) = (node.outlook.subscribe(), &shift.claim.cc_id, None);
    let mut shown_stall = None;
    loop {
        let outlook = outlooks.borrow_and_update().clone();
        let (concurrency, retries) =
            outlook.center_cuts.get(cc_id).map_or((0, 0), |main| (main.concurrency, main.retries));
        shift.set_limits(Limits { concurrency, retries, rate: shift.work.rules.rate });
        let nudges = outlook
            .ownerships
            .iter()
            .find(|ownership| ownership.cc_id == *cc_id)
            .and_then(|ownership| ownership.nudges);
        if std::mem::replace(&mut heard, nudges) != nudges {
            shift.signals.nudged.notify_one();
        }
        let is_wanted = |ownership: &Ownership| {
            ownership.cc_id == *cc_id && ownership.wanted_by.is_some_and(|by| by != node.lease.token())
        };
        if node.mode == Mode::Serve && outlook.ownerships.iter().any(is_wanted) {
            shift.stop.cancel();
        }
        let stall = find_stall(shift);
        if node.mode == Mode::Serve && shown_stall.as_ref() != Some(&stall) {
            let shown = shift.claim.store().show_unclaimed_outage(cc_id, Side::Stall, stall.as_deref()).await;
            shown_stall = shown.ok().map(|()| stall);
        }
        if let Ok(Err(gone)) = timeout(STALL_TIMEOUT, outlooks.changed()).await {
            return Error::other(gone);
        }
    }
}

fn find_stall(shift: &Shift<'_>) -> Option<String> {
    if shift.signals.sweep_watchdog.has_expired() {
        Some(format!("a sweep has captured nothing for {STALL_TIMEOUT:?}; a table may be locked"))
    } else if shift.signals.delivery_watchdog.has_expired() {
        Some(format!("the ledger has not answered for {STALL_TIMEOUT:?}; a table of the store may be locked"))
    } else {
        None
    }
}

/// One of `ours` whose owner has at least two routes more than the node `us`. One request at a time.
pub(super) fn to_ask_for<'a>(ownerships: &'a [Ownership], ours: &HashSet<String>, us: i64) -> Option<&'a str> {
    if ownerships.iter().any(|ownership| ownership.wanted_by.is_some_and(|by| by != ownership.owner)) {
        return None;
    }
    let mut owned = HashMap::from([(us, 0)]);
    // A further leg goes with its route, and is not among `ours`.
    let of_routes = ownerships.iter().filter(|ownership| ours.contains(&ownership.cc_id));
    of_routes.for_each(|ownership| *owned.entry(ownership.owner).or_default() += 1);
    let candidates = ownerships
        .iter()
        .filter(|ownership| ours.contains(&ownership.cc_id) && owned[&ownership.owner] >= owned[&us] + 2);
    candidates.max_by_key(|ownership| owned[&ownership.owner]).map(|ownership| ownership.cc_id.as_str())
}
