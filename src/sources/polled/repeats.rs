//! Tells the rows that a cursor reads again from those that it has not sent.

use foldhash::{HashMap, HashSet};
use rowgate_adapters::Value;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::cursor::Cursor;
use super::messages::{ConvertedRow, column};
use crate::Result;
use crate::record::NewRecord;
use crate::setting::Names;
use crate::store::{Claim, PolledRow};

/// A whole number below this is taken for a serial number, and a larger one for a time that updates can share.
const MAX_SERIAL_NUMBER: i64 = 1_000_000_000;
/// These may be dates, such as 20270104.
const DATE_NUMBERS: std::ops::Range<i64> = 19_000_101..21_000_101;

pub(super) struct RowFilter<'a> {
    pub cursor: &'a Cursor,
    pub is_by_output: bool,
    pub has_children: bool,
    /// A call that marks its rows returns none of them twice.
    pub may_have_marked: bool,
}

#[derive(Default)]
pub(super) struct FilteredRows {
    /// One for each of `new`.
    pub records: Vec<NewRecord>,
    pub new: Vec<PolledRow>,
    pub repeated: Vec<PolledRow>,
}

impl RowFilter<'_> {
    pub async fn split(&self, rows: Vec<ConvertedRow<'_>>, claim: &Claim) -> Result<FilteredRows> {
        let mut occurrences = HashMap::<PolledRow, u64>::default();
        let mut counts_in_page = HashMap::<i64, usize>::default();
        let mut ids = Vec::with_capacity(rows.len());
        for row in &rows {
            let mut id = self.identify(row)?;
            // Two identical rows are two messages.
            let occurrence = occurrences.entry(id).and_modify(|count| *count += 1).or_default();
            id.row_hash = id.row_hash.wrapping_add_unsigned(*occurrence);
            *counts_in_page.entry(id.value_hash).or_default() += 1;
            ids.push(id);
        }
        let sent = claim.find_polled_rows(&Vec::from_iter(counts_in_page.keys().copied())).await?;
        let mut sent_counts = HashMap::<i64, usize>::default();
        sent.iter().for_each(|row| *sent_counts.entry(row.value_hash).or_default() += 1);
        let sent: HashSet<_> = sent.into_iter().collect();
        let mut filtered = FilteredRows::default();
        for (row, id) in rows.into_iter().zip(ids) {
            // The row was sent, and a column that the cursor does not follow has changed since.
            let is_changed_repeat = || {
                self.cursor.identity.is_none()
                    && !self.may_have_marked
                    && sent_counts.get(&id.value_hash).is_some_and(|count| *count >= counts_in_page[&id.value_hash])
                    && self.get_cursor_value(&row).is_some_and(identifies_one_change)
            };
            if sent.contains(&id) {
                filtered.repeated.push(id);
            } else if !is_changed_repeat() {
                filtered.new.push(id);
                filtered.records.push(row.record);
            }
        }
        Ok(filtered)
    }

    fn identify(&self, row: &ConvertedRow<'_>) -> Result<PolledRow> {
        let hash = match &self.cursor.identity {
            Some(names) if !row.is_orphan => {
                let indexes: Vec<_> =
                    Names::located(names).map(|name| column(row.set, &name)).collect::<Result<_>>()?;
                hash_row(indexes.into_iter().map(|index| &row.values[index]))
            }
            _ if self.has_children => xxh3_64(row.record.payload.as_ref().unwrap_or(&row.record.remains).as_bytes()),
            _ => hash_row(row.values.iter()),
        };
        let row_hash = hash.cast_signed();
        let value_hash = self.get_cursor_value(row).and_then(Value::text).map_or(row_hash, |text| hash_value(&text));
        Ok(PolledRow { value_hash, row_hash })
    }

    fn get_cursor_value<'r>(&self, row: &'r ConvertedRow<'_>) -> Option<&'r Value> {
        if self.is_by_output || row.is_orphan {
            return None;
        }
        row.values.get(column(row.set, self.cursor.get_source_name()).ok()?)
    }
}

/// Whether no later change can get this cursor value: it is a serial number, or a time with a fraction of a second.
fn identifies_one_change(value: &Value) -> bool {
    match value {
        Value::Int(number) => *number < MAX_SERIAL_NUMBER && !DATE_NUMBERS.contains(number),
        _ => value.text().is_some_and(|text| {
            let time = text.trim_end_matches('Z').parse::<jiff::civil::DateTime>();
            time.is_ok_and(|time| time.subsec_nanosecond() != 0)
        }),
    }
}

pub(super) fn hash_value(text: &str) -> i64 {
    xxh3_64(text.as_bytes()).cast_signed()
}

fn hash_row<'v>(values: impl Iterator<Item = &'v Value>) -> u64 {
    values.fold(0, |hash, value| match value.text() {
        Some(text) => xxh3_64_with_seed(text.as_bytes(), hash),
        None => !hash.rotate_left(1),
    })
}
