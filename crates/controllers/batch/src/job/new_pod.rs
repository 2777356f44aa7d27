//! The pods that a Job creates.

use model::{
    DecodeError, Encoded, Encoding, Job, JobPod, JobRun, NewMetadata, Owner, decode_piece, merged, without_field,
};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::scaling::Attempt;

const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";
/// The server cuts a longer `generateName`, which would lose the index.
const MAX_PREFIX_LENGTH: usize = 58;

pub(super) struct NewPods<'a> {
    job: &'a Job,
    run: &'a JobRun,
    metadata: NewMetadata,
    spec: Vec<u8>,
}

impl<'a> NewPods<'a> {
    pub(super) fn new(job: &'a Job, run: &'a JobRun) -> Self {
        let mut metadata = run.template.pod_metadata(&job.controller_reference());
        if !metadata.finalizers.iter().any(|finalizer| finalizer == Job::TRACKING_FINALIZER) {
            metadata.finalizers.push(Job::TRACKING_FINALIZER.into());
        }
        let spec = match run.spec.is_indexed() {
            // The server wrote the template. Were it malformed, the pod would be refused for its empty spec.
            true => with_index_variable(run.template.encoding, &run.template.spec).unwrap_or_default(),
            false => run.template.spec.to_vec(),
        };
        Self { job, run, metadata, spec }
    }

    pub(super) fn pod(&self, attempt: Option<Attempt>) -> Encoded {
        let (name, encoding) = (&self.job.meta.name, self.run.template.encoding);
        let Some(Attempt { index, failures, ignored_failures }) = attempt else {
            return self.run.template.pod(&self.metadata);
        };
        let (mut metadata, suffix) = (self.metadata.clone(), format!("-{index}-"));
        metadata.generate_name = name.chars().take(MAX_PREFIX_LENGTH - suffix.len()).chain(suffix.chars()).collect();
        metadata.labels.insert(JobPod::INDEX.into(), index.to_string());
        metadata.annotations.insert(JobPod::INDEX.into(), index.to_string());
        if self.run.spec.backoff_limit_per_index.is_some() {
            metadata.annotations.insert(JobPod::INDEX_FAILURES.into(), failures.to_string());
        }
        if ignored_failures > 0 {
            metadata.annotations.insert(JobPod::IGNORED_INDEX_FAILURES.into(), ignored_failures.to_string());
        }
        let spec = merged(encoding, &self.spec, &Hostname { hostname: format!("{name}-{index}") });
        metadata.with_spec(["v1", "Pod"], encoding, spec)
    }
}

/// Gives each container the variable, unless it has one of that name.
fn with_index_variable(encoding: Encoding, spec: &[u8]) -> Result<Vec<u8>, DecodeError> {
    let field_ref = Some(FieldRef { field_path: format!("metadata.labels['{}']", JobPod::INDEX) });
    let addition = Env { env: vec![Variable { name: INDEX_VARIABLE.into(), value_from: Some(Source { field_ref }) }] };
    let mut all: Containers = decode_piece(encoding, spec)?;
    for container in all.containers.iter_mut().chain(&mut all.init_containers) {
        if decode_piece::<Env>(encoding, container)?.env.iter().all(|variable| variable.name != INDEX_VARIABLE) {
            *container = merged(encoding, container, &addition);
        }
    }
    let rest = without_field(encoding, spec, (2, "containers"))?;
    Ok(merged(encoding, &without_field(encoding, &rest, (20, "initContainers"))?, &all))
}

#[derive(Message, Serialize)]
struct Hostname {
    #[prost(string, tag = "16")]
    hostname: String,
}

#[derive(Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Containers {
    #[prost(bytes = "vec", repeated, tag = "2")]
    #[serde(with = "verbatim_list")]
    containers: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "20")]
    #[serde(with = "verbatim_list", skip_serializing_if = "Vec::is_empty")]
    init_containers: Vec<Vec<u8>>,
}

#[derive(Message, Deserialize, Serialize)]
#[serde(default)]
struct Env {
    #[prost(message, repeated, tag = "7")]
    env: Vec<Variable>,
}

#[derive(Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Variable {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "3")]
    value_from: Option<Source>,
}

#[derive(Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    #[prost(message, optional, tag = "1")]
    field_ref: Option<FieldRef>,
}

#[derive(Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct FieldRef {
    #[prost(string, tag = "2")]
    field_path: String,
}

/// [`model::verbatim`] for each item of a list.
mod verbatim_list {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Deserialize, Serialize)]
    struct Item(#[serde(with = "model::verbatim")] Vec<u8>);

    pub(super) fn serialize<S: Serializer>(items: &[Vec<u8>], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(items.iter().cloned().map(Item))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Vec<u8>>, D::Error> {
        Ok(Vec::<Item>::deserialize(deserializer)?.into_iter().map(|item| item.0).collect())
    }
}
