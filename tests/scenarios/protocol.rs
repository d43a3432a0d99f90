//! The ways in which real trigger tables differ.

use crate::rig::{Kind, Needs, Suite, Trigger, World, row, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE;
        statuses_may_be_words_in_padded_columns,
        columns_and_statuses_may_be_renamed,
        keys_may_be_composite_and_need_not_be_unique,
        children_may_come_by_their_link,
        a_link_may_join_columns_of_different_types,
        a_row_that_is_gone_fails_its_family_or_becomes_a_delete,
        routes_share_a_trigger_table_but_never_a_root_table,
    );
}

fn statuses_may_be_words_in_padded_columns(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_order_rows(1..=3);
    world.erp.sql(
        "DROP TABLE trig;
        CREATE TABLE trig (Rowkey {int} PRIMARY KEY, Parentrowkey {int}, Tablename char(20), Tablekeyname char(20),
            Tablekey char(20), Direction char(2), Status char(6))",
    );
    let head = |rowkey, order, status| row![rowkey, 0, "ORDER_HEAD", "ORDER_NO", order, "O", status];
    let line = |rowkey, parent, status| row![rowkey, parent, "ORDER_LINE", "LINE_ID", "11", "O", status];
    world.erp.insert(
        "trig",
        &[
            head(1, "1", "NY"),
            line(2, 1, "FEL"),
            head(3, "9", "NY"),
            head(4, "2", "0"),
            head(5, "3", "NY"),
            line(6, 5, "-1"),
        ],
    );
    world.once(3);
    assert_eq!(world.erp.statuses(), "LÄST LÄST FEL 1 NY -1");
    world.erp.sql("UPDATE trig SET status = 'NY' WHERE rowkey = 2");
    world.once(3);
    assert_eq!((world.files().len(), world.erp.statuses()), (3, "LÄST LÄST FEL 1 NY -1".into()));
}

fn columns_and_statuses_may_be_renamed(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_order_rows(1..=1);
    world.erp.sql("CREATE TABLE outbox (id {text} PRIMARY KEY, up {text}, tablename {text}, tablekeyname {text}, tablekey {int}, direction char(1), state char(1))");
    let rows = [
        row!["a", None::<&str>, "order_head", "order_no", 1, "O", "N"],
        row!["b", "a", "order_line", "line_id", 12, "O", "N"],
        row!["c", "a", "audit", "id", 1, "O", "N"],
        row!["d", None::<&str>, "order_head", "order_no", 9, "O", "N"],
    ];
    world.erp.insert("outbox", &rows);
    let settings = r#"table = "outbox", ignore = ["AUDIT"], columns = { rowkey = "id", parentrowkey = "up", status = "state" },
        statuses = { writing = "W", new = "N", read = "R", error = "E" }"#;
    world.edit(r#"table = "trig""#, settings);
    world.once(3);
    assert_eq!(world.erp.lines("SELECT state FROM outbox ORDER BY id"), ["R", "R", "R", "E"]);
    assert_eq!(world.messages()[0].texts("lines/line/line_id"), ["12"]);
}

fn keys_may_be_composite_and_need_not_be_unique(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_order_rows(1..=3);
    world.erp.insert("order_line", &[row![13, 1, "3\" nail, zinc"]]);
    let head = |order: &'static str| Trigger(10 * order.parse::<i64>().unwrap(), 0, "order_head", "order_no", order, 0);
    world.erp.add_triggers(&[
        head("1"),
        Trigger(11, 10, "order_line", "order_no,item", r#"1,"3"" nail, zinc""#, 0),
        Trigger(12, 10, "order_line", "item, order_no", "item 1, 1", 0),
        head("2"),
        Trigger(21, 20, "order_line", "order_no", "2", 0),
        Trigger(22, 20, "order_line", "order_no", "2", 0),
        Trigger(23, 20, "order_line", "line_id", "21", 0),
        head("3"),
        Trigger(31, 30, "order_line", "order_no,item", "3", 0),
    ]);
    world.once(3);
    assert_eq!(
        world.messages().iter().map(|message| message.texts("lines/line/line_id")).collect::<Vec<_>>(),
        [["11", "13"], ["21", "22"]]
    );
    assert_eq!(world.reasons(), [r#"trigger row 31: Tablekey "3" has 1 parts, but Tablekeyname has 2"#]);
}

fn children_may_come_by_their_link(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_order_rows(1..=2);
    world.erp.sql("CREATE TABLE lot (lot_no {int} PRIMARY KEY, line_id {int} REFERENCES order_line (line_id))");
    world.erp.insert("lot", &[row![10, 12], row![9, 12], row![1, 21], row![2, 22]]);
    world.map(r#"[{ path = "line", table = "order_line", on = "order_no", content = [{ column = "line_id" }, { table = "lot" }] }]"#);
    let families = [
        Trigger(10, 0, "order_head", "order_no", "1", 0),
        Trigger(20, 0, "order_head", "order_no", "2", 0),
        Trigger(21, 20, "order_line", "line_id", "22", 0),
    ];
    world.erp.add_triggers(&families);
    world.once(0);
    world.edit(r#"on = "order_no""#, r#"on = "order_no", by = "link""#);
    world.erp.sql("UPDATE trig SET status = 0 WHERE rowkey = 21");
    world.once(0);
    let shape = |message: &crate::rig::Message| {
        [message.texts("line/line_id").join(" "), message.texts("line/lot/lot_no").join(" ")]
    };
    assert_eq!(
        world.messages().iter().map(shape).collect::<Vec<_>>(),
        [["11 12", "9 10"], ["22", "2"], ["21 22", "1 2"]]
    );
}

fn a_link_may_join_columns_of_different_types(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.sql(
        "DROP TABLE order_head; CREATE TABLE order_head (order_no char(6) PRIMARY KEY, total {money});
        CREATE TABLE remark (order_no {text}, said {text}); INSERT INTO remark VALUES ('7', 'rush');
        INSERT INTO order_head VALUES ('7', 1); INSERT INTO order_line VALUES (71, 7, 'nut')",
    );
    world.map(r#"[{ table = "order_line", on = "order_no" }, { table = "remark", on = "order_no" }]"#);
    world.erp.add_triggers(&[Trigger(1, 0, "order_head", "order_no", "7", 0)]);
    world.once(0);
    assert_eq!(
        ["order_line/item", "remark/said"].map(|path| world.messages()[0].text(path).to_owned()),
        ["nut", "rush"]
    );
}

fn a_row_that_is_gone_fails_its_family_or_becomes_a_delete(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_orders(1..=3);
    world.erp.sql("DELETE FROM order_head WHERE order_no = 1; DELETE FROM order_line WHERE line_id = 21");
    world.once(3);
    assert_eq!(world.erp.statuses(), "3 3 3 3 3 3 1 1 1");
    assert_eq!(
        world.reasons(),
        [
            "trigger row 10: order_head has no row with order_no = 1",
            "trigger row 21: order_line has no row with line_id = 21"
        ]
    );

    world.set("mappings.order", r#"on_missing = "delete""#);
    world.erp.sql("UPDATE trig SET status = 0 WHERE rowkey IN (10, 20)");
    world.once(0);
    let [_, order, line] = &world.messages()[..] else { panic!() };
    assert!(order.deleted && order.children.len() == 1 && order.order_no() == 1);
    assert_eq!(
        line.all("lines/line").iter().map(|line| (line.text("line_id"), line.deleted)).collect::<Vec<_>>(),
        [("22", false), ("21", true)]
    );
    assert_eq!(world.erp.count("trig WHERE status <> 1"), 0);
}

fn routes_share_a_trigger_table_but_never_a_root_table(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_orders(1..=1);
    world.erp.add_triggers(&[Trigger(50, 0, "order_line", "line_id", "12", 0)]);
    world.config += r#"[mappings.line]
element = "Line"
table = "order_line"
[routes.lines]
from = { type = "trigger_table", database = "erp", table = "TRIG", mapping = "line" }
to = "warehouse"
"#;
    world.once(0);
    assert_eq!(world.messages().iter().map(|message| message.name.as_str()).collect::<Vec<_>>(), ["Line", "Order"]);
    assert_eq!(world.erp.statuses(), "1 1 1 1");
    world.edit(r#"mapping = "line""#, r#"mapping = "order""#);
    world.run("serve --once", 1).logs("route `lines` takes the trigger rows of");
}
