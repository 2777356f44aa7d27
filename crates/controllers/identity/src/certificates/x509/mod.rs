//! Reads certificate requests and writes certificates, with the results that Go's `crypto/x509` has.
//!
//! A person approves what Go shows of a request. Reading more into it than Go does would sign what nobody saw, so the
//! reader refuses whatever has two readings. And no byte of a request but its public key is copied unread: the
//! certificate is built from the values that the signer's rules were checked against.

mod certificate;
mod der;
mod request;
mod subject;
mod usages;

pub(super) use certificate::Certificate;
pub(super) use request::{AltName, Request};
pub(super) use usages::Usages;
