//! Procedures and functions. Outputs go through variables: the driver's own OUTPUT parameters
//! take their type from the value, and so cut or round what comes back.

use super::catalog;
use super::dialect::{TransactSql, declared, exact, parameter};
use crate::database::catalog::ask;
use crate::database::procedure::{Form, not_one};
use crate::database::{Called, Column, Connection, Dialect, Parameter, Procedure, TableName};
use crate::{Result, Type, Value};

pub(in crate::database) const FIND: &str = "SELECT SCHEMA_NAME(schema_id), name, RTRIM(type) FROM sys.objects
    WHERE type IN ('P', 'PC', 'FN', 'FS', 'IF', 'TF', 'FT') AND (LOWER(SCHEMA_NAME(schema_id) + '.' + name) = LOWER(?)
        OR (LOWER(name) = LOWER(?) AND SCHEMA_NAME(schema_id) IN (SCHEMA_NAME(), 'dbo')))";

pub(in crate::database) const PARAMETERS: &str = "SELECT SUBSTRING(name, 2, 128), 1, 0,
        COALESCE(TYPE_NAME(system_type_id), TYPE_NAME(user_type_id)), max_length, precision, scale, NULL, CAST(is_output AS int)
    FROM sys.all_parameters WHERE object_id = OBJECT_ID(?) AND parameter_id > 0 ORDER BY parameter_id";

/// NULL without the right VIEW DEFINITION.
pub(in crate::database) const SOURCE: &str = "SELECT OBJECT_DEFINITION(OBJECT_ID(?))";

pub(super) async fn describe(session: &mut dyn Connection, name: &str) -> Result<Procedure> {
    let found = ask(session, FIND, &[name, name]).await?;
    let [found] = found.as_slice() else { return Err(not_one(name, found.len())) };
    let form = match found[2].text().as_deref() {
        Some("P" | "PC") => Form::Procedure,
        Some("FN" | "FS") => Form::Scalar,
        _ => Form::Table,
    };
    let name = TableName::from_row(found).to_string();
    let parameter =
        |row: &Vec<Value>| Parameter { column: catalog::column(row), input: true, output: row[8] == Value::Int(1) };
    let parameters = ask(session, PARAMETERS, &[&name]).await?.iter().map(parameter).collect();
    let source = ask(session, SOURCE, &[&name]).await?.concat().pop().and_then(Value::into_text);
    Ok(Procedure { name, form, parameters, source })
}

/// The SQL and its parameters. There is always one, so that the procedure's SETs end with the call.
pub(in crate::database) fn render(procedure: &Procedure, given: &[Option<Value>]) -> (String, Vec<Value>) {
    let (mut values, mut declarations, mut list, mut outputs) =
        (vec![Value::Null], String::new(), Vec::new(), String::new());
    for (i, (Parameter { column, output, .. }, value)) in procedure.parameters.iter().zip(given).enumerate() {
        let is_passed = value.is_some() || *output;
        if is_passed {
            let value = value.clone().unwrap_or_default();
            let native = declared(column)
                .0
                .replace("ntext", "nvarchar(max)")
                .replace("text", "varchar(max)")
                .replace("image", "varbinary(max)");
            declarations +=
                &format!("DECLARE @v{i} {native} = {}; ", parameter(values.len() + 1, column.ty, Some(&value)));
            declarations += &unchanged(i, values.len() + 1, column, &value);
            values.push(value);
        }
        match (procedure.form, is_passed) {
            (Form::Procedure, false) => {}
            (Form::Procedure, true) => {
                list.push(format!("@{} = @v{i}{}", column.name.as_str(), if *output { " OUTPUT" } else { "" }))
            }
            (_, false) => list.push("DEFAULT".into()),
            (_, true) => list.push(format!("@v{i}")),
        }
        if *output {
            outputs += &format!(", {}", exact(&format!("@v{i}"), column));
        }
    }
    let (name, list) = (&procedure.name, list.join(", "));
    let call = match procedure.form {
        Form::Procedure => format!("DECLARE @code int; EXEC @code = {name} {list}; SELECT @code{outputs}"),
        Form::Scalar => format!("SELECT {name}({list})"),
        Form::Table => format!("SELECT * FROM {name}({list})"),
    };
    (declarations + &call, values)
}

/// A variable cuts what is too long, and replaces what its code page lacks, without a word.
fn unchanged(i: usize, n: usize, column: &Column, value: &Value) -> String {
    let differs = match (column.ty, value) {
        (Type::Text(_) | Type::Char(_), Value::Text(_)) => {
            format!("CAST(@v{i} AS nvarchar(max)) COLLATE Latin1_General_BIN2 <> @P{n}")
        }
        (_, Value::Bytes(_)) => format!("DATALENGTH(@v{i}) < DATALENGTH(@P{n})"),
        _ => return String::new(),
    };
    let message =
        TransactSql.literal(&format!("the value for @{} does not fit in {}", column.name.as_str(), column.native));
    format!("IF {differs} THROW 50000, {message}, 1; ")
}

/// Moves what [`render`] selects last out of the result sets.
pub(super) fn take_outputs(procedure: &Procedure, mut called: Called) -> Called {
    if procedure.form != Form::Table {
        let mut last = called.result_sets.pop().unwrap_or_default().rows.into_iter().flatten();
        called.returned = last.next().unwrap_or_default();
        let outputs = procedure.parameters.iter().filter(|parameter| parameter.output);
        called.outputs = outputs.map(|parameter| parameter.column.name.as_str().into()).zip(last).collect();
    }
    called
}
