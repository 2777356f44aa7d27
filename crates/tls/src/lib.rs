//! TLS that accepts the certificates and keys that Go accepts.
