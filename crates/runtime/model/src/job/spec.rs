//! A Job's spec, without its selector and template. The server has filled in the defaults.

use prost::Message;
use serde::Deserialize;

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobSpec {
    #[prost(int32, optional, tag = "1", default = "1")]
    parallelism: Option<i32>,
    #[prost(int32, optional, tag = "2")]
    pub completions: Option<i32>,
    #[prost(int64, optional, tag = "3")]
    pub active_deadline_seconds: Option<i64>,
    #[prost(message, required, tag = "6")]
    template: Template,
    #[prost(int32, optional, tag = "7", default = "6")]
    backoff_limit: Option<i32>,
    #[prost(string, tag = "9")]
    pub completion_mode: String,
    #[prost(bool, tag = "10")]
    pub suspend: bool,
    #[prost(message, optional, tag = "11")]
    pub pod_failure_policy: Option<PodFailurePolicy>,
    #[prost(int32, optional, tag = "12")]
    pub backoff_limit_per_index: Option<i32>,
    #[prost(int32, optional, tag = "13")]
    pub max_failed_indexes: Option<i32>,
    #[prost(string, tag = "14")]
    pod_replacement_policy: String,
    #[prost(message, optional, tag = "16")]
    pub success_policy: Option<SuccessPolicy>,
}

impl JobSpec {
    pub fn is_indexed(&self) -> bool {
        self.completion_mode == "Indexed"
    }

    /// Whether a terminating pod must stop before it is replaced.
    pub fn replaces_only_failed_pods(&self) -> bool {
        self.pod_replacement_policy == "Failed" || self.pod_failure_policy.is_some()
    }

    pub fn restarts_on_failure(&self) -> bool {
        self.template.spec.restart_policy == "OnFailure"
    }
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
struct Template {
    #[prost(message, required, tag = "2")]
    spec: PodSpec,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    #[prost(string, tag = "3")]
    restart_policy: String,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct PodFailurePolicy {
    #[prost(message, repeated, tag = "1")]
    #[serde(deserialize_with = "crate::nullable")]
    pub rules: Vec<PodFailureRule>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodFailureRule {
    #[prost(string, tag = "1")]
    pub action: String,
    #[prost(message, optional, tag = "2")]
    pub on_exit_codes: Option<OnExitCodes>,
    #[prost(message, repeated, tag = "3")]
    #[serde(deserialize_with = "crate::nullable")]
    pub on_pod_conditions: Vec<OnPodCondition>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OnExitCodes {
    #[prost(string, optional, tag = "1")]
    pub container_name: Option<String>,
    #[prost(string, tag = "2")]
    pub operator: String,
    #[prost(int32, repeated, packed = "false", tag = "3")]
    pub values: Vec<i32>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct OnPodCondition {
    #[prost(string, tag = "1")]
    #[serde(rename = "type")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub status: String,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct SuccessPolicy {
    #[prost(message, repeated, tag = "1")]
    pub rules: Vec<SuccessRule>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SuccessRule {
    #[prost(string, optional, tag = "1")]
    pub succeeded_indexes: Option<String>,
    #[prost(int32, optional, tag = "2")]
    pub succeeded_count: Option<i32>,
}
