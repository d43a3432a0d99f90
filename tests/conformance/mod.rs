//! What every database adapter must do, through the seam alone.

mod planner;
mod procedures;
mod statements;
mod together;
mod transactions;
mod values;

use crate::rig::Suite;

pub fn register(suite: &mut Suite) {
    planner::register(suite);
    procedures::register(suite);
    statements::register(suite);
    together::register(suite);
    transactions::register(suite);
    values::register(suite);
}
