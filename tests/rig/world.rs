//! One scenario's folder, ERP, store and configuration.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use bigdecimal::BigDecimal;
use rowgate_adapters::Row;

use super::{Consumer, Db, Kind, Message, Process, Session, erp};

/// Where the ledger is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Store {
    Inside,
    Outside,
}

const CONFIG: &str = r#"[store]
database = "STORE"
[databases.erp]
url = "ERP_URL"
[mappings.order]
element = "Order"
table = "order_head"
content = [{ columns = "*" }, { path = "lines/line", table = "order_line" }]
[routes.orders]
from = { type = "trigger_table", database = "erp", table = "trig", mapping = "order", every = "50ms" }
to = "warehouse"
amount = "total"
max_backoff = "200ms"
[services.warehouse]
type = "directory"
path = "out"
"#;

pub struct World {
    /// The ERP's own connection.
    pub erp: Session,
    pub ledger: Session,
    pub db: Db,
    pub config: String,
    outside: Option<Db>,
    folder: tempfile::TempDir,
}

impl World {
    pub fn new(kind: Kind) -> Self {
        Self::with(kind, Store::Inside)
    }

    pub fn with(kind: Kind, store: Store) -> Self {
        Self::on(Db::new(kind), (store == Store::Outside).then(|| Db::new(kind)))
    }

    pub fn on(db: Db, outside: Option<Db>) -> Self {
        let config = match &outside {
            None => CONFIG.replace("STORE", "erp"),
            Some(store) => CONFIG.replace("STORE\"", &format!("own\"\n[databases.own]\nurl = \"{}\"", store.url)),
        };
        let (mut erp, ledger) = (db.session(), outside.as_ref().unwrap_or(&db).session());
        erp.sql(erp::SCHEMA);
        let world = Self {
            erp,
            ledger,
            config: config.replace("ERP_URL", &db.url),
            db,
            outside,
            folder: tempfile::tempdir().unwrap(),
        };
        world.run("migrate", 0);
        world
    }

    /// A world on SQLite with the route `in`, from `source` to the directory `out`.
    pub fn from_source(source: &str) -> Self {
        let mut world = Self::new(Kind::Sqlite);
        world.configure(&format!(
            "[services.out]\ntype = 'directory'\npath = 'out'\n[routes.in]\nto = 'out'\nmax_backoff = '50ms'\n{source}"
        ));
        world
    }

    /// Makes rowgate log in to PostgreSQL as a new role that may only use the ERP's tables, and returns that role.
    pub fn use_unprivileged_role(&mut self) -> String {
        let role = format!("role_{}", uuid::Uuid::new_v4().simple());
        self.erp.sql(&format!("CREATE ROLE {role} LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}"));
        let mut url = url::Url::parse(&self.db.url).unwrap();
        url.set_username(&role).unwrap();
        self.edit(&self.db.url.clone(), url.as_str());
        role
    }

    pub fn store(&self) -> &Db {
        self.outside.as_ref().unwrap_or(&self.db)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces text in the configuration.
    #[track_caller]
    pub fn edit(&mut self, old: &str, new: &str) {
        assert!(self.config.contains(old), "no {old} in the configuration");
        self.config = self.config.replacen(old, new, 1);
    }

    /// Adds a line to a table of the configuration.
    pub fn set(&mut self, table: &str, line: &str) {
        self.edit(&format!("[{table}]\n"), &format!("[{table}]\n{line}\n"));
    }

    pub fn map(&mut self, content: &str) {
        self.edit(r#"[{ columns = "*" }, { path = "lines/line", table = "order_line" }]"#, content);
    }

    /// Keeps the store and the databases, and replaces the rest of the configuration.
    pub fn configure(&mut self, rest: &str) {
        self.config.truncate(self.config.find("[mappings").unwrap());
        self.config += rest;
    }

    /// Puts a file in the folder `inbox`.
    pub fn receive(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path("inbox")).unwrap();
        fs::write(self.path("inbox").join(name), content).unwrap();
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A folder with a copy of a sample, and its database made by `script`.
    pub fn sample(name: &str, database: &str, script: &str) -> (tempfile::TempDir, Session) {
        let (folder, sample) =
            (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")).join("samples").join(name));
        for file in fs::read_dir(&sample).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
        }
        let mut session = Session::open(Kind::Sqlite, &format!("sqlite:{}", folder.path().join(database).display()));
        session.script(&fs::read_to_string(sample.join(script)).unwrap());
        (folder, session)
    }

    pub fn deliver_to(&mut self, consumer: &Consumer) {
        self.deliver_to_url(&consumer.url);
    }

    pub fn deliver_to_url(&mut self, url: &str) {
        self.edit("type = \"directory\"\npath = \"out\"", &format!("type = \"http\"\nurl = \"{url}\""));
    }

    pub fn spawn_with(&self, arguments: &str, variables: &[(&str, &str)]) -> Process {
        // Other processes may be reading the file just now.
        if fs::read_to_string(self.path("rowgate.toml")).ok().as_ref() != Some(&self.config) {
            fs::write(self.path("rowgate.toml"), &self.config).unwrap();
        }
        Process::spawn(self.folder.path(), arguments, variables)
    }

    pub fn spawn(&self, arguments: &str) -> Process {
        self.spawn_with(arguments, &[])
    }

    #[track_caller]
    pub fn run(&self, arguments: &str, code: i32) -> Process {
        self.spawn(arguments).exits(code)
    }

    /// Runs `serve --once`, and checks the ledger.
    #[track_caller]
    pub fn once(&mut self, code: i32) {
        self.run("serve --once", code);
        self.assert_ledger_adds_up();
    }

    pub fn status(&self) -> serde_json::Value {
        self.run("status --json", 0).json()
    }

    /// The files in `out`, in the order of their records.
    pub fn files(&self) -> Vec<String> {
        let paths = fs::read_dir(self.path("out")).into_iter().flatten().map(|entry| entry.unwrap().path());
        let mut paths: Vec<_> =
            paths.filter(|path| path.extension().is_some_and(|extension| extension != "part")).collect();
        paths.sort();
        paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
    }

    pub fn messages(&self) -> Vec<Message> {
        self.files().iter().map(|xml| Message::parse(xml)).collect()
    }

    pub fn sent_orders(&self) -> Vec<i64> {
        self.messages().iter().map(Message::order_no).collect()
    }

    pub fn record_statuses(&mut self) -> String {
        self.ledger.lines("SELECT DATA_STATUS FROM PO_CC_DATA ORDER BY CC_ID, CC_EXE_ID, SEQ").join(" ")
    }

    pub fn reasons(&mut self) -> Vec<String> {
        self.ledger.lines("SELECT ERR_MSG FROM PO_CC_DATA WHERE DATA_STATUS = 16 ORDER BY CC_ID, CC_EXE_ID, SEQ")
    }

    /// PO_CC_SUMR equals the sum of PO_CC_DATA, in count and exact amount.
    #[track_caller]
    pub fn assert_ledger_adds_up(&mut self) {
        let execution = |row: &Row| format!("{:?}", &row[..3]);
        let number = |value: &rowgate_adapters::Value| value.decimal().unwrap_or_default();
        let mut sums = BTreeMap::<_, [BigDecimal; 6]>::new();
        for row in self.ledger.try_query("SELECT CC_ID, CC_EXE_ID, CC_DATE, DATA_STATUS, AMT FROM PO_CC_DATA").unwrap()
        {
            let sum = sums.entry(execution(&row)).or_default();
            for (at, counts) in [(0, true), (2, row[3].int() == Some(15)), (4, row[3].int() == Some(16))] {
                sum[at] += u8::from(counts);
                sum[at + 1] += number(&row[4]) * u8::from(counts);
            }
        }
        let totals = "SELECT CC_ID, CC_EXE_ID, CC_DATE, TOT_DSCNT, TOT_DSAMT, NML_CNT, NML_AMT, ERR_CNT, ERR_AMT FROM PO_CC_SUMR";
        for row in self.ledger.try_query(totals).unwrap() {
            assert_eq!(
                row[3..].iter().map(number).collect::<Vec<_>>(),
                sums.remove(&execution(&row)).unwrap_or_default(),
                "totals of {row:?}"
            );
        }
        assert!(sums.is_empty(), "records without totals: {sums:?}");
    }
}
