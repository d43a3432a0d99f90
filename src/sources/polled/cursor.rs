//! Polling with a cursor, without losing a row that commits late or ties with another.
//!
//! Every poll is a pass from the settled cursor to the end of the data. The highest value of a pass
//! becomes a checkpoint, which settles once every transaction that was open at that time has ended
//! and a later pass has read beyond it. RG_POLLED drops the rows that a pass reads again.

use std::cmp::Ordering;
use std::time::Duration;

use rowgate_adapters::Value;
use rowgate_adapters::database::{Access, Name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Polled;
use super::messages::column;
use super::poll::Page;
use super::repeats::{RowFilter, hash_value};
use crate::engine::Inlet;
use crate::setting::{Located, Names, Period, Spanned};
use crate::sql::Transaction;
use crate::store::{Expiry, PollUpdate, to_text};
use crate::{Error, Result};

const DEFAULT_OVERLAP: Duration = Duration::from_secs(300);
/// A transaction that begins after a checkpoint can still get its value from a column that keeps whole seconds.
const MIN_OVERLAP: Duration = Duration::from_secs(2);
/// More ids would not fit in RG_POLL.STATE. With more open transactions, a checkpoint waits for `overlap`.
const MAX_OPEN_TRANSACTIONS: usize = 200;

/// A value that one poll hands to the next.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Cursor {
    /// The parameter or bind that gets it.
    pub parameter: Located,
    /// The column whose highest value it becomes, or an OUT parameter. Left out, `parameter`.
    from: Option<Located>,
    /// Its value for the first poll.
    #[schemars(with = "Option<serde_json::Value>")]
    pub initial: Option<toml::Value>,
    /// The columns that tell apart rows with the same cursor value. Left out, all of them.
    pub identity: Option<Spanned<Names>>,
    /// The most rows that one call returns, where its SQL does not show that. 0 means no limit.
    pub page_size: Option<usize>,
}

impl Cursor {
    pub fn get_source_name(&self) -> &Located {
        self.from.as_ref().unwrap_or(&self.parameter)
    }
}

/// RG_POLL.STATE.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct State {
    /// Rows sent now get this generation. It rises with each checkpoint, or for an OUT parameter with each pass.
    generation: i64,
    /// The highest cursor value that any pass has seen since the settled one.
    highest: Option<String>,
    checkpoint: Option<Checkpoint>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Checkpoint {
    cursor: String,
    /// The rows of earlier generations are not beyond `cursor`.
    generation: i64,
    /// On the store's clock, in milliseconds since 1970.
    taken_at: i64,
    /// The source's transactions that were open then, if it can tell.
    open_transactions: Option<Vec<String>>,
}

/// Where a page leaves a pass.
#[derive(Default)]
struct Step {
    /// The cursor for the next page, if it moves.
    next: Option<Value>,
    highest: Option<Value>,
    /// The page is full and all its rows have one value, so more rows may have that value.
    is_cut_tie: bool,
    /// The page's row count, if all its rows have one value.
    tie_count: usize,
}

pub(super) struct Pass<'a> {
    source: &'a Polled,
    cursor: &'a Cursor,
    inlet: &'a Inlet,
    state: State,
    settled: Option<String>,
    position: Option<String>,
    /// Whether the cursor is an OUT parameter, so that a row has no cursor value of its own.
    is_by_output: bool,
}

impl<'a> Pass<'a> {
    pub async fn run(source: &'a Polled, cursor: &'a Cursor, inlet: &'a Inlet) -> Result<()> {
        let settled = inlet.claim().get_poll_cursor().await?;
        let stored_state = inlet.claim().get_poll_state().await?;
        let state: State =
            stored_state.as_deref().map_or(Ok(State::default()), serde_json::from_str).map_err(Error::other)?;
        let is_by_output = source.poll.has_output(cursor.get_source_name());
        let mut pass =
            Self { source, cursor, inlet, state: state.clone(), position: settled.clone(), settled, is_by_output };
        // This is asked before the first page, so that the pass sees what those transactions have committed.
        let can_settle = pass.have_transactions_ended().await?;
        pass.state.generation += i64::from(is_by_output);
        let has_reached_end = pass.read_pages().await?;
        let update = pass.finish(can_settle, has_reached_end).await?;
        if pass.state != state {
            inlet.save_poll(&update).await?;
        }
        Ok(())
    }

    /// Returns whether it has read to the end of the data.
    async fn read_pages(&mut self) -> Result<bool> {
        let source = self.source;
        loop {
            let mut transaction = source.database.begin(Access::Write).await?;
            let page = match source
                .poll
                .run(&source.settings, &mut transaction, self.position.as_deref(), source.limits)
                .await
            {
                Ok(page) => page,
                Err(error) => return transaction.abandon(error).await,
            };
            let mut step = self.find_step(&page)?;
            if self.may_have_hidden_limit(&page, &step) {
                step = self.probe_for_limit(&mut transaction, step).await?;
            }
            let has_new_rows = self.append_new_rows(transaction, &page, &step).await?;
            let next = step.next.and_then(Value::into_text).filter(|next| Some(next) != self.position.as_ref());
            let may_have_more = next.is_some() || (has_new_rows && (page.may_have_marked || step.is_cut_tie));
            self.position = next.or(self.position.take());
            if !may_have_more || page.sets.iter().all(|set| set.rows.is_empty()) {
                return Ok(true);
            }
            if self.inlet.is_stopping() || (has_new_rows && !source.settings.drain) {
                return Ok(false);
            }
        }
    }

    fn find_step(&self, page: &Page) -> Result<Step> {
        let name = self.cursor.get_source_name();
        let mut values: Vec<&Value> = match page.sets.first() {
            _ if self.is_by_output => page
                .outputs
                .iter()
                .filter(|(own, _)| Name::from(own.as_str()).matches(name.get_ref()))
                .map(|(_, value)| value)
                .collect(),
            Some(set) if !set.rows.is_empty() => {
                let index = column(set, name)?;
                set.rows.iter().map(|row| &row[index]).collect()
            }
            _ => vec![],
        };
        values.retain(|value| **value != Value::Null);
        if let Some(Value::Unreadable(reason)) = values.iter().find(|value| matches!(value, Value::Unreadable(_))) {
            return Err(Error::other(format!("the cursor `{name}`: {reason}")));
        }
        let highest = values.iter().copied().max_by(|a, b| compare_values(a, b));
        if self.is_by_output || highest.is_none() {
            return Ok(Step { next: highest.cloned(), highest: highest.cloned(), ..Step::default() });
        }
        if page.may_be_full && compare_values(values[0], values[values.len() - 1]).is_gt() {
            return Err(Error::other(format!(
                "the result has a row limit, so it must be in ascending order of the cursor `{name}`"
            )));
        }
        // The page may end within the rows of its highest value, so the next one starts below that.
        let second_highest =
            values.iter().copied().filter(|value| Some(*value) != highest).max_by(|a, b| compare_values(a, b));
        let is_cut_tie = page.may_be_full && second_highest.is_none();
        let next = second_highest.filter(|value| self.is_beyond(value, self.position.as_deref())).or(highest);
        let next = next.filter(|value| !is_cut_tie && self.is_beyond(value, self.position.as_deref()));
        let tie_count = if second_highest.is_none() { values.len() } else { 0 };
        Ok(Step { next: next.cloned(), highest: highest.cloned(), is_cut_tie, tie_count })
    }

    /// Whether the cursor would pass a page of ties, with only the call's visible SQL to say that it was not full.
    fn may_have_hidden_limit(&self, page: &Page, step: &Step) -> bool {
        step.next.is_some() && step.tie_count > 1 && !page.may_have_marked && self.cursor.page_size.is_none()
    }

    /// A page that ends although rows with higher values exist was full.
    async fn probe_for_limit(&self, transaction: &mut Transaction, step: Step) -> Result<Step> {
        let source = self.source;
        let highest = step.highest.as_ref().and_then(Value::text).map(String::from);
        let next_page = source.poll.run(&source.settings, transaction, highest.as_deref(), source.limits).await?;
        if self.find_step(&next_page)?.highest.is_some_and(|value| self.is_beyond(&value, highest.as_deref())) {
            return Ok(Step { next: None, is_cut_tie: true, ..step });
        }
        // Only later rows can show whether it was.
        Ok(if source.poll.limit.is_unknown { Step::default() } else { step })
    }

    /// Commits the transaction with the rows that have not been sent. Returns whether there were any.
    async fn append_new_rows(&mut self, transaction: Transaction, page: &Page, step: &Step) -> Result<bool> {
        let filter = RowFilter {
            cursor: self.cursor,
            is_by_output: self.is_by_output,
            has_children: page.sets.len() > 1,
            may_have_marked: page.may_have_marked,
        };
        let rows = filter.split(self.source.convert_rows(&page.sets, self.inlet)?, self.inlet.claim()).await?;
        let has_new_rows = !rows.records.is_empty();
        if step.is_cut_tie && !has_new_rows {
            let error = Error::other(format!(
                "all {} rows of a page have the same `{}`, so the cursor cannot move without skipping any further ones; \
                 raise the row limit, or state it as `page_size` in `cursor`",
                page.sets[0].rows.len(),
                self.cursor.get_source_name()
            ));
            return transaction.abandon(error).await;
        }
        if let Some(highest) = step.highest.as_ref().filter(|_| !step.is_cut_tie)
            && (self.is_by_output || self.is_beyond(highest, self.state.highest.as_deref().or(self.settled.as_deref())))
        {
            self.state.highest = highest.text().map(String::from);
        }
        // A row without a cursor value is remembered for as long as each pass finds it.
        let repeated_rows = if self.is_by_output { rows.repeated } else { vec![] };
        if has_new_rows || !repeated_rows.is_empty() {
            let update = PollUpdate { new_rows: rows.new, repeated_rows, ..self.build_update()? };
            self.inlet.append(transaction, rows.records, &update).await?;
        } else {
            transaction.commit("poll").await?;
        }
        Ok(has_new_rows)
    }

    /// Settles the checkpoint if it can, and takes the next.
    async fn finish(&mut self, can_settle: bool, has_reached_end: bool) -> Result<PollUpdate> {
        let mut expiry = None;
        let mut newly_settled = None;
        if let Some(checkpoint) = self.state.checkpoint.clone().filter(|_| can_settle) {
            let value = self.source.poll.parse_cursor(self.cursor, &checkpoint.cursor);
            if has_reached_end || !self.is_beyond(&value, self.position.as_deref()) {
                // A query with `>=` reads the rows at the settled value for ever.
                expiry = Some(Expiry {
                    before_generation: checkpoint.generation,
                    kept_value_hash: hash_value(&checkpoint.cursor),
                });
                self.state.checkpoint = None;
                self.settled = Some(checkpoint.cursor);
                newly_settled = self.settled.clone();
            }
        }
        if self.is_by_output {
            expiry = has_reached_end.then_some(Expiry { before_generation: self.state.generation, kept_value_hash: 0 });
        }
        if self.state.checkpoint.is_none()
            && let Some(cursor) = self.state.highest.take().filter(|highest| Some(highest) != self.settled.as_ref())
        {
            self.state.generation += 1;
            self.state.highest = Some(cursor.clone());
            self.state.checkpoint = Some(Checkpoint {
                cursor,
                generation: self.state.generation,
                taken_at: self.inlet.store().now().await?,
                open_transactions: self
                    .list_open_transactions()
                    .await?
                    .filter(|ids| ids.len() <= MAX_OPEN_TRANSACTIONS),
            });
        }
        Ok(PollUpdate { cursor: newly_settled, expiry, ..self.build_update()? })
    }

    fn build_update(&self) -> Result<PollUpdate> {
        let state = Some(to_text("the state of a cursor", &self.state)?);
        Ok(PollUpdate { state, generation: self.state.generation, ..PollUpdate::default() })
    }

    /// Whether no transaction can still commit a row at or below the checkpoint.
    async fn have_transactions_ended(&self) -> Result<bool> {
        let Some(checkpoint) = &self.state.checkpoint else { return Ok(false) };
        let mut overlap = self.source.settings.overlap.map(|Period(overlap)| overlap);
        match (&checkpoint.open_transactions, self.list_open_transactions().await?) {
            (Some(earlier), Some(current)) if earlier.iter().any(|id| current.contains(id)) => return Ok(false),
            (Some(_), Some(_)) => overlap = overlap.or(Some(MIN_OVERLAP)),
            _ => overlap = overlap.or(Some(DEFAULT_OVERLAP)),
        }
        let age = self.inlet.store().now().await? - checkpoint.taken_at;
        Ok(overlap.is_none_or(|overlap| i128::from(age) >= overlap.as_millis() as i128))
    }

    async fn list_open_transactions(&self) -> Result<Option<Vec<String>>> {
        self.source.database.reader().await?.list_open_transactions().await
    }

    fn is_beyond(&self, value: &Value, cursor: Option<&str>) -> bool {
        let Some(cursor) = cursor else { return true };
        let cursor = match value {
            Value::Int(_) | Value::Number(_) => Value::number(cursor),
            _ => self.source.poll.parse_cursor(self.cursor, cursor),
        };
        compare_values(value, &cursor).is_gt()
    }
}

/// Times with different offsets are not in the order of their text.
fn compare_values(a: &Value, b: &Value) -> Ordering {
    let parse_instant = |value: &Value| match value {
        Value::Text(text) => text.parse::<jiff::Timestamp>().ok(),
        _ => None,
    };
    match (parse_instant(a), parse_instant(b)) {
        (Some(a), Some(b)) => a.cmp(&b),
        _ => a.key_order(b),
    }
}
