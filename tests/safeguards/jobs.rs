//! Stale and repeated input, dates, schedules, and what spreadsheets do to files.

use crate::rig::{Bank, Kind, Needs, Suite, World, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE; an_online_task_never_posts_stale_input, a_completed_file_needs_fresh);
    tests!(suite, Needs::SQLITE;
        a_date_is_the_same_in_paths_and_parameters,
        a_schedule_leaves_a_stopped_job_alone,
        a_question_mark_in_cron_is_an_asterisk,
        spreadsheet_damage_is_refused_by_line,
        a_final_ctrl_z_is_dropped,
        csv_output_escapes_formulas,
    );
}

fn create_loader(kind: Kind) -> Bank {
    let mut bank = Bank::new(kind);
    bank.config += "[[jobs.j.tasks]]\nread = { type = 'csv', path = 'in.csv' }\nonline = { center_cut = 'PAY', amount = 'amount' }\n";
    bank
}

fn write_postings(world: &World, rows: &str) {
    world.write("in.csv", format!("id,account,amount\n{rows}"));
}

fn list_postings(world: &mut World) -> Vec<String> {
    world.erp.lines("SELECT id, account FROM posting ORDER BY id")
}

fn an_online_task_never_posts_stale_input(kind: Kind) {
    let mut bank = create_loader(kind);
    write_postings(&bank, "1,1,5\n2,-2,6\n");
    bank.run("job run j", 3);

    write_postings(&bank, "8,8,5\n9,9,6\n");
    let mut refused = bank.spawn("job run j");
    assert!(!refused.wait().success());
    assert!((refused.printed() + &refused.log()).contains("--fresh"));
    assert_eq!(list_postings(&mut bank), ["1 1"]);

    write_postings(&bank, "1,1,5\n2,2,7\n");
    bank.run("job run j", 0);
    assert_eq!(list_postings(&mut bank), ["1 1", "2 2"]);
    bank.assert_ledger_adds_up();
}

fn a_completed_file_needs_fresh(kind: Kind) {
    let mut bank = create_loader(kind);
    write_postings(&bank, "1,1,5\n");
    bank.run("job run j", 0);
    let mut refused = bank.spawn("job run j");
    assert!(!refused.wait().success());
    assert!((refused.printed() + &refused.log()).contains("--fresh"));
    assert_eq!(bank.erp.count("posting"), 1);

    write_postings(&bank, "2,1,5\n");
    bank.run("job run j", 0);
    bank.run("job run j --fresh", 0);
    assert_eq!(list_postings(&mut bank), ["1 1", "2 1", "2 1"]);
}

fn a_date_is_the_same_in_paths_and_parameters(kind: Kind) {
    // At any time, at least one of these zones has another date than the machine's.
    for time_zone in ["Pacific/Kiritimati", "Etc/GMT+12"] {
        let mut world = World::new(kind);
        world.configure(&format!(
            "[[jobs.j.tasks]]\nread = {{ type = 'query', sql = 'SELECT :day AS day' }}\n\
             write = {{ type = 'csv', path = 'out/{{date}}.csv' }}\n\
             [schedules.s]\njob = 'j'\ncron = '* * * * *'\ntime_zone = '{time_zone}'\nparameters = {{ day = '{{date}}' }}"
        ));
        let node = world.spawn("serve");
        wait_until("the schedule has a timer", || world.ledger.count("RG_TIMER") > 0);
        node.stop();
        world.ledger.sql("UPDATE RG_TIMER SET DUE_AT = DUE_AT - 60000");
        let _node = world.spawn("serve");
        wait_until("the file is written", || !world.files().is_empty());
        let content = world.files().remove(0);
        let day = content.lines().nth(1).unwrap();
        assert!(world.path(format!("out/{day}.csv")).exists(), "{time_zone}: {day}");
    }
}

fn a_schedule_leaves_a_stopped_job_alone(kind: Kind) {
    let mut bank = create_loader(kind);
    bank.set("center_cuts.PAY", "rate = 5");
    bank.config += "[schedules.s]\njob = 'j'\nevery = '100ms'";
    write_postings(&bank, &"1,1,5\n".repeat(500));
    let _node = bank.spawn("serve");
    wait_until("it posts", || bank.erp.count("posting") > 0);
    bank.run("job stop j", 0);
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert_eq!(bank.ledger.lines("SELECT STATUS FROM PO_JOB_STATUS"), ["21"]);
}

fn a_question_mark_in_cron_is_an_asterisk(kind: Kind) {
    let mut bank = create_loader(kind);
    for (index, weekday) in ["MON", "THU"].into_iter().enumerate() {
        bank.config += &format!("[schedules.s{index}]\njob = 'j'\ncron = '0 9 ? * {weekday}'\ntime_zone = 'UTC'\n");
    }
    let _node = bank.spawn("serve");
    let due_weekdays =
        "SELECT strftime('%w', DUE_AT / 1000, 'unixepoch') FROM RG_TIMER WHERE DUE_AT % 86400000 = 32400000 ORDER BY 1";
    wait_until("both have a timer", || bank.ledger.lines(due_weekdays).len() == 2);
    assert_eq!(bank.ledger.lines(due_weekdays), ["1", "4"]);
}

fn spreadsheet_damage_is_refused_by_line(kind: Kind) {
    let mut bank = Bank::new(kind);
    bank.config +=
        "[[jobs.j.tasks]]\nread = { type = 'csv', path = 'in.csv' }\nwrite = { type = 'table', table = 'posting' }";
    for rows in ["1,1,5\n2,1,6\nTotal,,11\n", "1,1,5\n2,1,6\n,,11\n", "1,1,5\n2,1,6\n3,1.23457E+11,1\n"] {
        write_postings(&bank, rows);
        bank.run("cc load PAY 1 in.csv --amount amount", 1).logs("in.csv:4");
        assert!(bank.run("job run j --fresh", 3).printed().contains("in.csv:4"), "{rows}");
    }
    assert_eq!(bank.ledger.count("PO_CC_DATA"), 0);
}

fn a_final_ctrl_z_is_dropped(kind: Kind) {
    let mut bank = Bank::new(kind);
    for (exe_id, content) in [("1", "name\nAda\u{1A}"), ("2", "name\r\nAda\r\n\u{1A}")] {
        bank.write("in.csv", content);
        bank.run(&format!("cc load PAY {exe_id} in.csv"), 0);
    }
    assert_eq!(bank.ledger.lines("SELECT DATA1 FROM PO_CC_DATA"), [r#"{"name":"Ada"}"#; 2]);
}

fn csv_output_escapes_formulas(kind: Kind) {
    let mut world = World::new(kind);
    world
        .erp
        .sql("INSERT INTO order_line (line_id, item) VALUES (1, '=1+1'), (2, '@SUM(A1)'), (3, '-5'), (4, '+46 8 12')");
    world.configure(
        "[[jobs.j.tasks]]\nread = { type = 'query', sql = 'SELECT item FROM order_line ORDER BY line_id' }\n\
         write = { type = 'csv', path = 'out.csv', overwrite = true }",
    );
    world.run("job run j", 0);
    assert_eq!(Vec::from_iter(world.read("out.csv").lines()), ["item", "'=1+1", "'@SUM(A1)", "-5", "+46 8 12"]);
    world.edit("overwrite", "formulas = 'keep', overwrite");
    world.run("job run j", 0);
    assert_eq!(world.read("out.csv").lines().nth(1), Some("=1+1"));
}
