//! Empties a namespace that is being deleted, and then lets it go.
//!
//! The rules are those of `pkg/controller/namespace/deletion/namespaced_resources_deleter.go`.

mod collection;
mod content;
mod discovery;
mod object;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, num::NonZeroUsize, pin::pin, sync::Arc, time::Duration};

use controller::{Context, Controller, ObjectKey, Queue, Requeue, Result, Store, SyncContext, Watch};
use model::{Meta, Namespace, Parts, Uid};
use tokio::time::{Instant, timeout};

use self::{content::Report, object::LiveNamespace};

/// Gives every API server time to see the deletion, and to refuse new content.
const ADMISSION_DELAY: Duration = Duration::from_secs(5);
/// A sync that takes this long is waiting for a slow API or webhook, and gives up its worker.
const SLOW_SYNC: Duration = Duration::from_secs(15);
const SHORTEST_RECHECK: Duration = Duration::from_secs(8);

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct NamespaceOptions {
    /// How many namespaces are emptied at once
    #[arg(long, value_name = "N", default_value = "10")]
    pub concurrent_namespace_syncs: NonZeroUsize,
    /// The longest wait between two checks of a namespace whose content has yet to go
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = model::parse_go_duration)]
    pub namespace_sync_period: Duration,
}

struct Namespaces {
    namespaces: Store<Namespace>,
    deletions: HashMap<Uid, Deletion>,
    longest_recheck: Duration,
}

struct Deletion {
    seen_at: Instant,
    /// Only others' finalizers are left.
    is_finished: bool,
}

type Cx = SyncContext<Namespaces>;

impl NamespaceOptions {
    pub fn start(&self, context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        let longest_recheck = self.namespace_sync_period.max(SHORTEST_RECHECK);
        controller::start(context, self.concurrent_namespace_syncs.get(), move |watches| {
            let namespaces = watches.add(Watch::new(Parts::NONE).on_change(Namespaces::namespace_changed));
            Namespaces { namespaces, deletions: HashMap::new(), longest_recheck }
        })
    }
}

impl Controller for Namespaces {
    type Key = ObjectKey;

    const NAME: &'static str = "namespace";
    const QUEUE: &'static str = "namespace";
    const BACKOFF: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(60)];

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.namespaces.all().iter().filter(|it| it.meta.deleting).for_each(|it| queue.add(&it.meta));
    }

    async fn sync(cx: &Cx, key: &ObjectKey) -> Result<Requeue> {
        let Some((namespace, age)) = cx.state(|state| state.unfinished(key)) else { return Ok(Requeue::OnChange) };
        if age < ADMISSION_DELAY {
            return Ok(Requeue::After(ADMISSION_DELAY - age));
        }
        if LiveNamespace::read(cx, &namespace).await?.is_none_or(|live| live.finalizers().is_empty()) {
            return Ok(Requeue::OnChange);
        }
        if cx.is_shadow() {
            // No watch shows what the real controller does to the content.
            cx.update(|_, queue| queue.add_after(key.clone(), ADMISSION_DELAY));
        }

        let mut deleting = pin!(content::delete(cx, &namespace));
        let report = match timeout(SLOW_SYNC, &mut deleting).await {
            Ok(report) => report,
            Err(_) => {
                cx.release_worker();
                deleting.await
            }
        };

        let Some(live) = LiveNamespace::read(cx, &namespace).await? else { return Ok(Requeue::OnChange) };
        live.conclude(cx, &report).await?;
        if report.proves_empty() {
            cx.state(|state| state.deletions.get_mut(&namespace.uid).map(|it| it.is_finished = true));
            Ok(Requeue::OnChange)
        } else if report.remaining.is_empty() || cx.is_shadow() {
            Ok(Requeue::WithBackoff)
        } else {
            cx.release_worker();
            let patience = cx.state(|state| state.patience(&report, age));
            report.wait_for_progress(cx, patience).await;
            Ok(Requeue::After(Duration::ZERO))
        }
    }
}

impl Namespaces {
    fn namespace_changed(
        &mut self,
        queue: &mut Queue<ObjectKey>,
        old: Option<&Arc<Namespace>>,
        new: Option<&Arc<Namespace>>,
    ) {
        match (old, new) {
            (Some(old), None) => {
                self.deletions.remove(&old.meta.uid);
                queue.abort(&(&old.meta).into());
                queue.forget(&old.meta);
            }
            (_, Some(new)) if new.meta.deleting && !self.deletions.contains_key(&new.meta.uid) => {
                self.deletions.insert(new.meta.uid.clone(), Deletion { seen_at: Instant::now(), is_finished: false });
                queue.add(&new.meta);
            }
            _ => {}
        }
    }

    /// The namespace, if it has yet to be emptied, and how long its deletion has been known.
    fn unfinished(&self, key: &ObjectKey) -> Option<(Meta, Duration)> {
        let namespace = self.namespaces.get("", &key.name)?;
        let deletion = self.deletions.get(&namespace.meta.uid).filter(|it| !it.is_finished)?;
        Some((namespace.meta.clone(), deletion.seen_at.elapsed()))
    }

    /// How long conditions may go without a refresh. A namespace that is stuck costs ever less.
    fn patience(&self, report: &Report, age: Duration) -> Duration {
        let patience = age.clamp(SHORTEST_RECHECK, self.longest_recheck);
        if report.has_failures() { patience.min(Self::BACKOFF[1]) } else { patience }
    }
}
