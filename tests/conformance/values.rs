//! Every type crosses unchanged: read from a literal, written back, and used as a key.

use std::error::Error;

use rowgate_adapters::database::{Lookup, Statement};
use rowgate_adapters::{ErrorKind, Value};

use crate::rig::{Db, Kind, Needs, Session, Suite, row, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE; every_type_crosses_unchanged);
    tests!(suite, Needs::SQL_SERVER; a_character_that_a_code_page_lacks_is_refused);
    tests!(suite, Needs::POSTGRES; random_decimals_keep_their_digits_and_scale, a_value_with_no_standard_form_fails_only_itself);
}

/// A column's type, a literal, the text that it must become, and whether it can be a key.
type Case = (&'static str, &'static str, &'static str, bool);

const DIGITS_38: &str = "12345678901234567890123456789012345678";
const FRACTION_38: &str = "0.12345678901234567890123456789012345678";

const SQLITE: &[Case] = &[
    ("INTEGER", "-9223372036854775807", "-9223372036854775807", true),
    ("TEXT", "'12345678901234567890123456789012345678'", DIGITS_38, true),
    ("TEXT", "'1.50'", "1.50", true),
    ("TEXT", "''", "", true),
    ("TEXT", "'  a' || char(13, 10) || '주문😀\t '", "  a\r\n주문😀\t ", true),
    ("DECIMAL(10,2)", "-17.08", "-17.08", true),
    ("REAL", "0.1 + 0.2", "0.30000000000000004", true),
    ("REAL", "1e-7", "0.0000001", true),
    ("BOOLEAN", "1", "true", true),
    ("BLOB", "x'00ff10'", "AP8Q", true),
    ("DATE", "'2026-01-31'", "2026-01-31", true),
    ("DATETIME", "'2026-01-31 13:30:00.25'", "2026-01-31T13:30:00.25", true),
    ("DATETIME", "'2026-01-31 13:30:00.250'", "2026-01-31T13:30:00.25", true),
    ("DATETIME", "'2026-01-31 13:30'", "2026-01-31T13:30:00", true),
    ("", "7", "7", true),
];

const POSTGRES: &[Case] = &[
    ("smallint", "-32768", "-32768", true),
    ("bigint", "9223372036854775807", "9223372036854775807", true),
    ("numeric(10,2)", "-17.08", "-17.08", true),
    ("numeric(10,2)", "-0.05", "-0.05", true),
    ("numeric(10,2)", "1.5", "1.50", true),
    ("numeric(10,2)", "0", "0.00", true),
    ("numeric(38,0)", DIGITS_38, DIGITS_38, true),
    ("numeric(38,38)", FRACTION_38, FRACTION_38, true),
    ("numeric(18,4)", "12345678901234.5678", "12345678901234.5678", true),
    ("money", "1234.5", "1234.50", true),
    ("real", "0.1", "0.1", true),
    ("double precision", "1e21", "1000000000000000000000", true),
    ("double precision", "'-infinity'", "-INF", true),
    ("boolean", "false", "false", true),
    ("text", "''", "", true),
    ("varchar(12)", "E'  a\\r\\n주문😀\\t '", "  a\r\n주문😀\t ", true),
    ("char(4)", "'ab'", "ab  ", true),
    ("bytea", "'\\x00ff10'", "AP8Q", true),
    ("date", "'0001-01-01'", "0001-01-01", true),
    ("time", "'23:59:59.999999'", "23:59:59.999999", true),
    ("timetz", "'10:00-03:30'", "10:00:00-03:30", true),
    ("timestamp", "'1999-12-31 23:59:59.000001'", "1999-12-31T23:59:59.000001", true),
    ("timestamptz", "'2026-03-29 02:30:00.5+02'", "2026-03-29T00:30:00.5+00:00", true),
    ("interval", "'1 day 2 hours'", "P1DT2H", true),
    ("uuid", "'6F9619FF-8B86-D011-B42D-00C04FC964FF'", "6f9619ff-8b86-d011-b42d-00c04fc964ff", true),
    ("jsonb", "'{\"a\":1.50}'", "{\"a\": 1.50}", true),
    ("xml", "'<a>1</a>'", "<a>1</a>", false),
    ("int[]", "'{1,2}'", "{1,2}", true),
    ("information_schema.cardinal_number", "5", "5", true),
];

const SQL_SERVER: &[Case] = &[
    ("tinyint", "255", "255", true),
    ("bigint", "9223372036854775807", "9223372036854775807", true),
    ("bit", "1", "true", true),
    ("decimal(10,2)", "-0.05", "-0.05", true),
    ("decimal(10,2)", "1.5", "1.50", true),
    ("decimal(38,0)", DIGITS_38, DIGITS_38, true),
    ("decimal(38,38)", FRACTION_38, FRACTION_38, true),
    ("money", "12345678901234.5678", "12345678901234.5678", true),
    ("smallmoney", "-17.08", "-17.0800", true),
    ("real", "0.1", "0.1", true),
    ("float", "1e21", "1000000000000000000000", true),
    ("char(4)", "'ab'", "ab  ", true),
    ("nchar(3)", "N'주'", "주  ", true),
    ("varchar(9) COLLATE SQL_Latin1_General_CP1_CI_AS", "N'Åsa Öberg'", "Åsa Öberg", true),
    ("varchar(8) COLLATE Korean_Wansung_CI_AS", "N'주문번호'", "주문번호", true),
    ("varchar(max)", "''", "", true),
    ("nvarchar(12)", "N'  a\r\n주문😀\t '", "  a\r\n주문😀\t ", true),
    ("text", "'old'", "old", false),
    ("ntext", "N'주문'", "주문", false),
    ("varbinary(9)", "0x00ff10", "AP8Q", true),
    ("image", "0x00ff10", "AP8Q", false),
    ("date", "'0001-01-01'", "0001-01-01", true),
    ("time(6)", "'23:59:59.999999'", "23:59:59.999999", true),
    ("datetime", "'1753-01-01T23:59:59.997'", "1753-01-01T23:59:59.997", true),
    ("smalldatetime", "'2026-01-31T13:30:00'", "2026-01-31T13:30:00", true),
    ("datetime2(6)", "'9999-12-31T23:59:59.000001'", "9999-12-31T23:59:59.000001", true),
    ("datetimeoffset(3)", "'2026-01-01T00:30:00.5+05:45'", "2026-01-01T00:30:00.5+05:45", true),
    ("datetimeoffset(0)", "'2026-01-31T23:30:00-03:30'", "2026-01-31T23:30:00-03:30", true),
    ("uniqueidentifier", "'6F9619FF-8B86-D011-B42D-00C04FC964FF'", "6f9619ff-8b86-d011-b42d-00c04fc964ff", true),
    ("xml", "'<a>1</a>'", "<a>1</a>", false),
];

const ORACLE: &[Case] = &[
    ("NUMBER(9)", "-7", "-7", true),
    ("NUMBER(10,2)", "-0.05", "-0.05", true),
    ("NUMBER(10,2)", "1.5", "1.50", true),
    ("NUMBER(10,2)", "0", "0.00", true),
    ("NUMBER(38)", DIGITS_38, DIGITS_38, true),
    ("NUMBER(38,38)", FRACTION_38, FRACTION_38, true),
    ("NUMBER", "12345678901234.5678", "12345678901234.5678", true),
    ("BINARY_DOUBLE", "0.1", "0.1", true),
    ("CHAR(4)", "'ab'", "ab  ", true),
    ("VARCHAR2(12 CHAR)", "'  a' || CHR(13) || CHR(10) || '주문\t '", "  a\r\n주문\t ", true),
    ("NVARCHAR2(9)", "N'Åsa Öberg'", "Åsa Öberg", true),
    ("CLOB", "'long'", "long", false),
    ("RAW(16)", "HEXTORAW('00FF10')", "AP8Q", true),
    ("BLOB", "HEXTORAW('00FF10')", "AP8Q", false),
    ("DATE", "TO_DATE('2026-01-31 13:30:05', 'YYYY-MM-DD HH24:MI:SS')", "2026-01-31T13:30:05", true),
    ("TIMESTAMP(6)", "TIMESTAMP '1999-12-31 23:59:59.000001'", "1999-12-31T23:59:59.000001", true),
    ("TIMESTAMP(3) WITH TIME ZONE", "TIMESTAMP '2026-01-31 23:30:00.5 -03:30'", "2026-01-31T23:30:00.5-03:30", true),
];

fn every_type_crosses_unchanged(kind: Kind) {
    let db = Db::new(kind);
    let mut session = db.session();
    let cases = match kind {
        Kind::Sqlite => SQLITE,
        Kind::Postgres => POSTGRES,
        Kind::SqlServer => SQL_SERVER,
        Kind::Oracle => ORACLE,
    };
    let faults: Vec<_> =
        cases.iter().enumerate().filter_map(|(n, case)| Some((case.0, cross(&mut session, n, case).err()?))).collect();
    assert!(faults.is_empty(), "{faults:#?}");
}

fn cross(
    session: &mut Session,
    n: usize,
    &(native, literal, expected, can_be_key): &Case,
) -> Result<(), Box<dyn Error>> {
    session.try_script(&format!("CREATE TABLE t{n} (id int, v {native})"))?;
    session.try_script(&format!("INSERT INTO t{n} VALUES (1, {literal})"))?;
    let table = session.table(&format!("t{n}"));
    let (id, v) = ([&table.columns[0]], [&table.columns[1]]);
    let parsed = v[0].ty.parse(expected)?;
    let insert = Statement::Insert { table: &table.name, columns: &[id[0], v[0]], returning: &[] };
    session.run(insert, &[row![2, parsed.clone()], row![3, Value::Null]])?;

    let mut rows =
        session.run(Statement::Lookup(Lookup::new(&table.name, &id, &v)), &[row![1], row![2], row![3]])?.rows;
    rows.sort_by_key(|row| row[1].int());
    if !rows.iter().map(|row| row[0].text()).eq([Some(expected.into()), Some(expected.into()), None]) {
        return Err(format!("read as {rows:?}").into());
    }
    if can_be_key && session.run(Statement::Lookup(Lookup::new(&table.name, &v, &id)), &[vec![parsed]])?.rows.len() != 2
    {
        return Err("not found as a key".into());
    }
    Ok(())
}

fn a_character_that_a_code_page_lacks_is_refused(kind: Kind) {
    let db = Db::new(kind);
    let mut session = db.session();
    session.sql("CREATE TABLE person (name varchar(20) COLLATE SQL_Latin1_General_CP1_CI_AS)");
    let table = session.table("person");
    let insert = Statement::Insert { table: &table.name, columns: &[&table.columns[0]], returning: &[] };
    // Either it is refused or it is kept; it never becomes a question mark.
    match session.run(insert, &[row!["Åsa 주"]]) {
        Ok(_) => assert_eq!(session.lines("SELECT CAST(name AS nvarchar(20)) FROM person"), ["Åsa 주"]),
        Err(error) => assert_eq!((error.kind, session.count("person")), (ErrorKind::Rejected, 0)),
    }
}

fn random_decimals_keep_their_digits_and_scale(kind: Kind) {
    let db = Db::new(kind);
    let mut session = db.session();
    session.script("SELECT setseed(0.7)");
    let numbers = "SELECT n, n::text FROM (SELECT round(((random() - 0.5)::numeric + random()::numeric / 1e15) \
        * 10::numeric ^ (random() * 60 - 25)::int, (random() * 38)::int) n FROM generate_series(1, 3000)) numbers";
    let rows = session.try_query(numbers).unwrap();
    assert_eq!(rows.len(), 3000);
    rows.iter().for_each(|row| assert_eq!(row[0].text(), row[1].text()));
}

fn a_value_with_no_standard_form_fails_only_itself(kind: Kind) {
    let rows = Db::new(kind)
        .session()
        .try_query("SELECT 'infinity'::date, '0044-03-15 BC'::timestamp, 'NaN'::numeric, 1")
        .unwrap();
    assert!(
        matches!(rows[0][..], [Value::Unreadable(_), Value::Unreadable(_), Value::Unreadable(_), Value::Int(1)]),
        "{rows:?}"
    );
}
