//! Messages that a mapping must not misread.

use super::{assert_reasons, configure_import, receive_documents};
use crate::rig::{Kind, Needs, Suite, Trigger, World, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::SQLITE;
        a_constant_element_selects_the_entry,
        a_constant_attribute_selects_the_entry,
        a_message_without_a_match_or_a_key_fails,
        lines_under_another_wrapper_do_not_replace_the_stored_ones,
        a_required_entry_is_checked_in_both_directions,
        adjacent_groups_are_two_elements,
    );
    tests!(suite, Needs::EVERY_DATABASE; a_self_referencing_table_keeps_its_keys_in_both_directions);
    tests!(suite, Needs::POSTGRES; no_column_type_rounds_a_value, init_maps_no_partitions);
}

const HEAD_AND_LINES: &str = "table = 'order_head'
content = [{ path = 'Id', column = 'order_no' }, { path = 'Note', column = 'note' },
  { path = 'Lines/Line', table = 'order_line', content = [{ path = 'Id', column = 'line_id' }], on = 'order_no' }]";

fn a_constant_element_selects_the_entry(kind: Kind) {
    let mut world = World::new(kind);
    configure_import(
        &mut world,
        "table = 'order_head'\ncontent = [{ path = 'Id', column = 'order_no' },
          { path = 'Adjustment', content = [{ path = 'IsCharge', value = 'false' }, { path = 'Amount', column = 'total' }] }]",
    );
    let charge = "<Adjustment><IsCharge>true</IsCharge><Amount>9</Amount></Adjustment>";
    let allowance = "<Adjustment><IsCharge>false</IsCharge><Amount>4</Amount></Adjustment>";
    receive_documents(&world, &[&format!("<Id>1</Id>{charge}"), &format!("<Id>2</Id>{charge}{allowance}")]);
    world.once(3);
    assert_reasons(&mut world, &["IsCharge"]);
    assert_eq!(world.erp.lines("SELECT order_no, total FROM order_head"), ["2 4"]);

    world.edit("path = 'Adjustment',", "path = 'Adjustment', on_mismatch = 'ignore',");
    world.run("retry in", 0);
    world.once(0);
    assert_eq!(world.erp.lines("SELECT total FROM order_head WHERE order_no = 1"), ["NULL"]);
}

fn a_constant_attribute_selects_the_entry(kind: Kind) {
    let mut world = World::new(kind);
    configure_import(
        &mut world,
        "table = 'order_head'\ncontent = [{ path = 'Id', column = 'order_no' },
          { path = 'Party', content = [{ path = '@role', value = 'bill-to' }, { path = 'Name', column = 'note' }] }]",
    );
    let ship_to = "<Party role='ship-to'><Name>depot</Name></Party>";
    let bill_to = "<Party role='bill-to'><Name>office</Name></Party>";
    receive_documents(&world, &[&format!("<Id>1</Id>{ship_to}"), &format!("<Id>2</Id>{ship_to}{bill_to}")]);
    world.once(3);
    assert_reasons(&mut world, &["ship-to"]);
    assert_eq!(world.erp.lines("SELECT order_no, note FROM order_head"), ["2 office"]);
}

fn a_message_without_a_match_or_a_key_fails(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.sql("CREATE TABLE memo (code {text}, note {text})");
    configure_import(
        &mut world,
        "table = 'memo'\nkey = 'code'\ncontent = [{ path = 'Code', column = 'code' }, { path = 'Note', column = 'note' }]",
    );
    receive_documents(&world, &["<Body><Code>A</Code></Body>", "<Note>no key</Note>", "<Code>C</Code>"]);
    world.once(3);
    assert_reasons(&mut world, &["no path of the mapping matches", "code"]);
    assert_eq!(world.erp.lines("SELECT code FROM memo"), ["C"]);
}

fn lines_under_another_wrapper_do_not_replace_the_stored_ones(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_order_rows(1..=2);
    configure_import(&mut world, HEAD_AND_LINES);
    world.set("services.save", "on_existing = 'replace'");
    receive_documents(
        &world,
        &[
            "<Id>1</Id><Items><Line><Id>13</Id></Line></Items>",
            "<Id>2</Id><Line><Id>23</Id></Line>",
            "<Id>3</Id><Lines><Item><Id>31</Id></Item></Lines>",
            "<Id>4</Id><Lines><Line><Id>41</Id></Line><Group><Name/><Line><Id>42</Id></Line></Group></Lines>",
            "<Id>5</Id><Lines><Line><Id>51</Id><Line><Id>52</Id></Line></Line></Lines>",
            "<Id>6</Id><Address><Line>Main Street</Line></Address><Lines><Line><Id>61</Id></Line></Lines>",
        ],
    );
    world.once(3);
    assert_reasons(&mut world, &["at another path"; 5]);
    assert_eq!(world.erp.lines("SELECT line_id FROM order_line ORDER BY 1"), ["11", "12", "21", "22", "61"]);
}

fn a_required_entry_is_checked_in_both_directions(kind: Kind) {
    let mut exporter = World::new(kind);
    exporter.map("[{ columns = ['order_no', 'total'] }, { path = 'Note', column = 'note', required = true }]");
    exporter.edit("every =", "ignore = ['order_line'], every =");
    exporter.erp.add_orders(1..=2);
    exporter.erp.sql("UPDATE order_head SET note = NULL WHERE order_no = 1");
    exporter.once(3);
    assert_reasons(&mut exporter, &["required"]);
    assert_eq!(exporter.sent_orders(), [2]);

    let mut importer = World::new(kind);
    configure_import(&mut importer, &HEAD_AND_LINES.replace("on = 'order_no'", "on = 'order_no', required = true"));
    receive_documents(&importer, &["<Id>1</Id><Lines/>", "<Id>2</Id><Lines><Line><Id>21</Id></Line></Lines>"]);
    importer.once(3);
    assert_reasons(&mut importer, &["is required"]);
    assert_eq!(importer.erp.lines("SELECT order_no FROM order_head"), ["2"]);
}

fn adjacent_groups_are_two_elements(kind: Kind) {
    let mut world = World::new(kind);
    world.map(
        "[{ path = 'Ref', content = [{ path = 'Id', column = 'order_no' }] },
          { path = 'Ref', content = [{ path = 'Id', column = 'total' }] }]",
    );
    world.erp.add_order_rows(1..=1);
    let message = world.run("preview order 1", 0).printed();
    assert!(message.contains("<Ref><Id>1</Id></Ref><Ref><Id>1.25</Id></Ref>"), "{message}");
}

fn a_self_referencing_table_keeps_its_keys_in_both_directions(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.sql(
        "CREATE TABLE part (id {int} PRIMARY KEY, order_no {int} REFERENCES order_head (order_no),
            parent_id {int} REFERENCES part (id))",
    );
    configure_import(
        &mut world,
        "table = 'order_head'\ncontent = [{ columns = 'order_no' }, { path = 'Part', table = 'part', content = [
          { columns = 'id' }, { path = 'Sub', table = 'part', content = [{ columns = 'id' }] }] }]",
    );
    let content = "<order_no>1</order_no><Part><id>5</id><Sub><id>6</id></Sub></Part>";
    receive_documents(&world, &[content]);
    world.once(0);
    assert_eq!(world.erp.lines("SELECT id, order_no, parent_id FROM part ORDER BY id"), ["5 1 NULL", "6 1 5"]);

    world.config += "[routes.out]\nfrom = { type = 'trigger_table', database = 'erp', table = 'trig', mapping = 'doc' }\n\
        to = 'out'\n[services.out]\ntype = 'directory'\npath = 'out'";
    world.erp.add_triggers(&[Trigger(1, 0, "order_head", "order_no", "1", 0)]);
    world.once(0);
    assert!(world.files()[0].ends_with(&format!(">{content}</Doc>")), "{:?}", world.files());
}

fn no_column_type_rounds_a_value(kind: Kind) {
    let mut world = World::new(kind);
    world
        .erp
        .sql("CREATE TABLE fee (id int PRIMARY KEY, a money, b real, c interval(0), d numeric(5,2)[], e \"char\")");
    configure_import(&mut world, "table = 'fee'");
    receive_documents(
        &world,
        &[
            "<id>1</id><a>1.005</a>",
            "<id>2</id><b>16777217</b>",
            "<id>3</id><c>00:00:01.5</c>",
            "<id>4</id><d>{1.005}</d>",
            "<id>5</id><e>ab</e>",
            "<id>6</id><a>1.50</a><b>0.1</b><c>00:00:01</c><d>{1.5}</d><e>a</e>",
        ],
    );
    world.once(3);
    assert_eq!(world.erp.lines("SELECT id FROM fee"), ["6"]);
    assert_reasons(&mut world, &["1.005", "16777217", "01.5", "1.005", "ab"]);
}

fn init_maps_no_partitions(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.sql(
        "CREATE TABLE booking (id int PRIMARY KEY, order_no bigint REFERENCES order_head) PARTITION BY RANGE (id);
        CREATE TABLE booking_low PARTITION OF booking FOR VALUES FROM (0) TO (10)",
    );
    world.run(&format!("--config new.toml init {} order_head", world.db.url), 0);
    let configuration = world.read("new.toml");
    assert!(configuration.contains("booking") && !configuration.contains("booking_low"), "{configuration}");
}
