//! A subject, as Go's `pkix.Name` holds it.
//!
//! Other attributes are dropped, and must be: the API server reads a user's UID from one of them.

use std::collections::BTreeMap;

use yasna::{
    DERWriterSeq,
    models::{ObjectIdentifier, TaggedDerValue},
    tags::{TAG_PRINTABLESTRING, TAG_UTF8STRING},
};

use super::der::{self, OID, SEQUENCE, SET};

// Attributes are known by the last number of their OID, after 2.5.4.
const COMMON_NAME: u8 = 3;
const SERIAL_NUMBER: u8 = 5;
const ORGANIZATION: u8 = 10;
/// In the order of writing. The first five are the country, province, locality, street and postal code.
const ATTRIBUTES: [u8; 9] = [6, 8, 7, 9, 17, ORGANIZATION, 11, COMMON_NAME, SERIAL_NUMBER];

#[derive(Debug, Default)]
pub(crate) struct Subject(BTreeMap<u8, Vec<String>>);

impl Subject {
    /// Reads the contents of a `Name`.
    pub(super) fn parse(name: &[u8]) -> Option<Self> {
        let mut subject = Self::default();
        for group in der::each(SET, name)? {
            for pair in der::each(SEQUENCE, group)? {
                let [(OID, oid, _), (form, value, _)] = der::elements(pair)?[..] else { return None };
                if let [0x55, 4, attribute] = *oid
                    && ATTRIBUTES.contains(&attribute)
                {
                    subject.add(attribute, text(form, value)?);
                }
            }
        }
        Some(subject)
    }

    /// Of several common names or serial numbers, the last counts.
    fn add(&mut self, attribute: u8, value: String) {
        let is_single = [COMMON_NAME, SERIAL_NUMBER].contains(&attribute);
        if is_single {
            self.0.remove(&attribute);
        }
        if !(is_single && value.is_empty()) {
            self.0.entry(attribute).or_default().push(value);
        }
    }

    pub(crate) fn common_name(&self) -> &str {
        self.values(COMMON_NAME).first().map_or("", String::as_str)
    }

    pub(crate) fn organizations(&self) -> &[String] {
        self.values(ORGANIZATION)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn to_der(&self) -> Vec<u8> {
        let write = |name: &mut DERWriterSeq| {
            for attribute in ATTRIBUTES.into_iter().filter(|attribute| self.0.contains_key(attribute)) {
                name.next().write_set_of(|group| {
                    for value in self.values(attribute) {
                        group.next().write_sequence(|pair| {
                            pair.next().write_oid(&ObjectIdentifier::from_slice(&[2, 5, 4, attribute.into()]));
                            pair.next().write_tagged_der(&string(value));
                        });
                    }
                });
            }
        };
        yasna::construct_der(|der| der.write_sequence(write))
    }

    fn values(&self, attribute: u8) -> &[String] {
        self.0.get(&attribute).map_or(&[], Vec::as_slice)
    }
}

/// `None` for the forms that Go passes over, and for text that has two readings.
fn text(form: u8, bytes: &[u8]) -> Option<String> {
    const UTF8: u8 = 0x0c;
    const NUMERIC: u8 = 0x12;
    const PRINTABLE: u8 = 0x13;
    const TELETEX: u8 = 0x14;
    const IA5: u8 = 0x16;
    const BMP: u8 = 0x1e;
    match form {
        UTF8 | NUMERIC | PRINTABLE | IA5 => String::from_utf8(bytes.into()).ok(),
        // Go 1.24 takes its bytes for UTF-8, and Go 1.25 for Latin-1.
        TELETEX => String::from_utf8(bytes.into()).ok().filter(|text| text.is_ascii()),
        BMP => {
            let (units, []) = bytes.strip_suffix(&[0, 0]).unwrap_or(bytes).as_chunks::<2>() else { return None };
            char::decode_utf16(units.iter().copied().map(u16::from_be_bytes)).map(Result::ok).collect()
        }
        _ => None,
    }
}

fn string(value: &str) -> TaggedDerValue {
    let is_printable = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" '()+,-./:=?".contains(&byte));
    TaggedDerValue::from_tag_and_bytes(if is_printable { TAG_PRINTABLESTRING } else { TAG_UTF8STRING }, value.into())
}
