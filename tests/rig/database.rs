//! A throwaway database of any kind, and blocking calls on it through the seam.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use rowgate_adapters::database::{self, Access, Column, Connection, Options, Plain, Reply, Statement, Table};
use rowgate_adapters::{Result, Row};
use tokio::runtime::Runtime;

use super::Kind;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// The variable that holds the URL of a server on which the tests may create databases.
pub fn server_variable(kind: Kind) -> Option<String> {
    (kind != Kind::Sqlite).then(|| format!("ROWGATE_TEST_{}_URL", kind.name().to_uppercase()))
}

fn admin_url(kind: Kind) -> Option<String> {
    server_variable(kind).map(|variable| std::env::var(variable).unwrap())
}

pub fn steps(script: &str) -> impl Iterator<Item = String> {
    let without_comments =
        |step: &str| step.lines().filter(|line| !line.starts_with("--")).collect::<Vec<_>>().join("\n");
    script
        .split("\nGO\n")
        .flat_map(|part| part.split("\n/\n"))
        .map(without_comments)
        .filter(|step| !step.trim().is_empty())
}

pub struct Db {
    pub kind: Kind,
    pub url: String,
    name: String,
    admin_url: Option<String>,
    _folder: tempfile::TempDir,
}

impl Db {
    pub fn new(kind: Kind) -> Self {
        Self::on(kind, admin_url(kind))
    }

    pub fn on(kind: Kind, admin_url: Option<String>) -> Self {
        let (name, folder) =
            (format!("rg_{}", &uuid::Uuid::new_v4().simple().to_string()[..16]), tempfile::tempdir().unwrap());
        let url = match &admin_url {
            None => format!("sqlite:{}", folder.path().join("test.db").display()),
            Some(admin) => {
                let (mut session, mut url) = (Session::open(kind, admin), url::Url::parse(admin).unwrap());
                if kind == Kind::Oracle {
                    session.script(&format!(
                        "CREATE USER {name} IDENTIFIED BY test QUOTA UNLIMITED ON users DEFAULT TABLESPACE users"
                    ));
                    session.script(&format!("GRANT CREATE SESSION, RESOURCE, CREATE VIEW TO {name}"));
                    url.set_username(&name).and_then(|()| url.set_password(Some("test"))).unwrap();
                } else {
                    session.script(&format!("CREATE DATABASE {name}"));
                    url.set_path(&name);
                }
                url.into()
            }
        };
        Self { kind, url, name, admin_url, _folder: folder }
    }

    pub fn session(&self) -> Session {
        Session::open(self.kind, &self.url)
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        if let Some(Ok(mut admin)) =
            self.admin_url.as_ref().map(|url| Session::try_open(self.kind, url, Duration::from_secs(60)))
        {
            let drop = match self.kind {
                Kind::Postgres => "DROP DATABASE {} WITH (FORCE)",
                Kind::Oracle => "DROP USER {} CASCADE",
                _ => "DROP DATABASE {}",
            };
            admin.try_script(&drop.replace("{}", &self.name)).ok();
        }
    }
}

pub struct Session {
    pub kind: Kind,
    connection: Option<Box<dyn Connection>>,
}

impl Session {
    pub fn open(kind: Kind, url: &str) -> Self {
        Self::try_open(kind, url, Duration::from_secs(60)).unwrap()
    }

    pub fn try_open(kind: Kind, url: &str, timeout: Duration) -> Result<Self> {
        let options = Options {
            directory: Path::new(".").into(),
            create: true,
            timeout,
            idle_limit: Duration::from_secs(120),
            ..Options::default()
        };
        Ok(Self { kind, connection: Some(RUNTIME.block_on(database::driver(url, options)?.connect())?) })
    }

    pub fn with<'a, T, F: Future<Output = T>>(&'a mut self, call: impl FnOnce(&'a mut dyn Connection) -> F) -> T {
        RUNTIME.block_on(call(self.connection.as_deref_mut().unwrap()))
    }

    pub fn try_script(&mut self, sql: &str) -> Result<()> {
        self.with(|connection| connection.script(sql))
    }

    #[track_caller]
    pub fn script(&mut self, sql: &str) {
        self.try_script(sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
    }

    /// Runs statements that `;` separates, with `{int}`, `{text}`, `{long}` and `{money}` as this database's types.
    #[track_caller]
    pub fn sql(&mut self, statements: &str) {
        let types = match self.kind {
            Kind::Sqlite => ["INTEGER", "TEXT", "TEXT", "TEXT"],
            Kind::Postgres => ["bigint", "varchar(200)", "text", "numeric(18,2)"],
            Kind::SqlServer => ["bigint", "nvarchar(200)", "nvarchar(max)", "decimal(18,2)"],
            Kind::Oracle => ["NUMBER(18)", "VARCHAR2(200 CHAR)", "CLOB", "NUMBER(18,2)"],
        };
        let marks = ["{int}", "{text}", "{long}", "{money}"].into_iter().zip(types);
        let statements = marks.fold(statements.to_owned(), |sql, (mark, native)| sql.replace(mark, native));
        for statement in statements.split(';').map(str::trim).filter(|statement| !statement.is_empty()) {
            self.script(statement);
        }
    }

    /// Runs a script as the vendor's own tool would.
    #[track_caller]
    pub fn steps(&mut self, script: &str) {
        steps(script).for_each(|step| self.script(&step));
    }

    pub fn begin(&mut self, access: Access) {
        self.with(|connection| connection.begin(access)).unwrap();
    }

    pub fn commit(&mut self) {
        self.with(|connection| connection.commit()).unwrap();
    }

    pub fn rollback(&mut self) {
        self.with(|connection| connection.rollback()).unwrap();
    }

    pub fn run(&mut self, statement: Statement<'_>, rows: &[Row]) -> Result<Reply> {
        let rows = Vec::from_iter(rows.iter().map(Vec::as_slice));
        self.with(|connection| connection.run(&statement, &rows))
    }

    pub fn try_query(&mut self, sql: &str) -> Result<Vec<Row>> {
        Ok(self.run(Statement::Query(Plain { sql, parameters: &[], limit: None }), &[vec![]])?.rows)
    }

    /// Each row's values, joined by blanks.
    #[track_caller]
    pub fn lines(&mut self, sql: &str) -> Vec<String> {
        let line =
            |row: Row| row.iter().map(|value| value.text().unwrap_or("NULL".into())).collect::<Vec<_>>().join(" ");
        self.try_query(sql).unwrap_or_else(|error| panic!("{sql}: {error}")).into_iter().map(line).collect()
    }

    #[track_caller]
    pub fn count(&mut self, rows: &str) -> usize {
        self.lines(&format!("SELECT COUNT(*) FROM {rows}"))[0].parse().unwrap()
    }

    #[track_caller]
    pub fn table(&mut self, name: &str) -> Table {
        let tables = self.with(|connection| connection.tables(None)).unwrap();
        let name = tables.iter().find(|table| table.name.matches(name)).expect(name);
        self.with(|connection| connection.describe(name)).unwrap()
    }

    /// Each row fills the table's first columns.
    #[track_caller]
    pub fn insert(&mut self, table: &str, rows: &[Row]) {
        let table = self.table(table);
        let columns: Vec<&Column> = table.columns.iter().take(rows.first().map_or(1, Vec::len)).collect();
        let inserted =
            self.run(Statement::Insert { table: &table.name, columns: &columns, returning: &[] }, rows).unwrap();
        assert_eq!(inserted.affected, rows.len() as u64);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _inside = RUNTIME.enter();
        self.connection = None;
    }
}
