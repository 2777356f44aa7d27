//! The sections that the binary acts on: how to reach the server, and how to become the leader.

use std::path::PathBuf;
use std::time::Duration;

use super::field::{Field, go_duration, is_default, section};

section! {
    /// What is absent here follows the flags.
    #[derive(Debug)]
    pub struct ClientConnection {
        #[serde(skip_serializing_if = "is_default")]
        pub kubeconfig: Option<PathBuf>,
        /// Less than zero means no limit.
        #[serde(skip_serializing_if = "is_default")]
        pub qps: Option<f64>,
        #[serde(skip_serializing_if = "is_default")]
        pub burst: Option<u32>,
        #[serde(skip_serializing_if = "is_default")]
        accept_content_types: String,
        #[serde(skip_serializing_if = "is_default")]
        content_type: String,
    }

    #[derive(Debug)]
    pub struct LeaderElection {
        pub leader_elect: bool = true,
        #[serde(with = "go_duration")]
        pub lease_duration: Duration = Duration::from_secs(15),
        #[serde(with = "go_duration")]
        pub renew_deadline: Duration = Duration::from_secs(10),
        #[serde(with = "go_duration")]
        pub retry_period: Duration = Duration::from_secs(2),
        pub resource_lock: String = "leases".into(),
        #[serde(skip_serializing_if = "is_default")]
        pub resource_name: String,
        #[serde(skip_serializing_if = "is_default")]
        pub resource_namespace: String,
    }
}

impl ClientConnection {
    pub(super) fn check(&mut self, field: &Field) {
        // Kubernetes writes zero values for fields that are not set.
        self.kubeconfig.take_if(|path| path.as_os_str().is_empty());
        self.qps.take_if(|qps| *qps == 0.0);
        self.burst.take_if(|burst| *burst == 0);
        for (name, value) in [("contentType", &self.content_type), ("acceptContentTypes", &self.accept_content_types)] {
            if !value.is_empty() && !value.starts_with("application/vnd.kubernetes.protobuf") {
                field.child(name).warn("has no effect: each request uses the encoding that suits it");
            }
        }
    }
}

impl LeaderElection {
    pub(super) fn fill_in_durations(&mut self) {
        let defaults = Self::default();
        for (value, default) in [
            (&mut self.lease_duration, defaults.lease_duration),
            (&mut self.renew_deadline, defaults.renew_deadline),
            (&mut self.retry_period, defaults.retry_period),
        ] {
            if value.is_zero() {
                *value = default;
            }
        }
    }
}
