//! Statements in T-SQL.

use super::sets::Set;
use crate::database::statement::{Marks, and, joined, names};
use crate::database::user_sql::NO_ROW_CHANGED;
use crate::database::{Column, Dialect, Locking, Origin, Plain, Procedure, Reservation, Statement, TableName, UserSql};
use crate::{Tick, Type, Value};

pub struct TransactSql;

impl Dialect for TransactSql {
    fn render(&self, statement: &Statement<'_>) -> String {
        render(statement, &[], &Set::new(&statement.inputs(), &[]))
    }

    fn indexes(&self) -> &'static str {
        "SELECT COL_NAME(c.object_id, c.column_id), i.filter_definition FROM sys.indexes i \
        JOIN sys.index_columns c ON c.object_id = i.object_id AND c.index_id = i.index_id AND c.key_ordinal = 1 \
        WHERE i.object_id = OBJECT_ID(QUOTENAME(?) + '.' + QUOTENAME(?)) AND i.is_disabled = 0"
    }

    /// By convention, a return code other than 0 is a failure.
    fn invocation(&self, procedure: &Procedure) -> UserSql {
        let arguments =
            procedure.inputs().map(|column| (format!("@{} = ", column.name.as_str()), &column.name)).collect();
        let check = "; IF @rowgate_code <> 0 RAISERROR('the procedure returned %d', 16, 1, @rowgate_code)";
        UserSql::call(format!("EXEC @rowgate_code = {} ", procedure.name), arguments, check)
    }

    fn read(&self, column: &Column) -> String {
        read("t", column)
    }

    /// The SQL_ collations sort varchar by other rules than nvarchar, which passes over hyphens.
    /// ISNULL has the type of its first argument, which need not be known here.
    fn sorted_like(&self, column: &str, bind: String) -> String {
        format!("ISNULL(CASE WHEN 1 = 0 THEN {column} END, {bind})")
    }

    /// Without the N, text beyond ASCII would depend on the database's code page.
    fn literal(&self, text: &str) -> String {
        format!("{}'{}'", if text.is_ascii() { "" } else { "N" }, text.replace('\'', "''"))
    }
}

/// An owner holds a shared lock for each of its bits, named after the bit's value. Another owner
/// differs in some bit, and so holds the opposite lock. Selects 1 if there is none.
pub(in crate::database) fn render_reservation(Reservation { resource, owner }: Reservation) -> String {
    let format_name =
        |flip: i32| format!("CONCAT('rowgate {resource} ', @bit, ' ', ({owner} / POWER(2, @bit) % 2 + {flip}) % 2)");
    let (own, opposite) = (format_name(0), format_name(1));
    format!(
        "DECLARE @bit int = 0, @name nvarchar(255), @is_free int = 1; \
         WHILE @bit < 31 BEGIN SET @name = {own}; EXEC sp_getapplock @name, 'Shared', 'Session'; SET @bit += 1; END; \
         SET @bit = 0; \
         WHILE @bit < 31 BEGIN IF APPLOCK_TEST('public', {opposite}, 'Exclusive', 'Session') = 0 SET @is_free = 0; SET @bit += 1; END; \
         SET @bit = 0; \
         WHILE @bit < 31 AND @is_free = 0 BEGIN SET @name = {own}; EXEC sp_releaseapplock @name, 'Session'; SET @bit += 1; END; \
         SELECT @is_free"
    )
}

/// `values` are the parameters of plain SQL.
/// Whatever writes ends by selecting its count, since triggers add counts of their own to the reply.
pub(in crate::database) fn render(statement: &Statement<'_>, values: &[Value], rows: &Set) -> String {
    let inputs = statement.inputs();
    let (several, bound) = (rows.several, rows.bound);
    let (gather, one_row, rows) = (
        rows.preamble(&inputs),
        rows.table("N'[' + @row + N']'", &inputs),
        rows.table(&format!("@P{}", bound + 1), &inputs),
    );
    // A loop join seeks each key, given an index. A scan would run into rows that the ERP has locked.
    let join = |table, hints, key, first| {
        format!("{rows} INNER LOOP JOIN {table} t{hints} ON {}", joined(key, first, " AND ", matches))
    };
    match *statement {
        Statement::Query(query) => plain(query, values, bound),
        Statement::Execute(change) => format!("{}; SELECT @@ROWCOUNT", plain(change, values, bound)),
        Statement::Each { sql, parameters, .. } => gather + &each(sql, parameters, &rows, several),
        Statement::Lookup(lookup) => {
            let hints = match lookup.locking {
                Locking::Read => "",
                Locking::Peek => " WITH (READUNCOMMITTED)",
                Locking::Take => " WITH (UPDLOCK, ROWLOCK, READPAST)",
            };
            let columns = lookup.select_list(|column| read("t", column), "k.n");
            format!("{gather}SELECT {columns} FROM {}{}", join(lookup.table, hints, lookup.key, 0), and(lookup.filter))
        }
        Statement::Insert { table, columns, returning: [] } => format!(
            "{gather}INSERT INTO {table} ({}) SELECT {} FROM {rows}; SELECT @@ROWCOUNT",
            names(columns),
            joined(columns, 0, ", ", input),
        ),
        Statement::Insert { table, columns, returning } => {
            gather + &insert_returning(table, columns, returning, &one_row)
        }
        Statement::Update { table, set, key, guard } => format!(
            "{gather}UPDATE t SET {} FROM {}{}; SELECT @@ROWCOUNT",
            joined(set, 0, ", ", |i, column| format!("{} = {}", column.name, input(i, column))),
            join(table, " WITH (ROWLOCK)", key, set.len()),
            and(guard),
        ),
        Statement::Delete { table, key } => {
            format!("{gather}DELETE t FROM {}; SELECT @@ROWCOUNT", join(table, " WITH (ROWLOCK)", key, 0))
        }
    }
}

/// One batch of these writes, as [`render`] has spelt them. It ends by selecting all their counts.
pub(in crate::database) fn together(writes: &[String]) -> String {
    let counts = Vec::from_iter((0..writes.len()).map(|i| format!("@rowgate_{i}")));
    let counted = |(write, count): (&String, &String)| {
        format!("{}SET {count} = @@ROWCOUNT; ", write.trim_end_matches("SELECT @@ROWCOUNT"))
    };
    let writes: String = writes.iter().zip(&counts).map(counted).collect();
    format!("DECLARE {} int; {writes}SELECT {}", counts.join(" int, "), counts.join(", "))
}

/// One row at a time, though in one round trip: OUTPUT promises no order. It goes INTO a variable,
/// because a table with triggers allows no other. Neither way lets a trigger's own identity in.
fn insert_returning(table: &TableName, columns: &[&Column], returning: &[&Column], row: &str) -> String {
    let insert = format!("INSERT INTO {table} ({})", names(columns));
    let select = format!("SELECT {} FROM {row}; IF @@ERROR <> 0 BREAK", joined(columns, 0, ", ", input));
    let one_row = match returning {
        [only] if only.origin == Origin::Identity => {
            format!("{insert} {select}; SET @made = SCOPE_IDENTITY(); INSERT INTO @new ({}) VALUES (@made)", only.name)
        }
        _ => {
            let output = joined(returning, 0, ", ", |_, column| format!("inserted.{}", column.name));
            format!("{insert} OUTPUT {output} INTO @new ({}) {select}", names(returning))
        }
    };
    format!(
        "IF EXISTS (SELECT 1 FROM sys.triggers WHERE parent_id = OBJECT_ID({}) AND is_instead_of_trigger = 1 AND is_disabled = 0 \
             AND OBJECTPROPERTY(object_id, 'ExecIsInsertTrigger') = 1) \
             THROW 50000, 'an INSTEAD OF INSERT trigger hides the generated key', 1; \
         DECLARE @new TABLE (rowgate_position int IDENTITY PRIMARY KEY, {}); DECLARE @row nvarchar(max), @made decimal(38, 0); \
         DECLARE each_row CURSOR LOCAL FAST_FORWARD FOR SELECT value FROM OPENJSON(@P1) ORDER BY CAST([key] AS int); \
         OPEN each_row; FETCH NEXT FROM each_row INTO @row; \
         WHILE @@FETCH_STATUS = 0 BEGIN {one_row}; FETCH NEXT FROM each_row INTO @row; END; \
         CLOSE each_row; DEALLOCATE each_row; SELECT {} FROM @new t ORDER BY rowgate_position",
        TransactSql.literal(&table.to_string()),
        joined(returning, 0, ", ", |_, column| format!("{} {}", column.name, column.native)),
        joined(returning, 0, ", ", |_, column| read("t", column)),
    )
}

/// A loop on the server. Among `several`, a row that fails is undone and ends the loop, if the
/// transaction has survived. The last result set is the count.
fn each(sql: &UserSql, parameters: &[&Column], rows: &str, several: bool) -> String {
    let declare = |i, column: &Column| format!(", @rowgate_{i} {}", variable_type(column));
    let fetch = format!(
        "FETCH NEXT FROM rowgate_rows INTO @rowgate_n{}",
        joined(parameters, 0, "", |i, _| format!(", @rowgate_{i}"))
    );
    let (save, recover) = match several {
        true => (
            "SAVE TRANSACTION rowgate; ",
            "IF XACT_STATE() <> 1 OR ERROR_NUMBER() = 1222 THROW; ROLLBACK TRANSACTION rowgate; BREAK",
        ),
        false => ("", "THROW"),
    };
    let check = match sql.must_change_rows() {
        true => format!("IF @@ROWCOUNT = 0 RAISERROR('{NO_ROW_CHANGED}', 16, 1); "),
        false => String::new(),
    };
    format!(
        "DECLARE @rowgate_count int = 0, @rowgate_code int, @rowgate_n int{}; \
         DECLARE rowgate_rows CURSOR LOCAL FAST_FORWARD FOR SELECT k.n{} FROM {rows} ORDER BY k.n; OPEN rowgate_rows; {fetch}; \
         WHILE @@FETCH_STATUS = 0 BEGIN {save}BEGIN TRY {}\n; {check}END TRY BEGIN CATCH {recover}; END CATCH; \
         SET @rowgate_count += 1; {fetch}; END; CLOSE rowgate_rows; DEALLOCATE rowgate_rows; SELECT @rowgate_count",
        joined(parameters, 0, "", declare),
        joined(parameters, 0, "", |i, column| format!(", {}", input(i, column))),
        sql.render(|i| format!("@rowgate_{i}")),
    )
}

/// A variable would cut text to its length without a word, so it has none.
fn variable_type(column: &Column) -> &str {
    match column.ty {
        Type::Text(_) | Type::Char(_) if is_narrow(column) => "varchar(max)",
        Type::Text(_) | Type::Char(_) | Type::Other => "nvarchar(max)",
        Type::Bytes => "varbinary(max)",
        _ => declared(column).0,
    }
}

fn plain(plain: Plain<'_>, values: &[Value], bound: usize) -> String {
    plain.render(&Marks {
        parameter: &|n, ty| parameter(bound + n, ty, values.get(n - 1)),
        now: "DATEDIFF_BIG(millisecond, CAST('19700101' AS datetime2), SYSUTCDATETIME())",
        peek: " WITH (READUNCOMMITTED)",
        limit: |rows| format!(" OFFSET 0 ROWS FETCH NEXT {rows} ROWS ONLY"),
    })
}

/// Text arrives as nvarchar, which would have a varchar column converted and its index passed
/// over. ASCII can be varchar, which suits both kinds of column.
pub(super) fn parameter(n: usize, ty: Type, value: Option<&Value>) -> String {
    let text = value.and_then(Value::text).unwrap_or_default();
    let decimal = decimal_for(&text);
    let target = match ty {
        Type::Bool => "bit",
        Type::Int => "bigint",
        Type::Decimal(_) => &decimal,
        Type::Float(_) => "float",
        Type::Bytes => "varbinary(max)",
        Type::Date => "date",
        Type::Time(_) => "time",
        // Beside a datetime2, a datetime's .007 counts as .0066667.
        Type::Timestamp(Tick::ThreeHundredths) => "datetime",
        Type::Timestamp(_) => "datetime2",
        Type::Instant(_) => "datetimeoffset",
        Type::Uuid => "uniqueidentifier",
        Type::Text(_) | Type::Char(_) | Type::Other if text.is_ascii() && text.len() <= 8000 => "varchar(8000)",
        Type::Text(_) | Type::Char(_) | Type::Other => return format!("@P{n}"),
    };
    // The driver sends some NULLs without a type.
    if value == Some(&Value::Null) { format!("CAST(NULL AS {target})") } else { format!("CAST(@P{n} AS {target})") }
}

/// A result that could need more than 38 digits gives up decimals, so that `price + CAST(1 AS decimal(38,0))`
/// is a whole number. Small numbers share one width, and so one plan.
fn decimal_for(number: &str) -> String {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let precision = whole.trim_start_matches('-').len().max(10) + fraction.len();
    format!("decimal({},{})", precision.min(38), fraction.len())
}

/// The column's type and, for text, its collation clause.
pub(super) fn declared(column: &Column) -> (&str, &str) {
    column.native.split_at(column.native.find(" COLLATE ").unwrap_or(column.native.len()))
}

pub(super) fn is_narrow(column: &Column) -> bool {
    ["char", "varchar", "text"].contains(&declared(column).0.split('(').next().unwrap_or_default())
}

/// A value for a column. Text is left whole, so that the column refuses what is too long.
fn input(i: usize, column: &Column) -> String {
    match (column.ty, declared(column)) {
        (Type::Int | Type::Bool | Type::Bytes, _) => format!("k.c{i}"),
        (_, ("sql_variant", _)) => format!("CAST(k.c{i} AS nvarchar(4000))"),
        (Type::Text(_) | Type::Char(_) | Type::Other, (_, collation)) => format!("k.c{i}{collation}"),
        (_, (native, _)) => format!("CAST(k.c{i} AS {native})"),
    }
}

/// The first comparison is in the column's own type, for its index. The second drops the false
/// matches of a key that was cut, or that lost a character to the code page.
fn matches(i: usize, column: &Column) -> String {
    let (name, input) = (&column.name, input(i, column));
    match column.ty {
        Type::Text(Some(length)) | Type::Char(length) => {
            let native = if is_narrow(column) { "varchar" } else { "nvarchar" };
            format!("t.{name} = CAST({input} AS {native}({length})) AND RTRIM(t.{name}) = RTRIM({input})")
        }
        _ => format!("t.{name} = {input}"),
    }
}

/// The driver reads money as a float, and knows only some code pages.
pub(super) fn read(table: &str, column: &Column) -> String {
    exact(&format!("{table}.{}", column.name), column)
}

pub(super) fn exact(value: &str, column: &Column) -> String {
    match (column.ty, declared(column).0) {
        (_, "sql_variant") => value.into(),
        (_, "money" | "smallmoney") => format!("CAST({value} AS decimal(19,4))"),
        (Type::Text(Some(..=4000)) | Type::Char(..=4000), _) if is_narrow(column) => {
            format!("CAST({value} AS nvarchar(4000))")
        }
        (Type::Other, _) | (_, "ntext") => format!("CAST({value} AS nvarchar(max))"),
        _ if is_narrow(column) => format!("CAST({value} AS nvarchar(max))"),
        (_, "image") => format!("CAST({value} AS varbinary(max))"),
        _ => value.into(),
    }
}

/// Gives back `@P1` as the column would keep it.
pub(in crate::database) fn round_trip(column: &Column) -> String {
    format!("SELECT CAST(CAST(@P1{} AS varchar(max)) AS nvarchar(max))", declared(column).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_parameter_leaves_room_for_the_decimals_of_a_sum() {
        let widest = format!("0.{}", "9".repeat(38));
        for (number, native) in [
            ("1", "decimal(10,0)"),
            ("-0.05", "decimal(12,2)"),
            ("-123456789012.5", "decimal(13,1)"),
            (&"9".repeat(38), "decimal(38,0)"),
            (&widest, "decimal(38,38)"),
        ] {
            let value = Value::Number(number.into());
            assert_eq!(parameter(1, Type::Decimal(None), Some(&value)), format!("CAST(@P1 AS {native})"));
        }
    }

    #[test]
    fn a_parameter_for_a_datetime_is_a_datetime() {
        let spelt = |tick| parameter(1, Type::Timestamp(tick), Some(&"2026-01-31T13:30:00.007".into()));
        assert_eq!(spelt(Tick::ThreeHundredths), "CAST(@P1 AS datetime)");
        assert_eq!(spelt(Tick::Digits(3)), "CAST(@P1 AS datetime2)");
    }
}
