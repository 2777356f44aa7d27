//! Reads the resource, custom and external metrics APIs.
//!
//! The requests are those of `pkg/controller/podautoscaler/metrics/client.go`.

use std::time::Duration;

use controller::{Flow, Path, SyncContext};
use jiff::Timestamp;
use model::{Name, nullable, parse_go_duration};
use ownership::{CachedDiscovery, group_of};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::{
    Autoscalers,
    calculator::{Sample, Samples},
    quantity,
    record::{Identifier, Reference},
    selector,
};

const CUSTOM: &str = "custom.metrics.k8s.io";
const TIMEOUT: Duration = Duration::from_secs(30);

/// One sync's way to the metrics of a target.
pub(crate) struct MetricsApis<'a> {
    cx: &'a SyncContext<Autoscalers>,
    discovery: CachedDiscovery,
    namespace: &'a str,
    pod_selector: &'a str,
    /// One list has every resource and container.
    pod_metrics: Option<Result<Vec<PodMetrics>, String>>,
}

#[derive(Deserialize)]
struct List<T> {
    #[serde(default = "Vec::new", deserialize_with = "nullable", bound = "T: Deserialize<'de>")]
    items: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodMetrics {
    metadata: Reference,
    timestamp: Option<Timestamp>,
    window: Name,
    #[serde(deserialize_with = "nullable")]
    containers: Vec<ContainerMetrics>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerMetrics {
    name: Name,
    #[serde(deserialize_with = "nullable")]
    usage: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MetricValue {
    described_object: Reference,
    value: Value,
}

/// A quantity may be sent as a number.
fn millis(value: &Value) -> Result<i64, String> {
    value.as_str().map_or_else(|| quantity::parse(&value.to_string()), quantity::parse)
}

fn sum<'a>(mut values: impl Iterator<Item = &'a Value>) -> Result<i64, String> {
    values.try_fold(0, |sum: i64, value| Ok(sum.saturating_add(millis(value)?)))
}

/// A pod whose value is absurd counts as one without a sample, so that it does not keep the others from scaling.
fn usable(all: impl Iterator<Item = Result<(Name, Sample), String>>) -> Result<Samples, String> {
    let mut failure = None;
    let samples: Samples = all.filter_map(|sample| sample.map_err(|error| failure = Some(error)).ok()).collect();
    failure.filter(|_| samples.is_empty()).map_or(Ok(samples), Err)
}

impl<'a> MetricsApis<'a> {
    pub(crate) fn new(cx: &'a SyncContext<Autoscalers>, namespace: &'a str, pod_selector: &'a str) -> Self {
        Self { cx, discovery: cx.state(|state| state.discovery.clone()), namespace, pod_selector, pod_metrics: None }
    }

    /// An empty `container` means all. A pod with a container that has no sample has none.
    pub(crate) async fn resource(&mut self, resource: &str, container: &str) -> Result<Samples, String> {
        let pods = match self.pod_metrics.take() {
            Some(pods) => pods,
            None => {
                let path = Path::new("metrics.k8s.io", "v1beta1", "pods").namespace(self.namespace);
                self.list("resource", &path, self.pod_selector, "").await
            }
        };
        let pods = self.pod_metrics.insert(pods).as_ref().map_err(String::clone)?;
        usable(pods.iter().filter_map(|pod| {
            let containers = pod.containers.iter().filter(|it| container.is_empty() || it.name == container);
            let usage: Option<Vec<_>> = containers.map(|container| container.usage.get(resource)).collect();
            let usage = sum(usage.filter(|usage| !usage.is_empty())?.into_iter());
            let taken = pod.timestamp.unwrap_or_default().as_duration().as_secs_f64();
            let since = taken - parse_go_duration(&pod.window).unwrap_or_default().as_secs_f64();
            let cpu_since = (resource == "cpu").then_some(since);
            Some(usage.map(|value| (pod.metadata.name.clone(), Sample { value, cpu_since })))
        }))
    }

    pub(crate) async fn pods(&self, metric: &Identifier) -> Result<Samples, String> {
        let path = self.custom("pods").await?.name("*").subresource(&metric.name);
        let metric_selector = selector::format(metric.selector.as_ref())?;
        let values: Vec<MetricValue> = self.list("custom", &path, self.pod_selector, &metric_selector).await?;
        let sample =
            |it: MetricValue| Ok((it.described_object.name, Sample { value: millis(&it.value)?, cpu_since: None }));
        usable(values.into_iter().map(sample))
    }

    pub(crate) async fn object(&self, metric: &Identifier, object: &Reference) -> Result<i64, String> {
        // Whichever namespace is named, an autoscaler may read only its own.
        let path = if object.kind == "Namespace" && group_of(&object.api_version).is_empty() {
            self.custom("metrics").await?.name(&metric.name)
        } else {
            let resource = self.discovery.resource(self.cx, &object.api_version, &object.kind).await;
            let resource = resource.map_err(|error| error.to_string())?.to_string();
            self.custom(&resource).await?.name(&object.name).subresource(&metric.name)
        };
        let metric_selector = selector::format(metric.selector.as_ref())?;
        match &self.list::<MetricValue>("custom", &path, "", &metric_selector).await?[..] {
            [only] => millis(&only.value),
            all => Err(format!("the custom metrics API returned {} values for one object", all.len())),
        }
    }

    /// The sum of the series that the metric's selector picks.
    pub(crate) async fn external(&self, metric: &Identifier) -> Result<i64, String> {
        // The name stands where a resource's would, and client-go sends those in lower case.
        let path =
            Path::new("external.metrics.k8s.io", "v1beta1", &metric.name.to_lowercase()).namespace(self.namespace);
        let metric_selector = selector::format(metric.selector.as_ref())?;
        let values: Vec<MetricValue> = self.list("external", &path, &metric_selector, "").await?;
        sum(values.iter().map(|it| &it.value))
    }

    async fn custom(&self, resource: &str) -> Result<Path, String> {
        let version = self.discovery.find(self.cx, |discovery| {
            let versions = discovery.group_versions.iter().filter(|(group, _)| *group == CUSTOM);
            versions.map(|(_, version)| version).find(|version| matches!(&***version, "v1beta1" | "v1beta2")).cloned()
        });
        let version = version.await.map_err(|error| error.message().to_owned())?;
        // An adapter that lists no metrics is missing from discovery, and may serve some all the same.
        Ok(Path::new(CUSTOM, version.as_deref().unwrap_or("v1beta1"), resource).namespace(self.namespace))
    }

    async fn list<T: DeserializeOwned>(
        &self,
        api: &str,
        path: &Path,
        selector: &str,
        metric_selector: &str,
    ) -> Result<Vec<T>, String> {
        let call = self.cx.get(path).query("labelSelector", selector).query("metricLabelSelector", metric_selector);
        match call.flow(Flow::of(api)).timeout(TIMEOUT).without_retries().json().await {
            Ok(List { items }) if items.is_empty() => Err(format!("no metrics returned from {api} metrics API")),
            Ok(List { items }) => Ok(items),
            Err(error) => Err(format!("unable to fetch metrics from {api} metrics API: {}", error.message())),
        }
    }
}
