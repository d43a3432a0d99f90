//! Procedures and functions, with their implicit results and REF CURSORs.

use oracle::sql_type::{FromSql, OracleType, RefCursor};

use super::catalog;
use super::dialect::input;
use super::errors::convert;
use super::sets::FETCH_ROWS;
use super::values::{self, Bound, Cell};
use crate::database::catalog::ask;
use crate::database::procedure::{Form, not_one};
use crate::database::{Called, Connection, Name, Parameter, Procedure, ResultSet};
use crate::{Result, Row, Type, Value};

// The name is [owner.][package.]object. A function's value is the argument at position 0.
pub(in crate::database) const ARGUMENTS: &str =
    "SELECT argument_name, 1, 0, data_type, char_length, data_precision, data_scale,
        in_out, position, owner, package_name, object_name, overload
    FROM all_arguments WHERE data_level = 0 AND object_name = UPPER(?) AND (
        owner || '.' || CASE WHEN package_name IS NOT NULL THEN package_name || '.' END || object_name
            IN (UPPER(?), SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') || '.' || UPPER(?)))
    ORDER BY owner, package_name, overload, position";

// One's own comes before a public one.
pub(in crate::database) const SYNONYM: &str = "SELECT table_owner || '.' || table_name FROM all_synonyms
    WHERE synonym_name = UPPER(?) AND owner IN (SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA'), 'PUBLIC') AND db_link IS NULL
    ORDER BY CASE owner WHEN 'PUBLIC' THEN 1 ELSE 0 END";

pub(super) async fn describe(session: &mut dyn Connection, name: &str) -> Result<Procedure> {
    let mut rows = arguments(session, name).await?;
    let (first, rest) = name.split_at(name.find('.').unwrap_or(name.len()));
    if rows.is_empty()
        && let Some(target) = ask(session, SYNONYM, &[first]).await?.first()
    {
        rows = arguments(session, &format!("{}{rest}", target[0].text().unwrap_or_default())).await?;
    }
    let candidates = rows.chunk_by(|a, b| a[9..] == b[9..]).count();
    if candidates > 1 {
        return Err(not_one(name, candidates));
    }
    let form = match rows.first().filter(|row| row[8] == Value::Int(0)) {
        None => Form::Procedure,
        Some(value) if value[3] == "TABLE".into() => Form::Table,
        Some(_) => Form::Scalar,
    };
    let parameter = |row: &Row| {
        let mode = row[7].text().unwrap_or_default();
        Parameter { column: catalog::column(row), input: mode.contains("IN"), output: mode.contains("OUT") }
    };
    let typed = rows.iter().filter(|row| row[3] != Value::Null).skip(usize::from(form == Form::Table));
    // A procedure without arguments has no rows here, so an unknown name shows only at the call.
    let parts: Vec<_> = name.to_uppercase().split('.').map(|part| Name::from(part).to_string()).collect();
    Ok(Procedure { name: parts.join("."), form, parameters: typed.map(parameter).collect(), source: None })
}

async fn arguments(session: &mut dyn Connection, name: &str) -> Result<Vec<Row>> {
    ask(session, ARGUMENTS, &[name.rsplit('.').next().unwrap_or(name), name, name]).await
}

/// Parameter `i` is `:b{i}`; a function's value is its first. An IN OUT value goes in through
/// `:b{i}` too, in the type that it comes back in.
pub(in crate::database) fn render(procedure: &Procedure, given: &[Option<Value>]) -> String {
    let passed = passed(procedure, given).skip(usize::from(procedure.form == Form::Scalar));
    let argument = |(i, parameter, _): (usize, &Parameter, _)| {
        let column = &parameter.column;
        format!("{} => {}", column.name, if is_direct(parameter) { format!(":b{i}") } else { input(i, column) })
    };
    let (name, list) = (&procedure.name, passed.map(argument).collect::<Vec<_>>().join(", "));
    match procedure.form {
        Form::Procedure => format!("BEGIN {name}({list}); END;"),
        Form::Scalar => format!("BEGIN :b0 := {name}({list}); END;"),
        Form::Table => format!("SELECT * FROM TABLE({name}({list}))"),
    }
}

/// Whether it is bound in its own type, with no conversion in the SQL.
fn is_direct(parameter: &Parameter) -> bool {
    parameter.output || matches!(parameter.column.ty, Type::Int | Type::Decimal(_))
}

fn passed<'a>(
    procedure: &'a Procedure,
    given: &'a [Option<Value>],
) -> impl Iterator<Item = (usize, &'a Parameter, &'a Value)> {
    let all = procedure.parameters.iter().zip(given).enumerate();
    all.filter_map(|(i, (parameter, value))| {
        Some((i, parameter, value.as_ref().or(parameter.output.then_some(&Value::Null))?))
    })
}

pub(super) fn call(
    connection: &oracle::Connection,
    procedure: &Procedure,
    given: &[Option<Value>],
    max_bytes: usize,
) -> Result<Called> {
    let (sql, mut called) = (render(procedure, given), Called::default());
    let mut statement = connection.statement(&sql).fetch_array_size(FETCH_ROWS).build().map_err(convert)?;
    for (i, parameter @ Parameter { column, .. }, value) in passed(procedure, given) {
        let bound = Bound::new(column.ty, value);
        let carrier = if is_direct(parameter) {
            values::receiver(column)
        } else {
            values::carrier(column.ty, &column.native, bound.len())
        };
        bound.bind(&mut statement, i, &carrier).map_err(convert)?;
    }
    if procedure.form == Form::Table {
        add_rows(&mut called, statement.query(&[]).map_err(convert)?, max_bytes)?;
        return Ok(called);
    }
    statement.execute(&[]).map_err(convert)?;
    while let Some(mut cursor) = statement.implicit_result().map_err(convert)? {
        add_rows(&mut called, cursor.query().map_err(convert)?, max_bytes)?;
    }
    for (i, Parameter { column, .. }, _) in passed(procedure, given).filter(|(_, parameter, _)| parameter.output) {
        let (output, receiver) = (Output(&statement, format!("b{i}")), values::receiver(column));
        if receiver == OracleType::RefCursor {
            if let Some(mut cursor) = output.get::<RefCursor>().map_err(convert)? {
                add_rows(&mut called, cursor.query().map_err(convert)?, max_bytes)?;
            }
        } else if procedure.form == Form::Scalar && i == 0 {
            called.returned = values::value(&output, &receiver);
        } else {
            called.outputs.push((column.name.as_str().into(), values::value(&output, &receiver)));
        }
    }
    Ok(called)
}

fn add_rows(called: &mut Called, mut rows: oracle::ResultSet<'_, oracle::Row>, max_bytes: usize) -> Result<()> {
    let columns = rows.column_info().iter().map(|column| column.name().into()).collect();
    called.result_sets.push(ResultSet { columns, rows: vec![] });
    rows.try_for_each(|row| called.push(values::decode(&row.map_err(convert)?), max_bytes))
}

struct Output<'a>(&'a oracle::Statement, String);

impl Cell for Output<'_> {
    fn get<T: FromSql>(&self) -> oracle::Result<Option<T>> {
        self.0.bind_value(self.1.as_str())
    }
}
