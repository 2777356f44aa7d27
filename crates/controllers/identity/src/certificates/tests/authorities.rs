//! CAs, their files, and the lifetimes that they give.

use super::*;

fn eve(name: &str) -> Value {
    csr(name, CLIENT, "client auth", request(&subject(&[], "eve"), &[]))
}

/// From the minute in which it was asked for, at `now`.
fn validity_in_minutes(status: &Value, now: Timestamp) -> [i64; 2] {
    let der = tls::pem_blocks(&decoded(&status["certificate"]), |_| true).remove(0);
    let validity = x509_parser::parse_x509_certificate(&der).unwrap().1.validity().clone();
    [validity.not_before, validity.not_after].map(|end| (end.timestamp() - now.as_second()).div_euclid(60))
}

#[tokio::test(start_paused = true)]
async fn each_form_of_key_signs_and_is_signed() {
    for key in KEYS.into_iter().chain([ED25519]) {
        let ca = Pki::new(key);
        let asked = ca.openssl("req -new -key key -subj /O=b/O=a/CN=eve -addext subjectAltName=IP:::1,DNS:a.test");
        let usages = "signing,key encipherment,client auth";
        let text = verified(&ca, &submit(&with_signer(&options(&ca)), csr("r", "legacy-unknown", usages, asked)).await);
        for expected in [
            "Subject: CN=eve,O=b+O=a\n",
            " Digital Signature, Key Encipherment\n",
            " TLS Web Client Authentication\n",
            " CA:FALSE\n",
            " DNS:a.test, IP Address:0:0:0:0:0:0:0:1\n",
            "Authority Key Identifier",
        ] {
            assert!(text.contains(expected), "{key}: {expected} is not in {text}");
        }
        assert_eq!(ca.openssl("x509 -in issued -noout -pubkey"), ca.openssl("pkey -in key -pubout"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lifetime_is_the_least_of_the_requests_the_flags_and_the_cas() {
    let ca = Pki::new(P256);
    let cluster = with_signer(&options(&ca));
    let cases = [(None, 2875), (Some(i32::MAX), 2875), (Some(28_800), 475), (Some(28_740), 479), (Some(-1), 10)];
    for (index, (asked, end)) in cases.into_iter().enumerate() {
        let (mut csr, now) = (eve(&index.to_string()), cluster.now());
        csr["spec"]["expirationSeconds"] = json!(asked);
        assert_eq!(validity_in_minutes(&submit(&cluster, csr).await, now), [-5, end], "{asked:?}");
    }

    ca.openssl("req -x509 -key key -subj /CN=ca -days 20000 -out crt");
    let cluster = with_signer(&Options { cluster_signing_duration: Duration::from_secs(1 << 33), ..options(&ca) });
    verified(&ca, &submit(&cluster, eve("long")).await);
    assert_eq!(ca.openssl("x509 -in issued -noout -enddate"), ca.openssl("x509 -in crt -noout -enddate"));
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_while_the_ca_is_expired_and_rotation_needs_no_restart() {
    let (ca, next) = (Pki::new(P256), Pki::new(P256));
    ca.openssl("req -x509 -key key -subj /CN=ca -days 1 -out crt");
    let cluster = with_signer(&options(&ca));
    ca.write("key", next.read("key"));
    verified(&ca, &submit(&cluster, eve("halfway")).await);

    seconds(25 * 3600).await;
    let waiting = submit(&cluster, eve("late")).await;
    assert!(waiting["certificate"].is_null() && condition(&waiting, "Failed").is_none(), "{waiting}");
    ca.write("crt", next.read("crt"));
    seconds(10).await;
    verified(&next, &status(&cluster, "late"));
}

#[tokio::test(start_paused = true)]
async fn each_signer_uses_its_own_ca_or_none() {
    let [client, kubelet, serving] = [P256; 3].map(Pki::new);
    let cluster = with_signer(&Options {
        cluster_signing_cert_file: Some(String::new()),
        cluster_signing_key_file: None,
        cluster_signing_kube_apiserver_client_cert_file: client.flag("crt"),
        cluster_signing_kube_apiserver_client_key_file: client.flag("key"),
        cluster_signing_kubelet_client_cert_file: kubelet.flag("crt"),
        cluster_signing_kubelet_client_key_file: kubelet.flag("key"),
        cluster_signing_kubelet_serving_cert_file: serving.flag("crt"),
        cluster_signing_kubelet_serving_key_file: serving.flag("key"),
        ..options(&client)
    });
    let (plain, named) = (request(&node(), &[]), request(&node(), &alt_names(&[(DNS, b"a")])));
    verified(&client, &submit(&cluster, eve("a")).await);
    verified(&kubelet, &submit(&cluster, csr("b", KUBELET, "digital signature,client auth", &plain)).await);
    verified(&serving, &submit(&cluster, csr("c", SERVING, "digital signature,server auth", named)).await);
    for signer in ["legacy-unknown", "foreign"] {
        let status = submit(&cluster, csr(signer, signer, "client auth", &plain)).await;
        assert!(status["certificate"].is_null() && condition(&status, "Failed").is_none(), "{status}");
    }
}

#[test]
fn wrong_files_are_refused_by_name_and_not_quoted() {
    let (ca, other) = (Pki::new(P256), Pki::new(P256));
    ca.write("chain", [ca.read("crt"), other.read("crt")].concat());
    let with = |certificate, key| Options {
        cluster_signing_cert_file: certificate,
        cluster_signing_key_file: key,
        ..options(&ca)
    };
    for (options, cause) in [
        (with(ca.flag("crt"), None), "--cluster-signing-cert-file needs --cluster-signing-key-file"),
        (with(None, ca.flag("key")), "--cluster-signing-key-file needs --cluster-signing-cert-file"),
        (with(ca.flag("crt"), ca.flag("lost")), "lost: No such file"),
        (with(ca.flag("crt"), other.flag("key")), "the key does not belong to the certificate"),
        (with(ca.flag("key"), ca.flag("crt")), "found no PEM certificate"),
        (with(ca.flag("chain"), ca.flag("key")), "expected 1 certificate, found 2"),
        (Options { cluster_signing_legacy_unknown_key_file: ca.flag("key"), ..options(&ca) }, "cannot be combined"),
    ] {
        let error = format!("{:#}", options.check().unwrap_err());
        assert!(error.starts_with("--cluster-signing-") && error.contains(cause), "{error}");
        assert!(error.split([' ', '/']).all(|word| word.len() < 50), "{error}");
    }
    let shown = format!("{:?}", options(&ca).authorities().unwrap()[0].1.current());
    assert!(shown.contains("key: PrivateKey { algorithm: P256Sha256, .. }"), "{shown}");
}
