//! PEM and base64. As in Go, text between blocks and damaged blocks are passed over.

use anyhow::{Context, Result};
use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use rustls::pki_types::CertificateDer;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Decodes base64 that may be wrapped over several lines.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    BASE64.decode(text.split_ascii_whitespace().collect::<String>()).ok()
}

/// The contents of each block whose label is wanted. One with headers, as an encrypted key has, is not base64.
pub fn blocks(pem: &[u8], is_wanted: impl Fn(&str) -> bool) -> Vec<Vec<u8>> {
    let decode = |block: &str| {
        let (label, rest) = block.split_once("-----").filter(|(label, _)| is_wanted(label))?;
        decode_base64(rest.split_once(&format!("-----END {label}-----"))?.0)
    };
    let text = String::from_utf8_lossy(pem);
    // A block that is commented out does not start its line.
    let lines: Vec<_> = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()).collect();
    format!("\n{}", lines.join("\n")).split("\n-----BEGIN ").skip(1).filter_map(decode).collect()
}

pub(crate) fn private_key(pem: &[u8]) -> Result<Vec<u8>> {
    let keys = blocks(pem, |label| label.ends_with("PRIVATE KEY") && !label.starts_with("ENCRYPTED"));
    keys.into_iter().next().context("found no unencrypted PEM private key")
}

pub(crate) fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    blocks(pem, |label| label == "CERTIFICATE").into_iter().map(Into::into).collect()
}
