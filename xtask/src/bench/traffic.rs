//! What a subject asks of the API server. It is read from counters that are kept anyway, so no request is slowed.

use std::collections::HashMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use testbed::objects::text;
use testbed::{ControlPlane, Process};

/// Only subjects get here: they have a token, the harness has a certificate, and the server's own is checked earlier.
const TOKEN_CHECKS: &str = "authentication_token_cache_request_total{";

pub(super) struct Traffic {
    requests: f64,
    /// The open connections to the server, by their local address.
    connections: HashMap<String, Connection>,
}

#[derive(Clone, Copy, Default)]
struct Connection {
    pid: u32,
    sent: f64,
    received: f64,
}

impl Traffic {
    pub(super) async fn read(plane: &ControlPlane) -> Result<Self> {
        let metrics = plane.api().get("/metrics").await;
        let checks = text(&metrics).lines().filter(|line| line.starts_with(TOKEN_CHECKS));
        let requests = checks.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum();
        let server = plane.url().trim_start_matches("https://");
        let output = Command::new("ss").args(["-HOtinp", "state", "established", "dst", server]).output();
        let output = output.context("cannot run ss, which comes with iproute2")?;
        ensure!(output.status.success(), "ss failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(Self { requests, connections: String::from_utf8(output.stdout)?.lines().filter_map(connection).collect() })
    }

    /// The bytes are those of TCP's payload, so they include TLS and HTTP/2.
    pub(super) fn since(&self, before: &Self, processes: &[Process]) -> Result<Vec<(&'static str, f64)>> {
        let is_theirs = |connection: &Connection| processes.iter().any(|process| process.pid() == connection.pid);
        let is_open = |address| self.connections.contains_key(address);
        if before.connections.iter().any(|(address, earlier)| is_theirs(earlier) && !is_open(address)) {
            eprintln!("warning: the subject closed a connection, so its traffic is left out");
            return Ok(Vec::new());
        }
        let (mut sent, mut received) = (0.0, 0.0);
        for (address, now) in self.connections.iter().filter(|(_, now)| is_theirs(now)) {
            let earlier = before.connections.get(address).copied().filter(is_theirs).unwrap_or_default();
            sent += now.sent - earlier.sent;
            received += now.received - earlier.received;
        }
        let requests = self.requests - before.requests;
        ensure!(requests > 0.0 && sent > 0.0, "found {requests} requests in {sent} bytes, so a counter is missing");
        Ok(vec![("requests", requests), ("kib_sent", sent / 1024.0), ("kib_received", received / 1024.0)])
    }
}

/// Reads a line of `ss`, which leaves out a counter that is zero.
fn connection(line: &str) -> Option<(String, Connection)> {
    let field = |name: &str| line.split_once(name)?.1.split([',', ' ']).next();
    let bytes = |name| field(name).and_then(|count| count.parse().ok()).unwrap_or(0.0);
    let (sent, received) = (bytes(" bytes_acked:"), bytes(" bytes_received:"));
    Some((line.split_whitespace().nth(2)?.to_owned(), Connection { pid: field("pid=")?.parse().ok()?, sent, received }))
}

#[cfg(test)]
mod tests {
    use testbed::{Tool, objects, paths};

    use super::*;

    #[tokio::test]
    async fn only_the_subjects_requests_and_bytes_count() -> Result<()> {
        let plane = ControlPlane::builder().try_start().await?;
        let (api, maps) = (plane.api(), paths::config_maps("default"));
        let before = Traffic::read(&plane).await?;
        let watch = format!("--raw={maps}?watch=true&resourceVersion=0");
        let subject = [Process::run(Tool::Kubectl.path(), ["get", &watch, &plane.kubeconfig_flag()])];
        for (namespace, name) in [("kube-system", "unwatched"), ("default", "watched")] {
            let mut map = objects::config_map(name);
            map["data"]["padding"] = "x".repeat(100 << 10).into();
            api.create(&paths::config_maps(namespace), map).await;
        }
        subject[0].until_logged(r#""name":"watched""#).await;

        let traffic = Traffic::read(&plane).await?.since(&before, &subject)?;
        let [requests, sent, received] = [0, 1, 2].map(|index| traffic[index].1);
        assert_eq!(requests, 1.0);
        assert!(sent < 10.0 && (100.0..120.0).contains(&received), "sent {sent} KiB, and received {received}");
        Ok(())
    }
}
