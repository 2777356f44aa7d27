//! Series that differ in their labels. prometheus-client's own family needs an owned key for every look-up.

use std::{
    fmt,
    sync::{Arc, Mutex},
};

use hashbrown::{Equivalent, HashMap};
use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder},
    metrics::{MetricType, TypedMetric},
};

use crate::{Labels, lock};

/// A series lives until it is removed, so label values must come from a small set.
#[derive(Clone)]
pub struct Family<M, const N: usize>(Arc<Inner<M, N>>);

struct Inner<M, const N: usize> {
    labels: Labels<N>,
    create: Box<dyn Fn() -> M + Send + Sync>,
    series: Mutex<HashMap<[Box<str>; N], M>>,
}

#[derive(Hash)]
struct Values<'a, const N: usize>([&'a str; N]);

impl<const N: usize> Equivalent<[Box<str>; N]> for Values<'_, N> {
    fn equivalent(&self, key: &[Box<str>; N]) -> bool {
        self.0.iter().zip(key).all(|(value, stored)| *value == &**stored)
    }
}

impl<M: Clone, const N: usize> Family<M, N> {
    pub(crate) fn new(labels: Labels<N>, create: impl Fn() -> M + Send + Sync + 'static) -> Self {
        Self(Arc::new(Inner { labels, create: Box::new(create), series: Mutex::default() }))
    }

    /// A handle on the series with these label values, which starts at zero.
    pub fn with(&self, values: [&str; N]) -> M {
        let mut series = lock(&self.0.series);
        if let Some(metric) = series.get(&Values(values)) {
            return metric.clone();
        }
        series.entry(values.map(Box::from)).or_insert_with(&self.0.create).clone()
    }

    pub fn remove(&self, values: [&str; N]) {
        lock(&self.0.series).remove(&Values(values));
    }
}

impl<M, const N: usize> fmt::Debug for Family<M, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Family").field(&self.0.labels).finish()
    }
}

impl<M: EncodeMetric + TypedMetric + Clone, const N: usize> EncodeMetric for Family<M, N> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        // A copy, so that updates do not wait while text is written.
        let mut series: Vec<_> = lock(&self.0.series).clone().into_iter().collect();
        series.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        for (values, metric) in &series {
            let labels: [(&str, &str); N] = std::array::from_fn(|i| (self.0.labels[i], &*values[i]));
            metric.encode(encoder.encode_family(&labels)?)?;
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        M::TYPE
    }
}
