//! The certificates that are in sight: this command's own, and those of the components on this machine.

use std::path::Path;

use anyhow::Result;
use client::{Client, Config};
use explain::some_of;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use tls::Authorities;

use crate::{findings::Findings, pods::ComponentPod};

const NEAR: SignedDuration = SignedDuration::from_hours(30 * 24);
const KUBECONFIG: &str = "--kubeconfig";
const FLAGS: [&str; 3] = [KUBECONFIG, "--cluster-signing-cert-file", "--tls-cert-file"];

#[derive(Debug, Serialize)]
pub(crate) struct Certificate {
    pub(crate) name: String,
    pub(crate) expires: Timestamp,
}

/// Also gives the pods with certificates that could not be read.
pub(crate) fn read<'a>(client: &Client, config: &Config, pods: &'a [ComponentPod]) -> (Vec<Certificate>, Vec<&'a str>) {
    let authority = client.certificate_authority().and_then(|pem| Authorities::parse(pem).ok());
    let mut expiries = vec![
        ("the cluster's CA".to_owned(), authority.map(|it| it.expiry())),
        ("your client certificate".to_owned(), config.client_certificate_expiry()),
    ];
    let mut unread = Vec::new();
    for pod in pods {
        for (flag, path) in FLAGS.iter().filter_map(|flag| Some((*flag, pod.flag(flag)?))) {
            match pod.is_local.then(|| expiry(flag, Path::new(path))) {
                Some(Ok(expiry)) => expiries.push((path.to_owned(), expiry)),
                _ => unread.push(pod.name.as_str()),
            }
        }
    }
    unread.dedup();
    let certificate = |(name, expiry): (String, Option<i64>)| {
        Some(Certificate { name, expires: Timestamp::from_second(expiry?).ok()? })
    };
    (expiries.into_iter().filter_map(certificate).collect(), unread)
}

fn expiry(flag: &str, path: &Path) -> Result<Option<i64>> {
    if flag == KUBECONFIG {
        return Ok(Config::load(Some(path), None)?.client_certificate_expiry());
    }
    // The first is the one in use, and any others are its issuers.
    let file = std::fs::read_to_string(path)?;
    let first = file.split_inclusive("-----END CERTIFICATE-----").next().unwrap_or_default();
    Ok(Some(Authorities::parse(first.as_bytes())?.expiry()))
}

pub(crate) fn judge(certificates: &[Certificate], unread: &[&str], now: Timestamp, findings: &mut Findings) {
    for Certificate { name, expires } in certificates.iter().filter(|it| it.expires.duration_since(now) < NEAR) {
        let message = "These certificates expire within 30 days, or have expired.";
        let next = "Renew them. `kubeadm certs renew all` renews those that kubeadm made, except a CA.";
        findings.problem("certificates", message, next).about([format!("{name}: {expires}")]);
    }
    if !unread.is_empty() {
        let pods = some_of(unread);
        findings.warnings.push(format!("the certificates of {pods} are checked only on their nodes, as root"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_a_problem_from_thirty_days_before_it_expires() {
        let day = |day: i64| Timestamp::from_second(day * 86_400).unwrap();
        let certificates = [0, 30, 31].map(|n| Certificate { name: n.to_string(), expires: day(n) });
        let mut findings = Findings::default();
        judge(&certificates, &[], day(1), &mut findings);
        assert_eq!(findings.problems[0].objects, ["0: 1970-01-01T00:00:00Z", "30: 1970-01-31T00:00:00Z"]);
    }
}
