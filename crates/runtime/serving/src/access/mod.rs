//! Who is calling, and whether they may. The API server is asked about both.

mod authentication;
mod authorization;
mod cache;
mod proxy;
mod reviewer;
mod trust;

use std::collections::BTreeMap;

use anyhow::Result;
use authentication::Authenticator;
use authorization::Authorizer;
use http::request::Parts;
use reviewer::Reviewer;
use rustls::pki_types::CertificateDer;
use serde::Deserialize;

use crate::{Options, options::path};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct User {
    username: String,
    uid: String,
    groups: Vec<String>,
    extra: BTreeMap<String, Vec<String>>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Refusal {
    Unauthenticated,
    Forbidden(String),
}

pub(crate) struct Access {
    authenticator: Authenticator,
    authorizer: Authorizer,
}

impl Access {
    pub(crate) async fn new(Options { authentication, authorization, .. }: &Options) -> Result<Self> {
        let files = (path(&authentication.authentication_kubeconfig), path(&authorization.authorization_kubeconfig));
        let for_tokens = Reviewer::connect("--authentication-kubeconfig", files.0).await?;
        let for_access = match &for_tokens {
            Some(reviewer) if files.0 == files.1 => Some(reviewer.clone()),
            _ => Reviewer::connect("--authorization-kubeconfig", files.1).await?,
        };
        if for_tokens.is_none() {
            tracing::warn!("without --authentication-kubeconfig, requests with a token count as anonymous");
        }
        if for_access.is_none() {
            tracing::warn!("without --authorization-kubeconfig, only system:masters may read more than the open paths");
        }
        Ok(Self {
            authorizer: Authorizer::new(authorization, for_access)?,
            authenticator: Authenticator::new(authentication, for_tokens).await?,
        })
    }

    pub(crate) fn wants_certificates(&self) -> bool {
        self.authenticator.wants_certificates()
    }

    pub(crate) async fn admit(&self, request: &Parts, chain: &[CertificateDer<'static>]) -> Result<(), Refusal> {
        let user = self.authenticator.identify(&request.headers, chain).await?;
        self.authorizer.authorize(&user, &request.method.as_str().to_ascii_lowercase(), request.uri.path()).await
    }
}

#[cfg(test)]
impl Access {
    pub(crate) fn open_to_all() -> Self {
        let options = Options::parse(&["--authorization-always-allow-paths=*"]).unwrap();
        let authenticator = futures::FutureExt::now_or_never(Authenticator::new(&options.authentication, None));
        Self {
            authenticator: authenticator.unwrap().unwrap(),
            authorizer: Authorizer::new(&options.authorization, None).unwrap(),
        }
    }
}
