//! Approves a kubelet's request for a client certificate, if its author may have one. It never denies.
//!
//! The rules are those of `pkg/controller/certificates/approver/sarapprove.go`.

use std::{sync::Arc, time::Duration};

use controller::{
    Context, Controller, IntendedWrite, ObjectKey, Outcome, Queue, Requeue, Result, Store, Subject, SyncContext, Watch,
    Write,
};
use model::{Meta, Parts, json_record};
use serde_json::{Value, json};

use super::{
    record::{self, APPROVED, Csr, Spec, add_condition},
    rules::SignerName,
    x509::Request,
};
use crate::{WORKERS, document::Document};

const REASON: &str = "AutoApproved";

/// The subresource that the author must be allowed to create, and the message of the approval.
type Permission = (&'static str, &'static str);

const PERMISSIONS: [Permission; 2] = [
    ("selfnodeclient", "Auto approving self kubelet client certificate after SubjectAccessReview."),
    ("nodeclient", "Auto approving kubelet client certificate after SubjectAccessReview."),
];

struct Approver {
    requests: Store<Csr>,
}

pub fn start(context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    controller::start(context, WORKERS, |watches| Approver {
        requests: watches.add(Watch::primary(Parts::NONE).on_change(Approver::compare)),
    })
}

impl Controller for Approver {
    type Key = ObjectKey;

    const NAME: &'static str = "certificatesigningrequest-approving";
    const QUEUE: &'static str = "certificate";
    const BACKOFF: [Duration; 2] = super::BACKOFF;

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.requests.all().iter().for_each(|request| queue.add(&request.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let Some(csr) = cx.state(|state| state.requests.get("", &key.name)) else { return Ok(Requeue::OnChange) };
        let Some(spec) = csr.to_approve().filter(|_| !cx.is_shadow()) else { return Ok(Requeue::OnChange) };
        let permissions = sufficient_permissions(&spec);
        for (subresource, message) in permissions {
            if is_allowed(cx, &spec, subresource).await? {
                let Some(mut document) = Document::read(cx, &*csr).await? else { return Ok(Requeue::SOON) };
                add_condition(&mut document, APPROVED, REASON, message);
                let update = Write::update(&*csr, document.encode(record::TYPE), "approve the request");
                cx.write(update.subresource("approval")).await?;
                return Ok(Requeue::OnChange);
            }
        }
        // Nothing tells when the author is given the permission.
        Ok(if permissions.is_empty() { Requeue::OnChange } else { Requeue::WithBackoff })
    }
}

impl Approver {
    /// A shadow may not create reviews. It judges only whether what the cluster approved has the right shape.
    fn compare(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Csr>>, new: Option<&Arc<Csr>>) {
        let (Some(comparison), Some(spec), Some(new)) = (queue.comparison(), old.and_then(|old| old.to_approve()), new)
        else {
            return;
        };
        if new.approval().is_some_and(|approval| approval.reason.as_deref() == Some(REASON)) {
            let (outcome, action) = match sufficient_permissions(&spec) {
                [] => (Outcome::Disagreed, "leave the request to a person"),
                _ => (Outcome::Agreed, "approve the request, if its author is allowed"),
            };
            let subject = Subject::of(&new.meta.uid);
            comparison.expect(subject, action.into(), || IntendedWrite::new(action, &new.meta));
            comparison.settle(&subject, outcome, "approved it");
        }
    }
}

/// Any one of them allows the request.
fn sufficient_permissions(spec: &Spec) -> &'static [Permission] {
    let signer = SignerName::parse(&spec.signer_name).filter(|signer| *signer == SignerName::KubeletClient);
    let request = signer.and_then(|signer| {
        Request::parse(&spec.request).ok().filter(|request| signer.check(request, &spec.usages).is_ok())
    });
    match request {
        Some(request) if request.subject.common_name() == spec.username => &PERMISSIONS,
        Some(_) => &PERMISSIONS[1..],
        None => &[],
    }
}

#[derive(Debug, PartialEq)]
struct AccessReview {
    meta: Meta,
    is_allowed: bool,
}

json_record!(AccessReview, "authorization.k8s.io", "subjectaccessreviews");

impl AccessReview {
    fn new(meta: Meta, review: Value) -> Self {
        Self { meta, is_allowed: review["status"]["allowed"] == true }
    }
}

async fn is_allowed(cx: &SyncContext<Approver>, author: &Spec, subresource: &str) -> Result<bool> {
    let review = Document(json!({"spec": {
        "user": author.username, "uid": author.uid, "groups": author.groups, "extra": author.extra,
        "resourceAttributes": {
            "verb": "create", "group": "certificates.k8s.io", "version": "*",
            "resource": "certificatesigningrequests", "subresource": subresource,
        },
    }}));
    let review = review.encode(["authorization.k8s.io/v1", "SubjectAccessReview"]);
    let write = Write::create::<AccessReview>(&Meta::default(), review, "review the author's access");
    Ok(cx.write_and_read::<AccessReview>(write, Parts::NONE).await?.record.is_allowed)
}
