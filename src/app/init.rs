//! `init`: a configuration and the ERP's SQL, from a table's keys and foreign keys.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rowgate_adapters::Type;
use rowgate_adapters::database::{Column, Kind, Table};
use serde::Serialize;

use crate::error::{Error, Result};
use crate::mapping::element_name;
use crate::setting::Located;
use crate::sql::{Database, DatabaseSettings, Roles, Session};
use crate::trigger_table::{Lineage, TRIGGER_TABLE, trigger_table_sql, triggers_sql};

const MOST_LEVELS: usize = 3;

#[derive(Debug, Serialize)]
pub struct Initialised {
    /// The root, then the tables below it.
    pub tables: Vec<String>,
    /// Tables further down, which the mapping leaves out.
    pub left_out: Vec<String>,
    /// The configuration, the SQL of the trigger table, and that of the database triggers.
    pub written: Vec<PathBuf>,
}

pub async fn init(url: &str, table: &str, config: &Path) -> Result<Initialised> {
    let settings = DatabaseSettings::from_url(url);
    let here = Path::new("");
    let database = Database::new("erp", &settings, here, Duration::from_secs(10), Roles::default())?;
    let (mut session, mut others) = (database.reader().await?, Vec::new());
    let root = session.catalog(&[&Located::given(table)]).await?[table].clone();
    if root.key.is_empty() {
        return Err(Error::other(format!("`{table}` has no primary key; write its mapping by hand, with a `key`")));
    }
    let is_binary = |column: &Column| column.ty == Type::Bytes && root.key.contains(&column.name);
    if database.driver().kind() == Kind::Sqlite && root.columns.iter().any(is_binary) {
        return Err(Error::other(format!("the key of `{table}` is binary, and SQLite's triggers cannot spell base64")));
    }
    let unqualified = session.tables(None).await?;
    for name in session.tables(Some(root.name.schema.as_str())).await?.iter().filter(|name| **name != root.name) {
        // A view may be broken, and is no child anyway.
        others.extend(session.describe(name).await.ok());
    }
    remove_partitions(&mut session, &root, &mut others).await?;
    let (family, deeper): (Vec<_>, Vec<_>) =
        family(&root, &others).into_iter().partition(|lineage| lineage.len() <= MOST_LEVELS);
    let spell = |table: &Table| match unqualified.contains(&table.name) {
        true => table.name.name.as_str().to_owned(),
        false => format!("{}.{}", table.name.schema.as_str(), table.name.name.as_str()),
    };
    // The file's path starts at the configuration.
    let is_elsewhere = database.driver().kind().is_a_file() && config.parent().is_some_and(|folder| folder != here);
    let url = if is_elsewhere { format!("sqlite:{}", database.driver().address()) } else { url.into() };
    let kind = database.driver().kind();
    let files = [
        (config.to_owned(), configuration(&url, &family, &spell)),
        (config.with_file_name("rowgate-trigger-table.sql"), trigger_table_sql(kind)),
        (config.with_file_name("rowgate-triggers.sql"), triggers_sql(kind, database.dialect(), &family)),
    ];
    let names = |all: &[Lineage<'_>]| all.iter().map(|lineage| spell(lineage[lineage.len() - 1].0)).collect();
    Ok(Initialised { tables: names(&family), left_out: names(&deeper), written: super::write_new(&files)? })
}

/// Removes each table whose rows a mapping of its partitioned table has already, at any level of partitioning.
async fn remove_partitions(session: &mut Session, root: &Table, tables: &mut Vec<Table>) -> Result<()> {
    let mapped: Vec<_> = family(root, tables).iter().map(|lineage| lineage[lineage.len() - 1].0.name.clone()).collect();
    for name in &mapped {
        let mut ancestor = session.find_partitioned_table(name).await?;
        while let Some(unmapped) = ancestor.take_if(|ancestor| !mapped.contains(ancestor)) {
            ancestor = session.find_partitioned_table(&unmapped).await?;
        }
        if ancestor.is_some() {
            tables.retain(|table| table.name != *name);
        }
    }
    Ok(())
}

/// The root, and each table that has exactly one foreign key to a table found before it. Level by level.
fn family<'a>(root: &'a Table, others: &'a [Table]) -> Vec<Lineage<'a>> {
    let (mut family, mut next): (Vec<Lineage<'a>>, _) = (vec![vec![(root, None)]], 0);
    while let Some(lineage) = family.get(next).cloned() {
        for table in others {
            let links =
                Vec::from_iter(table.foreign_keys.iter().filter(|key| key.parent == lineage[lineage.len() - 1].0.name));
            if let ([link], false) =
                (&links[..], family.iter().any(|known| known[known.len() - 1].0.name == table.name))
            {
                family.push([&lineage[..], &[(table, Some(*link))]].concat());
            }
        }
        next += 1;
    }
    family
}

fn quoted(text: &str) -> String {
    toml::Value::from(text.replace("${", "$${")).to_string()
}

fn content(family: &[Lineage<'_>], parent: &Lineage<'_>, spell: &dyn Fn(&Table) -> String) -> String {
    let indent = "  ".repeat(parent.len());
    let child = |lineage: &Lineage<'_>| {
        let (table, below) = (lineage[parent.len()].0, content(family, lineage, spell));
        let below = if below.contains("table =") { format!(", content = {below}") } else { String::new() };
        format!(
            "{indent}{{ path = {}, table = {}{below} }},\n",
            quoted(&element_name(table.name.name.as_str())),
            quoted(&spell(table))
        )
    };
    let children: String = family
        .iter()
        .filter(|lineage| lineage.len() == parent.len() + 1 && lineage.starts_with(parent))
        .map(child)
        .collect();
    format!("[\n{indent}{{ columns = \"*\" }},\n{children}{}]", &indent[2..])
}

fn configuration(url: &str, family: &[Lineage<'_>], spell: &dyn Fn(&Table) -> String) -> String {
    let root = family[0][0].0;
    let plain: String = root
        .name
        .name
        .as_str()
        .to_lowercase()
        .chars()
        .filter(|c| c.is_ascii_alphanumeric() || *c == '_')
        .take(16)
        .collect();
    let name = if plain.is_empty() { "rows" } else { &plain };
    let (url, element, table) = (quoted(url), quoted(&element_name(root.name.name.as_str())), quoted(&spell(root)));
    let content = content(family, &family[0], spell);
    format!(
        r#"# Each change of a family becomes one XML file in the folder `out`. `rowgate check` tests this file.

# [store]
# database = "erp"          # keeps the ledger in the ERP's database, after `rowgate migrate`; left out, in rowgate.db

[databases.erp]             # "${{NAME}}" in a value reads the environment, which keeps a password out of this file
url = {url}

[mappings.{name}]           # `rowgate preview {name} KEY` shows a message
element = {element}
table = {table}
on_missing = "delete"       # a row that is gone gives a message with action="delete"
content = {content}

[routes.{name}_out]
from = {{ type = "trigger_table", database = "erp", table = "{TRIGGER_TABLE}", mapping = "{name}" }}
to = "out"
supersede = "key"           # each message is the whole family, so a newer one replaces one that has failed
# amount = "total"          # the root's column that the ledger sums

[services.out]
type = "directory"          # or type = "http", with url = "https://…"
path = "out"

# [http]                    # the console, the API, /metrics and /health
# listen = "127.0.0.1:8080"
# token = "${{ROWGATE_TOKEN}}"
"#
    )
}
