//! The reports of set-up and operations, as text.

use std::fmt::{self, Display, Formatter};

use super::{table, time};
use crate::app::{Failures, Findings, Imported, Initialised, Preview, PurgeReport, Reconciliation, Resolved, Trace};
use crate::record::abridge;
use crate::store::{Action, Migrated, RecordReport};

impl Display for Initialised {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [config, table, triggers] = [0, 1, 2].map(|i| self.written[i].display());
        writeln!(f, "Wrote {config}, which maps {}.", self.tables.join(", "))?;
        if !self.left_out.is_empty() {
            writeln!(
                f,
                "It leaves out {}, further down; add any that belong in the message.",
                self.left_out.join(", ")
            )?;
        }
        writeln!(f, "\nNext:")?;
        writeln!(f, "  1. Run {table} on the database.")?;
        writeln!(f, "  2. Run {triggers} too, unless the ERP will write trigger rows itself.")?;
        writeln!(f, "  3. `rowgate check`, and then `rowgate serve`.")
    }
}

impl Display for Imported {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.written.iter().try_for_each(|path| writeln!(f, "Wrote {}", path.display()))?;
        for (file, settings) in &self.not_carried {
            writeln!(f, "\nNot carried over from {file}:\n  {}", settings.join("\n  "))?;
        }
        writeln!(f, "\nLeft to do:\n  {}", self.to_do.join("\n  "))
    }
}

impl Display for Migrated {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (database, tables) = (&self.database, format!("{:?}", self.schema).to_lowercase());
        writeln!(f, "{database}: {tables} {}", if self.applied.is_empty() { "up to date" } else { "migrated" })
    }
}

impl Display for Findings {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|finding| {
            writeln!(f, "{:7}  {}: {}", format!("{:?}", finding.level).to_lowercase(), finding.subject, finding.text)
        })
    }
}

impl Display for Preview {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.message)
    }
}

impl Display for Failures {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for group in &self.groups {
            writeln!(
                f,
                "{} {} in {} since {}, reason {}",
                group.count,
                group.state,
                group.route.as_ref().unwrap_or(&group.cc_id),
                time(group.first_at),
                group.reason_id
            )?;
            let text = |text: &Option<String>| text.clone().unwrap_or_default();
            let rows = group.records.iter().map(|record| {
                vec![record.id.clone(), text(&record.key), record.held.to_string(), text(&record.reason)]
            });
            table::write(f, &["id", "key", ">held", "reason"], &Vec::from_iter(rows))?;
            writeln!(f)?;
        }
        match (self.groups.len(), self.more_groups) {
            (0, _) => writeln!(f, "Nothing has failed."),
            (_, 0) => writeln!(
                f,
                "`rowgate retry ROUTE --reason REASON` tries a route's group again, and `rowgate skip` gives up on it."
            ),
            (_, more) => writeln!(f, "{more} rarer reasons are left out."),
        }
    }
}

impl Display for Trace {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let rows = self.trigger_rows.iter().map(|row| {
            let status = row.status.map_or("other".into(), |status| format!("{status:?}").to_lowercase());
            let status = if row.is_inbound { format!("{status} (inbound)") } else { status };
            [&row.rowkey, &row.table, &row.key, &status].map(|text| abridge(text, 200)).to_vec()
        });
        table::write(f, &["trigger row", "table", "key", "status"], &Vec::from_iter(rows))?;
        self.unreachable.iter().try_for_each(|why| writeln!(f, "Not looked at: {why}"))?;
        for record in &self.records {
            let key = record.key.as_deref().unwrap_or("no key");
            writeln!(
                f,
                "\n{} {} ({key}, amount {}): {}",
                record.route.as_ref().unwrap_or(&record.cc_id),
                record.id,
                record.amount,
                record.state
            )?;
            record.made_at.iter().try_for_each(|at| {
                writeln!(f, "  {}  captured as {}", time(*at), record.delivery_id.as_deref().unwrap_or_default())
            })?;
            for event in &record.events {
                let note = event.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
                writeln!(
                    f,
                    "  {}  {} ({}){note}",
                    time(event.at),
                    event.kind,
                    event.who.as_deref().unwrap_or_default()
                )?;
            }
            writeln!(f, "  {}", abridge(&record.payload, 2000))?;
        }
        if self.records.is_empty() { writeln!(f, "The ledger has no record with this key.") } else { Ok(()) }
    }
}

impl Display for RecordReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.payload)
    }
}

impl Display for Resolved {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let reread =
            if self.reread > 0 { format!("; families to be read again: {}", self.reread) } else { String::new() };
        writeln!(f, "Records handed to the route's node: {}{reread}.", self.records)?;
        self.left.iter().try_for_each(|why| writeln!(f, "  left {why}"))
    }
}

impl Display for Action {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}  {}: {}", time(self.at), self.who, self.what)
    }
}

impl Display for Reconciliation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { executions, records, families, earlier_families, disagreements, details } = self;
        writeln!(f, "Checked {records} records in {executions} executions, and {families} families of trigger rows.")?;
        if *earlier_families > 0 {
            writeln!(f, "{earlier_families} families are from before the ledger began, or have been purged from it.")?;
        }
        details.iter().try_for_each(|disagreement| writeln!(f, "  {disagreement}"))?;
        if *disagreements == 0 { writeln!(f, "They agree.") } else { writeln!(f, "{disagreements} disagree.") }
    }
}

impl Display for PurgeReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Removed {} records, {} trigger rows and {} executions of jobs.",
            self.records, self.trigger_rows, self.job_executions
        )
    }
}
