//! Whether a user may. `system:masters` and the open paths need no review, so they work while the API server is down.

use std::time::Duration;

use anyhow::{Result, ensure};
use metrics::LogLimiter;
use serde::Deserialize;
use serde_json::json;

use super::{Refusal, Reviewer, User, cache::Cache};
use crate::options::{Authorization, items};

const MASTERS: &str = "system:masters";

pub(super) struct Authorizer {
    /// Without the leading slash, which is optional in the flag.
    open_paths: Vec<String>,
    reviewer: Option<Reviewer>,
    decisions: Cache<Decision>,
    allowed_for: Duration,
    denied_for: Duration,
    failures: LogLimiter,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Decision {
    allowed: bool,
    reason: String,
}

impl Authorizer {
    pub(super) fn new(options: &Authorization, reviewer: Option<Reviewer>) -> Result<Self> {
        let open_paths = items(&options.authorization_always_allow_paths);
        for path in &open_paths {
            let stem = path.strip_suffix('*').unwrap_or(path);
            ensure!(!stem.contains('*'), "--authorization-always-allow-paths: {path:?} may have a * only at its end");
        }
        Ok(Self {
            open_paths: open_paths.iter().map(|path| relative(path).into()).collect(),
            reviewer,
            decisions: Cache::new(),
            allowed_for: options.authorization_webhook_cache_authorized_ttl,
            denied_for: options.authorization_webhook_cache_unauthorized_ttl,
            failures: LogLimiter::every(crate::WARN_EVERY),
        })
    }

    pub(super) async fn authorize(&self, user: &User, verb: &str, path: &str) -> Result<(), Refusal> {
        if self.is_open(relative(path)) || user.groups.iter().any(|group| group == MASTERS) {
            return Ok(());
        }
        let Decision { allowed, reason } = self.decide(user, verb, path).await;
        if allowed {
            return Ok(());
        }
        let colon = if reason.is_empty() { "" } else { ": " };
        Err(Refusal::Forbidden(format!(
            "forbidden: User {:?} cannot {verb} path {path:?}{colon}{reason}",
            user.username
        )))
    }

    fn is_open(&self, path: &str) -> bool {
        self.open_paths.iter().any(|open| open.strip_suffix('*').map_or(open == path, |stem| path.starts_with(stem)))
    }

    async fn decide(&self, user: &User, verb: &str, path: &str) -> Decision {
        let denied = |reason: &str| Decision { allowed: false, reason: reason.into() };
        let Some(reviewer) = &self.reviewer else { return denied("the server has no --authorization-kubeconfig") };
        let spec = json!({
            "user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra,
            "nonResourceAttributes": {"path": path, "verb": verb},
        });
        let question = spec.to_string();
        if let Some(decision) = self.decisions.get(&question) {
            return decision;
        }
        match reviewer.review::<Decision>("authorization.k8s.io", "SubjectAccessReview", &spec).await {
            Ok(decision) => {
                let lifetime = if decision.allowed { self.allowed_for } else { self.denied_for };
                self.decisions.put(&question, decision.clone(), lifetime);
                decision
            }
            Err(error) => {
                if self.failures.allows(()) {
                    tracing::warn!("denying a request that could not be reviewed: {error:#}");
                }
                denied("the request could not be reviewed; the server's log says why")
            }
        }
    }
}

fn relative(path: &str) -> &str {
    path.strip_prefix('/').unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;

    fn authorizer(open: &str) -> Result<Authorizer> {
        Authorizer::new(&Options::parse(&["--authorization-always-allow-paths", open])?.authorization, None)
    }

    #[tokio::test]
    async fn without_a_reviewer_only_open_paths_and_masters_pass() {
        let open = authorizer("/livez,debug/*").unwrap();
        for (path, passes) in [("/livez", true), ("/livez/ping", false), ("/debug/a/b", true), ("/debug", false)] {
            assert_eq!(open.authorize(&User::default(), "get", path).await.is_ok(), passes, "{path}");
        }
        let master = User { groups: vec![MASTERS.into()], ..User::default() };
        assert_eq!(open.authorize(&master, "get", "/metrics").await, Ok(()));
        assert!(authorizer("/*/graph").is_err());
    }
}
