use std::sync::Arc;

use anyhow::Result;
use model::{Encoding, Meta, Node, Pod, Record};
use placement::{Config, Engine, ObjectChange};
use serde_json::{Value, json};

pub(crate) const ZONES: usize = 3;
pub(crate) const MILLICORES: i64 = 4000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Shape {
    Plain,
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
    let name = format!("n{index}");
    let labels = json!({"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": format!("z{}", index % ZONES)});
    let allocatable = json!({"cpu": format!("{MILLICORES}m"), "memory": "32Gi", "pods": "110"});
    let metadata = json!({"name": name, "uid": uid(0, index), "labels": labels});
    decode(json!({"metadata": metadata, "status": {"allocatable": allocatable}})).map(Arc::new)
}

pub(crate) fn engine_with_nodes(count: usize) -> Result<Engine> {
    let mut engine = Engine::new(Config::default(), 1);
    for index in 0..count {
        engine.node_changed(ObjectChange { old: None, new: Some(node(index)?) });
    }
    Ok(engine)
}

pub(crate) fn template(millicores: i64, kib: usize, mut spec: Value) -> Result<Pod> {
    let requests = json!({"cpu": format!("{millicores}m"), "memory": format!("{kib}Ki")});
    spec["containers"] = json!([{"name": "app", "image": "app:1", "resources": {"requests": requests}}]);
    decode(json!({"metadata": {"namespace": "default", "labels": {"app": "web"}}, "spec": spec}))
}

pub(crate) fn replica(template: &Pod, index: usize) -> Arc<Pod> {
    let meta = Meta { name: format!("p{index}").into(), uid: uid(1, index).as_str().into(), ..template.meta.clone() };
    Arc::new(Pod { meta, ..template.clone() })
}

pub(crate) fn pods(shape: Shape, count: usize) -> Result<Vec<Arc<Pod>>> {
    let selector = json!({"matchLabels": {"app": "web"}});
    let spec = match shape {
        Shape::Plain | Shape::AllDifferent => json!({}),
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
