//! Every shape of statement for every type of column, and the adapters' own SQL, written to the
//! folder in ROWGATE_TEST_SQL_FOLDER for independent parsers to check.

use super::procedure::Form;
use super::{Column, Kind, Locking, Lookup, Parameter, Plain, Procedure, Statement, TableName, oracle, sqlserver};
use crate::{Type, Value};

const SQL_SERVER_TYPES: &str = "bit int decimal money float char nvarchar varchar text ntext varbinary image timestamp date \
    time datetime smalldatetime datetime2 datetimeoffset uniqueidentifier xml";
const ORACLE_TYPES: &str =
    "NUMBER,BINARY_DOUBLE,CHAR,NCHAR,VARCHAR2,CLOB,RAW,BLOB,DATE,TIMESTAMP(6),TIMESTAMP(6) WITH TIME ZONE,XMLTYPE";

fn catalog_row(native: &str, collation: Option<&str>) -> Vec<Value> {
    vec!["Odd \"name".into(), 1.into(), 0.into(), native.into(), 20.into(), 9.into(), 2.into(), collation.into()]
}

fn shapes(kind: Kind, column: &Column, render: impl Fn(&Statement<'_>) -> String) -> Vec<String> {
    let (table, one, two) = (&TableName { schema: "s".into(), name: "t".into() }, &[column][..], &[column; 2][..]);
    let lookup = |locking| Statement::Lookup(Lookup { locking, filter: Some("1 = 1"), ..Lookup::new(table, two, one) });
    let statements = [
        Statement::Query(Plain {
            sql: "SELECT {now} FROM x t{peek} WHERE a = ? ORDER BY a",
            parameters: &[column.ty],
            limit: Some(5),
        }),
        lookup(Locking::Read),
        lookup(Locking::Peek),
        lookup(Locking::Take),
        Statement::Insert { table, columns: two, returning: &[] },
        Statement::Insert { table, columns: one, returning: one },
        Statement::Update { table, set: one, key: two, guard: Some("1 = 1") },
        Statement::Delete { table, key: two },
    ];
    let parameter = Parameter { column: Column { name: "a".into(), ..column.clone() }, input: true, output: false };
    let sql = &kind.dialect().unwrap().invocation(&Procedure {
        name: "p".into(),
        form: Form::Procedure,
        parameters: vec![parameter],
        source: None,
    });
    let mut update = super::UserSql::parse("UPDATE t SET a = 1 WHERE a = :a", kind).unwrap();
    assert!(update.require_changed_rows());
    let each = [sql, &update].map(|sql| Statement::Each {
        sql,
        parameters: one,
        after_each: None,
        passing: Default::default(),
    });
    statements.iter().chain(&each).map(render).collect()
}

fn calls(column: &Column, render: impl Fn(&Procedure, &[Option<Value>]) -> String) -> [String; 3] {
    let parameter = |output| Parameter { column: Column { name: "p".into(), ..column.clone() }, input: true, output };
    [Form::Procedure, Form::Scalar, Form::Table].map(|form| {
        let parameters = vec![parameter(form != Form::Table), parameter(false), parameter(false)];
        render(
            &Procedure { name: "\"s\".\"p\"".into(), form, parameters, source: None },
            &[None, Some("1".into()), None],
        )
    })
}

fn own(kind: Kind, sql: &str) -> String {
    kind.dialect().unwrap().render(&Statement::Query(Plain { sql, parameters: &[Type::Text(None); 3], limit: None }))
}

fn transact_sql() -> Vec<String> {
    use sqlserver::{calls as call, catalog, connection, dialect, sets};
    let queries = [
        catalog::TABLES,
        catalog::COLUMNS,
        catalog::KEYS,
        catalog::ROW_FILTERS,
        call::FIND,
        call::PARAMETERS,
        call::SOURCE,
    ];
    let session = [connection::SETTINGS, connection::HAS_JSON, connection::HAS_SNAPSHOTS, connection::RESET];
    let mut all: Vec<_> = queries.iter().chain(&session).map(|sql| own(Kind::SqlServer, sql)).collect();
    for native in SQL_SERVER_TYPES.split_whitespace() {
        let is_text = native.contains("char") || native.contains("text");
        let column = catalog::column(&catalog_row(native, is_text.then_some("Finnish_Swedish_CI_AS")));
        all.extend(shapes(Kind::SqlServer, &column, |statement| {
            let inputs = statement.inputs();
            dialect::render(
                statement,
                &[Value::Null],
                &sets::Set::new(&inputs, &vec![&vec!["\"".into(); inputs.len()][..]; 1 + native.len() % 2]),
            )
        }));
        all.extend(calls(&column, |procedure, given| call::render(procedure, given).0));
        all.push(dialect::round_trip(&column));
    }
    all.push(dialect::render_reservation(super::Reservation { resource: 1, owner: 2 }));
    all.push(dialect::together(&["DELETE FROM a; SELECT @@ROWCOUNT"; 2].map(String::from)));
    all
}

fn oracle_sql() -> Vec<String> {
    use oracle::{calls as call, catalog, connection, dialect};
    let queries = [
        catalog::TABLES,
        catalog::SYNONYM,
        catalog::COLUMNS,
        catalog::KEYS,
        catalog::ROW_FILTERS,
        call::ARGUMENTS,
        call::SYNONYM,
    ];
    let session =
        [connection::DEFERRED, connection::LANGUAGE, connection::ROUND_TRIP].into_iter().chain(connection::SETTINGS);
    let mut all: Vec<_> = queries.into_iter().chain(session).map(|sql| own(Kind::Oracle, sql)).collect();
    for column in ORACLE_TYPES.split(',').map(|native| catalog::column(&catalog_row(native, None))) {
        all.extend(shapes(Kind::Oracle, &column, |statement| dialect::render(statement, 2)));
        all.extend(calls(&column, call::render));
    }
    all.push(dialect::render_reservation(super::Reservation { resource: 1, owner: 2 }));
    all.push(dialect::lock_table(&TableName { schema: "s".into(), name: "t".into() }));
    all
}

#[test]
fn no_mark_is_left_and_no_lock_has_a_row_limit() {
    for (kind, all) in [(Kind::SqlServer, transact_sql()), (Kind::Oracle, oracle_sql())] {
        for (n, sql) in all.iter().enumerate() {
            assert!(!sql.contains(['?', '{']), "{sql}");
            assert!(!(sql.contains("FOR UPDATE") && (sql.contains("FETCH FIRST") || sql.contains("ROWNUM"))), "{sql}");
            if let Some(folder) = std::env::var_os("ROWGATE_TEST_SQL_FOLDER") {
                std::fs::write(std::path::Path::new(&folder).join(format!("sample-{n}.{}.sql", kind.name())), sql)
                    .unwrap();
            }
        }
    }
}
