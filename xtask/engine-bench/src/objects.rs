use std::sync::Arc;

use anyhow::Result;
use model::{Encoding, Labels, Meta, Node, Pod, Record, Service};
use placement::ObjectChange;
use serde_json::{Value, json};

pub(crate) const ZONES: usize = 3;
pub(crate) const MILLICORES: i64 = 4000;
const IMAGE: &str = "app:1";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Shape {
    Plain,
    /// Plain pods that a Service selects, which are spread by default
    Served,
    Spread,
    AntiAffinity,
    AllDifferent,
}

fn decode<R: Record>(object: Value) -> Result<R> {
    Ok(R::decode(Encoding::Json, object.to_string().as_bytes())?.record)
}

fn uid(kind: u8, index: usize) -> String {
    format!("{kind:08x}-0000-4000-8000-{index:012x}")
}

pub(crate) fn node(index: usize) -> Result<Arc<Node>> {
    node_with(index, MILLICORES, 32 << 20, json!([]))
}

fn node_with(index: usize, millicores: i64, kib: usize, images: Value) -> Result<Arc<Node>> {
    let name = format!("n{index}");
    let labels = json!({"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": format!("z{}", index % ZONES)});
    let allocatable = json!({"cpu": format!("{millicores}m"), "memory": format!("{kib}Ki"), "pods": "110"});
    let metadata = json!({"name": name, "uid": uid(0, index), "labels": labels});
    decode(json!({"metadata": metadata, "status": {"allocatable": allocatable, "images": images}})).map(Arc::new)
}

/// A node of one of a cloud's sizes, and a pod that takes some of it. Every other node has the pods' image.
pub(crate) fn uneven_node(index: usize, random: &mut fastrand::Rng) -> Result<(Arc<Node>, Pod)> {
    const SIZES: [(i64, usize); 5] = [(1930, 7), (4000, 15), (7910, 29), (15_890, 120), (383_000, 740)];
    let (millicores, gib) = SIZES[random.usize(..SIZES.len())];
    let kib = (gib << 20) - 4 * random.usize(..1000);
    let image = random.bool().then(|| json!({"names": [IMAGE], "sizeBytes": 200_000_000}));
    let resident = template(10 * random.i64(0..millicores / 10), random.usize(..kib), json!({}))?;
    Ok((node_with(index, millicores, kib, image.into_iter().collect())?, Pod { labels: Labels::default(), ..resident }))
}

pub(crate) fn added<R>(object: Arc<R>) -> ObjectChange<R> {
    ObjectChange { old: None, new: Some(object) }
}

pub(crate) fn service() -> Result<Arc<Service>> {
    let metadata = json!({"namespace": "default", "name": "web", "uid": uid(2, 0)});
    decode(json!({"metadata": metadata, "spec": {"selector": {"app": "web"}}})).map(Arc::new)
}

pub(crate) fn template(millicores: i64, kib: usize, mut spec: Value) -> Result<Pod> {
    let requests = json!({"cpu": format!("{millicores}m"), "memory": format!("{kib}Ki")});
    spec["containers"] = json!([{"name": "app", "image": IMAGE, "resources": {"requests": requests}}]);
    decode(json!({"metadata": {"namespace": "default", "labels": {"app": "web"}}, "spec": spec}))
}

pub(crate) fn replica(template: &Pod, index: usize) -> Arc<Pod> {
    let meta = Meta { name: format!("p{index}").into(), uid: uid(1, index).as_str().into(), ..template.meta.clone() };
    Arc::new(Pod { meta, ..template.clone() })
}

pub(crate) fn pods(shape: Shape, count: usize) -> Result<Vec<Arc<Pod>>> {
    let selector = json!({"matchLabels": {"app": "web"}});
    let spec = match shape {
        Shape::Plain | Shape::Served | Shape::AllDifferent => json!({}),
        Shape::Spread => json!({"topologySpreadConstraints": [
            {"labelSelector": selector, "topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"},
        ]}),
        Shape::AntiAffinity => {
            json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
                {"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"},
            ]}}})
        }
    };
    let common = template(100, 500 << 10, spec)?;
    let pod = |index: usize| match shape {
        Shape::AllDifferent => Ok(replica(&template(100 + index as i64 % 400, (128 << 10) + index, json!({}))?, index)),
        _ => Ok(replica(&common, index)),
    };
    (0..count).map(pod).collect()
}

pub(crate) fn bound(pod: &Pod, node: &model::Text) -> Arc<Pod> {
    Arc::new(Pod { node_name: Some(node.clone()), pending: None, ..pod.clone() })
}
