//! TLS that accepts the certificates and keys that Go accepts, for the client, extenders and the HTTPS endpoints.
//!
//! rustls with ring refuses several that clusters use: P-521 keys, X.509 version 1 client certificates, and a
//! certificate that is a CA or is itself the trusted root. No error here quotes its input, which may be a key.

mod authorities;
mod identity;
mod p521;
mod pem;
mod private_key;
mod signatures;
#[cfg(test)]
mod tests;
mod trust;

pub use authorities::Authorities;
pub use identity::Identity;
pub use pem::{blocks as pem_blocks, decode_base64};
pub use private_key::{PrivateKey, SignatureAlgorithm};
pub use signatures::{provider, verifies, verify_tls12_signature, verify_tls13_signature};
pub use trust::Trust;
use x509_parser::certificate::X509Certificate;

fn parse_certificate(der: &[u8]) -> Result<X509Certificate<'_>, rustls::Error> {
    match x509_parser::parse_x509_certificate(der) {
        Ok(([], certificate)) => Ok(certificate),
        _ => Err(rustls::CertificateError::BadEncoding.into()),
    }
}
