//! Tables, columns and keys from the sys views.

use crate::database::catalog::ask;
use crate::database::{Column, Connection, Table, TableName};
use crate::{Precision, Result, Row, Tick, Type, Value};

// A name without a schema is looked for in the user's own, and then in dbo.
pub(in crate::database) const TABLES: &str =
    "SELECT s.name, o.name FROM sys.objects o JOIN sys.schemas s ON s.schema_id = o.schema_id
    WHERE o.type IN ('U', 'V') AND (LOWER(s.name) = LOWER(?) OR (? = '' AND s.name IN (SCHEMA_NAME(), 'dbo')))
    ORDER BY CASE WHEN s.name = SCHEMA_NAME() THEN 0 ELSE 1 END";

// An alias type counts as the type under it; a CLR type has none.
pub(in crate::database) const COLUMNS: &str = "SELECT CAST(name AS nvarchar(128)), CAST(is_nullable AS int),
        CASE WHEN is_identity = 1 THEN 3 WHEN is_computed = 1 OR TYPE_NAME(system_type_id) = 'timestamp' THEN 2
            WHEN default_object_id <> 0 THEN 1 ELSE 0 END,
        COALESCE(TYPE_NAME(system_type_id), TYPE_NAME(user_type_id)), max_length, precision, scale, collation_name
    FROM sys.columns WHERE object_id = OBJECT_ID(?) ORDER BY column_id";

pub(in crate::database) const KEYS: &str = "
    SELECT 0, COL_NAME(c.object_id, c.column_id), NULL, NULL, NULL, c.key_ordinal
    FROM sys.indexes i JOIN sys.index_columns c ON c.object_id = i.object_id AND c.index_id = i.index_id
    WHERE i.object_id = OBJECT_ID(?) AND i.is_primary_key = 1 AND c.key_ordinal > 0
    UNION ALL
    SELECT constraint_object_id, COL_NAME(parent_object_id, parent_column_id), OBJECT_SCHEMA_NAME(referenced_object_id),
        OBJECT_NAME(referenced_object_id), COL_NAME(referenced_object_id, referenced_column_id), constraint_column_id
    FROM sys.foreign_key_columns WHERE parent_object_id = OBJECT_ID(?)
    ORDER BY 1, 6";

/// Takes on the server's suggestion for each `@p0`, `@p1`, … of a statement.
pub(super) fn suggested_types(rows: &[Row], untyped: Vec<Column>) -> Vec<Column> {
    let typed = |(i, unknown): (usize, Column)| {
        let Some(row) = rows.iter().find(|row| row[1] == format!("@p{i}").into()) else { return unknown };
        let name = row[3].text().unwrap_or_default().split('(').next().unwrap_or_default().into();
        let like_a_column =
            [Value::Null, 1.into(), 0.into(), name, row[4].clone(), row[5].clone(), row[6].clone(), Value::Null];
        Column { name: unknown.name, ..column(&like_a_column) }
    };
    untyped.into_iter().enumerate().map(typed).collect()
}

/// A login sees only the policies on which it has VIEW DEFINITION. Type 0 is a filter predicate.
pub(in crate::database) const ROW_FILTERS: &str = "SELECT 1 FROM sys.security_predicates p
    JOIN sys.security_policies s ON s.object_id = p.object_id
    WHERE p.target_object_id = OBJECT_ID(?) AND p.predicate_type = 0 AND s.is_enabled = 1";

pub(super) async fn tables(session: &mut dyn Connection, schema: Option<&str>) -> Result<Vec<TableName>> {
    let rows = ask(session, TABLES, &[schema.unwrap_or_default(); 2]).await?;
    Ok(rows.iter().map(|row| TableName::from_row(row)).collect())
}

pub(super) async fn describe(session: &mut dyn Connection, name: &TableName) -> Result<Table> {
    let quoted = name.to_string();
    let columns = ask(session, COLUMNS, &[&quoted]).await?.iter().map(|row| column(row)).collect();
    Ok(Table::new(name, columns, &ask(session, KEYS, &[&quoted, &quoted]).await?))
}

/// From a row like those of [`COLUMNS`].
pub(in crate::database) fn column(row: &[Value]) -> Column {
    let name = row[3].text().unwrap_or_default();
    let [bytes, precision, scale] = [4, 5, 6].map(|i| row[i].int().unwrap_or(0));
    let length = u32::try_from(if name.starts_with('n') { bytes.div_euclid(2) } else { bytes }).ok();
    let sized = length.map_or(format!("{name}(max)"), |length| format!("{name}({length})"));
    let (scaled, tick) = (format!("{name}({scale})"), Tick::Digits(scale as u8));
    let digits = Type::Decimal(Some((precision as u32, scale as i32)));
    let (ty, native) = match &*name {
        "bit" => (Type::Bool, None),
        "tinyint" | "smallint" | "int" | "bigint" => (Type::Int, None),
        "decimal" | "numeric" => (digits, Some(format!("{name}({precision},{scale})"))),
        "money" | "smallmoney" => (digits, None),
        "real" => (Type::Float(Precision::Single), None),
        "float" => (Type::Float(Precision::Double), None),
        "char" | "nchar" => (Type::Char(length.unwrap_or(0)), Some(sized)),
        "varchar" | "nvarchar" => (Type::Text(length), Some(sized)),
        "text" | "ntext" => (Type::Text(None), None),
        "binary" | "varbinary" => (Type::Bytes, Some(sized)),
        "image" => (Type::Bytes, None),
        "timestamp" => (Type::Bytes, Some("binary(8)".into())),
        "date" => (Type::Date, None),
        "time" => (Type::Time(tick), Some(scaled)),
        "datetime" => (Type::Timestamp(Tick::ThreeHundredths), None),
        "smalldatetime" => (Type::Timestamp(Tick::Minute), None),
        "datetime2" => (Type::Timestamp(tick), Some(scaled)),
        "datetimeoffset" => (Type::Instant(tick), Some(scaled)),
        "uniqueidentifier" => (Type::Uuid, None),
        _ => (Type::Other, None),
    };
    let collation =
        row[7].text().filter(|_| ty != Type::Other).map(|name| format!(" COLLATE {name}")).unwrap_or_default();
    Column::from_row(row, ty, native.unwrap_or(name.into()) + &collation)
}
