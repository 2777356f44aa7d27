//! Renders chosen devices as a claim's `status.allocation`.

use model::{Operator, Requirement, Text};
use serde_json::{Value, json};

use crate::allocator::Pick;
use crate::demand::{Ask, Demand};
use crate::records::Reach;

/// `picks` are all those of the demand's claim number `claim`.
pub(crate) fn render(demand: &Demand, claim: usize, picks: &[&Pick]) -> Value {
    let result = |pick: &&Pick| {
        let (wanted, pool) = (&demand.asks[pick.ask].wanted, &pick.slice.pool);
        let mut result =
            json!({"request": wanted.name, "driver": pool.driver, "pool": pool.name, "device": pick.device});
        if wanted.admin_access {
            result["adminAccess"] = true.into();
        }
        result
    };
    let mut chosen: Vec<&Ask> = picks.iter().map(|pick| &demand.asks[pick.ask]).collect();
    chosen.dedup_by_key(|ask| ask.request);
    let results: Vec<_> = picks.iter().map(result).collect();
    let mut allocation = json!({"devices": {"results": results, "config": configs(demand, claim, &chosen)}});
    if let Some(term) = node_term(picks) {
        allocation["nodeSelector"] = json!({"nodeSelectorTerms": [term]});
    }
    allocation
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
fn node_term(picks: &[&Pick]) -> Option<Value> {
    let (mut labels, mut names) = (Vec::new(), Vec::new());
    for pick in picks {
        match &pick.slice.reach {
            Reach::Node(name) => {
                return Some(json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}));
            }
            Reach::Matching(term) => {
                add_requirements(&mut labels, &term.labels);
                add_requirements(&mut names, &term.names);
            }
            Reach::Everywhere => {}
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
