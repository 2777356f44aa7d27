//! The certificates and keys come from the `openssl` command, as most operators' do.

use std::{fs, process::Command, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    ClientConnection, Connection, ServerConfig, ServerConnection,
    pki_types::UnixTime,
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::*;

const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const P384: &str = "ec -pkeyopt ec_paramgen_curve:P-384";
const P521: &str = "ec -pkeyopt ec_paramgen_curve:P-521";
const CA: &str = "basicConstraints=critical,CA:TRUE\n";
const NAME: &str = "subjectAltName=DNS:server.test\n";

struct Pki(tempfile::TempDir);

impl Pki {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn openssl(&self, line: &str) -> Vec<u8> {
        let output = Command::new("openssl").args(line.split_whitespace()).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "openssl {line}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    /// Writes `name.crt` and `name.key`. Without extensions, the certificate is of version 1.
    fn issue(&self, name: &str, key: &str, issuer: &str, extensions: &str, options: &str) {
        fs::write(self.0.path().join("extensions"), extensions).unwrap();
        self.openssl(&format!("req -new -newkey {key} -nodes -subj /CN={name} -keyout {name}.key -out request"));
        let signer = if issuer == name {
            format!("-signkey {name}.key")
        } else {
            format!("-CA {issuer}.crt -CAkey {issuer}.key")
        };
        let extend = if extensions.is_empty() { "" } else { "-extfile extensions" };
        self.openssl(&format!(
            "x509 -req -in request {signer} -set_serial 1 -days 2 -out {name}.crt {extend} {options}"
        ));
        if extensions.is_empty() && parse_certificate(&self.chain(name)[0]).unwrap().version().0 != 0 {
            // From 3.2 on, OpenSSL must be asked.
            self.openssl(&format!("req -x509v1 -in request {signer} -days 2 -out {name}.crt"));
        }
    }

    fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.0.path().join(file)).unwrap()
    }

    fn chain(&self, name: &str) -> Vec<rustls::pki_types::CertificateDer<'static>> {
        pem::certificates(&self.read(&format!("{name}.crt")))
    }

    fn identity(&self, name: &str) -> Identity {
        Identity::parse(&self.read(&format!("{name}.crt")), &self.read(&format!("{name}.key"))).unwrap()
    }

    fn authorities(&self, name: &str) -> Authorities {
        Authorities::parse(&self.read(&format!("{name}.crt"))).unwrap()
    }
}

/// Whether a client completes a handshake with `server.test`, which must be the same in TLS 1.2 and 1.3.
fn connects(trust: &Trust, server: &Arc<CertifiedKey>) -> bool {
    let outcomes = rustls::ALL_VERSIONS.iter().map(|version| {
        let config = ServerConfig::builder_with_provider(provider().into())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(server.clone())));
        let client = ClientConnection::new(trust.client_config(None).into(), "server.test".try_into().unwrap());
        let mut ends: [Connection; 2] = [client.unwrap().into(), ServerConnection::new(config.into()).unwrap().into()];
        while ends.iter().any(|end| end.is_handshaking()) {
            let mut wire = Vec::new();
            ends[0].write_tls(&mut wire).unwrap();
            ends[1].read_tls(&mut &wire[..]).unwrap();
            if ends[1].process_new_packets().is_err() {
                return false;
            }
            ends.reverse();
        }
        true
    });
    let outcomes: Vec<_> = outcomes.collect();
    assert_eq!(outcomes[0], outcomes[1]);
    outcomes[0]
}

#[test]
fn every_type_of_key_signs_and_is_verified() {
    let pki = Pki::new();
    for (key, hash) in [
        (P256, ""),
        (P384, "-sha384"),
        (P521, "-sha256"),
        (P521, "-sha384"),
        (P521, "-sha512"),
        ("rsa:2048", ""),
        ("ed25519", ""),
    ] {
        pki.issue("ca", key, "ca", CA, hash);
        pki.issue("server", key, "ca", NAME, hash);
        let (trust, server) = (Trust::Only(pki.authorities("ca").into()), pki.identity("server").certified_key());
        assert!(connects(&trust, &server), "{key} {hash}");

        let other_key = pki.identity("ca").certified_key().key.clone();
        let without_its_key = CertifiedKey::new(server.cert.clone(), other_key).into();
        assert!(!connects(&trust, &without_its_key) && !connects(&Trust::Anyone, &without_its_key), "{key}");
        let mismatch = Identity::parse(&pki.read("server.crt"), &pki.read("ca.key")).unwrap_err();
        assert_eq!(mismatch.to_string(), "the key does not belong to the certificate");

        pki.issue("ca", key, "ca", CA, hash);
        assert!(!connects(&Trust::Only(pki.authorities("ca").into()), &server), "a CA of the same name, {key}");
    }
}

#[test]
fn a_server_is_trusted_where_go_trusts_it() {
    let pki = Pki::new();
    pki.issue("ca", P256, "ca", CA, "");
    pki.issue("stranger", P256, "stranger", CA, "");
    pki.issue("constrained", P256, "constrained", &format!("{CA}nameConstraints=permitted;DNS:other.test"), "");
    pki.issue("leaf", P256, "leaf", NAME, "");
    let later = UnixTime::since_unix_epoch(Duration::from_secs(UnixTime::now().as_secs() + 3 * 86_400));
    for (issuer, extensions, trusted, expected) in [
        ("server", format!("{CA}{NAME}"), "server", true),
        ("server", NAME.into(), "server", true),
        ("ca", NAME.into(), "server", true),
        ("ca", format!("{CA}{NAME}"), "ca", true),
        ("server", format!("{CA}{NAME}"), "ca", false),
        ("ca", format!("{CA}{NAME}"), "stranger", false),
        ("server", format!("{CA}subjectAltName=DNS:other.test"), "server", false),
        ("server", format!("{CA}{NAME}extendedKeyUsage=clientAuth"), "server", false),
        ("server", format!("{CA}{NAME}1.2.3.4=critical,ASN1:NULL"), "server", false),
        ("constrained", format!("{CA}{NAME}"), "constrained", false),
        ("leaf", NAME.into(), "leaf", false),
        ("leaf", format!("{CA}{NAME}"), "leaf", false),
        ("ca", String::new(), "ca", false),
    ] {
        pki.issue("server", P256, issuer, &extensions, "");
        let (authorities, server) = (Arc::new(pki.authorities(trusted)), pki.identity("server").certified_key());
        let case = format!("{extensions:?} from {issuer}, trusting {trusted}");
        assert_eq!(connects(&Trust::Only(authorities.clone()), &server), expected, "{case}");
        assert!(connects(&Trust::Anyone, &server) && !connects(&Trust::nobody(), &server), "{case}");
        let name = "server.test".try_into().unwrap();
        assert!(authorities.verify_server(&server.cert[0], &[], &name, later).is_err(), "expired: {case}");
    }
    assert!(Trust::new(Some(&pki.read("ca.crt")), true).is_err());
}

#[test]
fn a_client_certificate_may_be_of_version_1() {
    let pki = Pki::new();
    pki.issue("ca", P256, "ca", CA, "");
    let (ours, now) = (pki.authorities("ca"), UnixTime::now);
    pki.issue("user", P256, "ca", "", "");
    pki.issue("server", P256, "ca", "extendedKeyUsage=serverAuth", "");
    pki.issue("signed-by-user", P256, "user", "", "");
    pki.issue("ca", P256, "ca", CA, "");
    pki.issue("forged", P256, "ca", "", "");

    let user = pki.identity("user");
    assert!(ours.verifies_client(&user.certified_key().cert, now()));
    let expired = UnixTime::since_unix_epoch(Duration::from_secs(user.expiry() as u64 + 1));
    assert!(!ours.verifies_client(&pki.chain("user"), expired));
    for chain in [pki.chain("server"), pki.chain("forged"), [pki.chain("signed-by-user"), pki.chain("user")].concat()] {
        assert!(!ours.verifies_client(&chain, now()));
    }
}

#[test]
fn pem_comes_in_many_forms() {
    let pki = Pki::new();
    for key in [P256, P384, P521] {
        pki.issue("a", key, "a", NAME, "");
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let (certificate, pkcs8) = (text(pki.read("a.crt")), text(pki.read("a.key")));
        let sec1 = text(pki.openssl("ec -in a.key"));
        let parameters = text(pki.openssl("ec -in a.key -param_out"));
        let damaged = "-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n-----BEGIN CERTIFICATE-----\nAA\n";
        for file in [
            format!("{parameters}{sec1}{certificate}"),
            format!("{certificate}{}", text(pki.openssl("ec -in a.key -no_public"))),
            format!("{certificate}{}", sec1.replace("EC PRIVATE", "PRIVATE")),
            format!("\u{feff}{certificate}{pkcs8}").replace('\n', " \r\n"),
            format!("Bag Attributes\n{damaged}{certificate}# comment\n{}", pkcs8.trim_end()),
        ] {
            assert_eq!(Identity::parse(file.as_bytes(), file.as_bytes()).unwrap(), pki.identity("a"), "{file}");
            assert_eq!(Authorities::parse(file.as_bytes()).unwrap(), pki.authorities("a"));
        }
        assert!(Authorities::parse(format!("# {certificate}").as_bytes()).is_err());
        for encrypt in ["ec -aes128", "pkcs8 -topk8"] {
            let key = pki.openssl(&format!("{encrypt} -in a.key -passout pass:word"));
            let error = Identity::parse(certificate.as_bytes(), &key).unwrap_err();
            assert_eq!(error.to_string(), "found no unencrypted PEM private key");
        }
    }
}

#[test]
fn no_damage_causes_a_panic_or_passes_verification() {
    let (pki, mut random) = (Pki::new(), fastrand::Rng::with_seed(13));
    let armour = |label: &str, der: &[u8]| {
        format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der)).into_bytes()
    };
    pki.issue("ca", P256, "ca", CA, "");
    for (key, extensions) in [(P256, ""), (P521, CA), ("rsa:2048", NAME), ("ed25519", NAME)] {
        pki.issue("a", key, "ca", extensions, "");
        let whole = [pki.chain("a")[0].to_vec(), pem::blocks(&pki.read("a.key"), |_| true).remove(0)];
        let (authorities, signed) = (pki.authorities("ca"), parse_certificate(&whole[0]).unwrap().tbs_certificate);
        for _ in 0..150 {
            let mut pair = whole.clone();
            let der = &mut pair[random.usize(..2)];
            let at = random.usize(..der.len());
            match random.u8(..4) {
                0 => der.truncate(at),
                1 => der.insert(at, random.u8(..)),
                _ => der[at] ^= random.u8(1..),
            }
            let certificate = armour("CERTIFICATE", &pair[0]);
            let _ = Identity::parse(&certificate, &armour("PRIVATE KEY", &pair[1]));
            let _ = Authorities::parse(&certificate).map(|it| it.verifies_client(&pki.chain("a"), UnixTime::now()));
            if authorities.verifies_client(&[pair[0].clone().into()], UnixTime::now()) {
                assert_eq!(parse_certificate(&pair[0]).unwrap().tbs_certificate.as_ref(), signed.as_ref());
            }
        }
    }
}
