//! Who is calling. A proxy's headers come first, then a client certificate, then a bearer token. The first that names a
//! user wins. If none does, a caller who showed bad credentials is refused, and any other is anonymous.

use std::time::Duration;

use anyhow::Result;
use http::{HeaderMap, header::AUTHORIZATION};
use metrics::LogLimiter;
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use serde_json::json;

use super::{
    Refusal, Reviewer, User,
    cache::Cache,
    trust::{Trust, Trusted},
};
use crate::options::Authentication;

const ANONYMOUS: &str = "system:anonymous";
const AUTHENTICATED: &str = "system:authenticated";
const UNAUTHENTICATED: &str = "system:unauthenticated";
const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";

/// What one kind of credential says: a user, nothing, or that it is bad.
type Finding = Result<Option<User>, Refusal>;

pub(super) struct Authenticator {
    trust: Trust,
    reviewer: Option<Reviewer>,
    tokens: Cache<Option<User>>,
    lifetime: Duration,
    failures: LogLimiter,
}

impl Authenticator {
    pub(super) async fn new(options: &Authentication, reviewer: Option<Reviewer>) -> Result<Self> {
        Ok(Self {
            trust: Trust::new(options, reviewer.as_ref()).await?,
            reviewer,
            tokens: Cache::new(),
            lifetime: options.authentication_token_webhook_cache_ttl,
            failures: LogLimiter::every(crate::WARN_EVERY),
        })
    }

    pub(super) fn wants_certificates(&self) -> bool {
        !self.trust.is_empty()
    }

    pub(super) async fn identify(&self, headers: &HeaderMap, chain: &[CertificateDer<'_>]) -> Result<User, Refusal> {
        let trusted = if chain.is_empty() { Trusted::default() } else { self.trust.current().await };
        let mut finding = by_proxy(&trusted, headers, chain);
        if !matches!(finding, Ok(Some(_))) {
            finding = either(finding, by_certificate(&trusted, chain));
        }
        if !matches!(finding, Ok(Some(_))) {
            finding = either(finding, self.by_token(headers).await);
        }
        let mut user = finding?.unwrap_or_else(|| User {
            username: ANONYMOUS.into(),
            groups: vec![UNAUTHENTICATED.into()],
            ..User::default()
        });
        if user.username != ANONYMOUS
            && !user.groups.iter().any(|group| group == AUTHENTICATED || group == UNAUTHENTICATED)
        {
            user.groups.push(AUTHENTICATED.into());
        }
        Ok(user)
    }

    async fn by_token(&self, headers: &HeaderMap) -> Finding {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Status {
            authenticated: bool,
            user: User,
        }

        let (Some(reviewer), Some(token)) = (&self.reviewer, bearer_token(headers)) else { return Ok(None) };
        let user = match self.tokens.get(&token) {
            Some(user) => user,
            None => {
                let spec = json!({"token": token});
                let status: Status =
                    reviewer.review("authentication.k8s.io", "TokenReview", &spec).await.map_err(|error| {
                        if self.failures.allows(()) {
                            tracing::warn!("refusing a token that could not be reviewed: {error:#}");
                        }
                        Refusal::Unauthenticated
                    })?;
                let user = status.authenticated.then_some(status.user);
                self.tokens.put(&token, user.clone(), self.lifetime);
                user
            }
        };
        user.map(Some).ok_or(Refusal::Unauthenticated)
    }
}

/// A later credential makes up for a bad one only by naming a user.
fn either(earlier: Finding, later: Finding) -> Finding {
    if later == Ok(None) { earlier } else { later }
}

fn by_proxy(trusted: &Trusted, headers: &HeaderMap, chain: &[CertificateDer]) -> Finding {
    let Some((authorities, rules)) = &trusted.proxies else { return Ok(None) };
    authorities.verify(chain).filter(|proxy| rules.allows(&proxy.common_name)).ok_or(Refusal::Unauthenticated)?;
    Ok(rules.user(headers))
}

fn by_certificate(trusted: &Trusted, chain: &[CertificateDer]) -> Finding {
    let Some(authorities) = &trusted.users else { return Ok(None) };
    let subject = authorities.verify(chain).ok_or(Refusal::Unauthenticated)?;
    Ok((!subject.common_name.is_empty()).then(|| User {
        username: subject.common_name,
        uid: subject.uid,
        groups: subject.organizations,
        extra: [(CREDENTIAL_ID.into(), vec![format!("X509SHA256={}", subject.fingerprint)])].into(),
    }))
}

fn bearer_token(headers: &HeaderMap) -> Option<String> {
    let value = String::from_utf8_lossy(headers.get(AUTHORIZATION)?.as_bytes());
    let mut words = value.trim().split(' ');
    let (scheme, token) = (words.next()?, words.next()?);
    (scheme.eq_ignore_ascii_case("bearer") && !token.is_empty()).then(|| token.into())
}

#[cfg(test)]
mod tests {
    use http::HeaderName;
    use rustls::pki_types::pem::PemObject;
    use testbed::{Authority, Identity};

    use super::*;
    use crate::Options;

    #[tokio::test]
    async fn headers_count_only_from_an_allowed_proxy() {
        let (users, proxies, dir) = (Authority::generate(), Authority::generate(), tempfile::tempdir().unwrap());
        let flag = |name: &str, authority: &Authority| {
            std::fs::write(dir.path().join(name), authority.pem()).unwrap();
            format!("--{name}={}", dir.path().join(name).display())
        };
        let options = Options::parse(&[
            &flag("client-ca-file", &users),
            &flag("requestheader-client-ca-file", &proxies),
            "--requestheader-allowed-names=front",
            "--requestheader-uid-headers=X-Remote-Uid",
        ]);
        let authenticator = Authenticator::new(&options.unwrap().authentication, None).await.unwrap();
        let headers = [
            ("x-remote-user", "named"),
            ("x-remote-uid", "7"),
            ("x-remote-group", "a"),
            ("x-remote-group", "b"),
            ("x-remote-extra-example.com%2fscope", "read"),
        ];
        let headers = headers.map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap()));
        let identify = async |identity: Option<Identity>| {
            let chain =
                identity.map(|identity| CertificateDer::from_pem_slice(identity.certificate.as_bytes()).unwrap());
            authenticator.identify(&HeaderMap::from_iter(headers.clone()), chain.as_slice()).await
        };

        let named = json!({
            "username": "named", "uid": "7", "groups": ["a", "b", AUTHENTICATED], "extra": {"example.com/scope": ["read"]},
        });
        assert_eq!(identify(Some(proxies.client("front", None))).await, Ok(serde_json::from_value(named).unwrap()));
        assert_eq!(identify(Some(proxies.client("other", None))).await, Err(Refusal::Unauthenticated));
        assert_eq!(identify(Some(Authority::generate().client("front", None))).await, Err(Refusal::Unauthenticated));

        let user = identify(Some(users.client("front", Some("team")))).await.unwrap();
        assert_eq!((&*user.username, user.groups), ("front", vec!["team".into(), AUTHENTICATED.into()]));
        let nobody = identify(None).await.unwrap();
        assert_eq!((&*nobody.username, nobody.groups), (ANONYMOUS, vec![UNAUTHENTICATED.into()]));
    }

    #[test]
    fn only_the_bearer_scheme_holds_a_token() {
        for (value, token) in [("Bearer t", Some("t")), ("bEARER t x", Some("t")), ("Bearer", None), ("Basic t", None)]
        {
            let headers = HeaderMap::from_iter([(AUTHORIZATION, value.parse().unwrap())]);
            assert_eq!(bearer_token(&headers).as_deref(), token, "{value}");
        }
    }
}
