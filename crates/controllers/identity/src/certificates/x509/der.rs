//! Splits DER into elements. x509-parser's reader of requests is too lenient: it finds attributes outside their list.

use x509_parser::asn1_rs::{Any, FromDer};

pub(super) const BOOLEAN: u8 = 0x01;
pub(super) const INTEGER: u8 = 0x02;
pub(super) const BIT_STRING: u8 = 0x03;
pub(super) const OCTET_STRING: u8 = 0x04;
pub(super) const OID: u8 = 0x06;
pub(super) const SEQUENCE: u8 = 0x30;
pub(super) const SET: u8 = 0x31;

/// The byte that holds its class, form and tag; its contents; and all of it.
pub(super) type Element<'a> = (u8, &'a [u8], &'a [u8]);

/// `None` unless `bytes` is nothing but elements, each with the shortest possible header.
pub(super) fn elements(mut bytes: &[u8]) -> Option<Vec<Element<'_>>> {
    let mut all = Vec::new();
    while let Some(identifier) = bytes.first() {
        let (rest, Any { data, .. }) = Any::from_der(bytes).ok()?;
        let whole = bytes.get(..bytes.len() - rest.len())?;
        let length_bytes = if data.len() < 0x80 { 0 } else { data.len().ilog2() as usize / 8 + 1 };
        if identifier & 0x1f == 0x1f || whole.len() != 2 + length_bytes + data.len() {
            return None;
        }
        all.push((*identifier, data, whole));
        bytes = rest;
    }
    Some(all)
}

/// The contents of the elements in `bytes`, which must all have this identifier.
pub(super) fn each(identifier: u8, bytes: &[u8]) -> Option<Vec<&[u8]>> {
    elements(bytes)?.into_iter().map(|(found, contents, _)| (found == identifier).then_some(contents)).collect()
}

/// The contents of the one element in `bytes`.
pub(super) fn only(identifier: u8, bytes: &[u8]) -> Option<&[u8]> {
    let [contents] = each(identifier, bytes)?[..] else { return None };
    Some(contents)
}
