//! Center-cuts, through the real binary.

mod control;
mod grouping;
mod load;
mod nodes;
mod running;

use crate::rig::Suite;

pub fn register(suite: &mut Suite) {
    control::register(suite);
    grouping::register(suite);
    load::register(suite);
    nodes::register(suite);
    running::register(suite);
}
