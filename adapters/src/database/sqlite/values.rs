//! SQLite's five storage classes as values.

use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{Arguments, Row as _, TypeInfo, ValueRef};

use crate::database::{Column, Statement, json_rows};
use crate::{Error, ErrorKind, Result, Row, Tick, Type, Value};

/// A statement that takes one row at a time must be repeated for each.
pub(super) fn arguments(statement: &Statement<'_>, rows: &[&[Value]]) -> sqlx::Result<SqliteArguments> {
    let mut arguments = SqliteArguments::default();
    match statement {
        Statement::Query(_) | Statement::Execute(_) | Statement::Each { .. } => {
            rows.iter().copied().flatten().try_for_each(|value| match value {
                Value::Bool(flag) => arguments.add(flag),
                Value::Int(int) => arguments.add(int),
                Value::Number(text) if text.parse::<i64>().is_ok() => arguments.add(text.parse::<i64>().ok()),
                Value::Bytes(bytes) => arguments.add(bytes),
                other => arguments.add(other.text().map(String::from)),
            })
        }
        Statement::Insert { returning: [_, ..], .. } => {
            rows.chunks(1).try_for_each(|row| arguments.add(json_rows::encode(row, 0, |_, _| None)))
        }
        _ => arguments.add(json_rows::encode(rows, 0, |_, _| None)),
    }
    .map_err(sqlx::Error::Encode)?;
    Ok(arguments)
}

/// A DECIMAL column keeps whatever is no 64-bit integer as a float. So does a column of a type that
/// SQLite does not know, such as STRING, with any text that reads as a number.
pub(super) fn check_exact(statement: &Statement<'_>, rows: &[&[Value]]) -> Result<()> {
    const ALWAYS_EXACT: usize = 15;
    let (Statement::Insert { columns, .. } | Statement::Update { set: columns, .. }) = statement else { return Ok(()) };
    for (i, column) in columns.iter().enumerate() {
        let is_changed = |value: &&Value| match (column.ty, value) {
            (Type::Decimal(_), Value::Number(digits)) => {
                digits.len() > ALWAYS_EXACT
                    && digits.parse::<f64>().map(Value::float).ok().and_then(|stored| stored.decimal())
                        != value.decimal()
            }
            (Type::Other, Value::Text(text)) if !["", "ANY"].contains(&column.native.to_uppercase().as_str()) => {
                let stored =
                    text.trim().parse().map(Value::Int).or_else(|_| text.trim().parse::<f64>().map(Value::float));
                value.decimal().is_some() && stored.is_ok_and(|stored| stored.text().as_deref() != Some(text))
            }
            _ => false,
        };
        if !matches!(column.ty, Type::Decimal(_) | Type::Other) {
            continue;
        }
        if let Some(text) = rows.iter().map(|row| &row[i]).find(is_changed).and_then(Value::text) {
            let reason = format!("SQLite would round {text} in the column {}; declare it as TEXT", column.name);
            return Err(Error::new(ErrorKind::Rejected, reason).usable_if(true));
        }
    }
    Ok(())
}

/// Any column can hold any class; `declared` only says how to spell a truth value or a time.
pub(super) fn decode(row: &SqliteRow, declared: &[&Column]) -> sqlx::Result<Row> {
    (0..row.len()).map(|i| value(row, i, declared.get(i).map(|column| column.ty))).collect()
}

fn value(row: &SqliteRow, i: usize, declared: Option<Type>) -> sqlx::Result<Value> {
    let raw = row.try_get_raw(i)?;
    if raw.is_null() {
        return Ok(Value::Null);
    }
    let value = match raw.type_info().name() {
        "INTEGER" => Value::Int(row.try_get_unchecked(i)?),
        "REAL" => Value::float(row.try_get_unchecked::<f64, _>(i)?),
        "BLOB" => Value::Bytes(row.try_get_unchecked(i)?),
        _ => Value::utf8(row.try_get_unchecked(i)?),
    };
    Ok(match (value, declared) {
        (Value::Int(flag @ (0 | 1)), Some(Type::Bool)) => Value::Bool(flag == 1),
        (Value::Text(time), Some(ty @ Type::Timestamp(_))) => {
            ty.parse(&time).or_else(|_| Type::Instant(Tick::ANY).parse(&time)).unwrap_or(Value::Text(time))
        }
        (value, _) => value,
    })
}
