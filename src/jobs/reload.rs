//! Reads an online task's corrected file into its center-cut, provided that what has taken effect is unchanged.

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::feed::{Cutting, Position};
use super::input_file::InputFile;
use super::task::Plan;
use super::writers::LedgerSettings;
use super::{Context, Items, Setup};
use crate::store::ReloadConflict;
use crate::{Error, Result};

/// Returns the number of items in the file.
pub(super) async fn reload_file(
    plan: &Plan,
    online: &LedgerSettings,
    file: &InputFile,
    context: &Context,
    setup: &Setup<'_>,
) -> Result<i64> {
    let execution = online.execution(context)?;
    let ledger = online.build(setup).await?;
    let Some(mut reload) = setup.store.begin_reload(execution.clone()).await? else {
        return Err(file.build_change_error(&format!("center-cut {execution} is under way with the old content")));
    };
    let refuse = |ReloadConflict { seq }| {
        file.build_change_error(&format!(
            "item {} differs from the record that center-cut {execution} has sent",
            seq + 1
        ))
    };
    let ahead = Some((plan.sink.clone(), context.clone()));
    let cutting = Cutting { most_items: None, usual_items: plan.sink.usual_chunk(), anywhere: false, ahead };
    let (sender, mut chunks) = mpsc::channel(1);
    let items = Items::new(Position::default(), cutting, sender);
    let reader = AbortOnDropHandle::new(tokio::spawn(plan.input.clone().read(context.clone(), items)));
    let mut item_count = 0;
    while let Some(chunk) = reload.transaction.alongside(async { Ok(chunks.recv().await) }).await? {
        item_count += chunk.len() as i64;
        if let Some((line, reason)) = chunk.iter().find_map(|item| Some((item.line, item.fault.as_ref()?))) {
            return Err(file.build_change_error(&format!("line {line} cannot be read: {reason}")));
        }
        let records = chunk.iter().map(|item| ledger.build_record(item)).collect::<Result<_>>()?;
        if let Some(conflict) = reload.add(records).await? {
            return Err(refuse(conflict));
        }
    }
    reader.await.map_err(Error::other)??;
    match reload.commit().await? {
        Some(conflict) => Err(refuse(conflict)),
        None => Ok(item_count),
    }
}
