//! Procedures and functions. Further result sets come as cursors.

use futures_util::TryStreamExt;
use sqlx::postgres::PgArguments;
use sqlx::{AssertSqlSafe, Column as _, PgConnection, Row as _};

use super::errors::convert;
use super::values::{self, Decoder, Wire};
use super::{catalog, dialect};
use crate::database::catalog::ask;
use crate::database::procedure::{Form, not_one};
use crate::database::{Called, Connection, Name, Parameter, Procedure, ResultSet};
use crate::{Result, Value};

const REFCURSOR: u32 = 1790;

const FIND: &str = "SELECT p.oid::text, format('%I.%I', n.nspname, p.proname), p.prokind = 'p',
        pg_get_functiondef(p.oid)
    FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace WHERE p.prokind IN ('f', 'p')
    AND (lower(p.proname) = lower(?) AND pg_function_is_visible(p.oid) OR lower(n.nspname || '.' || p.proname) = lower(?))";

const PARAMETERS: &str = "SELECT coalesce(a.name, ''), 1, 0, format_type(a.type, -1),
        CASE WHEN a.type = 'money'::regtype THEN scale(0::money::numeric) ELSE -1 END, coalesce(a.mode, 'i')
    FROM pg_proc p, unnest(coalesce(p.proallargtypes, p.proargtypes::oid[]), p.proargnames, p.proargmodes)
        WITH ORDINALITY a(type, name, mode, position)
    WHERE p.oid = ?::oid AND (p.prokind = 'p' OR coalesce(a.mode, 'i') NOT IN ('o', 't')) ORDER BY a.position";

pub(super) async fn describe(session: &mut dyn Connection, name: &str) -> Result<Procedure> {
    let found = ask(session, FIND, &[name, name]).await?;
    let [found] = found.as_slice() else { return Err(not_one(name, found.len())) };
    let form = if found[2] == Value::Bool(true) { Form::Procedure } else { Form::Table };
    let parameter = |row: &Vec<Value>| {
        let mode = row[5].text().unwrap_or_default();
        Parameter {
            column: catalog::column(row),
            input: mode != "o",
            output: form == Form::Procedure && matches!(&*mode, "o" | "b"),
        }
    };
    let parameters =
        ask(session, PARAMETERS, &[&found[0].text().unwrap_or_default()]).await?.iter().map(parameter).collect();
    let source = found[3].text().map(String::from);
    Ok(Procedure { name: found[1].text().unwrap_or_default().into(), form, parameters, source })
}

pub(super) async fn call(
    inner: &mut PgConnection,
    procedure: &Procedure,
    given: &[Option<Value>],
    max_bytes: usize,
) -> Result<Called> {
    let (mut arguments, mut list) = (PgArguments::default(), Vec::new());
    for (Parameter { column, output, .. }, value) in procedure.parameters.iter().zip(given) {
        // A procedure wants a place even for what it only returns.
        let Some(value) = value.as_ref().or(output.then_some(&Value::Null)) else { continue };
        values::add(&mut arguments, column.ty, value).map_err(convert)?;
        let value = dialect::cast(&format!("${}::{}", list.len() + 1, Wire::of(column.ty).name()), column);
        let name = if column.name.as_str().is_empty() { String::new() } else { format!("{} => ", column.name) };
        list.push(format!("{name}{value}::{}", column.native));
    }
    let verb = if procedure.form == Form::Procedure { "CALL" } else { "SELECT * FROM" };
    let mut called = Called::default();
    let cursors =
        fetch(inner, format!("{verb} {}({})", procedure.name, list.join(", ")), arguments, &mut called, max_bytes)
            .await?;

    // A procedure's one row is its outputs, and so is a row of cursors.
    if procedure.form == Form::Procedure || !cursors.is_empty() {
        let ResultSet { columns, rows } = called.result_sets.pop().unwrap_or_default();
        for (i, (name, value)) in
            rows.into_iter().flat_map(|row| columns.iter().zip(row).enumerate()).collect::<Vec<_>>()
        {
            if !cursors.contains(&i) {
                called.outputs.push((name.clone(), value));
            } else if value != Value::Null {
                let all = format!("FETCH ALL FROM {}", Name::from(&value));
                fetch(inner, all, PgArguments::default(), &mut called, max_bytes).await?;
            }
        }
    }
    Ok(called)
}

/// Adds a result set, and returns which of its columns are cursors.
async fn fetch(
    inner: &mut PgConnection,
    sql: String,
    arguments: PgArguments,
    called: &mut Called,
    max_bytes: usize,
) -> Result<Vec<usize>> {
    called.result_sets.push(ResultSet::default());
    // Not cached: the same text may return other columns next time.
    let (mut rows, mut cursors) =
        (sqlx::query_with(AssertSqlSafe(sql), arguments).persistent(false).fetch(inner), Vec::new());
    while let Some(row) = rows.try_next().await.map_err(convert)? {
        if let Some(set) = called.result_sets.last_mut().filter(|set| set.rows.is_empty()) {
            set.columns = row.columns().iter().map(|column| column.name().into()).collect();
            let is_cursor = |i: &usize| row.column(*i).type_info().oid().is_some_and(|oid| oid.0 == REFCURSOR);
            cursors = (0..row.len()).filter(is_cursor).collect();
        }
        called.push(Decoder::default().row(&row).map_err(convert)?, max_bytes)?;
    }
    Ok(cursors)
}
