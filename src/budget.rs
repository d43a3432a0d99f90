//! One limit on the bytes that all sources together have received and not yet stored.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const UNIT_BYTES: usize = 1024;

/// Clones share the budget.
#[derive(Clone)]
pub struct MemoryBudget {
    units: Arc<Semaphore>,
    unit_count: u32,
}

/// Dropping it returns its bytes.
pub struct Allotment {
    _permit: OwnedSemaphorePermit,
}

impl MemoryBudget {
    pub fn new(total_bytes: usize) -> Self {
        let unit_count = u32::try_from(total_bytes.div_ceil(UNIT_BYTES)).unwrap_or(u32::MAX).max(1);
        Self { units: Arc::new(Semaphore::new(unit_count as usize)), unit_count }
    }

    /// Waits in line for `byte_count` bytes. Nobody gets more than half the budget, so one slow upload stops no other.
    pub async fn reserve(&self, byte_count: usize) -> Allotment {
        let unit_count = byte_count.div_ceil(UNIT_BYTES).min(self.unit_count.div_ceil(2) as usize) as u32;
        let permit = self.units.clone().acquire_many_owned(unit_count).await;
        Allotment { _permit: permit.expect("the semaphore is never closed") }
    }
}
