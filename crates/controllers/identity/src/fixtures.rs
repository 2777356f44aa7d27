//! What the tests share. Keys come from the `openssl` command, as most operators' do.

use std::{fs, process::Command, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use client::WriteGate;
use controller::Context;
use jiff::Timestamp;
use serde_json::{Value, json};
use simulator::{Cluster, Faults};

pub(crate) const FAULTS: Faults = Faults {
    watch_lag: Duration::from_secs(5),
    latency: Duration::from_millis(300),
    failed_writes: 0.1,
    lost_replies: 0.1,
};
pub(crate) const SECRETS: &str = "/api/v1/namespaces/team/secrets";
pub(crate) const ACCOUNTS: &str = "/api/v1/namespaces/team/serviceaccounts";

/// Commands that write `key`, in each usual form.
pub(crate) const KEYS: [&str; 8] = [
    "genrsa -traditional -out key 2048",
    "genpkey -algorithm RSA -out key",
    "ecparam -genkey -name prime256v1 -out key",
    "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key",
    "ecparam -genkey -name secp384r1 -out key",
    "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384 -out key",
    "ecparam -genkey -name secp521r1 -out key",
    "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-521 -out key",
];
pub(crate) const P256: &str = KEYS[2];
pub(crate) const ED25519: &str = "genpkey -algorithm ED25519 -out key";

pub(crate) struct Pki(tempfile::TempDir);

impl Pki {
    /// Has `key`, and a CA's `crt` for it that lasts 1,000 days.
    pub(crate) fn new(key: &str) -> Self {
        let pki = Self(tempfile::tempdir().unwrap());
        pki.openssl(key);
        pki.openssl("req -x509 -key key -subj /DC=test/CN=ca -days 1000 -out crt");
        pki
    }

    pub(crate) fn openssl(&self, line: &str) -> String {
        let output = Command::new("openssl").args(line.split_whitespace()).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "openssl {line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub(crate) fn flag(&self, file: &str) -> Option<String> {
        Some(self.0.path().join(file).display().to_string())
    }

    pub(crate) fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.0.path().join(file)).unwrap()
    }

    pub(crate) fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(file), contents).unwrap();
    }
}

pub(crate) fn cluster() -> Cluster {
    Cluster::new("2030-01-10T12:00:00Z".parse::<Timestamp>().unwrap())
}

pub(crate) fn context(cluster: &Cluster) -> Context {
    Context::new(cluster.client())
}

pub(crate) fn faulty(cluster: &Cluster, seed: u64) -> Context {
    Context::new(cluster.faulty_client(FAULTS, seed))
}

/// Its watches are far behind, by the same time on every run.
pub(crate) fn lagging(cluster: &Cluster) -> Context {
    Context::new(cluster.faulty_client(Faults { watch_lag: Duration::from_secs(250), ..Faults::default() }, 1))
}

/// A shadow, and a controller that is slow enough for the shadow to see each change first.
pub(crate) fn shadow_and_live(cluster: &Cluster) -> [Context; 2] {
    let slow = Faults { latency: Duration::from_millis(50), ..Faults::default() };
    [context(cluster).for_controller(&WriteGate::shadow()), Context::new(cluster.faulty_client(slow, 1))]
}

pub(crate) fn assert_shadow_agreed(controller: &str, times: usize) {
    let (metrics, label) = (metrics::encode(), format!(r#"{{controller="{controller}","#));
    let series = metrics.lines().filter(|line| line.starts_with("sternpost_shadow") && !line.ends_with(" 0"));
    let series: Vec<_> = series.filter_map(|line| Some(line.split_once(&label)?.1)).collect();
    assert_eq!(series, [format!(r#"result="agreed"}} {times}"#)]);
}

pub(crate) async fn seconds(count: u64) {
    tokio::time::sleep(Duration::from_secs(count)).await;
}

pub(crate) fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

pub(crate) fn names(cluster: &Cluster, collection: &str) -> Vec<String> {
    cluster.list(collection).iter().map(|object| object["metadata"]["name"].as_str().unwrap().into()).collect()
}

pub(crate) fn token_secret(name: &str, account: &str) -> Value {
    let metadata = json!({"name": name, "annotations": {"kubernetes.io/service-account.name": account}});
    json!({"type": "kubernetes.io/service-account-token", "metadata": metadata})
}

pub(crate) fn encoded(bytes: impl AsRef<[u8]>) -> Value {
    BASE64_STANDARD.encode(bytes).into()
}

pub(crate) fn decoded(value: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap()
}
