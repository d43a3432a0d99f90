//! Tables, columns and keys from SQLite's pragmas.

use crate::database::catalog::ask;
use crate::database::{Column, Connection, Table, TableName};
use crate::{Result, Tick, Type};

const TABLES: &str = "SELECT 'main', name FROM sqlite_schema
    WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\' AND lower(?) = 'main'";

// A primary key of one INTEGER column is the rowid, which SQLite fills.
const COLUMNS: &str = r#"
    WITH c AS (SELECT * FROM pragma_table_xinfo(?) WHERE hidden <> 1)
    SELECT name, NOT ("notnull" OR pk), CASE WHEN hidden THEN 2
        ELSE dflt_value IS NOT NULL OR (pk AND type = 'INTEGER' COLLATE NOCASE AND (SELECT max(pk) FROM c) = 1) END, type
    FROM c ORDER BY cid"#;

// A foreign key that names no column refers to the parent's primary key.
const KEYS: &str = r#"
    SELECT -1, name, NULL, NULL, NULL, pk FROM pragma_table_info(?) WHERE pk > 0
    UNION ALL
    SELECT f.id, f."from", 'main', s.name,
        coalesce(f."to", (SELECT name FROM pragma_table_info(s.name) WHERE pk = f.seq + 1)), f.seq
    FROM pragma_foreign_key_list(?) f JOIN sqlite_schema s ON s.name = f."table" COLLATE NOCASE
    ORDER BY 1, 6"#;

pub(super) async fn tables(session: &mut dyn Connection, schema: Option<&str>) -> Result<Vec<TableName>> {
    let rows = ask(session, TABLES, &[schema.unwrap_or("main")]).await?;
    Ok(rows.iter().map(|row| TableName::from_row(row)).collect())
}

pub(super) async fn describe(session: &mut dyn Connection, name: &TableName) -> Result<Table> {
    let table = name.name.as_str();
    let columns = ask(session, COLUMNS, &[table]).await?;
    let columns = columns.iter().map(|row| {
        let native = row[3].text().unwrap_or_default().to_uppercase();
        Column::from_row(row, type_of(&native), native)
    });
    Ok(Table::new(name, columns.collect(), &ask(session, KEYS, &[table, table]).await?))
}

/// SQLite enforces no declared length or scale, so neither limits what a key may be.
fn type_of(declared: &str) -> Type {
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    match () {
        () if has(&["INT"]) => Type::Int,
        () if has(&["CHAR", "CLOB", "TEXT"]) => Type::Text(None),
        () if has(&["BLOB", "BINARY"]) => Type::Bytes,
        () if has(&["REAL", "FLOA", "DOUB"]) => Type::Float(crate::Precision::Double),
        () if has(&["DEC", "NUM", "MONEY"]) => Type::Decimal(None),
        () if has(&["BOOL"]) => Type::Bool,
        () if has(&["DATETIME", "TIMESTAMP"]) => Type::Timestamp(Tick::ANY),
        () if has(&["DATE"]) => Type::Date,
        () => Type::Other,
    }
}
