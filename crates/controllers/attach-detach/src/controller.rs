//! The controller as the driver sees it: its watches, their handlers, and what the planner's effects become.

use crate::key::Key;
use crate::metrics::{self, VolumeCounts};
use crate::planner::{Effect, Planner, Role};
use crate::state::{Object, State};
use crate::{Options, sync};
use controller::{
    Context, Controller, ForeignWrites, Queue, Requeue, Result, StockController, SyncContext, TwinWrites, Watch,
};
use jiff::Timestamp;
use model::Parts;
use std::time::Duration;
use tokio::time::Instant;

/// For each pool. It is well below the client's cap, so that one node cannot use up its driver's share.
const WORKERS: usize = 16;
/// How long after a change the volumes are counted.
const COUNT_DELAY: Duration = Duration::from_secs(10);
const LEASE: &str = "sternpost-attach-detach";

pub(crate) struct AttachDetach {
    pub(crate) state: State,
    pub(crate) twin: TwinWrites,
    /// For the events that a handler gives.
    context: Context,
    foreign: ForeignWrites,
    counts: VolumeCounts,
    is_count_due: bool,
}

/// Subscribes to the cluster, and returns the controller, which never ends.
pub fn start(
    context: &Context,
    options: &Options,
    lease_namespace: &str,
) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    if options.attach_detach_reconcile_sync_period.is_some() {
        tracing::warn!("--attach-detach-reconcile-sync-period has no effect: attachments are verified as they change");
    }
    let state = State::new(options.policy(context.write_timeout()), options.portworx_unregistered);
    let (context, lease_namespace) = (context.clone(), lease_namespace.to_owned());
    controller::start(&context.clone(), WORKERS, move |watches| {
        macro_rules! watch {
            ($($kind:ident: $parts:expr $(, if $filter:expr)?);*) => {$(
                watches.add(Watch::new($parts)$(.only($filter))?.on_change(|this: &mut AttachDetach, queue, old, new| {
                    this.observe(queue, old.cloned().map(Object::$kind), new.cloned().map(Object::$kind));
                }));
            )*};
        }
        watch!(Node: Parts::DEFAULT; Pod: Parts::VOLUMES, if model::Pod::may_have_storage; Claim: Parts::DEFAULT);
        watch!(Volume: Parts::DEFAULT; Driver: Parts::DEFAULT; CsiNode: Parts::DEFAULT; Attachment: Parts::DEFAULT);
        let twin = watches.twin_writes(&lease_namespace, LEASE, metrics::stopped());
        let foreign = watches.foreign(&metrics::FOREIGN_KINDS);
        AttachDetach { state, twin, context, foreign, counts: VolumeCounts::default(), is_count_due: false }
    })
}

impl Controller for AttachDetach {
    type Key = Key;

    const NAME: &'static str = "attach-detach";
    const QUEUE: &'static str = "attach_detach";
    const COMPONENT: &'static str = "attachdetach-controller";
    const STOCK_TWIN: Option<StockController> = Some(StockController {
        names: &["persistentvolume-attach-detach-controller", "attachdetach"],
        on_by_default: true,
        event_source: Self::COMPONENT,
    });
    const BACKOFF: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(122)];

    fn enqueue_all(&mut self, queue: &mut Queue<Key>) {
        let role = if self.context.is_shadow() { Role::Shadow } else { Role::Leader };
        self.state.take_over(role, Instant::now());
        self.apply_effects(queue);
        if role == Role::Leader {
            tracing::info!("Attach-detach has taken over the cluster's attachments");
            queue.add(Key::Metrics);
        }
    }

    fn stand_aside(&mut self) {
        self.state.planner.stand_by();
        self.counts.publish(std::iter::empty());
    }

    async fn sync(cx: &SyncContext<Self>, key: &Key) -> Result<Requeue> {
        match key {
            Key::Volume(key) => sync::volume(cx, key).await,
            Key::Node(name) => sync::node(cx, name).await,
            Key::Metrics => cx.state(|this| {
                this.is_count_due = false;
                this.counts.publish(this.state.planner.counts());
                Ok(Requeue::OnChange)
            }),
        }
    }
}

impl AttachDetach {
    fn observe(&mut self, queue: &mut Queue<Key>, old: Option<Object>, new: Option<Object>) {
        if let (None, Some(Object::Attachment(attachment))) = (&old, &new)
            && attachment.created_by_stock_controller
        {
            match self.state.planner.role() {
                Role::Leader => self.saw_twin(format_args!("created VolumeAttachment {}", attachment.meta.name)),
                _ => self.twin.saw_earlier(Timestamp::from_second(attachment.created).unwrap_or_default()),
            }
        }
        match (old, new) {
            (_, Some(new)) => self.state.changed(new, Instant::now()),
            (Some(old), None) => self.state.removed(old, Instant::now()),
            (None, None) => {}
        }
        self.apply_effects(queue);
    }

    /// Makes no more decisions, even before the driver has dropped the syncs.
    pub(crate) fn saw_twin(&mut self, write: impl std::fmt::Display) {
        // In the stock manager's place its Lease keeps it away, so this is a former leader's late write.
        if self.context.is_alone().is_none() {
            self.state.planner.stand_by();
            self.twin.saw(write);
        }
    }

    /// Changes the planner from a sync.
    pub(crate) fn plan<T>(cx: &SyncContext<Self>, change: impl FnOnce(&mut Planner) -> T) -> T {
        cx.update(|this, queue| {
            let outcome = change(&mut this.state.planner);
            this.apply_effects(queue);
            outcome
        })
    }

    pub(crate) fn apply_effects(&mut self, queue: &mut Queue<Key>) {
        let effects = self.state.take_effects();
        if !effects.is_empty() && !self.is_count_due && self.state.planner.role() == Role::Leader {
            self.is_count_due = true;
            queue.add_after(Key::Metrics, COUNT_DELAY);
        }
        #[cfg(test)]
        crate::tests::IS_EMPTY.set(self.state.is_empty());
        for effect in effects {
            match effect {
                Effect::Enqueue(key) => queue.add(key),
                Effect::Event(pod, event) => self.context.recorder().core(Self::COMPONENT, event.about(pod)),
                Effect::ForeignWrite(kind, object) => metrics::report_foreign_write(&self.foreign, kind, &object),
            }
        }
    }
}
