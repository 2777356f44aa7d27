//! A Job's status, which its controller reads and writes.

use prost::Message;
use serde::{Deserialize, Serialize};

use crate::{LastTag, Lossless, Time};

#[derive(Clone, PartialEq, Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobStatus {
    #[prost(message, repeated, tag = "1")]
    pub conditions: Vec<Lossless<JobCondition>>,
    #[prost(message, optional, tag = "2")]
    pub start_time: Option<Time>,
    #[prost(message, optional, tag = "3")]
    pub completion_time: Option<Time>,
    #[prost(int32, tag = "4")]
    pub active: i32,
    #[prost(int32, tag = "5")]
    pub succeeded: i32,
    #[prost(int32, tag = "6")]
    pub failed: i32,
    #[prost(string, tag = "7")]
    pub completed_indexes: String,
    #[prost(message, required, tag = "8")]
    pub uncounted_terminated_pods: UncountedPods,
    #[prost(int32, optional, tag = "9")]
    pub ready: Option<i32>,
    #[prost(string, optional, tag = "10")]
    pub failed_indexes: Option<String>,
    #[prost(int32, optional, tag = "11")]
    pub terminating: Option<i32>,
}

impl LastTag for JobStatus {
    const LAST_TAG: u32 = 11;
}

impl JobStatus {
    pub fn true_condition(&self, kind: &str) -> Option<&JobCondition> {
        self.conditions.iter().map(|it| &**it).find(|condition| condition.kind == kind && condition.status == "True")
    }
}

#[derive(Clone, PartialEq, Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobCondition {
    #[prost(string, tag = "1")]
    #[serde(rename = "type")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub status: String,
    #[prost(message, optional, tag = "3")]
    pub last_probe_time: Option<Time>,
    #[prost(message, optional, tag = "4")]
    pub last_transition_time: Option<Time>,
    #[prost(string, tag = "5")]
    pub reason: String,
    #[prost(string, tag = "6")]
    pub message: String,
}

impl LastTag for JobCondition {
    const LAST_TAG: u32 = 6;
}

/// The UIDs of pods that have ended and are in no counter yet.
#[derive(Clone, PartialEq, Message, Deserialize, Serialize)]
#[serde(default)]
pub struct UncountedPods {
    #[prost(string, repeated, tag = "1")]
    pub succeeded: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub failed: Vec<String>,
}
