//! The two controllers of bootstrap tokens, with which kubeadm's nodes join.

pub mod cleaner;
pub mod signer;
#[cfg(test)]
mod tests;
mod token;
