//! Statements in Oracle's SQL. A write is one row's, run for an array of rows. A lookup has a
//! place for each of a fixed number of keys.
//!
//! Values are bound as text and converted by formats of our own, so no NLS setting has a say.

use crate::Type;
use crate::database::statement::{Marks, and, joined, names};
use crate::database::user_sql::NO_ROW_CHANGED;
use crate::database::{Column, Dialect, Locking, Lookup, Procedure, Reservation, Statement, TableName, UserSql};

/// How many keys a lookup has places for. Few sizes mean few statements to parse and cache.
pub(in crate::database) const LOOKUP_SIZES: [usize; 3] = [1, 32, 250];

const MARKS: Marks<'_> = Marks {
    parameter: &|n, ty| converted(&format!(":b{n}"), ty),
    now: "(ROUND((CAST(SYS_EXTRACT_UTC(SYSTIMESTAMP) AS DATE) - DATE '1970-01-01') * 86400) * 1000 \
        + TO_NUMBER(TO_CHAR(SYSTIMESTAMP, 'FF3')))",
    peek: "",
    limit: |rows| format!(" FETCH FIRST {rows} ROWS ONLY"),
};

/// The error code with which the block of [`render_reservation`] fails.
pub(super) const RESERVED_BY_ANOTHER_OWNER: &str = "ORA-20941";

/// An owner holds a shared lock for each of its bits, on one of two ids by the bit's value. Another
/// owner differs in some bit, and so holds the opposite lock, which an exclusive request detects.
/// DBMS_LOCK is not granted by default; without it (ORA-06550) nothing is reserved.
pub(in crate::database) fn render_reservation(Reservation { resource, owner }: Reservation) -> String {
    // Lock ids end at 2^30.
    let first_id = resource % (1 << 24) * 64;
    format!(
        "BEGIN EXECUTE IMMEDIATE 'DECLARE status INTEGER; is_free BOOLEAN := TRUE;
            FUNCTION lock_id(n INTEGER, flip INTEGER) RETURN INTEGER IS
            BEGIN RETURN {first_id} + 2 * n + MOD(FLOOR({owner} / POWER(2, n)) + flip, 2); END;
        BEGIN
            FOR n IN 0..30 LOOP status := DBMS_LOCK.REQUEST(lock_id(n, 0), DBMS_LOCK.S_MODE, 5, FALSE); END LOOP;
            FOR n IN 0..30 LOOP
                is_free := DBMS_LOCK.REQUEST(lock_id(n, 1), DBMS_LOCK.X_MODE, 1, FALSE) = 0;
                EXIT WHEN NOT is_free;
                status := DBMS_LOCK.RELEASE(lock_id(n, 1));
            END LOOP;
            IF NOT is_free THEN
                FOR n IN 0..30 LOOP status := DBMS_LOCK.RELEASE(lock_id(n, 0)); END LOOP;
                RAISE_APPLICATION_ERROR(-20941, ''reserved by another owner'');
            END IF;
        END;';
        EXCEPTION WHEN OTHERS THEN IF SQLCODE <> -6550 THEN RAISE; END IF; END;"
    )
}

pub struct OracleSql;

impl Dialect for OracleSql {
    fn render(&self, statement: &Statement<'_>) -> String {
        render(statement, 2)
    }

    fn writes_without_waiting(&self) -> bool {
        false
    }

    fn indexes(&self) -> &'static str {
        "SELECT column_name, NULL FROM all_ind_columns WHERE table_owner = ? AND table_name = ? AND column_position = 1"
    }

    fn invocation(&self, procedure: &Procedure) -> UserSql {
        let arguments = procedure.inputs().map(|column| (format!("{} => ", column.name), &column.name)).collect();
        UserSql::call(format!("BEGIN {}(", procedure.name), arguments, "); END;")
    }

    fn read(&self, column: &Column) -> String {
        read(column)
    }
}

/// `keys` is the number of places in a lookup.
pub(in crate::database) fn render(statement: &Statement<'_>, keys: usize) -> String {
    let assign = |n, column: &Column| format!("t.{} = {}", column.name, input(n, column));
    match *statement {
        Statement::Query(plain) | Statement::Execute(plain) => plain.render(&MARKS),
        Statement::Each { sql, parameters, .. } if sql.must_change_rows() => format!(
            "BEGIN {}\n; IF SQL%ROWCOUNT = 0 THEN RAISE_APPLICATION_ERROR(-20000, '{NO_ROW_CHANGED}'); END IF; END;",
            sql.render(|i| input(i + 1, parameters[i]))
        ),
        Statement::Each { sql, parameters, .. } => sql.render(|i| input(i + 1, parameters[i])),
        Statement::Lookup(lookup) if lookup.locking == Locking::Take => lock(lookup, keys),
        Statement::Lookup(lookup) => {
            let place = |i| {
                let key = |at, column: &Column| format!("{} c{at}", compared(i * lookup.key.len() + at + 1, column));
                format!("SELECT {i} n, {} FROM dual", joined(lookup.key, 0, ", ", key))
            };
            format!(
                "SELECT /*+ LEADING(k) USE_NL(t) */ {} FROM ({}) k JOIN {} t ON {}{}",
                lookup.select_list(read, "k.n"),
                (0..keys).map(place).collect::<Vec<_>>().join(" UNION ALL "),
                lookup.table,
                joined(lookup.key, 0, " AND ", |at, column| format!("t.{} = k.c{at}", column.name)),
                and(lookup.filter),
            )
        }
        Statement::Insert { table, columns, returning } => {
            let insert =
                format!("INSERT INTO {table} ({}) VALUES ({})", names(columns), joined(columns, 1, ", ", input));
            let into = joined(returning, columns.len() + 1, ", ", |n, _| format!(":b{n}"));
            if returning.is_empty() { insert } else { format!("{insert} RETURNING {} INTO {into}", names(returning)) }
        }
        Statement::Update { table, set, key, guard } => {
            format!(
                "UPDATE {table} t SET {} WHERE {}{}",
                joined(set, 1, ", ", assign),
                matches(key, set.len() + 1),
                and(guard)
            )
        }
        Statement::Delete { table, key } => format!("DELETE FROM {table} t WHERE {}", matches(key, 1)),
    }
}

/// FOR UPDATE allows no UNION, so a CASE finds each row's position. There is no row limit in it:
/// Oracle would apply that before skipping locked rows.
fn lock(lookup: Lookup<'_>, keys: usize) -> String {
    let conditions: Vec<_> = (0..keys).map(|i| matches(lookup.key, i * lookup.key.len() + 1)).collect();
    let cases: String =
        conditions.iter().enumerate().map(|(i, condition)| format!("WHEN {condition} THEN {i} ")).collect();
    format!(
        "SELECT {} FROM {} t WHERE ({}){} FOR UPDATE SKIP LOCKED",
        lookup.select_list(read, &format!("CASE {cases}END")),
        lookup.table,
        conditions.join(" OR "),
        and(lookup.filter),
    )
}

pub(in crate::database) fn lock_table(table: &TableName) -> String {
    format!("LOCK TABLE {table} IN ROW EXCLUSIVE MODE NOWAIT")
}

fn matches(key: &[&Column], first: usize) -> String {
    joined(key, first, " AND ", |n, column| format!("t.{} = {}", column.name, compared(n, column)))
}

/// Only two CHARs are compared as if padded alike.
fn compared(n: usize, column: &Column) -> String {
    match column.ty {
        Type::Char(length) if column.native == "NCHAR" => format!("CAST(:b{n} AS NCHAR({length}))"),
        Type::Char(length) => format!("CAST(:b{n} AS CHAR({length} CHAR))"),
        _ => input(n, column),
    }
}

/// A TIMESTAMP would have a DATE column converted, and its index passed over.
pub(super) fn input(n: usize, column: &Column) -> String {
    match column.native.as_str() {
        "BINARY_FLOAT" => format!("TO_BINARY_FLOAT(:b{n})"),
        "PL/SQL BOOLEAN" | "BOOLEAN" => format!("(TO_NUMBER(:b{n}) = 1)"),
        "DATE" => format!("CAST({} AS DATE)", converted(&format!(":b{n}"), column.ty)),

        _ => converted(&format!(":b{n}"), column.ty),
    }
}

fn converted(bind: &str, ty: Type) -> String {
    match ty {
        Type::Int | Type::Decimal(_) | Type::Bool => format!("TO_NUMBER({bind})"),
        Type::Float(_) => format!("TO_BINARY_DOUBLE({bind})"),
        Type::Date => format!("TO_DATE({bind}, 'YYYY-MM-DD')"),
        Type::Timestamp(_) => format!("TO_TIMESTAMP({bind}, 'YYYY-MM-DD HH24:MI:SS.FF')"),
        Type::Instant(_) => format!("TO_TIMESTAMP_TZ({bind}, 'YYYY-MM-DD HH24:MI:SS.FF TZH:TZM')"),
        _ => bind.into(),
    }
}

fn read(column: &Column) -> String {
    match column.native.as_str() {
        "XMLTYPE" => format!("XMLSERIALIZE(CONTENT t.{} AS CLOB)", column.name),
        "JSON" => format!("JSON_SERIALIZE(t.{} RETURNING CLOB)", column.name),
        _ => format!("t.{}", column.name),
    }
}
