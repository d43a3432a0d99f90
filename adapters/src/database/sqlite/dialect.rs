//! Statements in SQLite's SQL. A set is `json_each(?)`, one array a row.

use crate::Type;
use crate::database::statement::{Marks, and, joined, names};
use crate::database::{Column, Dialect, Procedure, Statement, UserSql};

const MARKS: Marks<'_> = Marks {
    parameter: &|n, _| format!("?{n}"),
    now: "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
    peek: "",
    limit: |rows| format!(" LIMIT {rows}"),
};

pub struct SqliteSql;

impl Dialect for SqliteSql {
    fn render(&self, statement: &Statement<'_>) -> String {
        render(statement)
    }

    fn adds_exactly(&self) -> bool {
        false
    }

    fn locks_unread_rows(&self) -> bool {
        true
    }

    fn indexes(&self) -> &'static str {
        "SELECT i.name, (SELECT substr(sql, instr(upper(sql), 'WHERE')) FROM sqlite_schema WHERE name = l.name AND l.partial) \
        FROM (SELECT ? AS s, ? AS t) p, pragma_index_list(p.t, p.s) l, pragma_index_info(l.name) i WHERE i.seqno = 0"
    }

    fn invocation(&self, _: &Procedure) -> UserSql {
        unreachable!("SQLite describes no procedure")
    }
}

pub(super) fn render(statement: &Statement<'_>) -> String {
    match *statement {
        Statement::Query(plain) | Statement::Execute(plain) => plain.render(&MARKS),
        // To SQLite any text is greater than any number.
        Statement::Each { sql, .. } => sql.render(|i| match sql.is_numeric(i) {
            true => "CAST(? AS NUMERIC)".into(),
            false => "?".into(),
        }),
        // CROSS JOIN keeps the keys in the outer loop. A writer holds the whole file: no row locks.
        Statement::Lookup(lookup) => format!(
            "SELECT {} FROM json_each(?) k CROSS JOIN {} t WHERE {}{}",
            lookup.select_list(|column| format!("t.{}", column.name), "k.key"),
            lookup.table,
            joined(lookup.key, 0, " AND ", matches),
            and(lookup.filter),
        ),
        Statement::Insert { table, columns, returning } => format!(
            "INSERT INTO {table} ({}) SELECT {} FROM json_each(?) k{}",
            names(columns),
            joined(columns, 0, ", ", input),
            if returning.is_empty() { String::new() } else { format!(" RETURNING {}", names(returning)) },
        ),
        Statement::Update { table, set, key, guard } => format!(
            "UPDATE {table} AS t SET {} FROM json_each(?) k WHERE {}{}",
            joined(set, 0, ", ", |i, column| format!("{} = {}", column.name, input(i, column))),
            joined(key, set.len(), " AND ", matches),
            and(guard),
        ),
        Statement::Delete { table, key } => format!(
            "DELETE FROM {table} WHERE ({}) IN (SELECT {} FROM json_each(?) k)",
            names(key),
            joined(key, 0, ", ", input),
        ),
    }
}

fn input(i: usize, column: &Column) -> String {
    match column.ty {
        Type::Bytes => format!("unhex(k.value ->> {i})"),
        _ => format!("(k.value ->> {i})"),
    }
}

fn matches(i: usize, column: &Column) -> String {
    let (name, key) = (&column.name, input(i, column));
    match column.ty {
        // Times are text here, in several spellings. The index finds the day, and julianday the
        // millisecond; any further digits are compared as text.
        Type::Date | Type::Timestamp(_) => format!(
            "t.{name} BETWEEN substr({key}, 1, 10) AND substr({key}, 1, 10) || '~' \
             AND julianday(t.{name}) = julianday({key}) AND rtrim(substr(t.{name}, 24), '0') = substr({key}, 24)"
        ),
        // A column without a type converts nothing: it may hold 7 where the key says '7'.
        Type::Other => format!(
            "t.{name} IN ({key}, CASE WHEN CAST({key} AS INTEGER) || '' = {key} THEN CAST({key} AS INTEGER) END)"
        ),
        _ => format!("t.{name} = {key}"),
    }
}
