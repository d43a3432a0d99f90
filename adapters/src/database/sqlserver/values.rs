//! Values to and from the driver's own. Its conversions can panic or lose digits, so none is used.

use bigdecimal::BigDecimal;
use jiff::SignedDuration;
use jiff::civil::{self, DateTime};
use tiberius::{ColumnData, ColumnType, Query};

use crate::{Row, Value};

/// A NULL gets a stand-in, which the SQL does not use.
pub(super) fn bind<'a>(query: &mut Query<'a>, value: &'a Value) {
    match value {
        Value::Bool(flag) => query.bind(*flag),
        Value::Int(int) => query.bind(*int),
        Value::Bytes(bytes) => query.bind(bytes.as_slice()),
        Value::Number(text) | Value::Text(text) => query.bind(text.as_str()),
        Value::Null | Value::Unreadable(_) => query.bind(0),
    }
}

pub(super) fn decode(row: tiberius::Row) -> Row {
    let is_money = |column: &tiberius::Column| matches!(column.column_type(), ColumnType::Money | ColumnType::Money4);
    let money: Vec<_> = row.columns().iter().map(is_money).collect();
    row.into_iter().zip(money).map(|(data, is_money)| value(data, is_money).unwrap_or_default()).collect()
}

fn value(data: ColumnData<'static>, is_money: bool) -> Option<Value> {
    Some(match data {
        ColumnData::U8(int) => Value::Int(int?.into()),
        ColumnData::I16(int) => Value::Int(int?.into()),
        ColumnData::I32(int) => Value::Int(int?.into()),
        ColumnData::I64(int) => Value::Int(int?),
        ColumnData::F64(float) if is_money => money(float?),
        ColumnData::F32(float) => Value::float(float?),
        ColumnData::F64(float) => Value::float(float?),
        ColumnData::Bit(flag) => Value::Bool(flag?),
        ColumnData::String(text) => text?.into_owned().into(),
        ColumnData::Guid(id) => id?.to_string().into(),
        ColumnData::Binary(bytes) => Value::Bytes(bytes?.into_owned()),
        ColumnData::Numeric(number) => (&BigDecimal::new(number?.value().into(), number?.scale().into())).into(),
        ColumnData::Xml(xml) => xml?.into_owned().into_string().into(),
        // In three-hundredths of a second, which the server shows rounded to milliseconds.
        ColumnData::DateTime(time) => {
            let millis = (i64::from(time?.seconds_fragments()) * 10 + 1) / 3;
            since(1900, time?.days().into(), SignedDuration::from_millis(millis)).to_string().into()
        }
        ColumnData::SmallDateTime(time) => {
            since(1900, time?.days().into(), SignedDuration::from_mins(time?.seconds_fragments().into()))
                .to_string()
                .into()
        }
        ColumnData::Time(time) => since(1, 0, of_day(time?)).time().to_string().into(),
        ColumnData::Date(date) => since(1, date?.days().into(), SignedDuration::ZERO).date().to_string().into(),
        ColumnData::DateTime2(time) => since(1, time?.date().days().into(), of_day(time?.time())).to_string().into(),
        // The time is sent in UTC.
        ColumnData::DateTimeOffset(time) => {
            let (utc, offset) = (time?.datetime2(), SignedDuration::from_mins(time?.offset().into()));
            Value::instant(since(1, utc.date().days().into(), of_day(utc.time()) + offset), offset.as_secs() as i32)
        }
    })
}

/// Only a procedure's result gets here uncast. The driver has made it a float, from which the
/// four decimals can be had back up to this size.
fn money(float: f64) -> Value {
    if float.abs() < 2e11 {
        Value::number(format!("{float:.4}"))
    } else {
        Value::Unreadable("MONEY this large cannot be read exactly; cast it to DECIMAL(19,4)".into())
    }
}

fn of_day(time: tiberius::time::Time) -> SignedDuration {
    SignedDuration::from_nanos(time.increments() as i64 * 10_i64.pow(9_u32.saturating_sub(time.scale().into())))
}

fn since(year: i16, days: i64, time: SignedDuration) -> DateTime {
    let (epoch, span) = (civil::date(year, 1, 1).at(0, 0, 0, 0), SignedDuration::from_hours(24 * days) + time);
    epoch.checked_add(span).unwrap_or(DateTime::MAX)
}
