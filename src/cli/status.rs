//! The status report as text.

use std::fmt::{self, Display, Formatter};

use super::table;
use crate::app::{RouteStatus, StatusReport, TriggerTableStatus};
use crate::record::{Tally, abridge, spell_amount};
use crate::store::{ExecutionReport, FailureReport};
use crate::trigger_table::Strays;

impl Display for StatusReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.routes.is_empty() && self.executions.is_empty() {
            writeln!(f, "There are no routes, and no center-cut is running.")?;
        }
        self.routes.iter().try_for_each(|route| route.fmt(f))?;
        if !self.executions.is_empty() {
            writeln!(f, "Center-cuts:")?;
            write_executions(f, &self.executions, true)?;
        }
        for outage in &self.execution_outages {
            writeln!(f, "  outage of {}{}: {}", outage.execution, format_since(outage.since), outage.reason)?;
        }
        self.trigger_tables.iter().try_for_each(|table| table.fmt(f))?;
        for inbound in &self.inbound {
            if inbound.waiting.rows + inbound.failed.rows > 0 {
                writeln!(f, "Inbound rows of {} in {}:", inbound.table, inbound.database)?;
            }
            write_strays(f, &inbound.waiting, "at 0, which the ERP has yet to take")?;
            write_strays(f, &inbound.failed, "at 3, which the ERP has refused")?;
        }
        self.unreachable.iter().try_for_each(|why| writeln!(f, "Not looked at: {why}"))
    }
}

impl Display for RouteStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let ledger = &self.ledger;
        let node = ledger.node.as_ref().map_or("no node serves it".into(), |node| format!("on node {node}"));
        let suspended = if ledger.suspended { ", suspended" } else { "" };
        let (pending, waiting, held, failed) = (ledger.pending, ledger.waiting, ledger.held, ledger.failed);
        writeln!(
            f,
            "Route {} ({node}{suspended}): {pending} pending ({waiting} waiting, {held} held), {failed} failed",
            self.name
        )?;
        if let Some(seconds) = self.oldest_seconds {
            writeln!(f, "  the oldest has been pending for {:#}", jiff::SignedDuration::from_secs(seconds))?;
        }
        if self.rate > 0.0 {
            writeln!(f, "  {:.1} records a second over the last minute", self.rate)?;
        }
        for (side, outage, since) in [
            ("source", &ledger.source_outage, ledger.source_outage_since),
            ("service", &ledger.service_outage, ledger.service_outage_since),
        ] {
            outage
                .iter()
                .try_for_each(|reason| writeln!(f, "  outage of the {side}: {reason}{}", format_since(since)))?;
        }
        write_executions(f, &ledger.executions, false)?;
        ledger.failures.iter().try_for_each(|failure| failure.fmt(f))
    }
}

pub(super) fn write_executions(f: &mut Formatter<'_>, executions: &[ExecutionReport], with_cc_id: bool) -> fmt::Result {
    let row = |ExecutionReport { cc_id, id, date, status, totals, .. }: &ExecutionReport| {
        let tallies = [&totals.all, &totals.done, &totals.failed].into_iter();
        let figures = tallies.flat_map(|Tally { count, amount }| [count.to_string(), spell_amount(amount)]);
        let name = [with_cc_id.then_some(cc_id), Some(id), date.as_ref()]
            .into_iter()
            .flatten()
            .cloned()
            .collect::<Vec<_>>()
            .join(" ");
        [name, format!("{status:?}").to_lowercase()].into_iter().chain(figures).collect()
    };
    let headings = ["execution", "status", ">records", ">amount", ">done", ">amount", ">errors", ">amount"];
    table::write(f, &headings, &executions.iter().map(row).collect::<Vec<_>>())
}

impl Display for FailureReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (key, reason) = (self.key.as_deref().unwrap_or_default(), self.reason.as_deref().unwrap_or("due now"));
        let named = if reason.starts_with(key) { reason.into() } else { format!("{key}: {reason}") };
        writeln!(f, "  {} {}: {named}", self.state, self.id)
    }
}

impl Display for TriggerTableStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let survey = &self.survey;
        let about = if survey.is_cut_short { "at least " } else { "" };
        writeln!(f, "Trigger table {} in {}: {about}{} rows due", self.table, self.database, survey.due.rows)?;
        let kinds = [
            (&survey.stuck, "stuck, in families with a row at -1"),
            (&survey.orphans, "orphans, whose parent is missing"),
            (&survey.cycles, "in a cycle of parents, or nested too deep"),
            (&survey.unmapped, "unmapped, under a root that no route takes"),
        ];
        kinds.into_iter().try_for_each(|(strays, kind)| write_strays(f, strays, kind))
    }
}

fn write_strays(f: &mut Formatter<'_>, Strays { rows, oldest }: &Strays, kind: &str) -> fmt::Result {
    let Some(first) = oldest.first() else { return Ok(()) };
    let since = first.created.as_ref().map(|created| format!(", created {created}")).unwrap_or_default();
    let row = format!("row {} of {}{since}", first.rowkey, first.table);
    writeln!(f, "  {rows} {kind}; the oldest is {}", abridge(&row, 200))
}

fn format_since(milliseconds: Option<i64>) -> String {
    let time = milliseconds.and_then(|milliseconds| jiff::Timestamp::from_millisecond(milliseconds).ok());
    time.map(|time| format!(" (since {time:.0})")).unwrap_or_default()
}
