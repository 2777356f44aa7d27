//! Accounts, tokens and certificates.

use clap::Args;
use features::Feature;
use futures::FutureExt;
use identity::{accounts, bootstrap, certificates, legacy_tokens, pod_certificates, root_ca, tokens, trust_bundle};

use super::{STOCK_EVENTS, STOCK_LEASE};
use crate::descriptor::{Descriptor, Permission as P, StockDefault};

const DEFAULTS: Descriptor = Descriptor { lease_group: Some("identity"), ..Descriptor::DEFAULTS };

const CERTIFICATES: &str = "certificates.k8s.io";
const REQUESTS: &str = "certificatesigningrequests";
const NAMESPACES: P = P::read("", "namespaces", "list watch");
const STOCK_PODS: P = P::read("", "pods", "list watch").because("Shows whether the stock controller is running too");
const BOOTSTRAP_TOKENS: P = P::read("", "secrets", "list watch").in_kube_system();

pub(super) const SERVICE_ACCOUNT: Descriptor = Descriptor {
    name: "serviceaccount-controller",
    alias: Some("serviceaccount"),
    probe: "serviceaccount",
    title: "Service accounts",
    component: ("serviceaccount", "Gives every namespace its default service account."),
    service_account: Some("service-account-controller"),
    permissions: &[NAMESPACES, P::read("", "serviceaccounts", "list watch"), P::write("", "serviceaccounts", "create")],
    start: |context, _| Ok(accounts::start(context).boxed()),
    ..DEFAULTS
};

pub(super) const ROOT_CA: Descriptor = Descriptor {
    name: "root-ca-certificate-publisher-controller",
    alias: Some("root-ca-cert-publisher"),
    probe: "root-ca-certificate-publisher",
    title: "Root CA",
    component: ("root-ca-publisher", "The root CA publisher. Turn off the stock controller first."),
    service_account: Some("root-ca-cert-publisher"),
    permissions: &[
        NAMESPACES,
        P::read("", "configmaps", "get list watch").named_anywhere("kube-root-ca.crt").by_process(),
        STOCK_PODS,
        STOCK_EVENTS,
        STOCK_LEASE,
        P::write("", "configmaps", "create"),
        P::write("", "configmaps", "update").named_anywhere("kube-root-ca.crt"),
    ],
    flags: root_ca::Options::augment_args,
    check: |settings| settings.options::<root_ca::Options>()?.check(),
    metrics: root_ca::register_metrics,
    start: |context, settings| Ok(root_ca::start(context, &settings.options()?)?.boxed()),
    ..DEFAULTS
};

pub(super) const TOKENS: Descriptor = Descriptor {
    name: "serviceaccount-token-controller",
    alias: Some("serviceaccount-token"),
    probe: "serviceaccount-token",
    title: "Service account tokens",
    component: (
        "serviceaccount-token",
        "Token Secrets. Mount the key, name it, and turn off the stock controller first.",
    ),
    permissions: &[
        P::read("", "secrets serviceaccounts", "get list watch"),
        STOCK_PODS,
        STOCK_EVENTS,
        STOCK_LEASE,
        P::write("", "secrets", "update delete"),
        P::write("", "serviceaccounts", "update"),
    ],
    flags: tokens::Options::augment_args,
    is_enabled: |settings| settings.options::<tokens::Options>().is_ok_and(|options| options.has_key()),
    check: |settings| {
        settings.options::<tokens::Options>()?.check().and(settings.options::<root_ca::Options>()?.check())
    },
    start: |context, settings| Ok(tokens::start(context, &settings.options()?, &settings.options()?)?.boxed()),
    ..DEFAULTS
};

pub(super) const LEGACY_TOKEN_CLEANER: Descriptor = Descriptor {
    name: "legacy-serviceaccount-token-cleaner-controller",
    alias: Some("legacy-service-account-token-cleaner"),
    probe: "legacy-serviceaccount-token-cleaner",
    title: "Legacy token cleaner",
    component: ("legacy-token-cleaner", "Disables and then deletes generated tokens that have long been unused."),
    service_account: Some("legacy-service-account-token-cleaner"),
    permissions: &[
        P::read("", "secrets serviceaccounts", "list watch"),
        P::read("", "configmaps", "list watch").named("kube-apiserver-legacy-service-account-token-tracking"),
        P::read("", "pods", "list"),
        P::write("", "secrets", "patch delete"),
    ],
    flags: legacy_tokens::Options::augment_args,
    start: |context, settings| Ok(legacy_tokens::start(context, &settings.options()?).boxed()),
    ..DEFAULTS
};

pub(super) const CSR_APPROVER: Descriptor = Descriptor {
    name: "certificatesigningrequest-approving-controller",
    alias: Some("csrapproving"),
    probe: "certificatesigningrequest-approving",
    title: "Certificate approval",
    component: ("csr-approving", "Approves kubelets' requests for client certificates."),
    service_account: Some("certificate-controller"),
    permissions: &[
        P::read(CERTIFICATES, REQUESTS, "get list watch"),
        P::write(CERTIFICATES, "certificatesigningrequests/approval", "update"),
        P::write(CERTIFICATES, "signers", "approve").named_anywhere("kubernetes.io/kube-apiserver-client-kubelet"),
        P::write("authorization.k8s.io", "subjectaccessreviews", "create"),
    ],
    start: |context, _| Ok(certificates::approver::start(context).boxed()),
    ..DEFAULTS
};

pub(super) const CSR_SIGNER: Descriptor = Descriptor {
    name: "certificatesigningrequest-signing-controller",
    alias: Some("csrsigning"),
    probe: "certificatesigningrequest-signing",
    title: "Certificate signing",
    component: ("csr-signing", "Signs approved certificate requests. Mount the CA, and name its files."),
    service_account: Some("certificate-controller"),
    permissions: &[
        P::read(CERTIFICATES, REQUESTS, "get list watch"),
        P::write(CERTIFICATES, "certificatesigningrequests/status", "update"),
        P::write(CERTIFICATES, "signers", "sign").named_anywhere(
            "kubernetes.io/kube-apiserver-client kubernetes.io/kube-apiserver-client-kubelet \
             kubernetes.io/kubelet-serving kubernetes.io/legacy-unknown",
        ),
    ],
    flags: certificates::Options::augment_args,
    is_enabled: |settings| settings.options::<certificates::Options>().is_ok_and(|options| options.has_keys()),
    check: |settings| settings.options::<certificates::Options>()?.check(),
    start: |context, settings| Ok(certificates::signer::start(context, &settings.options()?)?.boxed()),
    ..DEFAULTS
};

pub(super) const CSR_CLEANER: Descriptor = Descriptor {
    name: "certificatesigningrequest-cleaner-controller",
    alias: Some("csrcleaner"),
    probe: "certificatesigningrequest-cleaner",
    title: "Certificate request cleaner",
    component: ("csr-cleaner", "Deletes old certificate requests."),
    service_account: Some("certificate-controller"),
    permissions: &[P::read(CERTIFICATES, REQUESTS, "list watch"), P::write(CERTIFICATES, REQUESTS, "delete")],
    start: |context, settings| Ok(certificates::cleaner::start(context, settings.features).boxed()),
    ..DEFAULTS
};

pub(super) const TRUST_BUNDLE_PUBLISHER: Descriptor = Descriptor {
    name: "kube-apiserver-serving-clustertrustbundle-publisher-controller",
    probe: "clustertrustbundle-publisher",
    title: "ClusterTrustBundle publisher",
    component: (
        "clustertrustbundle-publisher",
        "Publishes the API server's CA as a ClusterTrustBundle. Turn off the stock controller first.",
    ),
    stock_default: StockDefault::Gated(Feature::ClusterTrustBundle),
    service_account: Some("kube-apiserver-serving-clustertrustbundle-publisher"),
    permissions: &[
        P::read(CERTIFICATES, "clustertrustbundles", "list watch"),
        STOCK_PODS,
        STOCK_EVENTS,
        STOCK_LEASE,
        P::write(CERTIFICATES, "clustertrustbundles", "create update delete"),
        P::write(CERTIFICATES, "signers", "attest").named_anywhere("kubernetes.io/kube-apiserver-serving"),
    ],
    check: |settings| settings.options::<root_ca::Options>()?.check(),
    metrics: trust_bundle::register_metrics,
    start: |context, settings| Ok(trust_bundle::start(context, &settings.options()?)?.boxed()),
    ..DEFAULTS
};

pub(super) const POD_CERTIFICATE_CLEANER: Descriptor = Descriptor {
    name: "podcertificaterequest-cleaner-controller",
    probe: "podcertificaterequest-cleaner",
    title: "PodCertificateRequest cleaner",
    component: ("podcertificaterequest-cleaner", "Deletes old PodCertificateRequests."),
    stock_default: StockDefault::Gated(Feature::PodCertificateRequest),
    service_account: Some("podcertificaterequestcleaner"),
    permissions: &[
        P::read(CERTIFICATES, "podcertificaterequests", "list watch"),
        P::write(CERTIFICATES, "podcertificaterequests", "delete"),
    ],
    start: |context, _| Ok(pod_certificates::start(context).boxed()),
    ..DEFAULTS
};

pub(super) const BOOTSTRAP_SIGNER: Descriptor = Descriptor {
    name: "bootstrap-signer-controller",
    alias: Some("bootstrapsigner"),
    probe: "bootstrap-signer",
    title: "Bootstrap signer",
    component: ("bootstrap-signer", "Signs cluster-info with each bootstrap token."),
    stock_default: StockDefault::Off,
    service_account: Some("bootstrap-signer"),
    permissions: &[
        BOOTSTRAP_TOKENS,
        P::read("", "configmaps", "get list watch").named_anywhere("cluster-info").only_in("kube-public"),
        P::write("", "configmaps", "update").named_anywhere("cluster-info").only_in("kube-public"),
    ],
    start: |context, _| Ok(bootstrap::signer::start(context).boxed()),
    ..DEFAULTS
};

pub(super) const TOKEN_CLEANER: Descriptor = Descriptor {
    name: "token-cleaner-controller",
    alias: Some("tokencleaner"),
    probe: "token-cleaner",
    title: "Bootstrap token cleaner",
    component: ("token-cleaner", "Deletes bootstrap tokens when they expire."),
    stock_default: StockDefault::Off,
    service_account: Some("token-cleaner"),
    permissions: &[BOOTSTRAP_TOKENS, P::write("", "secrets", "delete").in_kube_system()],
    start: |context, _| Ok(bootstrap::cleaner::start(context).boxed()),
    ..DEFAULTS
};
