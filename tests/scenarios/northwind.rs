//! Microsoft's Northwind sample, exported whole.

use std::path::Path;

use bigdecimal::BigDecimal;
use rowgate_adapters::{Row, Value};

use crate::rig::{Db, Kind, Needs, Session, Store, Suite, World, row, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE.and("ROWGATE_PUBLIC_DATA"); exports_with_the_store_inside, exports_with_the_store_outside);
}

fn exports_with_the_store_inside(kind: Kind) {
    export(World::with(kind, Store::Inside));
}

fn exports_with_the_store_outside(kind: Kind) {
    export(World::with(kind, Store::Outside));
}

/// The script suits only some databases, so it is loaded into SQLite and copied from there.
pub fn load(erp: &mut Session) {
    let path = Path::new(&std::env::var("ROWGATE_PUBLIC_DATA").unwrap()).join("northwind/northwind.sql");
    let script = std::fs::read_to_string(path).unwrap();
    if matches!(erp.kind, Kind::Sqlite | Kind::Postgres) {
        return erp.script(&script);
    }
    let db = Db::new(Kind::Sqlite);
    let mut source = db.session();
    source.script(&script);
    for name in ["customers", "orders", "order_details"] {
        let definition = source.lines(&format!("SELECT sql FROM sqlite_schema WHERE name = '{name}'")).remove(0);
        erp.script(&definition.replace("varchar", if erp.kind == Kind::Oracle { "NVARCHAR2" } else { "nvarchar" }));
        erp.insert(name, &source.try_query(&format!("SELECT * FROM {name}")).unwrap());
    }
}

fn export(mut world: World) {
    load(&mut world.erp);
    let head = |key: Row| row![key[0].clone(), Value::Null, "orders", "order_id", key[0].text().as_deref(), "O", 0];
    let line = |(rowkey, key): (i64, Row)| {
        let composite = format!("{},{}", key[0].int().unwrap(), key[1].int().unwrap());
        row![rowkey, key[0].clone(), "order_details", "order_id,product_id", composite, "O", 0]
    };
    let heads = world.erp.try_query("SELECT order_id FROM orders").unwrap().into_iter().map(head);
    let lines =
        (100_000..).zip(world.erp.try_query("SELECT order_id, product_id FROM order_details").unwrap()).map(line);
    world.erp.insert("trig", &heads.chain(lines).collect::<Vec<_>>());
    for (ours, theirs) in [("order_head", "orders"), ("order_line", "order_details"), ("total", "freight")] {
        world.edit(&format!("\"{ours}\""), &format!("\"{theirs}\""));
    }
    world.once(0);

    let messages = world.messages();
    let lines: Vec<_> = messages.iter().flat_map(|message| message.all("lines/line")).collect();
    let number = |text: &str| text.parse::<BigDecimal>().unwrap();
    let sum: BigDecimal =
        lines.iter().map(|line| number(line.text("unit_price")) * number(line.text("quantity"))).sum();
    assert_eq!((messages.len(), lines.len(), sum), (830, 2155, number("1354458.59")));
    assert_eq!(["order_id", "ship_name"].map(|name| messages[1].text(name)), ["10249", "Toms Spezialitäten"]);
    assert_eq!(world.erp.count("trig WHERE status <> 1"), 0);
    assert_eq!(world.status()["routes"][0]["totals"]["done"]["amount"], "64942.69");
}
