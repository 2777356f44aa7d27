use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use model::{Encoding, Record};
use serde_json::{Value, json};
use simulator::{Cluster, Interception};
use tokio::task::JoinHandle;

use super::*;
use crate::fixtures::*;

fn options(pki: &Pki, key: &str) -> Options {
    Options {
        service_account_private_key_file: pki.flag(key),
        concurrent_serviceaccount_token_syncs: 5.try_into().unwrap(),
    }
}

fn run(context: &Context, pki: &Pki) -> JoinHandle<anyhow::Result<()>> {
    tokio::spawn(start(context, &options(pki, "key"), &root_ca::Options { root_ca_file: pki.flag("crt") }).unwrap())
}

fn part(token: &str, index: usize) -> Vec<u8> {
    BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(index).unwrap()).unwrap()
}

fn claims(secret: &Value) -> Value {
    serde_json::from_slice(&part(str::from_utf8(&decoded(&secret["data"]["token"])).unwrap(), 1)).unwrap()
}

fn secret(cluster: &Cluster, name: &str) -> Value {
    cluster.get(&format!("{SECRETS}/{name}")).unwrap()
}

#[test]
fn openssl_verifies_the_tokens_of_each_form_of_key() {
    for (key, algorithm) in
        KEYS.into_iter().zip(["RS256", "ES256", "ES384", "ES512"].into_iter().flat_map(|it| [it; 2]))
    {
        let pki = Pki::new(key);
        let token = options(&pki, "key").issuer().unwrap().issue(&Meta::default(), "s").unwrap();
        pki.openssl("pkey -in key -pubout -outform DER -out public");
        let header = json!({"alg": algorithm, "kid": BASE64_URL_SAFE_NO_PAD.encode(digest(&pki.read("public")))});
        assert_eq!(serde_json::from_slice::<Value>(&part(&token, 0)).unwrap(), header, "{key}");

        let mut signature = part(&token, 2);
        if algorithm != "RS256" {
            assert_eq!(
                signature.len(),
                [("ES256", 64), ("ES384", 96), ("ES512", 132)].iter().find(|it| it.0 == algorithm).unwrap().1
            );
            let halves = signature.chunks(signature.len() / 2);
            signature = yasna::construct_der(|der| {
                der.write_sequence(|pair| halves.for_each(|half| pair.next().write_bigint_bytes(half, true)));
            });
        }
        pki.write("signature", signature);
        pki.write("message", token.rsplit_once('.').unwrap().0);
        pki.openssl(&format!("dgst -sha{} -verify public -keyform DER -signature signature message", &algorithm[2..]));
    }
}

#[test]
fn a_key_that_cannot_sign_tokens_is_refused_by_name_and_not_quoted() {
    let pki = Pki::new(ED25519);
    pki.openssl("pkey -in key -aes128 -passout pass:word -out locked");
    pki.openssl("genrsa -out short 1024");
    for (file, cause) in [
        ("key", "RSA or ECDSA"),
        ("crt", "no unencrypted"),
        ("locked", "no unencrypted"),
        ("short", "2,048"),
        ("lost", "No such"),
    ] {
        let error = format!("{:#}", options(&pki, file).check().unwrap_err());
        assert!(error.starts_with("--service-account-private-key-file /") && error.contains(cause), "{error}");
        assert!(error.split([' ', '/']).all(|word| word.len() < 40), "{error}");
    }
}

#[test]
fn neither_a_record_nor_a_write_shows_a_token() {
    let mut object = token_secret("s", "robot");
    object["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] = "hidden".into();
    let shown = ["hidden", "other!"].map(|token| {
        object["data"] = json!({"token": encoded(token)});
        let record = TokenSecret::decode(Encoding::Json, object.to_string().as_bytes()).unwrap().record;
        format!("{record:?} {:?}", Write::update(&record, Document(object.clone()).encode(secret::TYPE), "fill"))
    });
    assert!(shown[0] == shown[1] && !shown[0].contains("hidden"), "{shown:?}");
}

#[tokio::test(start_paused = true)]
async fn only_what_is_missing_is_filled_in() {
    let (cluster, pki) = (cluster(), Pki::new(P256));
    let uid = cluster.create(ACCOUNTS, named("robot")).unwrap()["metadata"]["uid"].take();
    let mut own = token_secret("own", "robot");
    own["data"] =
        json!({"token": encoded("mine"), "ca.crt": encoded("old"), "namespace": encoded("x"), "more": "AA=="});
    own["future"] = 1.into();
    let mut opaque = token_secret("opaque", "nobody");
    opaque["type"] = "Opaque".into();
    let untouched = [opaque, token_secret("unnamed", ""), token_secret("misnamed", "a/b")];
    let untouched = untouched.map(|object| cluster.create(SECRETS, object).unwrap());
    cluster.create(SECRETS, own.clone()).unwrap();
    cluster.create(SECRETS, token_secret("new", "robot")).unwrap();
    run(&context(&cluster), &pki);
    seconds(60).await;

    let new = secret(&cluster, "new");
    assert_eq!((decoded(&new["data"]["ca.crt"]), &new["data"]["namespace"]), (pki.read("crt"), &encoded("team")));
    assert_eq!(new["metadata"]["annotations"][ACCOUNT_UID], uid);
    assert_eq!(claims(&new)["sub"], "system:serviceaccount:team:robot");
    assert_eq!(claims(&new)["kubernetes.io/serviceaccount/secret.name"], "new");
    own["data"]["ca.crt"] = encoded(pki.read("crt"));
    assert!(["data", "future"].iter().all(|field| secret(&cluster, "own")[field] == own[field]));
    assert!(untouched.iter().all(|object| cluster.list(SECRETS).contains(object)));
}

#[tokio::test(start_paused = true)]
async fn an_account_that_cannot_be_read_is_not_gone() {
    let (cluster, pki) = (cluster(), Pki::new(P256));
    let client = cluster.intercepted_client(Default::default(), 0, |request| match request.uri().path() {
        path if path.ends_with("/forbidden") => Interception::Refuse(403, "Forbidden"),
        path if path.ends_with("/proxied") => Interception::Refuse(404, ""),
        _ => Interception::Pass,
    });
    for (name, account) in [("a", "forbidden"), ("b", "proxied"), ("c", "gone")] {
        cluster.create(SECRETS, token_secret(name, account)).unwrap();
    }
    run(&Context::new(client), &pki);
    seconds(60).await;
    assert_eq!(names(&cluster, SECRETS), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn no_token_is_replaced_or_lost_while_its_account_lives() {
    let pki = Pki::new(P256);
    for seed in 0..30 {
        let (cluster, mut random) = (cluster(), fastrand::Rng::with_seed(seed));
        let (mut leader, mut made) = (run(&faulty(&cluster, seed), &pki), Vec::new());
        let mut account = cluster.create(ACCOUNTS, named("robot")).unwrap();
        for step in 0..20 {
            match random.u8(..8) {
                0 | 1 => {
                    cluster.delete(&format!("{ACCOUNTS}/robot"), json!({})).unwrap();
                    account = cluster.create(ACCOUNTS, named("robot")).unwrap();
                    made.clear();
                }
                2 => std::mem::replace(&mut leader, run(&faulty(&cluster, seed + step), &pki)).abort(),
                3 => {
                    _ = cluster.patch(
                        &format!("{SECRETS}/s{}", step.saturating_sub(1)),
                        json!({"data": {"token": encoded("x.e30.x")}}),
                    )
                }
                _ => made.push(cluster.create(SECRETS, token_secret(&format!("s{step}"), "robot")).unwrap()),
            }
            seconds(random.u64(..3)).await;
        }
        seconds(120).await;
        leader.abort();

        let (uid, left) = (&account["metadata"]["uid"], cluster.list(SECRETS));
        assert!(
            made.iter().all(|it| left.iter().any(|left| left["metadata"]["uid"] == it["metadata"]["uid"])),
            "seed {seed}"
        );
        for secret in &left {
            assert_eq!(secret["metadata"]["annotations"][ACCOUNT_UID], *uid, "seed {seed}");
            let claims = claims(secret);
            assert!(claims == json!({}) || claims["kubernetes.io/serviceaccount/service-account.uid"] == *uid);
        }
        for (old, new) in cluster.history().into_iter().filter_map(|change| change.old.zip(change.new)) {
            let (old, new) = (&old["data"]["token"], &new["data"]["token"]);
            assert!(old.is_null() || old == new || *new == encoded("x.e30.x"), "seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_token_is_unlisted_and_a_shadow_agrees() {
    let (cluster, pki) = (cluster(), Pki::new(P256));
    shadow_and_live(&cluster).iter().for_each(|context| drop(run(context, &pki)));
    let account = json!({"metadata": {"name": "robot"}, "secrets": [{"name": "a"}, {"name": "b"}], "future": 1});
    cluster.create(ACCOUNTS, account).unwrap();
    seconds(5).await;
    ["a", "b"].iter().for_each(|name| drop(cluster.create(SECRETS, token_secret(name, "robot")).unwrap()));
    seconds(60).await;
    cluster.delete(&format!("{SECRETS}/a"), json!({})).unwrap();
    seconds(60).await;
    let account = cluster.delete(&format!("{ACCOUNTS}/robot"), json!({})).unwrap();
    assert_eq!((&account["secrets"], &account["future"]), (&json!([{"name": "b"}]), &json!(1)));
    seconds(60).await;
    assert!(cluster.list(SECRETS).is_empty());
    assert_shadow_agreed("serviceaccount-token", 4);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_token_is_unlisted_though_the_watch_never_showed_it_listed() {
    let (cluster, pki) = (cluster(), Pki::new(P256));
    cluster.create(ACCOUNTS, named("robot")).unwrap();
    cluster.create(SECRETS, token_secret("a", "robot")).unwrap();
    let client = cluster.intercepted_client(Default::default(), 0, |request| {
        let target = request.uri().to_string();
        let is_stalled = target.contains("/serviceaccounts?") && target.contains("resourceVersion=");
        if is_stalled { Interception::Hang } else { Interception::Pass }
    });
    run(&Context::new(client), &pki);
    seconds(5).await;
    cluster.patch(&format!("{ACCOUNTS}/robot"), json!({"secrets": [{"name": "a"}]})).unwrap();
    cluster.delete(&format!("{SECRETS}/a"), json!({})).unwrap();
    seconds(5).await;
    assert_eq!(cluster.get(&format!("{ACCOUNTS}/robot")).unwrap()["secrets"], json!([]));
}
