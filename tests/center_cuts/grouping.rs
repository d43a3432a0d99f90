//! A group has the outcomes that its records would have had one transaction at a time.

use crate::rig::{Bank, Dice, Kind, Needs, Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE; random_withdrawals_end_as_they_would_one_by_one, a_group_passes_a_failure_only_with_other_keys);
    tests!(suite, Needs { kinds: &[Kind::Sqlite, Kind::Postgres], variable: None }; a_later_record_never_mends_a_deferred_constraint);
    tests!(suite, Needs::SQLITE; two_statements_in_one_service_fail_together);
    tests!(suite, Needs::POSTGRES; a_function_runs_once_for_a_record_however_many_rows_it_returns, overlapping_groups_on_hot_accounts_post_each_record_once);
}

/// The statuses of seeded records, and what `state` reads afterwards: grouped, and one by one.
fn both_ways(
    kind: Kind,
    seed: u64,
    schema: &str,
    sql: &str,
    state: &str,
    record: fn(&mut Dice) -> String,
) -> Vec<String> {
    let [grouped, singly] = [true, false].map(|grouped| {
        let (mut bank, mut dice) = (Bank::new(kind), Dice(seed));
        bank.erp.sql(schema);
        bank.use_sql(sql);
        bank.set("center_cuts.PAY", "concurrency = 1");
        bank.set("services.post", &format!("grouped = {grouped}"));
        bank.add_records("1", (0..250).map(|_| record(&mut dice)));
        bank.cc_run("", 3);
        [vec![bank.record_statuses()], bank.erp.lines(state)].concat()
    });
    assert_eq!(grouped, singly, "seed {seed}");
    grouped
}

fn random_withdrawals_end_as_they_would_one_by_one(kind: Kind) {
    let schema = "CREATE TABLE account (id {int} PRIMARY KEY, balance {int} CHECK (balance >= 0));
        INSERT INTO account VALUES (0, 0); INSERT INTO account VALUES (1, 5); INSERT INTO account VALUES (2, 40)";
    let sql = "UPDATE account SET balance = balance + :amount WHERE id = :account";
    let record = |dice: &mut Dice| format!(r#"{{"account": {}, "amount": {}}}"#, dice.below(3), dice.below(21) - 11);
    for seed in 1..=2 {
        assert!(
            both_ways(kind, seed, schema, sql, "SELECT balance FROM account ORDER BY id", record)[0]
                .contains("15 15 15 15 16")
        );
    }
}

fn two_statements_in_one_service_fail_together(kind: Kind) {
    let schema =
        "CREATE TABLE account (id {int}, balance {int} CHECK (balance >= 0)); INSERT INTO account VALUES (0, 0)";
    let sql = "INSERT INTO account VALUES (:n, 0); UPDATE account SET balance = balance + :amount WHERE id = 0 -- last";
    let record = |dice: &mut Dice| {
        format!(r#"{{"n": {}, "amount": {}}}"#, 1 + dice.below(999), if dice.below(60) == 0 { -999 } else { 1 })
    };
    let outcome = both_ways(kind, 1, schema, sql, "SELECT COUNT(*) - 1 - SUM(balance) FROM account", record);
    assert_eq!(outcome[1], "0");
}

/// Each record adds a node under some parent, which a later record may be the one to add.
fn a_later_record_never_mends_a_deferred_constraint(kind: Kind) {
    let schema = "CREATE TABLE node (id {int} PRIMARY KEY, parent {int} REFERENCES node DEFERRABLE INITIALLY DEFERRED)";
    let sql = "INSERT INTO node VALUES (:id, :parent) ON CONFLICT DO NOTHING";
    let record = |dice: &mut Dice| {
        let id = dice.below(120);
        format!(r#"{{"id": {id}, "parent": {}}}"#, if dice.below(5) == 0 { dice.below(120) } else { id })
    };
    for seed in 1..=3 {
        both_ways(kind, seed, schema, sql, "SELECT id, parent FROM node ORDER BY id", record);
    }
}

fn overlapping_groups_on_hot_accounts_post_each_record_once(kind: Kind) {
    let (mut bank, mut dice) = (Bank::new(kind), Dice(7));
    bank.erp.sql("CREATE TABLE account AS SELECT generate_series(0, 49) id, 0 postings");
    bank.use_sql("WITH a AS (UPDATE account SET postings = postings + 1 WHERE id = :account) INSERT INTO posting VALUES (:id) RETURNING id");
    bank.add_postings((0..1000).map(|_| dice.below(50)));
    bank.cc_run("", 0);
    bank.assert_each_posted_once(1000);
    assert_eq!(bank.erp.lines("SELECT SUM(postings) FROM account"), ["1000"]);
}

fn a_function_runs_once_for_a_record_however_many_rows_it_returns(kind: Kind) {
    let mut bank = Bank::new(kind);
    bank.erp.sql(
        "CREATE FUNCTION post(n int) RETURNS SETOF int LANGUAGE sql
        AS 'WITH p AS (INSERT INTO posting VALUES (n)) SELECT generate_series(1, n % 20 - 17)'",
    );
    bank.use_sql("SELECT post(:id)");
    bank.add_postings(0..200);
    bank.cc_run("", 0);
    bank.assert_each_posted_once(200);
}

fn a_group_passes_a_failure_only_with_other_keys(kind: Kind) {
    let (mut bank, mut dice) = (Bank::new(kind), Dice(3));
    bank.use_sql("INSERT INTO posting (id, account) VALUES (:id, :sign)");
    bank.set("services.post", "key = 'account'");
    let records =
        Vec::from_iter((0..1500).map(|id| (id, dice.below(300), if id > 300 && dice.below(20) == 0 { -1 } else { 1 })));
    bank.add_records(
        "1",
        records.iter().map(|(id, account, sign)| format!(r#"{{"id": {id}, "account": {account}, "sign": {sign}}}"#)),
    );
    bank.cc_run("", 3);
    let mut stopped = std::collections::HashSet::new();
    let status = |&(_, account, sign): &(i64, i64, i64)| match stopped.contains(&account) {
        true => "0",
        false if sign < 0 && stopped.insert(account) => "16",
        false => "15",
    };
    let expected = Vec::from_iter(records.iter().map(status));
    assert_eq!(bank.record_statuses(), expected.join(" "));
    bank.assert_each_posted_once(expected.iter().filter(|status| **status == "15").count());
}
