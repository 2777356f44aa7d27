//! The server's release, and its API groups.

use anyhow::{Result, anyhow};
use client::{Client, Discovery, ErrorKind};
use explain::Page;
use features::{NEWEST, OLDEST};
use model::Release;
use serde::Serialize;

use crate::{
    findings::Findings,
    read::{Seen, in_time, seen},
};

#[derive(Serialize)]
pub(crate) struct Server {
    address: String,
    version: Option<String>,
    /// Whether sternpost has this very release's rules.
    known: bool,
    #[serde(skip)]
    release: Seen<Release>,
    #[serde(skip)]
    pub(crate) discovery: Seen<Discovery>,
}

impl Server {
    /// Fails if the server does not answer or refuses the credentials, since nothing else could be read then.
    pub(crate) async fn read(client: &Client) -> Result<Self> {
        let address = client.server().to_owned();
        let answer = in_time(client.version()).await.map_err(|cause| anyhow!("cannot reach {address}: {cause}"))?;
        let (version, release) = match answer {
            Ok(it) => (Some(it.git_version.clone()), it.release().ok_or("the server does not tell it".to_owned())),
            Err(error) if error.kind() == ErrorKind::Forbidden => (None, Err(error.message().to_owned())),
            Err(error) => return Err(error.into()),
        };
        let known = release.as_ref().is_ok_and(|release| (OLDEST..=NEWEST).contains(release));
        Ok(Self { address, version, known, release, discovery: seen(client.discover()).await })
    }

    /// The one that a start would assume.
    pub(crate) fn release(&self) -> Release {
        self.release.clone().unwrap_or(NEWEST)
    }

    pub(crate) fn judge(&self, oldest_supported: Release, findings: &mut Findings) {
        match findings.require("release", "learn the server's release", self.release.clone()) {
            Some(release) if release > NEWEST => {
                let message = format!("Kubernetes {release} is newer than {NEWEST}, the newest that sternpost knows.");
                findings.problem("release", message, "Use a newer sternpost.");
            }
            Some(release) if release < oldest_supported => {
                let message = format!("Kubernetes {release} is older than {oldest_supported}, the oldest supported.");
                findings.problem("release", message, "Upgrade the cluster.");
            }
            Some(release) if release < OLDEST => {
                findings.warnings.push(format!("on Kubernetes {release}, sternpost decides as {OLDEST} does"));
            }
            _ => {}
        }
        let failed = self.discovery.as_ref().map(|discovery| &discovery.failed).map_err(String::clone);
        for (group, version) in findings.require("api-groups", "discover the APIs", failed).into_iter().flatten() {
            let message = "These APIs fail. That can hold up the deletion of namespaces and owners.";
            let next = "See why with `kubectl get apiservices`, then repair or delete each one.";
            findings.problem("api-groups", message, next).about([format!("{version}.{group}")]);
        }
    }

    pub(crate) fn write(&self, page: &mut Page) {
        page.heading("Server");
        page.line(1, &self.address);
        if let Ok(release) = &self.release {
            let knows = if self.known { "knows" } else { "does not know" };
            page.line(1, format_args!("Kubernetes {release}, which sternpost {knows}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checks(release: Seen<Release>, discovery: Seen<Discovery>) -> [String; 2] {
        let mut findings = Findings::default();
        let server = Server { address: String::new(), version: None, known: false, release, discovery };
        server.judge(Release(1, 31), &mut findings);
        findings.checks()
    }

    #[test]
    fn a_release_out_of_range_and_a_failing_group_are_problems() {
        for (minor, problems) in [(30, "release"), (31, ""), (NEWEST.1, ""), (NEWEST.1 + 1, "release")] {
            assert_eq!(checks(Ok(Release(1, minor)), Ok(Discovery::default())), [problems, ""], "{minor}");
        }
        let failed = vec![("a.test".into(), "v1".into()), ("b.test".into(), "v1".into())];
        assert_eq!(checks(Ok(NEWEST), Ok(Discovery { failed, ..Discovery::default() })), ["api-groups", ""]);
        assert_eq!(checks(Err("hidden".into()), Err("hidden".into())), ["", "release api-groups"]);
    }
}
