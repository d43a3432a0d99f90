//! Users' own statements: their parameter types, and running one for many rows.

use sqlx::postgres::PgArguments;
use sqlx::{Arguments, AssertSqlSafe, Executor, PgConnection, SqlSafeStr, Statement as _};

use super::catalog;
use super::errors::convert;
use super::values::array;
use crate::database::catalog::ask;
use crate::database::statement::joined;
use crate::database::user_sql::first_word;
use crate::database::{Column, Connection, Grouping, Passing, UserSql};
use crate::{Result, Row, Value};

/// Rows to a subtransaction. Past 64 subtransactions in a transaction, every other session slows down.
const BLOCK: usize = 64;

const TYPES: &str = "SELECT '', 1, 0, format_type(type, -1),
    CASE WHEN type = 'money'::regtype THEN scale(0::money::numeric) ELSE -1 END FROM unnest(?::oid[]) WITH ORDINALITY p(type, n) ORDER BY n";

const DEFERRED: &str =
    "SELECT count(*), string_agg(DISTINCT format('%s.%I', connamespace::regnamespace, conname), ', ')
    FILTER (WHERE condeferred) FROM pg_constraint WHERE condeferrable AND has_schema_privilege(connamespace, 'USAGE')";

/// The types that the server infers, as the text of an array.
pub(super) async fn type_oids(inner: &mut PgConnection, sql: &UserSql) -> Result<String> {
    let prepared =
        inner.prepare(AssertSqlSafe(sql.render(|i| format!("${}", i + 1))).into_sql_str()).await.map_err(convert)?;
    let types = prepared.parameters().and_then(|parameters| parameters.left()).unwrap_or_default();
    let oids: Vec<_> = types.iter().map(|ty| ty.oid().map_or(25, |oid| oid.0).to_string()).collect();
    Ok(format!("{{{}}}", oids.join(",")))
}

pub(super) async fn parameters(session: &mut dyn Connection, sql: &UserSql, oids: &str) -> Result<Vec<Column>> {
    let named = |(row, name): (&Row, &String)| Column { name: name.as_str().into(), ..catalog::column(row) };
    Ok(ask(session, TYPES, &[oids]).await?.iter().zip(&sql.binds).map(named).collect())
}

/// There is no way back to each constraint's own default, so those that start deferred are named.
pub(super) async fn grouping(session: &mut dyn Connection) -> Result<Grouping> {
    Ok(match ask(session, DEFERRED, &[]).await?.concat().as_slice() {
        [Value::Int(0), _] => Grouping::Free,
        [_, Value::Text(names)] => {
            Grouping::CheckEach(format!("SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS {names} DEFERRED"))
        }
        _ => Grouping::CheckEach("SET CONSTRAINTS ALL IMMEDIATE".into()),
    })
}

fn typed(text: &str, column: &Column) -> String {
    match column.native.as_str() {
        "bytea" => format!("decode({text}, 'base64')"),
        "money" => format!("({text}::numeric::money)"),
        native => format!("({text}::{native})"),
    }
}

/// The statement for one row, whose values are bound as text.
pub(super) fn single(sql: &UserSql, parameters: &[&Column], values: &[Value]) -> sqlx::Result<(String, PgArguments)> {
    let mut arguments = PgArguments::default();
    values.iter().try_for_each(|value| arguments.add(value.text())).map_err(sqlx::Error::Encode)?;
    Ok((sql.render(|i| typed(&format!("${}::text", i + 1), parameters[i])), arguments))
}

/// A query with its values in its text, if they are all whole numbers. No other value is ever spelt in SQL.
pub(super) fn without_parameters(sql: &UserSql, parameters: &[&Column], values: &[Value]) -> Option<String> {
    let numbers: Vec<_> = values.iter().map(Value::int).collect::<Option<_>>()?;
    let query = sql.render(|i| typed(&format!("'{}'::text", numbers[i]), parameters[i]));
    Some(query).filter(|query| ["SELECT", "WITH"].contains(&first_word(query).as_str()) && !query.contains(';'))
}

/// A DO block takes no parameters, so this first puts each column of values in a setting.
pub(super) fn hand_over(
    parameters: &[&Column],
    passing: Passing<'_>,
    rows: &[&[Value]],
) -> sqlx::Result<(String, PgArguments)> {
    let (mut arguments, mut settings) = (PgArguments::default(), Vec::new());
    let resume_at = array(passing.resume_at.iter().map(|at| Value::Int(*at as i64)));
    let columns = (0..parameters.len()).map(|i| (format!("c{i}"), array(rows.iter().map(|row| &row[i]))));
    for (name, values) in columns.chain([("resume_at".into(), resume_at)]) {
        arguments.add(values).map_err(sqlx::Error::Encode)?;
        settings.push(format!("set_config('rowgate.{name}', ${}::text, true) IS NULL", arguments.len()));
    }
    Ok((format!("SELECT {}", settings.join(", ")), arguments))
}

/// The loop on the server. After a failure it runs that block again, up to the row that failed.
/// It leaves in `rowgate.stops` the position of each failure that it has passed, and last how far it has come.
pub(super) fn in_a_loop(
    sql: &UserSql,
    parameters: &[&Column],
    after_each: Option<&str>,
    most_failures: usize,
    rows: usize,
) -> String {
    let (statement, mut variables) = (sql.render(|i| format!("rowgate_{i}")), parameters);
    let element = |i, column: &Column| typed(&format!("rowgate_c{i}[rowgate_at]"), column);
    let returns_rows = sql.has_top_level_word("RETURNING");
    let statement = match first_word(&statement).as_str() {
        // PL/pgSQL evaluates an expression without starting an executor for it.
        "SELECT" if is_one_call(&statement["SELECT".len()..]) => {
            variables = &[];
            format!("IF {} IS NULL THEN END IF", &sql.render(|i| element(i, parameters[i]))["SELECT".len()..])
        }
        "SELECT" => format!("PERFORM {}", &statement["SELECT".len()..]),
        _ if !returns_rows && ["CALL", "INSERT", "UPDATE", "DELETE", "MERGE"].contains(&sql.find_verb()) => statement,
        _ => format!("FOR rowgate_row IN {statement}\nLOOP END LOOP"),
    };
    let row_check = if sql.must_change_rows() { "IF NOT FOUND THEN RAISE no_data_found; END IF;" } else { "" };
    let declare = |i, column: &Column| {
        format!("rowgate_c{i} text[] := current_setting('rowgate.c{i}'); rowgate_{i} {};", column.native)
    };
    let assign = |i, column: &Column| format!("rowgate_{i} := {};", element(i, column));
    format!(
        "DO $rowgate$ DECLARE {} rowgate_row record; rowgate_at int; rowgate_from int := 1; rowgate_end int := {rows};
            rowgate_passed int8[];
        BEGIN LOOP
            WHILE rowgate_from <= rowgate_end LOOP BEGIN
                FOR rowgate_next IN rowgate_from..least(rowgate_from + {BLOCK} - 1, rowgate_end) LOOP
                    rowgate_at := rowgate_next; {}
                    {statement}
                    ; {row_check} {}
                END LOOP;
                rowgate_from := rowgate_at + 1;
            EXCEPTION
                WHEN transaction_rollback OR lock_not_available THEN RAISE;
                WHEN OTHERS THEN rowgate_end := rowgate_at - 1;
            END; END LOOP;
            EXIT WHEN rowgate_end = {rows} OR coalesce(cardinality(rowgate_passed), 0) = {most_failures};
            rowgate_passed := rowgate_passed || rowgate_end::int8;
            rowgate_from := (current_setting('rowgate.resume_at')::int[])[rowgate_end + 1] + 1;
            rowgate_end := {rows};
        END LOOP;
        PERFORM set_config('rowgate.stops', (rowgate_passed || rowgate_end::int8)::text, true);
        END $rowgate$",
        joined(parameters, 0, " ", declare),
        joined(variables, 0, " ", assign),
        after_each.map(|check| format!("{check};")).unwrap_or_default(),
    )
}

/// Whether it is just `name(a, b)`, with plain arguments.
fn is_one_call(sql: &str) -> bool {
    let is_plain =
        |text: &str, also: &str| text.chars().all(|c| c.is_alphanumeric() || "_.\"".contains(c) || also.contains(c));
    let call = sql.trim().strip_suffix(')').and_then(|sql| sql.split_once('('));
    call.is_some_and(|(name, arguments)| !name.is_empty() && is_plain(name, "") && is_plain(arguments, ", \n:=>"))
}
