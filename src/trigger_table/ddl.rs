//! The SQL that `init` gives an ERP: a trigger table, and database triggers that fill it.

use rowgate_adapters::Type;
use rowgate_adapters::database::{Column, Dialect, ForeignKey, Kind, Name, Table};

use super::join_key;
use crate::record::Fingerprint;
use crate::template;

pub const TRIGGER_TABLE: &str = "rowgate_trigger";

/// The table, the index that the triggers need, and the trigger of one table.
fn scripts(kind: Kind) -> [&'static str; 3] {
    macro_rules! scripts_in {
        ($folder:literal) => {
            [
                include_str!(concat!("../../migrations/", $folder, "/erp/trigger_table.sql")),
                include_str!(concat!("../../migrations/", $folder, "/erp/arm_index.sql")),
                include_str!(concat!("../../migrations/", $folder, "/erp/arm.sql")),
            ]
        };
    }
    match kind {
        Kind::Sqlite => scripts_in!("sqlite"),
        Kind::Postgres => scripts_in!("postgres"),
        Kind::SqlServer => scripts_in!("sqlserver"),
        Kind::Oracle => scripts_in!("oracle"),
    }
}

pub fn trigger_table_sql(kind: Kind) -> String {
    format!("-- The trigger table. Safe to run again.\n\n{}", scripts(kind)[0])
}

/// A table of a family, and the tables above it, from the root down. Each but the root comes with its link.
pub type Lineage<'a> = Vec<(&'a Table, Option<&'a ForeignKey>)>;

/// Any change in a family sets its root's trigger row to 0, and makes one if there is none.
pub fn triggers_sql(kind: Kind, dialect: &dyn Dialect, family: &[Lineage<'_>]) -> String {
    let [_, index, trigger] = scripts(kind);
    let mut sql = format!(
        "-- Database triggers that fill the trigger table, for an ERP that does not. Safe to run again.\n\n{index}"
    );
    // An SQLite trigger serves one kind of statement.
    let events: &[_] = if kind == Kind::Sqlite { &["INSERT", "UPDATE", "DELETE"] } else { &[""] };
    for (lineage, event) in family.iter().flat_map(|lineage| events.iter().map(move |event| (lineage, *event))) {
        let (root, table) = (lineage[0].0, lineage[lineage.len() - 1].0);
        let id = Fingerprint::of(&[&root.name.to_string(), &table.name.to_string(), event]).to_string();
        let plain: String =
            table.name.name.as_str().chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(15).collect();
        let (new, old) = (root_keys(kind, lineage, true), root_keys(kind, lineage, false));
        let value = |name: &str| {
            Ok(match (name, event) {
                ("name", _) => format!("rowgate_{plain}_{id:.6}"),
                ("table", _) => table.name.to_string(),
                ("schema", _) => table.name.schema.to_string(),
                ("bare_table", _) => table.name.name.to_string(),
                ("event", _) => event.into(),
                ("root", _) => dialect.literal(root.name.name.as_str()),
                ("key_name", _) => dialect.literal(&join_key(root.key.iter().map(|name| name.as_str().into()))),
                ("new_keys", _) | ("keys", "INSERT") => new.clone(),
                ("old_keys", _) | ("keys", "DELETE") => old.clone(),
                _ => format!("{new} UNION {old}"),
            })
        };
        sql += &format!("\n{}", template::fill(trigger, value).expect("the scripts' braces are paired"));
    }
    sql
}

/// A query whose column `k` has the Tablekey of the root above the new or the old row.
fn root_keys(kind: Kind, lineage: &Lineage<'_>, is_new: bool) -> String {
    let (row, mut from) = match (kind, is_new) {
        (Kind::SqlServer, true) => ("r", vec!["inserted r".into()]),
        (Kind::SqlServer, false) => ("r", vec!["deleted r".into()]),
        (Kind::Oracle, _) => (if is_new { ":NEW" } else { ":OLD" }, vec!["dual".into()]),
        _ => (if is_new { "NEW" } else { "OLD" }, vec![]),
    };
    let (root, mut alias, mut conditions) = (lineage[0].0, row.to_owned(), Vec::new());
    let mut key: Vec<&Name> = root.key.iter().collect();
    for (level, link) in lineage.iter().enumerate().rev().filter_map(|(level, (_, link))| Some((level, (*link)?))) {
        let own = |theirs: &&Name| link.columns.iter().find(|(_, other)| other == *theirs).map(|(own, _)| own);
        if let Some(own) = key.iter().map(own).collect::<Option<_>>().filter(|_| level == 1) {
            key = own;
            break;
        }
        let parent = &lineage[level - 1].0.name;
        from.push(format!(
            "{} p{level}",
            if kind == Kind::Sqlite { parent.name.to_string() } else { parent.to_string() }
        ));
        conditions.extend(link.columns.iter().map(|(own, theirs)| format!("p{level}.{theirs} = {alias}.{own}")));
        alias = format!("p{level}");
    }
    conditions.extend(key.iter().map(|name| format!("{alias}.{name} IS NOT NULL")));
    let columns = root.key.iter().filter_map(|name| root.position(name.as_str())).map(|i| &root.columns[i]);
    let parts: Vec<_> = columns
        .zip(&key)
        .map(|(column, name)| as_text(kind, &format!("{alias}.{name}"), column, key.len() > 1))
        .collect();
    let from = if from.is_empty() { String::new() } else { format!(" FROM {}", from.join(", ")) };
    format!(
        "SELECT {} AS k{from} WHERE {}",
        parts.join(&format!(" {0} ',' {0} ", plus(kind))),
        conditions.join(" AND ")
    )
}

fn plus(kind: Kind) -> &'static str {
    if kind == Kind::SqlServer { "+" } else { "||" }
}

/// In a spelling that no setting of the session changes.
fn as_text(kind: Kind, value: &str, column: &Column, is_part: bool) -> String {
    let text = match (kind, column.ty) {
        (Kind::Postgres, Type::Date | Type::Timestamp(_)) => format!("(to_json({value}) #>> '{{}}')"),
        (Kind::Postgres, Type::Instant(_)) => format!("((to_json({value} AT TIME ZONE 'UTC') #>> '{{}}') || 'Z')"),
        (Kind::Postgres, Type::Bytes) => format!("encode({value}, 'base64')"),
        (Kind::Sqlite | Kind::Postgres, _) => format!("CAST({value} AS text)"),
        (Kind::SqlServer, Type::Date | Type::Time(_) | Type::Timestamp(_) | Type::Instant(_)) => {
            format!("CONVERT(nvarchar(400), {value}, 126)")
        }
        // Style 3 keeps all of a float's digits, and style 2 all of money's decimals.
        (Kind::SqlServer, Type::Float(_)) => format!("CONVERT(nvarchar(400), {value}, 3)"),
        (Kind::SqlServer, _) if column.native.ends_with("money") => format!("CONVERT(nvarchar(400), {value}, 2)"),
        (Kind::SqlServer, Type::Bytes) => {
            format!("(SELECT CAST({value} AS varbinary(max)) FOR XML PATH(''), BINARY BASE64)")
        }
        (Kind::SqlServer, _) => format!("CAST({value} AS nvarchar(400))"),
        (Kind::Oracle, Type::Date | Type::Timestamp(_)) => {
            format!("TO_CHAR(CAST({value} AS TIMESTAMP(9)), 'YYYY-MM-DD\"T\"HH24:MI:SS.FF')")
        }
        (Kind::Oracle, Type::Instant(_)) => {
            format!("TO_CHAR(SYS_EXTRACT_UTC({value}), 'YYYY-MM-DD\"T\"HH24:MI:SS.FF\"Z\"')")
        }
        (Kind::Oracle, Type::Bytes) => format!("UTL_RAW.CAST_TO_VARCHAR2(UTL_ENCODE.BASE64_ENCODE({value}))"),
        (Kind::Oracle, Type::Decimal(_) | Type::Float(_)) => {
            format!("TO_CHAR({value}, 'TM9', 'NLS_NUMERIC_CHARACTERS=''.,''')")
        }
        (Kind::Oracle, _) => format!("TO_CHAR({value})"),
    };
    let may_have_commas = is_part && matches!(column.ty, Type::Text(_) | Type::Char(_) | Type::Other);
    if may_have_commas { format!("'\"' {0} REPLACE({text}, '\"', '\"\"') {0} '\"'", plus(kind)) } else { text }
}

#[cfg(test)]
mod tests {
    use rowgate_adapters::Tick;
    use rowgate_adapters::database::{Origin, TableName};

    use super::*;

    /// `scripts/parse-sql` reads what this records.
    #[test]
    fn no_placeholder_is_left_in_a_familys_triggers() {
        let table = |name: &str| {
            let types = [
                ("no", Type::Decimal(None)),
                ("day", Type::Timestamp(Tick::ANY)),
                ("code", Type::Text(None)),
                ("n", Type::Int),
                ("guid", Type::Bytes),
            ];
            let column = |(name, ty): (&str, _)| Column {
                name: name.into(),
                ty,
                native: String::new(),
                nullable: false,
                origin: Origin::Given,
            };
            let name = TableName { schema: "erp".into(), name: name.into() };
            Table {
                name,
                columns: types.map(column).into(),
                key: types.map(|(name, _)| name.into()).into(),
                foreign_keys: vec![],
            }
        };
        let link = |parent: &Table| ForeignKey {
            parent: parent.name.clone(),
            columns: parent.key.iter().map(|name| (name.clone(), name.clone())).collect(),
        };
        let [head, line, part] = ["Order's", "line", "part"].map(table);
        let (to_head, to_line) = (link(&head), link(&line));
        let lineage = [(&head, None), (&line, Some(&to_head)), (&part, Some(&to_line))];
        let family = [1, 2, 3].map(|levels| lineage[..levels].to_vec());
        for kind in [Kind::SqlServer, Kind::Oracle] {
            let triggers = triggers_sql(kind, kind.dialect().unwrap(), &family);
            assert!(!triggers.contains('{') && triggers.matches("CREATE OR ").count() == 3, "{triggers}");
            if let Some(folder) = std::env::var_os("ROWGATE_TEST_SQL_FOLDER") {
                let path = std::path::Path::new(&folder).join(format!("init.{}.sql", kind.name()));
                std::fs::write(path, trigger_table_sql(kind) + &triggers).unwrap();
            }
        }
    }

    /// A style that a type does not have fails the trigger, and the ERP's own statement with it.
    #[test]
    fn sql_server_spells_each_key_in_a_style_that_its_type_has() {
        for (ty, native, expected) in [
            (Type::Date, "date", "CONVERT(nvarchar(400), r.id, 126)"),
            (Type::Float(rowgate_adapters::Precision::Double), "float", "CONVERT(nvarchar(400), r.id, 3)"),
            (Type::Decimal(Some((19, 4))), "money", "CONVERT(nvarchar(400), r.id, 2)"),
            (Type::Bytes, "binary(16)", "(SELECT CAST(r.id AS varbinary(max)) FOR XML PATH(''), BINARY BASE64)"),
            (Type::Text(Some(9)), "varchar(9)", "CAST(r.id AS nvarchar(400))"),
        ] {
            let column =
                Column { name: "id".into(), ty, native: native.into(), nullable: false, origin: Origin::Given };
            assert_eq!(as_text(Kind::SqlServer, "r.id", &column, false), expected);
        }
    }
}
