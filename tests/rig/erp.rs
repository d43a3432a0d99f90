//! The ERP of the scenarios: orders of two lines, and their trigger rows.

use rowgate_adapters::Row;

use super::{Session, row};

pub const SCHEMA: &str = "
    CREATE TABLE order_head (order_no {int} PRIMARY KEY, total {money}, note {long});
    CREATE TABLE order_line (line_id {int} PRIMARY KEY, order_no {int}, item {text});
    CREATE INDEX order_line_order ON order_line (order_no);
    CREATE TABLE trig (rowkey {int} PRIMARY KEY, parentrowkey {int}, tablename {text}, tablekeyname {text},
        tablekey {text}, direction char(1), status {int}, created {text}, createdby {text});
    CREATE INDEX trig_status ON trig (status, rowkey);
    CREATE INDEX trig_parent ON trig (parentrowkey)";

/// Rowkey, Parentrowkey (0 for none), Tablename, Tablekeyname, Tablekey and Status.
pub struct Trigger<'a>(pub i64, pub i64, pub &'a str, pub &'a str, pub &'a str, pub i64);

impl Trigger<'_> {
    fn row(&self) -> Row {
        let &Self(rowkey, parent, table, key_name, key, status) = self;
        row![rowkey, Some(parent).filter(|parent| *parent != 0), table, key_name, key, "O", status]
    }
}

impl Session {
    /// Order `n` has the total `n.25` and the lines `10n+1` and `10n+2`.
    pub fn add_order_rows(&mut self, orders: impl Iterator<Item = i64> + Clone) {
        self.insert("order_head", &orders.clone().map(|n| row![n, format!("{n}.25"), "first"]).collect::<Vec<_>>());
        let lines = orders.flat_map(|n| [1, 2].map(|line| row![10 * n + line, n, format!("item {line}")]));
        self.insert("order_line", &lines.collect::<Vec<_>>());
    }

    /// For each root and order, trigger rows `root`, `root+1` and `root+2` with these statuses.
    pub fn add_families(&mut self, families: impl IntoIterator<Item = (i64, i64)>, [head, lines]: [i64; 2]) {
        let rows = |(root, n): (i64, i64)| {
            let line =
                |i: i64| Trigger(root + i, root, "order_line", "line_id", &(10 * n + i).to_string(), lines).row();
            [Trigger(root, 0, "order_head", "order_no", &n.to_string(), head).row(), line(1), line(2)]
        };
        self.insert("trig", &families.into_iter().flat_map(rows).collect::<Vec<_>>());
    }

    /// Orders that are due. The root of order `n` is trigger row `10n`.
    pub fn add_orders(&mut self, orders: impl Iterator<Item = i64> + Clone) {
        self.add_order_rows(orders.clone());
        self.add_families(orders.map(|n| (10 * n, n)), [0, 0]);
    }

    pub fn add_triggers(&mut self, triggers: &[Trigger<'_>]) {
        self.insert("trig", &triggers.iter().map(Trigger::row).collect::<Vec<_>>());
    }

    /// All statuses in Rowkey order.
    pub fn statuses(&mut self) -> String {
        self.lines("SELECT status FROM trig ORDER BY rowkey")
            .iter()
            .map(|status| status.trim())
            .collect::<Vec<_>>()
            .join(" ")
    }
}
