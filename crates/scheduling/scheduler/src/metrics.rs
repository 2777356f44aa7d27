//! The scheduler's metrics, under kube-scheduler's names, labels and buckets.

use std::sync::LazyLock;
use std::time::Duration;

use metrics::{Counter, Counters, Gauge, Gauges, Histogram, Histograms, exponential_buckets};
use placement::{AttemptResult, Config, Engine, Note, Stage};

/// Only a leader records, so that sums over replicas and shadows are right.
pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::register);

const ATTEMPT_COUNTS: [&str; 15] = ["1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11", "12", "13", "14", "15+"];

pub(crate) struct Metrics {
    attempts: Counters<2>,
    attempt_seconds: Histograms<2>,
    algorithm_seconds: Histogram,
    point_seconds: Histograms<3>,
    attempts_per_pod: Histogram,
    pod_seconds: Histograms<1>,
    /// By [`Stage`].
    pending: [Gauge; Stage::ALL.len()],
    /// As in [`Engine::cache_sizes`].
    cached: [Gauge; 3],
    blocked: Gauges<2>,
    binding: Gauge,
    incoming: Counters<2>,
    preemptions: Counter,
    victims: Histogram,
}

impl Metrics {
    fn register() -> Self {
        let pending = metrics::gauges(
            "scheduler_pending_pods",
            "Pods that wait for a node: active, backoff, unschedulable or gated",
            ["queue"],
        );
        let cached = metrics::gauges(
            "scheduler_cache_size",
            "The nodes, the pods that occupy them, and the assumed_pods among those that are not yet seen bound",
            ["type"],
        );
        Self {
            attempts: metrics::counters(
                "scheduler_schedule_attempts_total",
                "Attempts to place a pod: scheduled once it is seen bound, or else unschedulable or error",
                ["profile", "result"],
            ),
            attempt_seconds: metrics::histograms(
                "scheduler_scheduling_attempt_duration_seconds",
                "Time from the start of an attempt until the pod is seen bound, or has failed",
                ["profile", "result"],
                exponential_buckets(0.001, 2.0, 15),
            ),
            algorithm_seconds: metrics::histogram(
                "scheduler_scheduling_algorithm_duration_seconds",
                "Time that an attempt took to decide",
                exponential_buckets(0.001, 2.0, 15),
            ),
            point_seconds: metrics::histograms(
                "scheduler_framework_extension_point_duration_seconds",
                "Time in Filter, which stands for the whole decision, and in Bind",
                ["extension_point", "profile", "status"],
                exponential_buckets(0.0001, 2.0, 12),
            ),
            attempts_per_pod: metrics::histogram(
                "scheduler_pod_scheduling_attempts",
                "Attempts that a bound pod needed",
                exponential_buckets(1.0, 2.0, 5),
            ),
            pod_seconds: metrics::histograms(
                "scheduler_pod_scheduling_sli_duration_seconds",
                "Time from a pod's first attempt until it is seen bound",
                ["attempts"],
                exponential_buckets(0.01, 2.0, 20),
            ),
            pending: Stage::ALL.map(|stage| pending.with([queue_label(stage)])),
            cached: ["nodes", "pods", "assumed_pods"].map(|kind| cached.with([kind])),
            blocked: metrics::gauges(
                "scheduler_unschedulable_pods",
                "Unschedulable and gated pods, each counted for every plugin that is in its way",
                ["plugin", "profile"],
            ),
            binding: metrics::gauges("scheduler_goroutines", "Pods that are being bound", ["operation"])
                .with(["binding"]),
            incoming: metrics::counters(
                "scheduler_queue_incoming_pods_total",
                "Pods that entered a queue, by what moved them",
                ["event", "queue"],
            ),
            preemptions: metrics::counter("scheduler_preemption_attempts_total", "Attempts that considered preemption"),
            victims: metrics::histogram(
                "scheduler_preemption_victims",
                "Victims chosen in one preemption",
                exponential_buckets(1.0, 2.0, 7),
            ),
        }
    }

    /// An alert on a counter's increase misses a series that begins at one.
    pub(crate) fn start_at_zero(&self, config: &Config) {
        for profile in &config.profiles {
            for result in [AttemptResult::Scheduled, AttemptResult::Unschedulable, AttemptResult::Error] {
                self.attempts.with([&profile.name, result_label(result)]);
            }
        }
    }

    /// `unseen` is the time that has passed since the engine was last told it.
    pub(crate) fn record(&self, note: &Note, unseen: Duration) {
        match note {
            Note::Queued(stage, trigger) => _ = self.incoming.with([trigger.0, queue_label(*stage)]).inc(),
            Note::Blocked { profile, plugin, change } => {
                self.blocked.with([&plugin.to_string(), profile]).inc_by(*change);
            }
            Note::Decided { profile, result, waited } => {
                self.algorithm_seconds.observe((*waited + unseen).as_secs_f64());
                self.time_point("Filter", profile, *result, *waited + unseen);
            }
            Note::Failed { profile, result, waited } => self.end_attempt(profile, *result, *waited + unseen),
            Note::Bound { profile, waited, attempts, since_first_attempt } => {
                self.end_attempt(profile, AttemptResult::Scheduled, *waited);
                self.attempts_per_pod.observe((*attempts).into());
                let count = ATTEMPT_COUNTS[(*attempts as usize).clamp(1, ATTEMPT_COUNTS.len()) - 1];
                self.pod_seconds.with([count]).observe(since_first_attempt.as_secs_f64());
            }
            Note::Preemption { victims } => {
                self.preemptions.inc();
                if *victims > 0 {
                    self.victims.observe(*victims as f64);
                }
            }
            Note::WouldBind { .. } | Note::WouldPreempt { .. } => {}
        }
    }

    pub(crate) fn set_gauges(&self, engine: &Engine) {
        for (gauge, stage) in self.pending.iter().zip(Stage::ALL) {
            gauge.set(engine.pending_pods(stage) as i64);
        }
        let sizes @ [.., assumed] = engine.cache_sizes();
        for (gauge, size) in self.cached.iter().zip(sizes) {
            gauge.set(size as i64);
        }
        self.binding.set(assumed as i64);
    }

    pub(crate) fn time_binding(&self, profile: &str, succeeded: bool, took: Duration) {
        self.time_point("Bind", profile, if succeeded { AttemptResult::Scheduled } else { AttemptResult::Error }, took);
    }

    fn time_point(&self, point: &str, profile: &str, result: AttemptResult, took: Duration) {
        let status = match result {
            AttemptResult::Scheduled => "Success",
            AttemptResult::Unschedulable => "Unschedulable",
            AttemptResult::Error => "Error",
        };
        self.point_seconds.with([point, profile, status]).observe(took.as_secs_f64());
    }

    fn end_attempt(&self, profile: &str, result: AttemptResult, took: Duration) {
        let labels = [profile, result_label(result)];
        self.attempts.with(labels).inc();
        self.attempt_seconds.with(labels).observe(took.as_secs_f64());
    }
}

fn result_label(result: AttemptResult) -> &'static str {
    match result {
        AttemptResult::Scheduled => "scheduled",
        AttemptResult::Unschedulable => "unschedulable",
        AttemptResult::Error => "error",
    }
}

fn queue_label(stage: Stage) -> &'static str {
    match stage {
        Stage::Active => "active",
        Stage::Backoff => "backoff",
        Stage::Unschedulable => "unschedulable",
        Stage::Gated => "gated",
    }
}
