//! What is made of odd and wrong requests that a person has approved.

use super::*;
use crate::certificates::x509::Request;

#[tokio::test(start_paused = true)]
async fn a_broken_rule_is_named_in_a_failed_condition() {
    let ca = Pki::new(P256);
    let cluster = with_signer(&options(&ca));
    let (client, server) = ("digital signature,client auth", "digital signature,server auth");
    let with = |names: &[(u8, &[u8])]| request(&node(), &alt_names(names));
    let named = |subject: Vec<u8>| request(&subject, &alt_names(&[(DNS, b"a")]));
    let mut forged = signed(&node(), &element(0xa0, &[]));
    *forged.last_mut().unwrap() ^= 1;
    let cases = [
        (
            KUBELET,
            client,
            request(&subject(&["system:nodes"; 2], "system:node:a"), &[]),
            "subject organization is not system:nodes",
        ),
        (
            KUBELET,
            client,
            request(&[node(), attribute(CN, UTF8, "admin")].concat(), &[]),
            "subject common name does not begin with system:node:",
        ),
        (KUBELET, client, with(&[(DNS, b"a")]), "DNS subjectAltNames are not allowed"),
        (KUBELET, client, with(&[(EMAIL, b"a@b")]), "Email subjectAltNames are not allowed"),
        (KUBELET, client, with(&[(IP, &[1; 4])]), "IP subjectAltNames are not allowed"),
        (KUBELET, client, with(&[(URI, b"a:b")]), "URI subjectAltNames are not allowed"),
        (KUBELET, "client auth", with(&[]), "usages did not match [client auth digital signature key encipherment]"),
        (KUBELET, client, pem(&forged), "unable to verify certificate request signature"),
        (SERVING, server, named(subject(&[], "system:node:a")), "subject organization is not system:nodes"),
        (
            SERVING,
            server,
            named(subject(&["system:nodes"], "a")),
            "subject common name does not begin with system:node:",
        ),
        (SERVING, server, with(&[]), "DNS or IP subjectAltName is required"),
        (SERVING, server, with(&[(DNS, b"a"), (EMAIL, b"a@b")]), "Email subjectAltNames are not allowed"),
        (SERVING, server, with(&[(IP, &[1; 4]), (URI, b"a:b")]), "URI subjectAltNames are not allowed"),
        (SERVING, client, named(node()), "usages did not match [digital signature key encipherment server auth]"),
        (CLIENT, "client auth,cert sign", with(&[]), "invalid usage for client certificate: cert sign"),
        (CLIENT, "digital signature", with(&[]), "missing required usage for client certificate: client auth"),
        (CLIENT, client, "text".into(), "unable to parse certificate request"),
        ("legacy-unknown", "flying", with(&[]), r#"unrecognized usage values: ["flying"]"#),
    ];
    for (index, (signer, usages, request, rule)) in cases.into_iter().enumerate() {
        let status = submit(&cluster, csr(&index.to_string(), signer, usages, request)).await;
        let failed = condition(&status, "Failed").unwrap_or_else(|| panic!("{rule}: {status}"));
        assert!(failed["message"].as_str().unwrap().starts_with(rule), "{rule}: {status}");
        assert!(failed["reason"] == "SignerValidationFailure" && status["certificate"].is_null(), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_certificate_has_only_what_the_rules_saw() {
    let ca = Pki::new(P256);
    let cluster = with_signer(&options(&ca));
    let user_id = attribute(&[0x2b, 6, 1, 4, 1, 0x83, 0xc2, 0x53, 2], UTF8, "stolen");
    let in_utf16: Vec<_> = "system:nodes".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let name =
        [attribute(CN, 0x14, "admin"), user_id, attribute(O, 0x1e, in_utf16), attribute(CN, UTF8, "system:node:é")];
    let mapped = "::ffff:192.0.2.7".parse::<std::net::Ipv6Addr>().unwrap().octets();
    let asked = request(&name.concat(), &alt_names(&[(0x88, &[0x2a, 3]), (0xa2, b"hidden"), (IP, &mapped)]));
    let text = verified(&ca, &submit(&cluster, csr("a", SERVING, "digital signature,server auth", asked)).await);
    assert!(
        text.contains("Subject: CN=system:node:é,O=system:nodes\n") && text.contains("  IP Address:192.0.2.7\n"),
        "{text}"
    );

    let extensions = "-addext basicConstraints=CA:TRUE -addext keyUsage=keyCertSign -addext 1.2.3.4=ASN1:NULL";
    let asked = ca.openssl(&format!("req -new -key key -subj / -addext subjectAltName=URI:a:b {extensions}"));
    let text = verified(&ca, &submit(&cluster, csr("b", CLIENT, "client auth", asked)).await);
    assert!(text.contains("CA:FALSE") && text.contains("Alternative Name: critical"), "{text}");
    assert!(!text.contains("Certificate Sign") && !text.contains("1.2.3.4"), "{text}");
}

#[test]
fn what_go_would_not_show_to_the_approver_is_refused() {
    let (names, plain) = (alt_names(&[(DNS, b"kubernetes")]), request(&node(), &[]));
    assert_eq!(Request::parse(request(&node(), &names).as_bytes()).unwrap().alt_names.len(), 1);
    let long_header = [&[0x30, 0x81], &names[1..]].concat();
    for (what, request) in [
        ("names after the list of attributes", pem(&signed(&node(), &[&[0xa0, 0], &names[..]].concat()))),
        ("an attribute that is not DER", request(&node(), &long_header)),
        ("a name that is UTF-8 to one Go and Latin-1 to the next", request(&attribute(CN, 0x14, "josé"), &[])),
        ("names twice", request(&node(), &names.repeat(2))),
        (
            "a group in a form that is no string",
            request(&[node(), attribute(O, 0x80 | UTF8, "system:masters")].concat(), &[]),
        ),
        ("a block after one with headers", plain.replacen('\n', "\nNote: shown\n\n", 1) + &plain),
        ("an indented block before another", format!(" {plain}{}", plain.replacen('\n', "\nNote: shown\n\n", 1))),
        ("an address of five bytes", request(&node(), &alt_names(&[(IP, &[1; 5])]))),
    ] {
        assert!(Request::parse(request.as_bytes()).is_err(), "{what}");
    }
}

#[test]
fn a_damaged_request_never_panics_or_passes_for_another() {
    let whole = signed(&node(), &element(0xa0, &[&alt_names(&[(DNS, b"a"), (IP, &[1; 4])])]));
    let contents = |request: &Request| format!("{:?} {:?}", request.subject, request.alt_names);
    let (expected, mut random) =
        (contents(&Request::parse(pem(&whole).as_bytes()).unwrap()), fastrand::Rng::with_seed(1));
    for _ in 0..2000 {
        let (mut der, at) = (whole.clone(), random.usize(..whole.len()));
        match random.u8(..4) {
            0 => der.truncate(at),
            1 => drop(der.splice(at..=at, [0x88].into_iter().chain([0xff; 8]))),
            _ => der[at] = random.u8(..),
        }
        let other = Request::parse(pem(&der).as_bytes()).ok().filter(|request| contents(request) != expected);
        assert!(other.is_none_or(|request| !request.is_self_signed()));
    }
}
