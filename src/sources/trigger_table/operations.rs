//! What operators do with a route's trigger rows.

use std::time::Duration;

use rowgate_adapters::Text;
use rowgate_adapters::database::Access;

use super::{TriggerSource, by_key, verdicts};
use crate::error::{Error, Result};
use crate::trigger_table::{Ancestry, TriggerRowReport, TriggerStatus, split_key};

impl TriggerSource {
    /// Sets the rows of these families back to 0. Returns the positions of those that the ERP has not locked.
    pub async fn rearm(&self, families: &[&str]) -> Result<Vec<usize>> {
        let wanted = Vec::from_iter(families.iter().map(|family| (*family, TriggerStatus::New)));
        verdicts::turn_all(&self.database, &self.plan(Duration::MAX).await?.table, &wanted).await
    }

    /// The rows of these families, and of any with this key that have yet to be sent.
    pub async fn rows_of(&self, families: &[&str], key: &str) -> Result<Vec<TriggerRowReport>> {
        let (plan, mut session) = (self.plan(Duration::MAX).await?, self.database.reader().await?);
        let root = &plan.mapping.root.table.name;
        let key = key.split_once(' ').filter(|(table, _)| root.matches(table)).map_or(key, |(_, key)| key);
        let mut found = plan.table.families_by_key(&mut session, root, key, true).await?;
        found.extend(plan.table.find_families(&mut session, families).await?.into_iter().flatten());
        found.sort_by(|a, b| a.root().rowkey.key_order(&b.root().rowkey));
        found.dedup_by(|a, b| a.root().rowkey == b.root().rowkey);
        Ok(found.iter().flat_map(|family| family.report()).collect())
    }

    /// The message that a capture of this key would make now: by its latest trigger rows, or else by the links.
    pub async fn preview(&self, key: &str) -> Result<String> {
        let (plan, mut snapshot) = (self.plan(Duration::MAX).await?, self.database.begin(Access::Snapshot).await?);
        let (mapping, most_bytes) = (&plan.mapping, self.limits.message.0);
        let families = plan.table.families_by_key(&mut snapshot, &mapping.root.table.name, key, false).await?;
        let message = match families.first() {
            Some(family) => {
                by_key::render(&mut snapshot, mapping, std::slice::from_ref(family), &self.settings.ignore, most_bytes)
                    .await
            }
            None => return preview_by_links(snapshot, mapping, key, most_bytes).await,
        };
        snapshot.rollback().await;
        message?.pop().unwrap_or(Ok(String::new())).map_err(Error::Missing)
    }

    pub async fn highest_taken(&self) -> Result<i64> {
        self.plan(Duration::MAX).await?.table.highest_taken(&mut self.database.reader().await?).await
    }

    /// Each root that is 1 or 3, sorted as text. A list takes a fraction of the memory of a map.
    pub async fn taken_roots(&self) -> Result<Vec<(Text, TriggerStatus)>> {
        let (plan, mut session, mut roots) =
            (self.plan(Duration::MAX).await?, self.database.reader().await?, Vec::new());
        for status in [TriggerStatus::Read, TriggerStatus::Error] {
            let mut pages = plan.table.pages(&mut session, status, false).await?;
            while !pages.is_finished() {
                for (head, ancestry) in pages.next(&mut session).await?.rows() {
                    if matches!(ancestry, Ancestry::Root(root) if root.rowkey == head.rowkey)
                        && plan.mapping.root.table.name.matches(&head.table)
                    {
                        roots.push((head.rowkey.clone().into_short_text(), status));
                    }
                }
            }
        }
        roots.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        // One that has turned meanwhile was found twice.
        roots.dedup_by(|(a, _), (b, _)| a == b);
        Ok(roots)
    }

    /// Deletes those of these families whose every row is 1.
    pub async fn purge(&self, families: &[&str]) -> Result<u64> {
        let (plan, mut transaction) = (self.plan(Duration::MAX).await?, self.database.begin(Access::NoWait).await?);
        let deleted = plan.table.delete_read(&mut transaction, families).await?;
        transaction.commit("purge").await.map(|()| deleted)
    }
}

pub async fn preview_by_links(
    mut snapshot: crate::sql::Transaction,
    mapping: &crate::mapping::Mapping,
    key: &str,
    most_bytes: usize,
) -> Result<String> {
    let parts = match mapping.root.key.len() {
        0 => return Err(Error::Request("the mapping's table has no primary key; give it a `key`".into())),
        _ if !mapping.root.children.iter().all(|child| child.is_linked()) => {
            return Err(Error::Missing(format!(
                "no trigger row has the key {key}, and without one each child table needs a foreign key or `on`"
            )));
        }
        1 => vec![key.into()],
        _ => split_key(key).map_err(|why| Error::Request(format!("the key {why}")))?,
    };
    let message =
        by_key::render_by_keys(&mut snapshot, mapping, &[parts.into_iter().map(Into::into).collect()], most_bytes)
            .await;
    snapshot.rollback().await;
    message?.pop().unwrap_or(Ok(String::new())).map_err(Error::Missing)
}
