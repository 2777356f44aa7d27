mod authorities;
mod lifecycle;
mod requests;

use std::{sync::LazyLock, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use controller::Context;
use jiff::Timestamp;
use serde_json::{Value, json};
use simulator::{Cluster, Faults, Interception};
use tls::PrivateKey;

use super::*;
use crate::fixtures::*;

const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const KUBELET: &str = "kube-apiserver-client-kubelet";
const CLIENT: &str = "kube-apiserver-client";
const SERVING: &str = "kubelet-serving";

const CN: &[u8] = &[0x55, 4, 3];
const O: &[u8] = &[0x55, 4, 10];
const UTF8: u8 = 0x0c;
const EMAIL: u8 = 0x81;
const DNS: u8 = 0x82;
const URI: u8 = 0x86;
const IP: u8 = 0x87;

static APPLICANT: LazyLock<PrivateKey> = LazyLock::new(|| PrivateKey::parse(&Pki::new(P256).read("key")).unwrap());

/// DER, written without the code under test.
fn element(identifier: u8, parts: &[&[u8]]) -> Vec<u8> {
    let contents = parts.concat();
    let length = match u16::try_from(contents.len()).unwrap().to_be_bytes() {
        [0, short @ ..0x80] => vec![short],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [vec![identifier], length, contents].concat()
}

fn attribute(oid: &[u8], form: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
    element(0x31, &[&element(0x30, &[&element(6, &[oid]), &element(form, &[value.as_ref()])])])
}

fn subject(organizations: &[&str], name: &str) -> Vec<u8> {
    organizations.iter().flat_map(|it| attribute(O, UTF8, it)).chain(attribute(CN, UTF8, name)).collect()
}

fn node() -> Vec<u8> {
    subject(&["system:nodes"], "system:node:a")
}

/// The attribute that asks for these alternative names.
fn alt_names(names: &[(u8, &[u8])]) -> Vec<u8> {
    let names: Vec<_> = names.iter().flat_map(|(kind, name)| element(*kind, &[name])).collect();
    let extension = element(0x30, &[&element(6, &[&[0x55, 0x1d, 17]]), &element(4, &[&element(0x30, &[&names])])]);
    let oid = element(6, &[&[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 14]]);
    element(0x30, &[&oid, &element(0x31, &[&element(0x30, &[&extension])])])
}

/// `rest` follows the key, where the list of attributes belongs.
fn signed(subject: &[u8], rest: &[u8]) -> Vec<u8> {
    let info = element(0x30, &[&element(2, &[&[0]]), &element(0x30, &[subject]), APPLICANT.public_key(), rest]);
    let algorithm = element(0x30, &[&element(6, &[&[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2]])]);
    element(0x30, &[&info, &algorithm, &element(3, &[&[0], &APPLICANT.sign(&info).unwrap()])])
}

fn pem(der: &[u8]) -> String {
    format!("-----BEGIN CERTIFICATE REQUEST-----\n{}\n-----END CERTIFICATE REQUEST-----\n", BASE64_STANDARD.encode(der))
}

fn request(subject: &[u8], attributes: &[u8]) -> String {
    pem(&signed(subject, &element(0xa0, &[attributes])))
}

/// `usages` has commas between its items.
fn csr(name: &str, signer: &str, usages: &str, request: impl AsRef<[u8]>) -> Value {
    let (signer, usages) = (format!("kubernetes.io/{signer}"), Vec::from_iter(usages.split(',')));
    json!({"metadata": {"name": name}, "spec": {"signerName": signer, "usages": usages, "request": encoded(request)}})
}

fn decide(cluster: &Cluster, name: &str, verdict: &str) {
    let condition = json!({"type": verdict, "status": "True", "lastUpdateTime": cluster.now()});
    cluster.patch(&format!("{CSRS}/{name}/approval"), json!({"status": {"conditions": [condition]}})).unwrap();
}

fn status(cluster: &Cluster, name: &str) -> Value {
    cluster.get(&format!("{CSRS}/{name}")).unwrap()["status"].take()
}

fn condition<'a>(status: &'a Value, kind: &str) -> Option<&'a Value> {
    status["conditions"].as_array()?.iter().find(|condition| condition["type"] == kind)
}

fn options(ca: &Pki) -> Options {
    Options {
        cluster_signing_cert_file: ca.flag("crt"),
        cluster_signing_key_file: ca.flag("key"),
        cluster_signing_duration: Duration::from_secs(48 * 3600),
        ..Options::default()
    }
}

/// Its clock is that of the CAs that `openssl` makes.
fn cluster_of_today() -> Cluster {
    Cluster::new(Timestamp::now())
}

fn with_signer(options: &Options) -> Cluster {
    let cluster = cluster_of_today();
    tokio::spawn(signer::start(&context(&cluster), options).unwrap());
    cluster
}

/// Creates and approves the request, and returns its status a second later.
async fn submit(cluster: &Cluster, csr: Value) -> Value {
    let name = cluster.create(CSRS, csr).unwrap()["metadata"]["name"].take();
    decide(cluster, name.as_str().unwrap(), "Approved");
    seconds(1).await;
    status(cluster, name.as_str().unwrap())
}

/// What `openssl` shows of the certificate, once it has verified it.
fn verified(ca: &Pki, status: &Value) -> String {
    ca.write("issued", decoded(&status["certificate"]));
    ca.openssl("verify -no_check_time -CAfile crt issued");
    ca.openssl("x509 -in issued -noout -text -nameopt RFC2253,-esc_msb")
}

/// Its access reviews allow a user the subresources that are among the user's groups.
fn reviewing(cluster: &Cluster, faults: Faults, seed: u64) -> Context {
    Context::new(cluster.intercepted_client(faults, seed, |request| {
        if request.uri().path().ends_with("/subjectaccessreviews") {
            let Value::Object(review) = serde_json::from_slice(request.body()).unwrap() else { panic!() };
            let spec = &review["spec"];
            let allowed = spec["groups"].as_array().unwrap().contains(&spec["resourceAttributes"]["subresource"]);
            let answer = json!({"metadata": {"generateName": "review"}, "status": {"allowed": allowed}});
            *request.body_mut() = answer.to_string().into();
        }
        Interception::Pass
    }))
}
