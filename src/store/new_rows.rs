//! New records, as rows of PO_CC_DATA, RG_RECORD and RG_OVERFLOW.

use std::mem::take;

use rowgate_adapters::{Row, Value};

use super::payload::{INLINE_PIECES, pieces};
use super::tables::Tables;
use super::trace::key_hash;
use super::{KEY_BYTES, RECORD_KEY};
use crate::Result;
use crate::record::{NewRecord, RecordId, Status, Totals, abridge};
use crate::sql::Writes;

#[derive(Default)]
pub(super) struct NewRows {
    /// With none, a record gets a row in RG_RECORD only if it overflows.
    pub tag: Option<i64>,
    pub made_at: Option<i64>,
    pub totals: Totals,
    data: Vec<Row>,
    facts: Vec<Row>,
    overflow: Vec<Row>,
}

impl NewRows {
    pub fn add(&mut self, id: &RecordId, record: &NewRecord, tables: &Tables) {
        let (status, payload, reason) = match &record.payload {
            Ok(payload) => (Status::Ready, payload.as_str(), None),
            Err(reason) => (Status::Failed, record.remains.as_str(), Some(tables.reason(reason))),
        };
        let (mut pieces, overflowing) = (pieces(payload), self.overflow.len());
        let inline: [Value; INLINE_PIECES] = std::array::from_fn(|_| pieces.next().into());
        self.data.push(id.row([status.into(), (&record.amount).into(), reason.into()].into_iter().chain(inline)));
        self.overflow.extend((0..).zip(pieces).map(|(n, piece): (i64, _)| id.row([n.into(), piece.into()])));
        if self.tag.is_some() || self.overflow.len() > overflowing {
            let hash = record.key.as_ref().or(record.family.as_ref()).map(|key| key_hash(key));
            let (key, bytes) = (record.key.as_ref().map(|key| abridge(key, KEY_BYTES)), payload.len() as i64);
            self.facts.push(id.row([
                self.tag.into(),
                bytes.into(),
                key.into(),
                record.family.as_deref().into(),
                record.witness.as_deref().into(),
                hash.into(),
                self.made_at.into(),
            ]));
        }
        self.totals.shift(None, Some(status), &record.amount);
    }

    /// The inserts of what has been added since the last time.
    pub fn take<'a>(&mut self, tables: &'a Tables) -> Result<Writes<'a>> {
        let data = format!("{RECORD_KEY}, DATA_STATUS, AMT, ERR_MSG, DATA1, DATA2, DATA3, DATA4, DATA5");
        let facts = format!("{RECORD_KEY}, TAG, PAYLOAD_BYTES, RECORD_KEY, FAMILY, WITNESS, KEY_HASH, MADE_AT");
        let mut writes = Writes::default();
        writes.add(tables.data.inserting(&data, take(&mut self.data))?);
        writes.add(tables.record.inserting(&facts, take(&mut self.facts))?);
        writes.add(tables.overflow.inserting(&format!("{RECORD_KEY}, PIECE, DATA"), take(&mut self.overflow))?);
        Ok(writes)
    }
}
