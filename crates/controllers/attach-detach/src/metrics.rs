//! The controller's metrics, and its reports of other writers.

use crate::identity::csi_parts;
use ::metrics::{self as registry, Gauge, Gauges, Histograms};
use controller::ForeignWrites;
use model::Text;
use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

const BUCKETS: [f64; 13] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 15.0, 25.0, 50.0, 120.0, 300.0, 600.0];

/// A count, but upstream's name lacks the `_total` that every counter here is given.
static FORCED: LazyLock<Gauges<1>> = LazyLock::new(|| {
    let name = "attach_detach_controller_attachdetach_controller_forced_detaches";
    registry::gauges(
        name,
        "Volumes that were detached while in use, by timeout or out-of-service. It only grows",
        ["reason"],
    )
});
static DURATIONS: LazyLock<Histograms<2>> = LazyLock::new(|| {
    let help = "Time from when a volume is wanted until it is attached, or unwanted until it is detached";
    registry::histograms("volume_operation_total_seconds", help, ["plugin_name", "operation_name"], BUCKETS)
});
static ATTEMPTS: LazyLock<Histograms<4>> = LazyLock::new(|| {
    let labels = ["migrated", "operation_name", "status", "volume_plugin"];
    registry::histograms("storage_operation_duration_seconds", "Time of each try to attach or detach", labels, BUCKETS)
});
static TOTALS: LazyLock<Gauges<2>> = LazyLock::new(|| {
    let help =
        "Volumes that are wanted on a node (desired_state_of_world), and attached to one (actual_state_of_world)";
    registry::gauges("attachdetach_controller_total_volumes", help, ["plugin_name", "state"])
});
static IN_USE: LazyLock<Gauges<2>> = LazyLock::new(|| {
    let help = "Uses of attachable volumes by each node's pods";
    registry::gauges("storage_count_attachable_volumes_in_use", help, ["node", "volume_plugin"])
});

static STOPPED: LazyLock<Gauge> = LazyLock::new(|| {
    let help = "1 while attach-detach is stopped because kube-controller-manager attaches too";
    registry::gauge("sternpost_attach_detach_stopped_by_guard", help)
});

const FORCE_REASONS: [&str; 2] = ["timeout", "out-of-service"];
/// By [`ForeignWrite`].
pub(crate) const FOREIGN_KINDS: [&str; 3] = ["attachment", "detachment", "node_status"];

/// A write that the leader neither made nor wanted.
#[derive(Clone, Copy)]
pub(crate) enum ForeignWrite {
    Attachment,
    Detachment,
    NodeStatus,
}

#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Attach,
    Detach,
}

pub fn register_metrics() {
    let _ = (&*TOTALS, &*IN_USE, &*DURATIONS, &*ATTEMPTS, &*STOPPED);
    FORCE_REASONS.iter().for_each(|reason| drop(FORCED.with([reason])));
}

/// Says whether the controller stands aside.
pub(crate) fn stopped() -> Gauge {
    STOPPED.clone()
}

pub(crate) fn report_foreign_write(foreign: &ForeignWrites, kind: ForeignWrite, object: &str) {
    let detail = match kind {
        ForeignWrite::Attachment => "it is detached if no pod wants it, and not published while another node has it",
        ForeignWrite::Detachment => "a pod wants this deleted VolumeAttachment, so it will be made again",
        ForeignWrite::NodeStatus => "the node's volumesAttached is wrong, so it will be written again",
    };
    foreign.report(FOREIGN_KINDS[kind as usize], object, detail);
}

pub(crate) fn record_forced_detach(out_of_service: bool) {
    FORCED.with([FORCE_REASONS[usize::from(out_of_service)]]).inc();
}

pub(crate) fn record_operation(operation: Operation, volume: &str, time: Duration) {
    DURATIONS.with([&plugin(volume), operation_name(operation)]).observe(time.as_secs_f64());
}

/// One try at an operation has ended. The wait for a kubelet or for another node is no part of it.
pub(crate) fn record_attempt(operation: Operation, volume: &str, migrated: bool, succeeded: bool, time: Duration) {
    let (operation, status) = (operation_name(operation), if succeeded { "success" } else { "fail-unknown" });
    tracing::debug!(volume, "A try has ended: {operation} {status} after {}s, migrated={migrated}", time.as_secs());
    let migrated = if migrated { "true" } else { "false" };
    ATTEMPTS.with([migrated, operation, status, &plugin(volume)]).observe(time.as_secs_f64());
}

/// One volume on one node.
pub(crate) struct VolumeCount<'a> {
    pub(crate) volume: &'a Text,
    pub(crate) node: &'a Text,
    pub(crate) pods: usize,
    pub(crate) attached: bool,
}

/// The gauges, which are counted afresh from time to time.
#[derive(Default)]
pub(crate) struct VolumeCounts {
    totals: Counts,
    in_use: Counts,
}

type Counts = HashMap<[String; 2], i64>;

impl VolumeCounts {
    pub(crate) fn publish<'a>(&mut self, volumes: impl Iterator<Item = VolumeCount<'a>>) {
        let (mut totals, mut in_use) = (Counts::new(), Counts::new());
        for VolumeCount { volume, node, pods, attached } in volumes {
            let plugin = plugin(volume);
            for (state, counts) in [("desired_state_of_world", pods > 0), ("actual_state_of_world", attached)] {
                *totals.entry([plugin.clone(), state.to_owned()]).or_default() += i64::from(counts);
            }
            if pods > 0 {
                *in_use.entry([node.to_string(), plugin]).or_default() += pods as i64;
            }
        }
        publish(&TOTALS, &mut self.totals, totals);
        publish(&IN_USE, &mut self.in_use, in_use);
    }
}

fn publish(gauges: &Gauges<2>, shown: &mut Counts, counts: Counts) {
    shown.keys().filter(|labels| !counts.contains_key(*labels)).for_each(|[a, b]| gauges.remove([a, b]));
    counts.iter().for_each(|([a, b], count)| _ = gauges.with([a, b]).set(*count));
    *shown = counts;
}

fn operation_name(operation: Operation) -> &'static str {
    match operation {
        Operation::Attach => "volume_attach",
        Operation::Detach => "volume_detach",
    }
}

/// A unique name starts with its plugin's, such as `kubernetes.io/iscsi`.
fn plugin(volume: &str) -> String {
    match csi_parts(volume) {
        Some((driver, _)) => format!("kubernetes.io/csi:{driver}"),
        None => volume.split('/').take(2).collect::<Vec<_>>().join("/"),
    }
}
