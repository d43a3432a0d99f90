//! The samples with jobs.

use std::path::Path;

use super::*;
use crate::rig::{Needs, Process, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::SQLITE; the_jobs_of_the_sample_run, a_job_in_rust_runs_from_code);
}

fn the_jobs_of_the_sample_run(_: Kind) {
    let (folder, mut bank) = World::sample("jobs", "bank.db", "bank.sql");
    let run = |arguments| Process::spawn(folder.path(), arguments, &[]);
    assert!(
        run("job run open_accounts file=accounts.csv")
            .exits(0)
            .printed()
            .contains("skipped accounts.csv:4: field `cents`")
    );
    run("job run day_end day=2027-01-04").exits(0);
    assert_eq!(
        std::fs::read_to_string(folder.path().join("out/balances-2027-01-04.csv")).unwrap(),
        "id,owner,cents\n1,Fjord & Field AB,121200\n2,Åre Snickeri,9999\n4,주식회사 한빛,505000\n"
    );
    let _serving = run("serve");
    wait_until("the resident job has run twice", || bank.count("snapshot WHERE number >= 100 AND cents = 636199") >= 2);
}

fn a_job_in_rust_runs_from_code(_: Kind) {
    let (folder, mut bank) = World::sample("library_job", "bank.db", "../jobs/bank.sql");
    let example = Path::new(env!("CARGO_BIN_EXE_rowgate")).with_file_name("examples/library_job");
    let printed = Process::spawn_program(&example, folder.path(), "", &[]).exits(0).printed();
    assert!(printed.starts_with("branch 1 opened 2\nbranch 2 opened 2\nDone, with 4 skipped\n"), "{printed}");
    assert!(
        printed.contains("branch 2, item 3: needs a second signature") && printed.contains("branch 2, item 4: CHECK"),
        "{printed}"
    );
    assert!(printed.ends_with("the next account is 5\n"), "{printed}");
    assert_eq!(bank.lines("SELECT SUM(cents), MAX(id) FROM account"), ["2400 4"]);
}
