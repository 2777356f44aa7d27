//! The three controllers of CertificateSigningRequests.

pub mod approver;
mod authority;
pub mod cleaner;
mod options;
mod record;
mod rules;
pub mod signer;
#[cfg(test)]
mod tests;
mod x509;

use std::time::Duration;

pub use options::Options;

/// A request that may not be approved is reviewed again after each of these waits.
const BACKOFF: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1000)];
