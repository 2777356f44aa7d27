//! Reports type errors in a ValidatingAdmissionPolicy's expressions, once for each generation.
//!
//! The rules are those of `pkg/controller/validatingadmissionpolicystatus/controller.go`.

mod checker;
mod functions;
mod record;
mod schema;
#[cfg(test)]
mod tests;
mod types;
mod warnings;

use std::{num::NonZeroUsize, thread};

use controller::{Context, Controller, ObjectKey, Path, Queue, Requeue, Result, Store, SyncContext, Watch, Write};
use model::Parts;
use serde_json::json;

use self::{record::Policy, schema::Document, warnings::Schemas};

const NAME: &str = "validatingadmissionpolicy-status";
/// Only the pages that the parser touches become resident.
const LARGE_STACK: usize = 256 << 20;

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct PolicyOptions {
    /// How many ValidatingAdmissionPolicies are checked at once
    #[arg(long, value_name = "N", default_value = "5")]
    pub concurrent_validating_admission_policy_status_syncs: NonZeroUsize,
}

struct Policies {
    policies: Store<Policy>,
}

impl PolicyOptions {
    pub fn start(&self, context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        let workers = self.concurrent_validating_admission_policy_status_syncs.get();
        controller::start(context, workers, |watches| Policies { policies: watches.add(Watch::primary(Parts::NONE)) })
    }
}

impl Controller for Policies {
    type Key = ObjectKey;

    const NAME: &'static str = NAME;
    const QUEUE: &'static str = NAME;

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.policies.all().iter().for_each(|policy| queue.add(&policy.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let Some(policy) = cx.state(|state| state.policies.get("", &key.name)) else { return Ok(Requeue::OnChange) };
        let Some(spec) = &policy.unchecked else { return Ok(Requeue::OnChange) };
        let Some(mut schemas) = Schemas::needed_by(spec, &cx.discover().await?) else {
            tracing::debug!("waiting for an API that the policy names");
            return Ok(Requeue::WithBackoff);
        };
        for ((group, version), document) in &mut schemas.documents {
            *document = fetch(cx, group, version).await?;
        }
        let checked = policy.clone();
        let check = move || checked.unchecked.as_ref().map(|spec| schemas.warnings(spec)).unwrap_or_default();
        let Some(warnings) = on_large_stack(check).await else {
            tracing::warn!("cannot start a thread to check the policy");
            return Ok(Requeue::WithBackoff);
        };
        let fields = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingAdmissionPolicy",
            "status": {"observedGeneration": policy.generation, "typeChecking": {"expressionWarnings": warnings}},
        });
        cx.write(Write::apply(&*policy, NAME, fields, "report the policy's type errors").subresource("status")).await?;
        Ok(Requeue::OnChange)
    }
}

/// An API need not publish schemas. Its kinds then go unchecked.
async fn fetch(cx: &SyncContext<Policies>, group: &str, version: &str) -> Result<Document> {
    let root = match group {
        "" => Path::fixed("/openapi/v3/api"),
        group => Path::fixed("/openapi/v3/apis").subresource(group),
    };
    match cx.get(&root.subresource(version)).json().await {
        Err(error) if !error.is_transient() => {
            tracing::debug!("no schemas: {error}");
            Ok(Document::default())
        }
        document => document,
    }
}

/// Also keeps a long check off the controllers' thread.
async fn on_large_stack<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let run = || thread::Builder::new().name("cel".into()).stack_size(LARGE_STACK).spawn(work).ok()?.join().ok();
    tokio::task::spawn_blocking(run).await.ok()?
}
