//! What stands in a trigger table and is not being sent, and for how long.

use std::collections::HashSet;

use rowgate_adapters::database::TableName;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Ancestry, Head, TriggerStatus, TriggerTable};
use crate::Result;
use crate::sql::Session;

pub(super) const OLDEST_SHOWN: usize = 5;
/// Of each status, so that a large backlog does not make a report slow.
const MOST_PAGES: usize = 5;

/// The outbound rows at 0 or -1.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Survey {
    /// Rows that the next sweep will take.
    pub due: Strays,
    /// Rows of families in which some row is still -1.
    pub stuck: Strays,
    /// Rows whose parent is missing.
    pub orphans: Strays,
    /// Rows whose parents form a cycle, or a chain longer than the limit.
    pub cycles: Strays,
    /// Rows whose root no route maps.
    pub unmapped: Strays,
    /// There are more rows than were looked at, so each count may be higher.
    pub is_cut_short: bool,
}

impl Survey {
    pub fn kinds(&self) -> [(&'static str, &Strays); 5] {
        [
            ("due", &self.due),
            ("stuck", &self.stuck),
            ("orphans", &self.orphans),
            ("cycles", &self.cycles),
            ("unmapped", &self.unmapped),
        ]
    }
}

#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Strays {
    pub rows: u64,
    /// Oldest first.
    pub oldest: Vec<Stray>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Stray {
    pub rowkey: String,
    pub table: String,
    /// As the table has it, in ISO 8601.
    pub created: Option<String>,
}

impl Stray {
    /// Reads Created as UTC.
    pub fn get_age(&self) -> Option<std::time::Duration> {
        let created: jiff::civil::DateTime = self.created.as_ref()?.trim_end_matches('Z').parse().ok()?;
        let now = jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now());
        now.duration_since(created).try_into().ok()
    }
}

impl Strays {
    fn add(&mut self, head: &Head) {
        self.rows += 1;
        let created = head.created.text();
        let at = self.oldest.partition_point(|stray| stray.created.as_deref() <= created.as_deref());
        if at < OLDEST_SHOWN {
            let rowkey = head.rowkey.text().unwrap_or_default().into();
            self.oldest
                .insert(at, Stray { rowkey, table: head.table.trim().into(), created: created.map(String::from) });
            self.oldest.truncate(OLDEST_SHOWN);
        }
    }
}

impl TriggerTable {
    /// `mapped` are the root tables of all routes on this table.
    pub async fn survey(&self, session: &mut Session, mapped: &[TableName]) -> Result<Survey> {
        let (mut survey, mut stuck) = (Survey::default(), HashSet::new());
        for status in [TriggerStatus::Writing, TriggerStatus::New] {
            let mut pages = self.pages(session, status, true).await?;
            for _ in 0..MOST_PAGES {
                if pages.is_finished() {
                    break;
                }
                for (head, ancestry) in pages.next(session).await?.rows() {
                    let strays = match ancestry {
                        Ancestry::Orphan => &mut survey.orphans,
                        Ancestry::Endless => &mut survey.cycles,
                        Ancestry::Root(root)
                            if !root.outbound || !mapped.iter().any(|table| table.matches(&root.table)) =>
                        {
                            &mut survey.unmapped
                        }
                        Ancestry::Root(root) if status == TriggerStatus::Writing || stuck.contains(&root.rowkey) => {
                            stuck.insert(root.rowkey.clone());
                            &mut survey.stuck
                        }
                        Ancestry::Root(_) => &mut survey.due,
                    };
                    strays.add(head);
                }
            }
            survey.is_cut_short |= !pages.is_finished();
        }
        Ok(survey)
    }
}
