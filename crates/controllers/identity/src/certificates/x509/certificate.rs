//! Writes a certificate (RFC 5280). rcgen cannot: its names hold one value of each attribute, and users have many groups.

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use jiff::Timestamp;
use ring::rand::{SecureRandom, SystemRandom};
use tls::{PrivateKey, SignatureAlgorithm};
use yasna::{
    DERWriter, DERWriterSeq, Tag, construct_der,
    models::{ObjectIdentifier, TaggedDerValue},
    tags::{TAG_GENERALIZEDTIME, TAG_UTCTIME},
};

use super::{Request, Usages};

// Extensions are known by the last number of their OID, after 2.5.29.
const KEY_USAGE: u64 = 15;
const SUBJECT_ALT_NAME: u64 = 17;
const BASIC_CONSTRAINTS: u64 = 19;
const AUTHORITY_KEY_ID: u64 = 35;
const EXTENDED_KEY_USAGE: u64 = 37;

const VERSION_3: u8 = 2;
/// A later time needs four digits for its year.
const YEAR_2050: i64 = 2_524_608_000;

pub(crate) struct Certificate<'a> {
    pub(crate) request: &'a Request,
    pub(crate) usages: Usages,
    /// In seconds since the Unix epoch.
    pub(crate) validity: [i64; 2],
    /// The CA's subject, byte for byte.
    pub(crate) issuer: &'a [u8],
    pub(crate) issuer_key_id: Option<&'a [u8]>,
}

impl Certificate<'_> {
    /// Returns PEM.
    pub(crate) fn sign(&self, key: &PrivateKey) -> Result<String> {
        let mut serial = [0; 16];
        SystemRandom::new().fill(&mut serial).ok().context("the system has no random numbers")?;
        let validity = [time(self.validity[0])?, time(self.validity[1])?];
        let (algorithm, subject) = (algorithm(key.algorithm()), self.request.subject.to_der());
        let to_be_signed = sequence(|fields| {
            fields.next().write_tagged(Tag::context(0), |version| version.write_u8(VERSION_3));
            fields.next().write_bigint_bytes(&serial, true);
            fields.next().write_der(&algorithm);
            fields.next().write_der(self.issuer);
            fields.next().write_sequence(|ends| validity.iter().for_each(|end| ends.next().write_tagged_der(end)));
            fields.next().write_der(&subject);
            fields.next().write_der(&self.request.public_key);
            fields.next().write_tagged(Tag::context(3), |all| all.write_sequence(|all| self.extensions(all, &subject)));
        });
        let signature = key.sign(&to_be_signed)?;
        Ok(pem(&sequence(|parts| {
            parts.next().write_der(&to_be_signed);
            parts.next().write_der(&algorithm);
            parts.next().write_bitvec_bytes(&signature, signature.len() * 8);
        })))
    }

    fn extensions(&self, all: &mut DERWriterSeq, subject: &[u8]) {
        let (Usages { key, purposes }, request) = (&self.usages, self.request);
        if *key != 0 {
            let bits = 16 - key.trailing_zeros() as usize;
            let value = construct_der(|der| der.write_bitvec_bytes(&key.to_be_bytes()[..bits.div_ceil(8)], bits));
            extension(all.next(), KEY_USAGE, true, &value);
        }
        if !purposes.is_empty() {
            let value = sequence(|list| purposes.iter().for_each(|purpose| oid(list.next(), purpose)));
            extension(all.next(), EXTENDED_KEY_USAGE, false, &value);
        }
        // Empty constraints say that it is no CA.
        extension(all.next(), BASIC_CONSTRAINTS, true, &sequence(|_| ()));
        if let Some(id) = self.issuer_key_id.filter(|id| !id.is_empty() && subject != self.issuer) {
            extension(all.next(), AUTHORITY_KEY_ID, false, &sequence(|fields| tagged(fields.next(), 0, id)));
        }
        if !request.alt_names.is_empty() {
            let value = sequence(|list| {
                request.alt_names.iter().for_each(|(kind, name)| tagged(list.next(), *kind as u64, name));
            });
            extension(all.next(), SUBJECT_ALT_NAME, request.subject.is_empty(), &value);
        }
    }
}

fn extension(der: DERWriter, id: u64, is_critical: bool, value: &[u8]) {
    der.write_sequence(|fields| {
        oid(fields.next(), &[2, 5, 29, id]);
        if is_critical {
            fields.next().write_bool(true);
        }
        fields.next().write_bytes(value);
    });
}

fn algorithm(algorithm: SignatureAlgorithm) -> Vec<u8> {
    let id: &[u64] = match algorithm {
        SignatureAlgorithm::RsaSha256 => &[1, 2, 840, 113_549, 1, 1, 11],
        SignatureAlgorithm::P256Sha256 => &[1, 2, 840, 10_045, 4, 3, 2],
        SignatureAlgorithm::P384Sha384 => &[1, 2, 840, 10_045, 4, 3, 3],
        SignatureAlgorithm::P521Sha512 => &[1, 2, 840, 10_045, 4, 3, 4],
        SignatureAlgorithm::Ed25519 => &[1, 3, 101, 112],
    };
    sequence(|fields| {
        oid(fields.next(), id);
        if algorithm == SignatureAlgorithm::RsaSha256 {
            fields.next().write_null();
        }
    })
}

fn time(second: i64) -> Result<TaggedDerValue> {
    let (tag, form) =
        if second < YEAR_2050 { (TAG_UTCTIME, "%y%m%d%H%M%SZ") } else { (TAG_GENERALIZEDTIME, "%Y%m%d%H%M%SZ") };
    Ok(TaggedDerValue::from_tag_and_bytes(
        tag,
        jiff::fmt::strtime::format(form, Timestamp::from_second(second)?)?.into(),
    ))
}

fn sequence(write: impl FnOnce(&mut DERWriterSeq)) -> Vec<u8> {
    construct_der(|der| der.write_sequence(write))
}

fn oid(der: DERWriter, numbers: &[u64]) {
    der.write_oid(&ObjectIdentifier::from_slice(numbers));
}

fn tagged(der: DERWriter, tag: u64, bytes: &[u8]) {
    der.write_tagged_implicit(Tag::context(tag), |der| der.write_bytes(bytes));
}

fn pem(der: &[u8]) -> String {
    let lines: Vec<_> = der.chunks(48).map(|line| BASE64.encode(line)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}
