//! A PKCS #10 request (RFC 2986).

use std::net::Ipv6Addr;

use super::{
    der::{self, BIT_STRING, BOOLEAN, INTEGER, OCTET_STRING, OID, SEQUENCE, SET},
    subject::Subject,
};

/// 1.2.840.113549.1.9.14
const EXTENSION_REQUEST: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 14];
/// 2.5.29.17
const SUBJECT_ALT_NAME: &[u8] = &[0x55, 0x1d, 17];
const ATTRIBUTES: u8 = 0xa0;

/// The kinds of alternative name that are issued, with their tags. Others are dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AltName {
    Dns = 2,
    Email = 1,
    Ip = 7,
    Uri = 6,
}

#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) subject: Subject,
    pub(crate) alt_names: Vec<(AltName, Vec<u8>)>,
    /// A `SubjectPublicKeyInfo`.
    pub(super) public_key: Vec<u8>,
    signed: Vec<u8>,
    signature: Vec<u8>,
}

impl Request {
    pub(crate) fn parse(pem: &[u8]) -> Result<Self, &'static str> {
        // Readers of PEM differ in which blocks they pass over, so a second block might be the one that Go shows.
        let begins = pem.windows(10).filter(|window| window == b"-----BEGIN").count();
        match &tls::pem_blocks(pem, |label| label == "CERTIFICATE REQUEST")[..] {
            [der] if begins == 1 => Self::from_der(der).ok_or("it is malformed"),
            _ => Err("it must be one PEM block of type CERTIFICATE REQUEST"),
        }
    }

    fn from_der(request: &[u8]) -> Option<Self> {
        let parts = der::elements(der::only(SEQUENCE, request)?)?;
        let [(SEQUENCE, info, signed), (SEQUENCE, ..), (BIT_STRING, [0, signature @ ..], _)] = parts[..] else {
            return None;
        };
        let fields = der::elements(info)?;
        let [(INTEGER, ..), (SEQUENCE, subject, _), (SEQUENCE, _, key), (ATTRIBUTES, attributes, _)] = fields[..]
        else {
            return None;
        };
        Some(Self {
            subject: Subject::parse(subject)?,
            alt_names: match requested(SUBJECT_ALT_NAME, attributes)?[..] {
                [] => Vec::new(),
                [extension] => alt_names(extension)?,
                _ => return None,
            },
            public_key: key.into(),
            signed: signed.into(),
            signature: signature.into(),
        })
    }

    /// Whether its author holds the key.
    pub(crate) fn is_self_signed(&self) -> bool {
        tls::verifies(&self.public_key, &self.signed, &self.signature)
    }
}

/// The values of the requested extensions that have this OID.
fn requested<'a>(wanted: &[u8], attributes: &'a [u8]) -> Option<Vec<&'a [u8]>> {
    let mut found = Vec::new();
    for attribute in der::each(SEQUENCE, attributes)? {
        let [(OID, oid, _), (SET, values, _)] = der::elements(attribute)?[..] else { return None };
        if oid != EXTENSION_REQUEST {
            continue;
        }
        for extension in der::each(SEQUENCE, der::only(SEQUENCE, values)?)? {
            let ([(OID, oid, _), (OCTET_STRING, value, _)] | [(OID, oid, _), (BOOLEAN, ..), (OCTET_STRING, value, _)]) =
                der::elements(extension)?[..]
            else {
                return None;
            };
            found.extend((oid == wanted).then_some(value));
        }
    }
    Some(found)
}

fn alt_names(extension: &[u8]) -> Option<Vec<(AltName, Vec<u8>)>> {
    let (all, mut names) = (der::elements(der::only(SEQUENCE, extension)?)?, Vec::new());
    for kind in [AltName::Dns, AltName::Email, AltName::Ip, AltName::Uri] {
        for (_, name, _) in all.iter().filter(|(identifier, ..)| *identifier == 0x80 | kind as u8) {
            names.push((
                kind,
                if kind == AltName::Ip { address(name)? } else { name.is_ascii().then(|| name.to_vec())? },
            ));
        }
    }
    Some(names)
}

/// An IPv4 address is written in four bytes, however it came.
fn address(bytes: &[u8]) -> Option<Vec<u8>> {
    match <[u8; 16]>::try_from(bytes).map(|long| Ipv6Addr::from(long).to_ipv4_mapped()) {
        Ok(Some(short)) => Some(short.octets().into()),
        Ok(None) => Some(bytes.into()),
        Err(_) => (bytes.len() == 4).then(|| bytes.into()),
    }
}
