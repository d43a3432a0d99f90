//! Procedures: every result set, OUT values, return codes, cursors, errors and time limits.

use std::time::Duration;

use rowgate_adapters::database::{Access, Called};
use rowgate_adapters::{ErrorKind, Result, Value};

use crate::rig::{Db, Kind, Needs, Session, Suite, row, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::A_SERVER;
        every_result_set_and_output_is_captured,
        an_error_after_a_result_set_returns_nothing_and_rolls_back,
        a_function_gives_its_value,
        a_procedure_that_hangs_is_cancelled,
    );
}

fn call(session: &mut Session, name: &str, arguments: &[Option<Value>]) -> Result<Called> {
    let procedure = session.with(|connection| connection.procedure(name))?;
    session.begin(Access::Write);
    session.with(|connection| connection.call(&procedure, arguments, usize::MAX))
}

fn stock(db: &Db) -> Session {
    let mut session = db.session();
    session.sql("CREATE TABLE stock (item {int}, price {money})");
    session.insert("stock", &[row![1, "1.50"], row![2, "-0.05"]]);
    session
}

fn every_result_set_and_output_is_captured(kind: Kind) {
    let db = Db::new(kind);
    let mut session = stock(&db);
    let transact_sql = |nocount| {
        format!(
            "CREATE PROCEDURE report @least int, @total decimal(38,4) OUTPUT, @unused int = 0 AS BEGIN SET NOCOUNT {nocount};
            SELECT item, price FROM stock WHERE item >= @least ORDER BY item; PRINT 'half way'; UPDATE stock SET item = item;
            SELECT item FROM stock WHERE 1 = 0; SELECT N'주문' AS word; SET @total = @total + 0.0001; RETURN -3 END"
        )
    };
    let definitions = match kind {
        Kind::SqlServer => vec![transact_sql("ON"), transact_sql("OFF")],
        Kind::Oracle => vec![
            "CREATE PROCEDURE report(least_item IN NUMBER, total IN OUT NUMBER, a OUT SYS_REFCURSOR, b OUT SYS_REFCURSOR, unused IN NUMBER DEFAULT 0) AS
                early SYS_REFCURSOR;
            BEGIN OPEN early FOR SELECT item, price FROM stock WHERE item >= least_item ORDER BY item; DBMS_SQL.RETURN_RESULT(early);
                OPEN a FOR SELECT item FROM stock WHERE 1 = 0; OPEN b FOR SELECT '주문' word FROM dual; total := total + 0.0001; END;"
                .into(),
        ],
        _ => vec![
            "CREATE PROCEDURE report(least_item int, INOUT total numeric, OUT a refcursor, OUT b refcursor, OUT c refcursor, unused int DEFAULT 0)
            LANGUAGE plpgsql AS $$ BEGIN OPEN a FOR SELECT item, price FROM stock WHERE item >= least_item ORDER BY item; RAISE NOTICE 'half way';
                OPEN b FOR SELECT item FROM stock WHERE false; OPEN c FOR SELECT '주문' word; total := total + 0.0001; END $$"
                .into(),
        ],
    };
    for definition in definitions {
        session.script(&definition);
        let mut arguments = vec![Some(1.into()), Some(Value::Number("1234567890123456789012345678901234.5678".into()))];
        arguments.resize(6, None);
        let called = call(&mut session, "Report", &arguments).unwrap();
        let price = |text: &str| Value::Number(text.into());
        let sets: Vec<_> = called.result_sets.iter().map(|set| set.rows.clone()).collect();
        assert_eq!(sets, [vec![row![1, price("1.50")], row![2, price("-0.05")]], vec![], vec![row!["주문"]]]);
        assert_eq!(called.result_sets[0].columns.join(" ").to_lowercase(), "item price");
        let [(name, total)] = called.outputs.as_slice() else { panic!("{called:?}") };
        assert_eq!((name.to_lowercase(), total), ("total".into(), &price("1234567890123456789012345678901234.5679")));
        assert_eq!(called.returned, if kind == Kind::SqlServer { Value::Int(-3) } else { Value::Null });
        session.commit();
        session.script("DROP PROCEDURE report");
    }
}

fn an_error_after_a_result_set_returns_nothing_and_rolls_back(kind: Kind) {
    let db = Db::new(kind);
    let mut session = stock(&db);
    session.script(match kind {
        Kind::SqlServer => "CREATE PROCEDURE take AS BEGIN DELETE FROM stock; SELECT 1; RAISERROR('no stock', 16, 1) END",
        Kind::Oracle => "CREATE PROCEDURE take AS BEGIN DELETE FROM stock; RAISE_APPLICATION_ERROR(-20001, 'no stock'); END;",
        _ => "CREATE FUNCTION take() RETURNS SETOF int LANGUAGE plpgsql AS $$ BEGIN DELETE FROM stock; RETURN NEXT 1; RAISE 'no stock'; END $$",
    });
    let error = call(&mut session, "take", &[]).unwrap_err();
    assert!(error.kind == ErrorKind::Rejected && error.message.contains("no stock"), "{error:?}");
    assert!(session.with(|connection| connection.commit()).is_err());
    session.rollback();
    assert_eq!(session.count("stock"), 2);
    assert_eq!(call(&mut session, "nothing_by_this_name", &[]).unwrap_err().kind, ErrorKind::Invalid);
}

fn a_function_gives_its_value(kind: Kind) {
    let db = Db::new(kind);
    let mut session = db.session();
    session.script(match kind {
        Kind::SqlServer => "CREATE FUNCTION twice(@n int) RETURNS int AS BEGIN RETURN 2 * @n END",
        Kind::Oracle => "CREATE FUNCTION twice(n IN NUMBER) RETURN NUMBER AS BEGIN RETURN 2 * n; END;",
        _ => "CREATE FUNCTION twice(int) RETURNS int RETURN 2 * $1",
    });
    let procedure = session.with(|connection| connection.procedure("twice")).unwrap();
    let arguments: Vec<_> = procedure.parameters.iter().map(|parameter| parameter.input.then_some(21.into())).collect();
    let called = call(&mut session, "twice", &arguments).unwrap();
    assert_eq!(called.result_sets.first().map_or(&called.returned, |set| &set.rows[0][0]), &Value::Int(42));
}

fn a_procedure_that_hangs_is_cancelled(kind: Kind) {
    let db = Db::new(kind);
    let mut holder = stock(&db);
    holder.script(match kind {
        Kind::SqlServer => "CREATE PROCEDURE hang AS DELETE FROM stock",
        Kind::Oracle => "CREATE PROCEDURE hang AS BEGIN DELETE FROM stock; END;",
        _ => "CREATE PROCEDURE hang() LANGUAGE sql AS 'DELETE FROM stock'",
    });
    holder.begin(Access::Write);
    holder.sql("UPDATE stock SET price = 1");
    let mut caller = Session::try_open(kind, &db.url, Duration::from_secs(2)).unwrap();
    assert_eq!(call(&mut caller, "hang", &[]).unwrap_err().kind, ErrorKind::Timeout);
    drop(caller);
    holder.commit();
    assert_eq!(holder.count("stock"), 2);
}
