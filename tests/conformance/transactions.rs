//! Transactions, locks, snapshots and time limits.

use std::time::Duration;

use rowgate_adapters::database::{Access, Locking, Lookup, Statement};
use rowgate_adapters::{ErrorKind, Fate, Result, Row};

use crate::rig::{Db, Kind, Needs, Session, Suite, row, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE;
        only_a_commit_makes_changes_last,
        a_commit_never_claims_work_that_an_error_undid,
        a_snapshot_sees_one_moment_or_says_that_it_cannot,
    );
    tests!(suite, Needs::A_SERVER;
        a_locked_row_is_never_waited_for_and_never_hidden_from_a_read,
        a_statement_past_its_time_limit_is_cancelled,
    );
}

fn accounts(db: &Db) -> Session {
    let mut session = db.session();
    session.sql("CREATE TABLE account (id {int} PRIMARY KEY, balance {int})");
    session.insert("account", &[row![1, 10], row![2, 20]]);
    session
}

fn balances(session: &mut Session, locking: Locking) -> Result<Vec<Row>> {
    let table = session.table("account");
    let (key, columns) = ([&table.columns[0]], [&table.columns[1]]);
    let lookup = Lookup { locking, ..Lookup::new(&table.name, &key, &columns) };
    let mut rows = session.run(Statement::Lookup(lookup), &[row![1], row![2]])?.rows;
    rows.sort_by_key(|row| row[1].int());
    Ok(rows)
}

fn only_a_commit_makes_changes_last(kind: Kind) {
    let db = Db::new(kind);
    let mut watcher = accounts(&db);
    let endings: [fn(Session); 3] = [|mut session| session.rollback(), drop, |mut session| session.commit()];
    for (amount, end) in [100, 1000, 1].into_iter().zip(endings) {
        let mut session = db.session();
        session.begin(Access::Write);
        session.sql(&format!("UPDATE account SET balance = balance + {amount}"));
        end(session);
    }
    assert_eq!(watcher.lines("SELECT balance FROM account ORDER BY id"), ["11", "21"]);
}

fn a_commit_never_claims_work_that_an_error_undid(kind: Kind) {
    let db = Db::new(kind);
    let mut session = accounts(&db);
    session.begin(Access::Write);
    session.sql("INSERT INTO account VALUES (3, 30)");
    let error = session.try_script("INSERT INTO account VALUES (1, 0)").unwrap_err();
    let committed = session.with(|connection| connection.commit()).is_ok();
    drop(session);
    assert_eq!(db.session().count("account") == 3, committed);
    assert!(committed || error.fate != Fate::Usable);
}

fn a_snapshot_sees_one_moment_or_says_that_it_cannot(kind: Kind) {
    let db = Db::new(kind);
    let (mut writer, mut reader) = (accounts(&db), db.session());
    reader.begin(Access::Snapshot);
    let before = balances(&mut reader, Locking::Read).unwrap();
    writer.sql("UPDATE account SET balance = 0");
    let has_snapshots = reader.with(|connection| async { connection.has_snapshots() });
    assert_eq!(balances(&mut reader, Locking::Read).unwrap() == before, has_snapshots);
    reader.rollback();
    assert_eq!(balances(&mut reader, Locking::Read).unwrap(), [row![0, 0], row![0, 1]]);
}

fn a_locked_row_is_never_waited_for_and_never_hidden_from_a_read(kind: Kind) {
    let db = Db::new(kind);
    let (mut erp, mut capture, mut reader) = (accounts(&db), db.session(), db.session());
    erp.begin(Access::Write);
    erp.sql("UPDATE account SET balance = 11 WHERE id = 1");

    capture.begin(Access::NoWait);
    let taken = balances(&mut capture, Locking::Take).map_err(|error| error.kind);
    assert!(taken == Ok(vec![row![20, 1]]) || taken == Err(ErrorKind::Busy), "{taken:?}");
    reader.begin(Access::Snapshot);
    assert_eq!(balances(&mut reader, Locking::Peek).unwrap().len(), 2);
    let read = balances(&mut reader, Locking::Read).map_err(|error| error.kind);
    assert!(read == Ok(vec![row![10, 0], row![20, 1]]) || read == Err(ErrorKind::Busy), "{read:?}");
}

fn a_statement_past_its_time_limit_is_cancelled(kind: Kind) {
    let db = Db::new(kind);
    let (mut holder, mut waiter) = (accounts(&db), Session::try_open(kind, &db.url, Duration::from_secs(1)).unwrap());
    holder.begin(Access::Write);
    holder.sql("UPDATE account SET balance = 11 WHERE id = 1");
    waiter.begin(Access::Write);
    waiter.sql("UPDATE account SET balance = 99 WHERE id = 2");
    assert_eq!(waiter.try_script("UPDATE account SET balance = 99 WHERE id = 1").unwrap_err().kind, ErrorKind::Timeout);
    drop(waiter);
    holder.commit();
    wait_until("the cancelled work has let go", || {
        holder.begin(Access::NoWait);
        let taken = balances(&mut holder, Locking::Take).ok();
        holder.rollback();
        taken == Some(vec![row![11, 0], row![20, 1]])
    });
}
