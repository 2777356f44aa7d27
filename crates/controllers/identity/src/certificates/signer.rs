//! Issues the certificates of approved requests, for the signers that have a CA.
//!
//! The rules are those of `pkg/controller/certificates/signer/signer.go`.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use controller::{Context, Controller, ObjectKey, Queue, Requeue, Result, Store, SyncContext, Watch, Write};
use metrics::LogLimiter;
use model::Parts;

use super::{
    Options,
    authority::AuthorityFiles,
    record::{self, Csr, FAILED, Spec, add_condition},
    rules::SignerName,
    x509::{Request, Usages},
};
use crate::{WORKERS, blocking, document::Document};

/// In seconds. The API server refuses less too.
const SHORTEST_REQUEST: i64 = 10 * 60;

struct Signer {
    requests: Store<Csr>,
    authorities: Vec<(SignerName, Arc<AuthorityFiles>)>,
    /// In seconds.
    longest: i64,
    failures: LogLimiter<String>,
}

enum Verdict {
    Issued(String),
    /// With the rule that the request breaks.
    Failed(String),
}

pub fn start(
    context: &Context,
    options: &Options,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + Send + use<>> {
    let (authorities, longest) = (options.authorities()?, options.cluster_signing_duration.as_secs().try_into()?);
    Ok(controller::start(context, WORKERS, move |watches| Signer {
        requests: watches.add(Watch::primary(Parts::NONE)),
        authorities,
        longest,
        failures: LogLimiter::default(),
    }))
}

impl Controller for Signer {
    type Key = ObjectKey;

    const NAME: &'static str = "certificatesigningrequest-signing";
    const QUEUE: &'static str = "certificate";
    const BACKOFF: [Duration; 2] = super::BACKOFF;

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.requests.all().iter().for_each(|request| queue.add(&request.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let Some(csr) = cx.state(|state| state.requests.get("", &key.name)) else { return Ok(Requeue::OnChange) };
        let Some(spec) = csr.to_sign() else { return Ok(Requeue::OnChange) };
        let Some((signer, files)) = cx.state(|state| state.authority_for(&spec)) else { return Ok(Requeue::OnChange) };
        let Some(mut document) = Document::read(cx, &*csr).await? else { return Ok(Requeue::SOON) };

        let (lifetime, now) = (cx.state(|state| state.lifetime(&spec)), cx.now());
        let verdict = blocking(move || match validate(signer, &spec) {
            Ok((request, usages)) => files.current().issue(&request, usages, lifetime, now).map(Verdict::Issued),
            Err(rule) => Ok(Verdict::Failed(rule)),
        });
        let action = match verdict.await {
            Ok(Verdict::Issued(certificate)) => {
                document["status"]["certificate"] = BASE64.encode(certificate).into();
                "issue the certificate"
            }
            Ok(Verdict::Failed(rule)) => {
                add_condition(&mut document, FAILED, "SignerValidationFailure", &rule);
                "mark the request as failed"
            }
            Err(error) => {
                if cx.state(|state| state.failures.allows(error.to_string())) {
                    tracing::error!(?signer, "cannot sign: {error:#}");
                }
                return Ok(Requeue::WithBackoff);
            }
        };
        cx.write(Write::update_status(&*csr, document.encode(record::TYPE), action)).await?;
        Ok(Requeue::OnChange)
    }
}

impl Signer {
    fn authority_for(&self, spec: &Spec) -> Option<(SignerName, Arc<AuthorityFiles>)> {
        let wanted = SignerName::parse(&spec.signer_name)?;
        self.authorities.iter().find(|(signer, _)| *signer == wanted).cloned()
    }

    fn lifetime(&self, spec: &Spec) -> i64 {
        spec.expiration_seconds.map_or(i64::MAX, i64::from).max(SHORTEST_REQUEST).min(self.longest)
    }
}

fn validate(signer: SignerName, spec: &Spec) -> Result<(Request, Usages), String> {
    let request =
        Request::parse(&spec.request).map_err(|fault| format!("unable to parse certificate request: {fault}"))?;
    signer.check(&request, &spec.usages)?;
    if !request.is_self_signed() {
        return Err(
            "unable to verify certificate request signature: it is wrong, or its key or hash is unsupported".into()
        );
    }
    Ok((request, Usages::parse(&spec.usages)?))
}
