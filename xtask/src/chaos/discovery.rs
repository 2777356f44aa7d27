//! The moment at which a starting API server answers discovery without its CRDs, made to last.

use serde_json::Value;
use testbed::objects::text;
use testbed::{Api, Ending, Fault, When};

use super::replicas::Replicas;
use super::workload::GADGETS_GROUP;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// Lasts until the proxies are healed.
pub(super) async fn omit_custom_resources(api: &Api, replicas: &Replicas) {
    let mut groups = api.get_as("/apis", AGGREGATED).await;
    let is_custom = |group: &Value| text(&group["metadata"]["name"]).ends_with("example.test");
    groups["items"].as_array_mut().into_iter().for_each(|groups| groups.retain(|group| !is_custom(group)));
    let gadgets = format!("/apis/{GADGETS_GROUP}/*");
    for replica in &replicas.each {
        replica.proxy.inject(When::get("/apis"), Fault::Answer(200, groups.clone()));
        replica.proxy.inject(When::any(&gadgets), Fault::Status(404));
        replica.proxy.end_watches(&When::watch(&gadgets), Ending::Clean);
    }
}
