//! The controllers of accounts, tokens and certificates.
