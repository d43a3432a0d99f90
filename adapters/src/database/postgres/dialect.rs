//! Statements in PostgreSQL's SQL. A set is `unnest` of one array a column.

use super::values::Wire;
use crate::Type;
use crate::database::procedure::Form;
use crate::database::statement::{Marks, and, joined, names};
use crate::database::{Column, Dialect, Locking, Procedure, Statement, UserSql};

pub struct PostgresSql;

impl Dialect for PostgresSql {
    fn render(&self, statement: &Statement<'_>) -> String {
        render(statement, 0, false)
    }

    fn snapshot_begins_at_first_read(&self) -> bool {
        true
    }

    fn locks_unread_rows(&self) -> bool {
        true
    }

    fn indexes(&self) -> &'static str {
        "SELECT a.attname, pg_get_expr(i.indpred, i.indrelid) FROM pg_index i JOIN pg_class c ON c.oid = i.indrelid \
        JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = i.indkey[0] \
        WHERE n.nspname = ? AND c.relname = ? AND i.indisvalid"
    }

    fn has_written(&self) -> Option<&'static str> {
        Some("SELECT 1 WHERE txid_current_if_assigned() IS NOT NULL")
    }

    fn invocation(&self, procedure: &Procedure) -> UserSql {
        let verb = if procedure.form == Form::Procedure { "CALL" } else { "SELECT" };
        let outputs = procedure.parameters.iter().filter(|parameter| !parameter.input);
        let outputs: String = outputs.map(|parameter| format!(", {} => NULL", parameter.column.name)).collect();
        let arguments: Vec<_> =
            procedure.inputs().map(|column| (format!("{} => ", column.name), &column.name)).collect();
        let closing = format!("{})", if arguments.is_empty() { outputs.trim_start_matches(", ") } else { &outputs });
        UserSql::call(format!("{verb} {}(", procedure.name), arguments, &closing)
    }

    fn read(&self, column: &Column) -> String {
        read(column)
    }
}

/// Its parameters follow so many that are `bound` already.
pub(super) fn render(statement: &Statement<'_>, bound: usize, is_one_row: bool) -> String {
    let rows = if is_one_row { row(&statement.inputs(), bound) } else { rows(&statement.inputs(), bound) };
    match *statement {
        Statement::Query(plain) | Statement::Execute(plain) => plain.render(&Marks {
            parameter: &|n, ty| parameter(bound + n, ty),
            now: "(date_part('epoch', clock_timestamp()) * 1000)::int8",
            peek: "",
            limit: |rows| format!(" LIMIT {rows}"),
        }),
        Statement::Each { sql, .. } => sql.render(|i| format!("${}", i + 1)),
        Statement::Lookup(lookup) => format!(
            "SELECT {} FROM {rows} JOIN {} t ON {}{}{}",
            lookup.select_list(read, "k.n - 1"),
            lookup.table,
            joined(lookup.key, 0, " AND ", matches),
            and(lookup.filter),
            lock(lookup.locking),
        ),
        // Rows are inserted, and returned, in the order of the arrays.
        Statement::Insert { table, columns, returning } => format!(
            "INSERT INTO {table} AS t ({}) SELECT {} FROM {rows}{}{}",
            names(columns),
            joined(columns, 0, ", ", input),
            if returning.is_empty() { "" } else { " RETURNING " },
            joined(returning, 0, ", ", |_, column| read(column)),
        ),
        Statement::Update { table, set, key, guard } => format!(
            "UPDATE {table} t SET {} FROM {rows} WHERE {}{}",
            joined(set, 0, ", ", |i, column| format!("{} = {}", column.name, input(i, column))),
            joined(key, set.len(), " AND ", matches),
            and(guard),
        ),
        Statement::Delete { table, key } => {
            format!("DELETE FROM {table} t USING {rows} WHERE {}", joined(key, 0, " AND ", matches))
        }
    }
}

/// The driver caches a statement by its text alone, so the text must fix each parameter's type.
fn parameter(n: usize, ty: Type) -> String {
    let cast = match ty {
        Type::Int | Type::Bytes | Type::Text(_) | Type::Other => "",
        Type::Bool => "::bool",
        Type::Decimal(_) => "::numeric",
        Type::Float(_) => "::float8",
        Type::Char(_) => "::bpchar",
        Type::Date => "::date",
        Type::Time(_) => "::time",
        Type::Timestamp(_) => "::timestamp",
        Type::Instant(_) => "::timestamptz",
        Type::Uuid => "::uuid",
    };
    format!("${n}::{}{cast}", Wire::of(ty).name())
}

/// The subqueries hide how many rows there are, or the server would plan anew for each small set.
fn rows(columns: &[&Column], bound: usize) -> String {
    format!(
        "unnest({}) WITH ORDINALITY k({}, n)",
        joined(columns, bound + 1, ", ", |n, column| format!("(SELECT ${n}::{}[])", Wire::of(column.ty).name())),
        joined(columns, 0, ", ", |i, _| format!("c{i}")),
    )
}

/// The planner folds this into the statement, which then starts as fast as one written for a single row.
fn row(columns: &[&Column], bound: usize) -> String {
    let value = |i: usize, column: &Column| format!("${}::{} c{i}, ", bound + 1 + i, Wire::of(column.ty).name());
    format!("(SELECT {}1 n) k", joined(columns, 0, "", value))
}

/// The native type has no length or scale, because a cast to one would cut or round.
pub(super) fn cast(value: &str, column: &Column) -> String {
    match (Wire::of(column.ty), column.native.as_str()) {
        (Wire::Text, "money") => format!("{value}::numeric::money"),
        (Wire::Text, native) => format!("{value}::{native}"),
        _ => value.into(),
    }
}

fn input(i: usize, column: &Column) -> String {
    cast(&format!("k.c{i}"), column)
}

fn matches(i: usize, column: &Column) -> String {
    format!("t.{} = {}", column.name, input(i, column))
}

pub(super) fn lock(locking: Locking) -> &'static str {
    if locking == Locking::Take { " FOR NO KEY UPDATE OF t SKIP LOCKED" } else { "" }
}

pub(super) fn read(column: &Column) -> String {
    match (column.ty, column.native.as_str()) {
        // Its scale depends on the server's locale.
        (_, "money") => format!("t.{}::numeric", column.name),
        (Type::Other, native) if native != "time with time zone" => {
            format!("t.{}::text", column.name)
        }
        _ => format!("t.{}", column.name),
    }
}
