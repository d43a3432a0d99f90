//! Turning a family's rows from 1 to 3 when its record fails, and back; or to 0, to be read again. Never touches a 0 or -1.

use std::collections::{HashMap, HashSet};

use rowgate_adapters::database::Access;
use rowgate_adapters::{ErrorKind, Value};

use crate::Result;
use crate::sql::{Database, Session};

use crate::trigger_table::{Family, TriggerStatus, TriggerTable};

/// Gives each family its status, and returns the positions of those that have it now. One that the ERP has locked waits.
pub(super) async fn turn_all(
    database: &Database,
    table: &TriggerTable,
    wanted: &[(&str, TriggerStatus)],
) -> Result<Vec<usize>> {
    let (mut batches, mut shown) = (vec![(0, wanted)], Vec::new());
    while let Some((first, batch)) = batches.pop() {
        let mut transaction = database.begin(Access::NoWait).await?;
        match turn(&mut transaction, table, batch).await {
            Ok(turned) => {
                transaction.commit("reflection").await?;
                shown.extend(turned.into_iter().map(|i| first + i));
            }
            Err(error) if matches!(error.kind(), Some(ErrorKind::Busy | ErrorKind::Rejected)) => {
                transaction.rollback().await;
                match batch.split_at(batch.len() / 2) {
                    ([], _) => tracing::debug!(%error, "a family's status has to wait"),
                    (one, other) => batches.extend([(first, one), (first + one.len(), other)]),
                }
            }
            Err(error) => return Err(error),
        }
    }
    Ok(shown)
}

async fn turn(transaction: &mut Session, table: &TriggerTable, wanted: &[(&str, TriggerStatus)]) -> Result<Vec<usize>> {
    const TAKEN: &[TriggerStatus] = &[TriggerStatus::Read, TriggerStatus::Error];
    let taken = |family: &Family| family.rows_at(TAKEN).map(|(_, rowkey)| rowkey.clone()).collect::<Vec<_>>();
    let ids: Vec<_> = wanted.iter().map(|(id, _)| *id).collect();
    let rowkeys: Vec<_> = table.find_families(transaction, &ids).await?.iter().flatten().flat_map(taken).collect();
    let locked: HashSet<&Value> = table.lock(transaction, &rowkeys).await?.into_iter().map(|i| &rowkeys[i]).collect();

    // Read again under the lock: the ERP may have re-armed a row in between.
    let (mut marks, mut turned) = (Vec::new(), Vec::new());
    let families = table.find_families(transaction, &ids).await?;
    // Two ids can name one family. The later one counts.
    let latest: HashMap<&Value, usize> =
        families.iter().enumerate().filter_map(|(i, family)| Some((&family.as_ref()?.root().rowkey, i))).collect();
    for (i, (&(_, status), family)) in wanted.iter().zip(&families).enumerate() {
        if family.as_ref().is_some_and(|family| latest[&family.root().rowkey] != i) {
            turned.push(i);
            continue;
        }
        let rows: Vec<_> =
            family.iter().flat_map(|family| family.rows_at(TAKEN)).filter(|(mark, _)| mark.status != status).collect();
        // A family that is gone needs no verdict, and cannot be read again.
        if (family.is_some() || status != TriggerStatus::New) && rows.iter().all(|(_, rowkey)| locked.contains(rowkey))
        {
            marks.extend(rows.into_iter().map(|(mark, rowkey)| (mark.turned(status), rowkey.clone())));
            turned.push(i);
        }
    }
    table.mark(transaction, marks).await?;
    Ok(turned)
}
