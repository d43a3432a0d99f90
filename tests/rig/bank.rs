//! The bank of the center-cut scenarios: postings on accounts, through the service `post`.

use std::ops::{Deref, DerefMut};

use super::{Consumer, Kind, Store, World, row, wait_until};

pub struct Bank(pub World);

impl Bank {
    pub fn new(kind: Kind) -> Self {
        Self::on(World::with(kind, Store::Inside))
    }

    /// A posting has no key, so one that is made twice shows. One on a negative account fails.
    pub fn on(mut world: World) -> Self {
        world.erp.sql("CREATE TABLE posting (id {int}, account {int} CHECK (account >= 0), amount {money})");
        world.configure(
            r#"[center_cuts.PAY]
service = "post"
chunk_size = 50
max_backoff = "100ms"
[services.post]
type = "sql"
database = "erp"
sql = "INSERT INTO posting VALUES (:id, :account, :amount)"
"#,
        );
        world.run("migrate", 0);
        Self(world)
    }

    pub fn use_sql(&mut self, sql: &str) {
        self.edit("INSERT INTO posting VALUES (:id, :account, :amount)", sql);
    }

    pub fn post_to(&mut self, consumer: &Consumer) {
        let service = self.config.find("type = \"sql\"").unwrap();
        self.config.replace_range(service.., &format!("type = \"http\"\nurl = \"{}\"", consumer.url));
    }

    /// Makes the execution `PAY 1`, with a posting of `n.25` on each of these accounts.
    pub fn add_postings(&mut self, accounts: impl IntoIterator<Item = i64>) {
        let payload = |(id, account)| format!(r#"{{"id": {id}, "account": {account}, "amount": {id}.25}}"#);
        self.add_records("1", (0..).zip(accounts).map(payload));
    }

    /// Record `n` has the amount `n.25`.
    pub fn add_records(&mut self, exe_id: &str, payloads: impl IntoIterator<Item = String>) {
        let rows: Vec<_> = (0..)
            .zip(payloads)
            .map(|(seq, payload): (i64, _)| row!["PAY", exe_id, seq, 0, format!("{seq}.25"), payload])
            .collect();
        let (count, cents) = (rows.len() as i64, (0..rows.len()).map(|seq| 100 * seq + 25).sum::<usize>());
        self.ledger.insert("PO_CC_DATA", &rows);
        self.ledger.insert(
            "PO_CC_SUMR",
            &[row!["PAY", exe_id, 0, "", "", count, format!("{}.{:02}", cents / 100, cents % 100), 0, "0", 0, "0"]],
        );
    }

    /// Runs `cc run PAY 1`, and checks the ledger.
    #[track_caller]
    pub fn cc_run(&mut self, flags: &str, code: i32) -> String {
        let printed = self.run(&format!("cc run PAY 1 {flags}"), code).printed();
        self.assert_ledger_adds_up();
        printed
    }

    /// CC_STATUS, NML_CNT and ERR_CNT.
    pub fn summary(&mut self) -> String {
        self.ledger.lines("SELECT CC_STATUS, NML_CNT, ERR_CNT FROM PO_CC_SUMR WHERE CC_EXE_ID = '1'").join(",")
    }

    pub fn done(&mut self) -> usize {
        self.summary().split(' ').nth(1).unwrap().parse().unwrap()
    }

    #[track_caller]
    pub fn until(&mut self, summary: &str) {
        wait_until(&format!("the summary is {summary}"), || self.summary() == summary);
    }

    #[track_caller]
    pub fn assert_each_posted_once(&mut self, count: usize) {
        assert_eq!(self.erp.lines("SELECT COUNT(*), COUNT(DISTINCT id) FROM posting"), [format!("{count} {count}")]);
        self.assert_ledger_adds_up();
    }
}

impl Deref for Bank {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl DerefMut for Bank {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.0
    }
}
