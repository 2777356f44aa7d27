//! What the simulator cannot show: that Kubernetes accepts our tokens and certificates, and that its roles suffice.

use std::process::Command;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use testbed::{
    Api, ControlPlane, Identity, Method, Sandbox,
    objects::{self, Edit, condition, text},
    paths, until,
};

use crate::support::{Endpoints, run};

scenarios! {
    a_namespace_is_furnished_and_a_token_works_without_being_logged,
    a_node_joins_with_a_certificate_like_the_stock_signers,
}

const AS_ACCOUNTS: &str = "--use-service-account-credentials";
const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
const BINDINGS: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";

fn decoded(value: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text(value)).unwrap()).unwrap()
}

fn openssl(files: &Sandbox, line: &str) -> String {
    let output = Command::new("openssl").args(line.split_whitespace()).current_dir(files.dir()).output().unwrap();
    assert!(output.status.success(), "openssl {line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn token_secret(name: &str) -> Value {
    let metadata = json!({"name": name, "annotations": {"kubernetes.io/service-account.name": "default"}});
    json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"})
}

/// Refuses a token in the Secret `quoted`, and quotes it.
async fn add_indiscreet_policy(api: &Api) {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["*"]});
    let validation = json!({
        "expression": "object == null || object.metadata.name != 'quoted' || !has(object.data)",
        "messageExpression": "'leak ' + string(object.data.token)",
        "message": "leak",
    });
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
    api.create(POLICIES, json!({"metadata": {"name": "quote"}, "spec": spec})).await;
    let spec = json!({"policyName": "quote", "validationActions": ["Deny"]});
    api.create(BINDINGS, json!({"metadata": {"name": "quote"}, "spec": spec})).await;
    let (trial, filled) =
        (paths::secrets("default") + "?dryRun=All", token_secret("quoted").with(json!({"data": {"token": "eA=="}})));
    until("the policy applies", async || !api.request(Method::POST, &trial, Some(&filled)).await.is_success()).await;
}

async fn a_namespace_is_furnished_and_a_token_works_without_being_logged(plane: &ControlPlane) {
    let (api, endpoints) = (plane.api(), Endpoints::open(plane));
    let key = plane.flag("service-account-signing-key-file").unwrap();
    let key_flag = format!("--service-account-private-key-file={key}");
    let flags = [AS_ACCOUNTS, "-v=9", &key_flag].into_iter().chain(endpoints.flags.iter().map(String::as_str));
    let controllers = "serviceaccount,serviceaccount-token,root-ca-cert-publisher,legacy-service-account-token-cleaner";
    let process = run(controllers, &plane.kubeconfig_flag(), &Vec::from_iter(flags));
    add_indiscreet_policy(api).await;

    api.create(paths::NAMESPACES, objects::object("v1", "Namespace", "team")).await;
    let (published, ca) = (paths::config_maps("team") + "/kube-root-ca.crt", plane.authority().pem());
    assert_eq!(api.until_exists(&published).await["data"], json!({"ca.crt": ca}));
    api.patch(&published, json!({"data": {"ca.crt": "forged"}, "binaryData": {"kept": "AA=="}})).await;
    api.until(&published, "is restored", |it| it["data"]["ca.crt"] == ca && it["binaryData"]["kept"] == "AA==").await;

    let account = paths::namespaced("v1", "team", "serviceaccounts/default");
    api.until_exists(&account).await;
    api.patch(&account, json!({"secrets": [{"name": "token"}]})).await;
    api.create_all(&paths::secrets("team"), ["token", "quoted"].map(token_secret)).await;
    let secret = api.until(&paths::secret("team", "token"), "is filled in", |it| it["data"].is_object()).await;
    let token = decoded(&secret["data"]["token"]);
    let review = api.create("/apis/authentication.k8s.io/v1/tokenreviews", json!({"spec": {"token": token}})).await;
    assert_eq!(review["status"]["user"]["username"], "system:serviceaccount:team:default");
    api.delete(&paths::secret("team", "token")).await;
    api.until(&account, "lists no Secret", |it| it["secrets"].is_null()).await;

    process.until_logged("withheld, as it may quote the Secret").await;
    let shown =
        process.log() + &endpoints.page(&process, "/metrics").await + &endpoints.page(&process, "/configz").await;
    // Every token of one key begins alike.
    let (key, token_in_base64) = (std::fs::read_to_string(key).unwrap(), text(&secret["data"]["token"]));
    for hidden in key.lines().skip(2).take(1).chain([&token[..40], &token_in_base64[..40], "leak"]) {
        assert!(!shown.contains(hidden), "{hidden} is shown");
    }
}

async fn a_node_joins_with_a_certificate_like_the_stock_signers(plane: &ControlPlane) {
    let (api, files) = (plane.api(), Sandbox::new().unwrap());
    let Identity { certificate, key } = plane.authority().own();
    let [certificate, key] = [("cert", certificate), ("key", key)]
        .map(|(part, pem)| format!("--cluster-signing-{part}-file={}", files.write(part, pem).display()));
    let apply = async |name: &str, signer: &str, usages: &[&str], subject: &str| {
        let request = openssl(&files, &format!("req -new -key own -subj {subject}"));
        let spec = json!({"signerName": format!("kubernetes.io/{signer}"), "usages": usages, "request": BASE64_STANDARD.encode(request)});
        api.create(CSRS, json!({"metadata": {"name": name}, "spec": spec})).await;
        format!("{CSRS}/{name}")
    };
    let issued = async |path: &str| {
        decoded(
            &api.until(path, "is signed", |it| it["status"]["certificate"].is_string()).await["status"]["certificate"],
        )
    };
    // Everything of a certificate but its serial number, its dates and its signature.
    let unusual = async |name: &str| {
        let subject = "/CN=x/O=b_/OU=u/O=a/C=GB/ST=s/L=l/street=r/postalCode=p/serialNumber=1/DC=d/CN=eve \
            -addext subjectAltName=URI:a://b,IP:::1,email:a@b.test,DNS:a.test,RID:1.2.3 -addext basicConstraints=CA:TRUE";
        let path = apply(name, "kube-apiserver-client", &["client auth", "key encipherment"], subject).await;
        api.patch(
            &format!("{path}/approval"),
            json!({"status": {"conditions": [{"type": "Approved", "status": "True"}]}}),
        )
        .await;
        files.write("issued", issued(&path).await);
        openssl(
            &files,
            "x509 -in issued -noout -text -certopt no_serial,no_validity,no_sigdump,ext_dump -nameopt oneline,show_type",
        )
    };
    openssl(&files, "ecparam -genkey -name prime256v1 -out own");
    let stock = plane.run_controller_manager("csrsigning", &[&certificate, &key]);
    let theirs = unusual("theirs").await;
    stock.terminate().await;

    let controllers = "csrapproving,csrsigning,csrcleaner,bootstrapsigner,tokencleaner";
    let _process = run(controllers, &plane.kubeconfig_flag(), &[AS_ACCOUNTS, &certificate, &key]);
    assert_eq!(unusual("ours").await, theirs);

    let info = objects::config_map("cluster-info").with(json!({"data": {"kubeconfig": "text"}}));
    api.create(&paths::config_maps("kube-public"), info).await;
    let data = json!({"token-id": "abcdef", "token-secret": "0123456789abcdef", "usage-bootstrap-signing": "true"});
    let token = json!({"metadata": {"name": "bootstrap-token-abcdef"}, "type": "bootstrap.kubernetes.io/token", "stringData": data});
    api.create(&paths::secrets("kube-system"), token).await;
    let info = paths::config_maps("kube-public") + "/cluster-info";
    api.until(&info, "is signed", |it| it["data"]["jws-kubeconfig-abcdef"].is_string()).await;
    let token = paths::secret("kube-system", "bootstrap-token-abcdef");
    api.patch(&token, json!({"stringData": {"expiration": "2020-01-01T00:00:00Z"}})).await;
    api.until_gone(&token).await;

    let usages = ["digital signature", "client auth"];
    let path = apply("join", "kube-apiserver-client-kubelet", &usages, "/O=system:nodes/CN=system:node:a").await;
    let node =
        Identity { certificate: issued(&path).await, key: std::fs::read_to_string(files.dir().join("own")).unwrap() };
    assert_eq!(condition(&api.get(&path).await, "Approved")["reason"], "AutoApproved");
    let as_node = Api::new(plane.url(), plane.authority().client_config(Some(&node)));
    let user =
        as_node.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", json!({})).await["status"]["userInfo"]
            .take();
    assert_eq!((text(&user["username"]), text(&user["groups"][0])), ("system:node:a", "system:nodes"));
}
