//! Renders chosen devices as a claim's `status.allocation`.

use model::{Operator, Requirement, Text, Uid};
use serde_json::{Value, json};

use crate::allocator::Pick;
use crate::demand::{Ask, Demand};
use crate::records::{Alternative, Grant, Reach, Share, spell};

/// The allocation and its grants. `picks` are all those of the demand's claim number `claim`.
pub(crate) fn render(demand: &Demand, claim: usize, picks: &[&Pick], node: &Text) -> (Value, Vec<Grant>) {
    let wanted = |pick: &Pick| &demand.asks[pick.ask].wanted;
    let grants: Vec<_> = picks.iter().map(|pick| grant(pick, wanted(pick))).collect();
    let mut chosen: Vec<&Ask> = picks.iter().map(|pick| &demand.asks[pick.ask]).collect();
    chosen.dedup_by_key(|ask| ask.request);
    let results: Vec<_> = picks.iter().zip(&grants).map(|(pick, grant)| result(pick, wanted(pick), grant)).collect();
    let mut allocation = json!({"devices": {"results": results, "config": configs(demand, claim, &chosen)}});
    if let Some(term) = node_term(picks, node) {
        allocation["nodeSelector"] = json!({"nodeSelectorTerms": [term]});
    }
    (allocation, grants)
}

fn grant(pick: &Pick, wanted: &Alternative) -> Grant {
    let device = pick.device();
    let consumed = device.share_for(&wanted.capacity).filter(|_| device.is_shareable());
    Grant {
        pool: pick.slice.pool.clone(),
        device: device.name.clone(),
        admin_access: wanted.admin_access,
        share: consumed.map(|consumed| Share { id: share_id(), consumed }.into()),
    }
}

/// A version 4 UUID.
fn share_id() -> Uid {
    let [a, b, c, d, e] = [32, 16, 12, 12, 48].map(|bits| fastrand::u64(..1 << bits));
    format!("{a:08x}-{b:04x}-4{c:03x}-8{d:03x}-{e:012x}").as_str().into()
}

fn result(pick: &Pick, wanted: &Alternative, Grant { pool, device, share, .. }: &Grant) -> Value {
    let mut result = json!({"request": wanted.name, "driver": pool.driver, "pool": pool.name, "device": device});
    if wanted.admin_access {
        result["adminAccess"] = true.into();
    }
    if !wanted.tolerations.is_empty() {
        result["tolerations"] = json!(wanted.tolerations);
    }
    if let Some(share) = share {
        result["shareID"] = json!(share.id);
        result["consumedCapacity"] = share.consumed.iter().map(|(name, it)| (name.as_str(), spell(*it))).collect();
    }
    let terms = &pick.device().terms;
    if !terms.binding_conditions.is_empty() {
        result["bindingConditions"] = json!(terms.binding_conditions);
        result["bindingFailureConditions"] = json!(terms.binding_failure_conditions);
    }
    result
}

/// Each class's configuration once, for the requests that use the class, and then the claim's own.
fn configs(demand: &Demand, claim: usize, chosen: &[&Ask]) -> Vec<Value> {
    let mut configs = Vec::new();
    for (index, ask) in chosen.iter().enumerate() {
        let same_class = |other: &&&Ask| other.wanted.class == ask.wanted.class;
        if !chosen[..index].iter().any(|other| same_class(&other)) {
            let requests: Vec<&Text> = chosen.iter().filter(same_class).map(|other| &other.wanted.name).collect();
            let entry = |opaque| json!({"source": "FromClass", "requests": requests, "opaque": opaque});
            configs.extend(ask.class.configs.iter().map(|config| entry(&config.opaque)));
        }
    }
    for config in &demand.specs[claim].configs {
        if config.requests.is_empty() || chosen.iter().any(|ask| ask.wanted.is_among(&config.requests)) {
            configs.push(json!({"source": "FromClaim", "requests": config.requests, "opaque": config.opaque}));
        }
    }
    configs
}

/// The nodes that reach every device, or `None` if all do.
fn node_term(picks: &[&Pick], node: &Text) -> Option<Value> {
    let (mut labels, mut names) = (Vec::new(), Vec::new());
    for pick in picks {
        let terms = &pick.device().terms;
        let reach = terms.reach.as_ref().unwrap_or(&pick.slice.reach);
        if terms.binds_to_node || reach.only_node().is_some() {
            return Some(json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}));
        }
        if let Reach::Matching(term) = reach {
            add_requirements(&mut labels, &term.labels);
            add_requirements(&mut names, &term.names);
        }
    }
    (!labels.is_empty() || !names.is_empty()).then(|| json!({"matchExpressions": labels, "matchFields": names}))
}

fn add_requirements(merged: &mut Vec<Value>, requirements: &[Requirement]) {
    for requirement in requirements {
        let (operator, values) = match &requirement.operator {
            Operator::In(values) => ("In", json!(values)),
            Operator::NotIn(values) => ("NotIn", json!(values)),
            Operator::Exists => ("Exists", json!([])),
            Operator::DoesNotExist => ("DoesNotExist", json!([])),
            Operator::Gt(bound) => ("Gt", json!([bound.to_string()])),
            Operator::Lt(bound) => ("Lt", json!([bound.to_string()])),
        };
        let rendered = json!({"key": requirement.key, "operator": operator, "values": values});
        if !merged.contains(&rendered) {
            merged.push(rendered);
        }
    }
}
