//! Threads that each watch their own sockets, for calls that are many and short.
//!
//! In a runtime of several threads, an idle one is woken for every answer, only to pass it to the
//! busy one. That costs a fifth of an HTTP request.

use std::sync::{Mutex, PoisonError};

use tokio::runtime::{Builder, Handle, Runtime};

use crate::{Error, Result};

/// They last as long as the process, since kept connections end with the one that opened them.
static REACTORS: Mutex<(Vec<Runtime>, usize)> = Mutex::new((Vec::new(), 0));

/// They are dealt out in turn, and there is at most one for each core.
pub fn next_reactor() -> Result<Handle> {
    let (all, dealt) = &mut *REACTORS.lock().unwrap_or_else(PoisonError::into_inner);
    let turn = *dealt % std::thread::available_parallelism().map_or(1, usize::from);
    if turn >= all.len() {
        let built = Builder::new_multi_thread().worker_threads(1).thread_name("reactor").enable_all().build();
        all.push(built.map_err(Error::other)?);
    }
    *dealt += 1;
    Ok(all[turn.min(all.len() - 1)].handle().clone())
}
