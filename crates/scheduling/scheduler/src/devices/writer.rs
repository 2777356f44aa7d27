//! Writes to claims, and finds out what became of a write whose reply was lost.
//!
//! The engine frees a pod's devices when it gets the receipt, except for those that the receipt's claims hold. So a
//! receipt is given only once no write can land any more.

mod conditions;
mod extended;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use backon::Retryable;
use client::{Client, Error, ErrorKind, Patch, Path};
use devices::{ClaimPatch, ClaimWrite, Deallocation, Receipt, ResourceClaim, Writes};
use metrics::LogLimiter;
use model::{Meta, Pod, Uid};
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::pods::{BACKOFF, pause};
use crate::volumes::is_worth_repeating;

/// How often one patch is sent while the server fails in a way that may pass.
const MAX_SENDS: u32 = 3;
/// How many versions of a claim one pod's write goes through before it gives up.
const MAX_VERSIONS: usize = 16;

/// A claim's latest version, or `None` if it is gone.
type Latest = Option<Arc<ResourceClaim>>;

#[derive(Clone)]
pub(crate) struct ClaimWriter {
    client: Client,
    /// Pods that share a claim write in turn, since all but one of simultaneous writes would conflict.
    turns: Arc<Mutex<HashMap<Uid, Weak<tokio::sync::Mutex<()>>>>>,
    trouble: CancellationToken,
}

impl ClaimWriter {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, turns: Arc::default(), trouble: CancellationToken::new() }
    }

    /// A writer that cancels `trouble` when it has to wait, be it after a failure or for another pod's turn.
    pub(crate) fn reporting_to(&self, trouble: CancellationToken) -> Self {
        Self { trouble, ..self.clone() }
    }

    /// Allocates the pod's claims, reserves them for it and awaits their binding conditions, or else leaves none
    /// reserved. `waiting` is called if there are conditions to await. The future must run to its end, and the engine
    /// must get the receipt either way.
    pub(crate) async fn reserve(&self, writes: &Writes, waiting: impl FnOnce()) -> (Receipt, Result<(), String>) {
        if !writes.begin() {
            return (writes.receipt(Vec::new()), Err("the reservation of devices was called off".into()));
        }
        let (mut seen, mut timed_out) = (Vec::new(), None);
        let mut result = self.write_claims(writes, &mut seen).await;
        if result.is_ok() && seen.iter().any(|claim| claim.delays_binding()) {
            waiting();
            self.trouble.cancel();
            result = conditions::wait(writes, &seen, self.client.now(), &mut timed_out).await;
        }
        if result.is_err() {
            self.unreserve(writes).await;
        }
        let mut receipt = writes.receipt(seen);
        receipt.timed_out = timed_out;
        (receipt, result.map_err(|error| format!("running PreBind plugin \"DynamicResources\": {error}")))
    }

    /// `seen` gets the newest version of each claim that may have been written.
    async fn write_claims(&self, writes: &Writes, seen: &mut Vec<Arc<ResourceClaim>>) -> Result<(), String> {
        for write in &writes.claims {
            let claim = match &write.new {
                Some(new) => self.create(writes, new).await?,
                None => write.claim.clone(),
            };
            let (started, mut latest) = (write.started(claim.clone(), self.client.now()), Some(claim));
            let result = self.reserve_claim(&writes.pod, &started, &mut latest).await;
            seen.extend(latest);
            result?;
            if let Some(new) = &write.new {
                self.record_in_pod(&writes.pod, new).await?;
            }
        }
        Ok(())
    }

    /// Takes a pod that could not be bound out of its claims' consumers. It must end before the pod's next attempt.
    pub(crate) async fn unreserve(&self, writes: &Writes) {
        // An entry that stays does no lasting harm: the next attempt uses it, or it goes when the pod does.
        if let Err(error) = self.try_unreserve(writes).await {
            tracing::warn!(pod = %writes.pod, "cannot give up a pod's reservation of its claims: {error}");
        }
    }

    /// Ends once the claim has changed, through this write or any other.
    pub(crate) async fn deallocate(&self, deallocation: &Deallocation) {
        let (claim, patch, logged) = (&deallocation.claim, deallocation.patch(), LogLimiter::default());
        let attempt = || async {
            match claim.extended_for().filter(|_| deallocation.is_leftover) {
                Some(pod) => {
                    let (namespace, name, uid) = (claim.meta.namespace.clone(), pod.name.clone(), pod.uid.clone());
                    self.delete(&Meta { namespace, name, uid, ..Meta::default() }, &claim.meta).await
                }
                None => self.write(claim, &patch).await.map(drop),
            }
        };
        let attempts = attempt.retry(BACKOFF).notify(|error, _| {
            if logged.allows(error.kind()) {
                tracing::warn!(claim = %claim.meta, "cannot deallocate a claim, and will keep trying: {error}");
            }
        });
        attempts.await.expect("the retries have no limit");
    }

    async fn reserve_claim(&self, pod: &Meta, write: &ClaimWrite, latest: &mut Latest) -> Result<(), String> {
        let claim = &write.claim.meta;
        let failed = |error: Error| format!("reserve claim {claim}: {}", error.message());
        let mut _turn = None;
        if write.allocation.is_none() {
            // A lagging watch can show a reservation that is gone, so "nothing to write" needs a live read.
            _turn = Some(self.take_turn(&claim.uid).await);
            *latest = self.read(claim).await.map_err(failed)?;
        }
        for _ in 0..MAX_VERSIONS {
            let patch = write.next_patch(pod, latest.as_deref()).map_err(|overtaken| overtaken.to_string())?;
            let Some((current, patch)) = latest.as_ref().zip(patch) else { return Ok(()) };
            *latest = self.write(current, &patch).await.map_err(failed)?;
        }
        Err(format!("reserve claim {claim}: it keeps changing"))
    }

    async fn try_unreserve(&self, writes: &Writes) -> client::Result<()> {
        let (created, existing): (Vec<_>, Vec<_>) = writes.claims.iter().partition(|write| write.new.is_some());
        for write in created {
            self.delete(&writes.pod, &write.claim.meta).await?;
        }
        match self.client.get(&Path::of::<Pod>().object(&writes.pod)).record::<Pod>().await {
            // Someone else has bound it, and it needs its claims.
            Ok(live) if live.record.meta.uid == writes.pod.uid && live.record.node_name.is_some() => return Ok(()),
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {}
        }
        for ClaimWrite { claim, .. } in existing {
            let _turn = self.take_turn(&claim.meta.uid).await;
            let mut latest = self.read(&claim.meta).await?;
            for _ in 0..MAX_VERSIONS {
                let Some(current) = latest else { break };
                let Some(patch) = ClaimWrite::undo_patch(&writes.pod, &current) else { break };
                latest = self.write(&current, &patch).await?;
            }
        }
        Ok(())
    }

    /// Patches one version of a claim, and returns a later one, whoever wrote it. An error means that the patch has not
    /// landed and never will.
    async fn write(&self, claim: &ResourceClaim, patch: &ClaimPatch) -> client::Result<Latest> {
        let (mut may_land_until, mut sends, mut failures) = (None, 0, 0u32);
        let logged = LogLimiter::default();
        loop {
            sends += 1;
            let error = match self.send(&claim.meta, patch).await {
                Ok(written) => return Ok(Some(written)),
                Err(error) => error,
            };
            if error.may_have_happened() {
                may_land_until = Some(Instant::now() + self.client.gate().write_timeout());
            }
            let repeat = sends < MAX_SENDS && is_worth_repeating(&error);
            let maybe_outdated = matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Invalid | ErrorKind::NotFound);
            if may_land_until.is_none() && !maybe_outdated && !repeat {
                return Err(error);
            }
            // A repeat that lands ends the doubt at once, so none is spent until a read shows that the server is back.
            loop {
                let too_late_to_land = may_land_until.is_none_or(|until| Instant::now() > until);
                let is_unchanged = match self.read(&claim.meta).await {
                    Ok(latest) if latest.as_deref() != Some(claim) => return Ok(latest),
                    Ok(_) if too_late_to_land && !repeat => return Err(error),
                    Ok(_) => true,
                    Err(unread) if may_land_until.is_none() => return Err(unread),
                    Err(unread) => {
                        if logged.allows(unread.kind()) {
                            tracing::warn!(claim = %claim.meta, "cannot tell whether a claim was written: {unread}");
                        }
                        false
                    }
                };
                failures = failures.saturating_add(1);
                self.back_off(failures).await;
                if is_unchanged && repeat {
                    break;
                }
            }
        }
    }

    async fn back_off(&self, failures: u32) {
        self.trouble.cancel();
        sleep(pause(failures)).await;
    }

    async fn send(&self, claim: &Meta, patch: &ClaimPatch) -> client::Result<Arc<ResourceClaim>> {
        let path = Path::of::<ResourceClaim>().object(claim);
        let path = if patch.status { path.subresource("status") } else { path };
        let written = self.client.patch(&path, Patch::Json, &patch.operations).record();
        Ok(Arc::new(written.await?.record))
    }

    async fn read(&self, claim: &Meta) -> client::Result<Latest> {
        match self.client.get(&Path::of::<ResourceClaim>().object(claim)).record().await {
            Ok(live) => Ok(Some(Arc::new(live.record))),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn take_turn(&self, claim: &Uid) -> OwnedMutexGuard<()> {
        let turn = self.turn(claim);
        if let Ok(taken) = turn.clone().try_lock_owned() {
            return taken;
        }
        self.trouble.cancel();
        turn.lock_owned().await
    }

    fn turn(&self, claim: &Uid) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = client::lock(&self.turns);
        if turns.len() == turns.capacity() {
            turns.retain(|_, turn| turn.strong_count() > 0);
        }
        let turn = turns.get(claim).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(claim.clone(), Arc::downgrade(&turn));
        turn
    }
}
