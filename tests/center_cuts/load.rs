//! `cc load`, and the samples that use it.

use std::path::Path;

use crate::rig::{Bank, Kind, Needs, Process, Session, Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE; csv_json_lines_and_a_query_load_alike, a_load_is_all_or_nothing);
    tests!(suite, Needs::SQLITE; the_samples_run);
}

fn csv_json_lines_and_a_query_load_alike(kind: Kind) {
    let mut bank = Bank::new(kind);
    let long = "주".repeat(9000);
    let csv = b"Postings for \xC5sa\r\nID;Account;Amount\r\n1;7;12.50\r\n\r\n2;8;-0.05\r\n";
    std::fs::write(bank.path("in.CSV"), csv).unwrap();
    let lines = format!(
        "{{\"id\": 3, \"account\": 7, \"amount\": 12.50}}\n\n{{\"note\": \"{long}\", \"id\": 4, \"account\": 8, \"amount\": -0.05}}"
    );
    std::fs::write(bank.path("in.jsonl"), lines).unwrap();
    let sources = [
        "in.CSV --encoding windows-1252 --skip-lines 1",
        "in.jsonl",
        "--query SELECT~id+4~id,account,amount~FROM~posting~WHERE~id<3",
    ];
    for (exe_id, source) in sources.into_iter().enumerate() {
        bank.run(&format!("cc load PAY {exe_id} {source} --amount amount --expect-count 2 --expect-amount 12.45"), 0);
        bank.run(&format!("cc run PAY {exe_id}"), 0);
    }
    bank.assert_each_posted_once(6);
    assert_eq!(
        bank.erp.lines("SELECT account, COUNT(*) FROM posting GROUP BY account ORDER BY account"),
        ["7 3", "8 3"]
    );
    assert_eq!(bank.run("cc status --json", 0).json().as_array().unwrap().len(), 3);
}

fn a_load_is_all_or_nothing(kind: Kind) {
    let mut bank = Bank::new(kind);
    let good = format!("id,amount\n{}", "1,0.10\n".repeat(2500));
    for (ending, flags, cause) in [
        ("", "--expect-count 2501", "expected 2501 records, and found 2500"),
        ("", "--expect-amount 250.01", "expected an amount of 250.01, and found 250"),
        ("2,\"1,50\"\n", "", "in.csv:2502: field `amount`: \"1,50\" is not a number"),
        ("2,0.00001\n", "", "in.csv:2502: field `amount`: 0.00001 would be rounded"),
        ("2,\"1\n3,1\n", "", "in.csv:2502: a quote is never closed"),
    ] {
        std::fs::write(bank.path("in.csv"), format!("{good}{ending}")).unwrap();
        bank.run(&format!("cc load PAY 1 in.csv --amount amount {flags}"), 1).logs(cause);
        assert_eq!(["PO_CC_DATA", "PO_CC_SUMR"].map(|table| bank.ledger.count(table)), [0, 0]);
    }
    std::fs::write(bank.path("in.csv"), "id,amount\n").unwrap();
    bank.run("cc load PAY 1 in.csv", 1).logs("there are no records");
    std::fs::write(bank.path("in.csv"), good).unwrap();
    bank.run("cc load PAY 1 in.csv", 0);
    bank.run("cc load PAY 1 in.csv", 1).logs("exists already");
}

fn the_samples_run(kind: Kind) {
    let (samples, rowgate) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("samples"), Path::new(env!("CARGO_BIN_EXE_rowgate")));
    let library = rowgate.with_file_name("examples").join("library");
    for (sample, program, said) in [("interest", rowgate, "FOREIGN KEY"), ("library", &library, "no such account")] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::copy(samples.join(sample).join("rowgate.toml"), folder.path().join("rowgate.toml")).unwrap();
        std::fs::copy(samples.join("interest/postings.csv"), folder.path().join("postings.csv")).unwrap();
        let mut bank = Session::open(kind, &format!("sqlite:{}", folder.path().join("bank.db").display()));
        bank.script(&std::fs::read_to_string(samples.join("interest/bank.sql")).unwrap());
        let run = |arguments, code| Process::spawn_program(program, folder.path(), arguments, &[]).exits(code);
        run("cc load INTEREST jan postings.csv --amount amount --expect-count 5 --expect-amount 45.58", 0);
        let ran = run("cc run INTEREST jan", 3);
        assert!(ran.printed().contains(said) && ran.log().contains("posted 30.58") == (sample == "library"));
        assert_eq!(bank.lines("SELECT amount FROM posting ORDER BY amount"), ["-3.00", "0.08", "12.50", "21.00"]);
    }
}
