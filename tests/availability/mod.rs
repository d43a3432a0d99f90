//! Promises 15 and 16: the ERP comes first, and nothing stalls in silence.

mod bounds;
mod brokers;
mod connections;
mod fairness;
mod isolation;
mod visibility;

use crate::rig::{Api, Suite, request};

pub fn register(suite: &mut Suite) {
    bounds::register(suite);
    brokers::register(suite);
    connections::register(suite);
    fairness::register(suite);
    isolation::register(suite);
    visibility::register(suite);
}

fn get_health(api: &Api) -> u16 {
    request("GET", &format!("{}/health", api.url), &[], "").0
}

/// The configuration of a further route from `trig`, with a mapping of `table`.
fn format_route(table: &str) -> String {
    format!(
        "\n[mappings.{table}]\nelement = 'Item'\ntable = '{table}'\ncontent = [{{ columns = ['id', 'name'] }}]\n\
         [routes.{table}]\nto = 'warehouse'\nmax_backoff = '200ms'\n\
         from = {{ type = 'trigger_table', database = 'erp', table = 'trig', mapping = '{table}', every = '100ms' }}\n"
    )
}
