//! Tables, columns and keys from pg_catalog.

use super::values::array;
use crate::database::catalog::ask;
use crate::database::{Column, Connection, Table, TableName};
use crate::{Precision, Result, Row, Tick, Type, Value};

const TABLES: &str = "SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND ";

// A domain counts as the type under it.
const COLUMNS: &str = "WITH RECURSIVE c AS (
        SELECT wanted, attnum, attname, atttypid AS type, atttypmod AS modifier, (NOT attnotnull)::int AS nullable,
            CASE WHEN attgenerated <> '' THEN 2 WHEN attidentity = 'a' THEN 3
                ELSE (atthasdef OR attidentity = 'd')::int END AS origin
        FROM unnest(?::regclass[]) WITH ORDINALITY w(id, wanted)
        JOIN pg_attribute ON attrelid = w.id AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT wanted, attnum, attname, typbasetype, typtypmod, nullable, origin
        FROM c JOIN pg_type t ON t.oid = c.type AND typtype = 'd')
    SELECT attname, nullable, origin, format_type(c.type, -1),
        CASE WHEN c.type = 'money'::regtype THEN scale(0::money::numeric) ELSE modifier END, wanted
    FROM c JOIN pg_type t ON t.oid = c.type AND typtype <> 'd' ORDER BY wanted, attnum";

const KEYS: &str = "SELECT c.oid, own.attname, n.nspname, p.relname, theirs.attname, wanted
    FROM unnest(?::regclass[]) WITH ORDINALITY w(id, wanted) JOIN pg_constraint c ON c.conrelid = w.id
    CROSS JOIN unnest(c.conkey, c.confkey) WITH ORDINALITY k(own, theirs, position)
    JOIN pg_attribute own ON own.attrelid = c.conrelid AND own.attnum = k.own
    LEFT JOIN pg_attribute theirs ON theirs.attrelid = c.confrelid AND theirs.attnum = k.theirs
    LEFT JOIN pg_class p ON p.oid = c.confrelid LEFT JOIN pg_namespace n ON n.oid = p.relnamespace
    WHERE c.contype IN ('p', 'f') ORDER BY wanted, c.oid, k.position";

pub(super) const ROW_FILTERS: &str = "SELECT 1 WHERE row_security_active(?::text)";

pub(super) const PARTITIONED_TABLE: &str = "SELECT n.nspname, c.relname FROM pg_inherits i
    JOIN pg_class c ON c.oid = i.inhparent JOIN pg_namespace n ON n.oid = c.relnamespace WHERE i.inhrelid = ?::regclass";

/// Any role can read pg_locks, where a transaction shows from its BEGIN until its commit, prepared or not.
/// A role in pg_stat_activity leaves out autovacuum, and an id that ends in `/0` is an idle session's.
pub(super) const OPEN_TRANSACTIONS: &str = "SELECT DISTINCT l.virtualtransaction
    FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid
    WHERE l.virtualtransaction NOT LIKE '%/0' AND l.locktype IN ('virtualxid', 'transactionid')
    AND (l.pid IS NULL OR l.pid <> pg_backend_pid() AND a.datname = current_database() AND a.usesysid IS NOT NULL)";

pub(super) async fn tables(session: &mut dyn Connection, schema: Option<&str>) -> Result<Vec<TableName>> {
    let condition = match schema {
        Some(_) => "lower(n.nspname) = lower(?)",
        None => "n.nspname <> 'pg_catalog' AND pg_table_is_visible(c.oid)",
    };
    let rows = ask(session, &format!("{TABLES}{condition}"), schema.as_slice()).await?;
    Ok(rows.iter().map(|row| TableName::from_row(row)).collect())
}

pub(super) async fn describe(session: &mut dyn Connection, names: &[&TableName]) -> Result<Vec<Table>> {
    let quoted = array(names.iter().map(|name| Value::from(name.to_string())));
    let (columns, keys) = (ask(session, COLUMNS, &[&quoted]).await?, ask(session, KEYS, &[&quoted]).await?);
    let table = |(n, name): (i64, &&TableName)| {
        Table::new(name, of_table(&columns, n).iter().map(|row| column(row)).collect(), of_table(&keys, n))
    };
    Ok((1..).zip(names).map(table).collect())
}

/// Each row ends with the number of its table, and they come in that order.
fn of_table(rows: &[Row], n: i64) -> &[Row] {
    let start = |n| rows.partition_point(|row| row.last().and_then(Value::int) < Some(n));
    &rows[start(n)..start(n + 1)]
}

/// From a row like those of [`COLUMNS`].
pub(super) fn column(row: &[Value]) -> Column {
    let native = row[3].text().unwrap_or_default().into_owned();
    Column::from_row(row, type_of(&native, row[4].int().unwrap_or(-1)), native)
}

/// The modifier is -1 where there is none. That of a length or a precision counts four bytes of header.
/// For money, our queries put the scale of the server's locale in its place.
fn type_of(native: &str, modifier: i64) -> Type {
    if native == "money" {
        return Type::Decimal(Some((19, modifier as i32)));
    }
    let (tick, modifier) = (Tick::Digits(u8::try_from(modifier).unwrap_or(6)), u32::try_from(modifier - 4).ok());
    match native {
        "boolean" => Type::Bool,
        "smallint" | "integer" | "bigint" => Type::Int,
        // The scale is a signed number of eleven bits.
        "numeric" => Type::Decimal(modifier.map(|m| (m >> 16, ((m & 0x7ff) as i32 ^ 0x400) - 0x400))),
        "real" => Type::Float(Precision::Single),
        "double precision" => Type::Float(Precision::Double),
        "text" | "character varying" => Type::Text(modifier),
        "bpchar" => Type::Char(modifier.unwrap_or(u32::MAX)),
        "bytea" => Type::Bytes,
        "date" => Type::Date,
        "time without time zone" => Type::Time(tick),
        "timestamp without time zone" => Type::Timestamp(tick),
        "timestamp with time zone" => Type::Instant(tick),
        "uuid" => Type::Uuid,
        _ => Type::Other,
    }
}
