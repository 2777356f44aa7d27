//! The process's one registry, and the scrape.

use std::sync::{Arc, LazyLock, Mutex, Weak};

use prometheus_client::{
    encoding::prometheus_text,
    metrics::MetricType,
    registry::{Metric, Registry},
};

use crate::{lock, process::Process};

type Hook = dyn Fn() + Send + Sync;

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Process));
    Mutex::new(registry)
});
static HOOKS: Mutex<Vec<Weak<Hook>>> = Mutex::new(Vec::new());
static DESCRIPTIONS: Mutex<Vec<Description>> = Mutex::new(Vec::new());

#[derive(Clone, Debug)]
pub struct Description {
    pub name: &'static str,
    pub help: &'static str,
    pub labels: Vec<&'static str>,
}

/// The metrics that `register` is the first to use.
pub fn registered_by(register: fn()) -> Vec<Description> {
    let before = lock(&DESCRIPTIONS).len();
    register();
    lock(&DESCRIPTIONS)[before..].to_vec()
}

pub(crate) fn register<M: Metric + Clone>(
    name: &'static str,
    help: &'static str,
    labels: &[&'static str],
    metric: M,
) -> M {
    lock(&DESCRIPTIONS).push(Description { name, help, labels: labels.to_vec() });
    let name = match metric.metric_type() {
        MetricType::Counter => name.trim_end_matches("_total"),
        _ => name,
    };
    lock(&REGISTRY).register(name, help.trim_end_matches('.'), metric.clone());
    metric
}

/// Sets gauges just before each scrape, for as long as it is held. For values that are dear to keep current, such as ages.
///
/// ```
/// # use std::sync::LazyLock;
/// static AGE: LazyLock<metrics::Gauge> = LazyLock::new(|| metrics::gauge("age", "Age"));
///
/// let hook = metrics::ScrapeHook::new(|| _ = AGE.set(7));
/// assert!(metrics::encode().contains("\nage 7\n"));
/// drop(hook);
/// AGE.set(1);
/// assert!(metrics::encode().contains("\nage 1\n"));
/// ```
///
/// A scrape that is under way when the hook is dropped may still run it.
#[must_use = "the hook ends when this is dropped"]
pub struct ScrapeHook {
    _hook: Arc<Hook>,
}

impl ScrapeHook {
    pub fn new(refresh: impl Fn() + Send + Sync + 'static) -> Self {
        let hook: Arc<Hook> = Arc::new(refresh);
        let mut hooks = lock(&HOOKS);
        hooks.retain(|hook| hook.strong_count() > 0);
        hooks.push(Arc::downgrade(&hook));
        Self { _hook: hook }
    }
}

/// Every metric, in Prometheus' classic text format.
pub fn encode() -> String {
    let hooks: Vec<_> = lock(&HOOKS).iter().filter_map(Weak::upgrade).collect();
    hooks.iter().for_each(|refresh| refresh());
    let mut text = String::new();
    prometheus_text::encode(&mut text, &lock(&REGISTRY)).expect("writing to a string cannot fail");
    text
}
