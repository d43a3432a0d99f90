//! Values to and from the driver's own.

use jiff::fmt::temporal::Pieces;
use oracle::sql_type::{InnerValue, OracleType, Timestamp, ToSql};

use crate::database::Column;
use crate::{Row, Type, Value};

/// A value as it is bound.
pub(super) enum Bound {
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

impl Bound {
    /// In the form that the dialect's conversions read. What is empty is NULL to Oracle.
    pub fn new(ty: Type, value: &Value) -> Self {
        match (ty, value) {
            (Type::Bytes, _) => Self::Bytes(value.bytes().filter(|bytes| !bytes.is_empty()).map(Vec::from)),
            (_, Value::Bool(flag)) => Self::Text(Some(u8::from(*flag).to_string())),
            (Type::Timestamp(_) | Type::Instant(_), Value::Text(time)) => {
                Self::Text(Some(spell_time(time).unwrap_or(time.to_string())))
            }
            _ => Self::Text(value.text().filter(|text| !text.is_empty()).map(String::from)),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Text(text) => text.as_ref().map_or(0, String::len),
            Self::Bytes(bytes) => bytes.as_ref().map_or(0, Vec::len),
        }
    }

    pub fn as_sql(&self) -> &dyn ToSql {
        match self {
            Self::Text(text) => text,
            Self::Bytes(bytes) => bytes,
        }
    }

    pub fn bind(&self, statement: &mut oracle::Statement, n: usize, carrier: &OracleType) -> oracle::Result<()> {
        let name = format!("b{n}");
        match self {
            Self::Text(text) if *carrier == OracleType::Boolean => {
                statement.bind(name.as_str(), &text.as_ref().map(|flag| flag == "1"))
            }
            Self::Text(text) => statement.bind(name.as_str(), &(text, carrier)),
            Self::Bytes(bytes) => statement.bind(name.as_str(), &(bytes, carrier)),
        }
    }
}

pub(super) fn is_lob(column: &Column) -> bool {
    ["CLOB", "NCLOB", "BLOB", "LONG", "LONG RAW", "XMLTYPE", "JSON"].contains(&column.native.as_str())
}

fn spell_time(time: &str) -> Option<String> {
    let pieces = Pieces::parse(time).ok()?;
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let offset = pieces.to_numeric_offset().map(|_| format!(" {}", &time[time.len() - "+00:00".len()..]));
    Some(format!(
        "{}.{:09}{}",
        local.strftime("%Y-%m-%d %H:%M:%S"),
        local.subsec_nanosecond(),
        offset.unwrap_or_default()
    ))
}

/// What carries values of up to `bytes` bytes. Left to itself the driver binds text as NVARCHAR2,
/// which has a VARCHAR2 column converted and its index passed over.
pub(super) fn carrier(ty: Type, native: &str, bytes: usize) -> OracleType {
    // In steps, as the server keeps a plan for each size.
    let size = [32, 128, 2000, 4000].into_iter().find(|size| bytes <= *size).unwrap_or(bytes) as u32;
    match (ty, native) {
        (Type::Bytes, _) if bytes > 2000 => OracleType::BLOB,
        (Type::Bytes, _) => OracleType::Raw(size),
        (_, "NCLOB") if bytes > 2000 => OracleType::NCLOB,
        (_, "NCHAR" | "NVARCHAR2" | "NCLOB") => OracleType::NVarchar2(size),
        (Type::Text(None) | Type::Other, _) if bytes > 4000 => OracleType::CLOB,
        // The driver sets aside four bytes for each character that it is told of.
        _ => OracleType::Varchar2(size.div_ceil(4)),
    }
}

/// What receives a value of this column.
pub(super) fn receiver(column: &Column) -> OracleType {
    match (column.ty, column.native.as_str()) {
        (_, "REF CURSOR") => OracleType::RefCursor,
        (_, "CLOB") => OracleType::CLOB,
        (_, "NCLOB") => OracleType::NCLOB,
        (_, "BLOB") => OracleType::BLOB,
        (_, "NCHAR" | "NVARCHAR2") => OracleType::NVarchar2(8191),
        (Type::Int | Type::Decimal(None), _) => OracleType::Number(0, -127),
        (Type::Decimal(Some((precision, scale))), _) => OracleType::Number(precision as u8, scale as i8),
        (Type::Float(_), _) => OracleType::BinaryDouble,
        (Type::Bytes, _) => OracleType::Raw(32_767),
        (Type::Timestamp(_), _) => OracleType::Timestamp(9),
        (Type::Instant(_), _) => OracleType::TimestampTZ(9),
        (Type::Bool, _) => OracleType::Boolean,
        // Any longer, and the driver would bind a LOB.
        _ => OracleType::Varchar2(8191),
    }
}

/// Where a value is read from: a column of a row, an OUT bind, or a returned column.
pub(super) trait Cell {
    fn get<T: oracle::sql_type::FromSql>(&self) -> oracle::Result<Option<T>>;
}

impl Cell for oracle::SqlValue<'_> {
    fn get<T: oracle::sql_type::FromSql>(&self) -> oracle::Result<Option<T>> {
        oracle::SqlValue::get(self)
    }
}

pub(super) fn decode(row: &oracle::Row) -> Row {
    let decode = |(cell, column): (&oracle::SqlValue<'_>, &oracle::ColumnInfo)| match cell.as_inner_value() {
        // The driver's own conversion would replace bytes that are not text.
        Ok(InnerValue::Char(bytes)) => Value::utf8(bytes),
        _ => value(cell, column.oracle_type()),
    };
    row.sql_values().iter().zip(row.column_info()).map(decode).collect()
}

pub(super) fn value(cell: &impl Cell, ty: &OracleType) -> Value {
    let value = match *ty {
        OracleType::Number(precision, scale) => {
            cell.get().map(|digits| digits.map(|digits| number(digits, if precision > 0 { scale } else { 0 })))
        }
        OracleType::Float(_) | OracleType::Int64 | OracleType::UInt64 => {
            cell.get::<String>().map(|digits| digits.map(Value::number))
        }
        OracleType::BinaryFloat => cell.get::<f32>().map(|float| float.map(Value::float)),
        OracleType::BinaryDouble => cell.get::<f64>().map(|float| float.map(Value::float)),
        OracleType::Boolean => cell.get().map(|flag| flag.map(Value::Bool)),
        OracleType::Raw(_) | OracleType::BLOB | OracleType::LongRaw => cell.get().map(|bytes| bytes.map(Value::Bytes)),
        OracleType::Date | OracleType::Timestamp(_) => cell.get().map(|time| time.map(|time| timestamp(time, false))),
        OracleType::TimestampTZ(_) | OracleType::TimestampLTZ(_) => {
            cell.get().map(|time| time.map(|time| timestamp(time, true)))
        }
        _ => cell.get::<String>().map(|text| text.map(Value::from)),
    };
    value.map_or_else(|error| Value::Unreadable(error.to_string()), Option::unwrap_or_default)
}

/// Oracle keeps no trailing zeros, so the column's scale puts them back.
fn number(digits: String, scale: i8) -> Value {
    let Some(number) = Value::Number(digits.into()).decimal() else {
        return Value::Unreadable("the number is infinite".into());
    };
    (&number.with_scale(number.fractional_digit_count().max(scale.into()).max(0))).into()
}

fn timestamp(time: Timestamp, with_offset: bool) -> Value {
    let [month, day, hour, minute, second] =
        [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(|part| part as i8);
    match jiff::civil::DateTime::new(time.year() as i16, month, day, hour, minute, second, time.nanosecond() as i32) {
        Ok(local) if local.year() > 0 && with_offset => Value::instant(local, time.tz_offset()),
        Ok(local) if local.year() > 0 => local.to_string().into(),
        _ => Value::Unreadable(format!("{time} is not a date that ISO 8601 can write")),
    }
}
