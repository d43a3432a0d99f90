//! Tables, columns and keys from the ALL_ views.

use crate::database::catalog::ask;
use crate::database::{Column, Connection, Table, TableName};
use crate::{Precision, Result, Tick, Type, Value};

// A synonym counts as a table of its own schema.
pub(in crate::database) const TABLES: &str = "SELECT owner, name FROM (
        SELECT owner, table_name name FROM all_tables UNION ALL SELECT owner, view_name FROM all_views
        UNION ALL SELECT owner, synonym_name FROM all_synonyms WHERE db_link IS NULL) objects
    WHERE owner = COALESCE(UPPER(?), SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA'))";

pub(in crate::database) const SYNONYM: &str =
    "SELECT table_owner, table_name FROM all_synonyms WHERE owner = ? AND synonym_name = ? AND db_link IS NULL";

// Hidden columns have no column_id.
pub(in crate::database) const COLUMNS: &str = "SELECT column_name, CASE nullable WHEN 'Y' THEN 1 ELSE 0 END,
        CASE WHEN virtual_column = 'YES' THEN 2 WHEN EXISTS (
            SELECT 1 FROM all_tab_identity_cols i WHERE i.owner = c.owner AND i.table_name = c.table_name
                AND i.column_name = c.column_name AND i.generation_type = 'ALWAYS') THEN 3
            WHEN identity_column = 'YES' OR data_default IS NOT NULL THEN 1 ELSE 0 END,
        data_type, char_length, data_precision, data_scale
    FROM all_tab_cols c WHERE owner = ? AND table_name = ? AND column_id IS NOT NULL AND hidden_column = 'NO' ORDER BY column_id";

pub(in crate::database) const KEYS: &str = "SELECT c.constraint_name, own.column_name, theirs.owner, theirs.table_name, theirs.column_name
    FROM all_constraints c
    JOIN all_cons_columns own ON own.owner = c.owner AND own.constraint_name = c.constraint_name
    LEFT JOIN all_cons_columns theirs
        ON theirs.owner = c.r_owner AND theirs.constraint_name = c.r_constraint_name AND theirs.position = own.position
    WHERE c.owner = ? AND c.table_name = ? AND (c.constraint_type = 'P' OR (c.constraint_type = 'R' AND theirs.owner IS NOT NULL))
    ORDER BY c.constraint_name, own.position";

pub(in crate::database) const ROW_FILTERS: &str = "SELECT 1 FROM all_policies
    WHERE object_owner = ? AND object_name = ? AND sel = 'YES' AND enable = 'YES'
    AND NOT EXISTS (SELECT 1 FROM session_privs WHERE privilege = 'EXEMPT ACCESS POLICY')";

pub(super) async fn tables(session: &mut dyn Connection, schema: Option<&str>) -> Result<Vec<TableName>> {
    let rows = ask(session, TABLES, &[schema.unwrap_or_default()]).await?;
    Ok(rows.iter().map(|row| TableName::from_row(row)).collect())
}

pub(super) async fn describe(session: &mut dyn Connection, name: &TableName) -> Result<Table> {
    let synonym = ask(session, SYNONYM, &[name.schema.as_str(), name.name.as_str()]).await?;
    let name = synonym.first().map_or(name.clone(), |row| TableName::from_row(row));
    let names = [name.schema.as_str(), name.name.as_str()];
    let columns = ask(session, COLUMNS, &names).await?.iter().map(|row| column(row)).collect();
    Ok(Table::new(&name, columns, &ask(session, KEYS, &names).await?))
}

/// From a row like those of [`COLUMNS`].
pub(in crate::database) fn column(row: &[Value]) -> Column {
    let native = row[3].text().unwrap_or_default().into_owned();
    let (length, precision, scale) =
        (row[4].int().filter(|length| *length > 0).map(|length| length as u32), row[5].int(), row[6].int());
    let tick = scale.map_or(Tick::ANY, |digits| Tick::Digits(digits as u8));
    let ty = match (native.as_str(), precision, scale) {
        ("NUMBER", Some(..=18), Some(0)) | ("BINARY_INTEGER" | "PL/SQL PLS INTEGER", ..) => Type::Int,
        ("NUMBER", _, Some(scale)) => Type::Decimal(Some((precision.unwrap_or(38) as u32, scale as i32))),
        ("NUMBER" | "FLOAT", ..) => Type::Decimal(None),
        ("BINARY_FLOAT", ..) => Type::Float(Precision::Single),
        ("BINARY_DOUBLE", ..) => Type::Float(Precision::Double),
        ("BOOLEAN" | "PL/SQL BOOLEAN", ..) => Type::Bool,
        ("CHAR" | "NCHAR", ..) => length.map_or(Type::Text(None), Type::Char),
        ("VARCHAR2" | "NVARCHAR2", ..) => Type::Text(length),
        ("CLOB" | "NCLOB" | "LONG", ..) => Type::Text(None),
        ("RAW" | "BLOB" | "LONG RAW", ..) => Type::Bytes,
        // It has a time of day.
        ("DATE", ..) => Type::Timestamp(Tick::Digits(0)),
        (name, ..) if name.starts_with("TIMESTAMP") && name.ends_with("TIME ZONE") => Type::Instant(tick),
        (name, ..) if name.starts_with("TIMESTAMP") => Type::Timestamp(tick),
        _ => Type::Other,
    };
    Column::from_row(row, ty, native)
}
