//! Waits for the binding conditions of a pod's devices.

use std::sync::Arc;
use std::time::Duration;

use devices::{Awaited, ResourceClaim, Writes};
use jiff::Timestamp;
use tokio::time::{Instant, timeout};

/// The time limit runs from a claim's allocation, which may have been before a restart. The claim that reaches it is
/// put in `timed_out`.
pub(super) async fn wait(
    writes: &Writes,
    written: &[Arc<ResourceClaim>],
    now: Timestamp,
    timed_out: &mut Option<Arc<ResourceClaim>>,
) -> Result<(), String> {
    let (mut observed, start) = (writes.observe(), Instant::now());
    loop {
        let awaited = observed.borrow_and_update().awaited(&writes.pod.uid, written)?;
        let Some(Awaited { claim, since }) = awaited else { return Ok(()) };
        // A timestamp is rounded down to the second, and that second is not counted.
        let age = since.and_then(|since| u64::try_from(now.as_second().saturating_sub(since) - 1).ok());
        let waited = Duration::from_secs(age.unwrap_or_default()).saturating_add(start.elapsed());
        if timeout(writes.binding_timeout.saturating_sub(waited), observed.changed()).await.is_err() {
            return Err(format!("device binding timeout: claim={}", timed_out.insert(claim).meta.name));
        }
    }
}
