//! The garbage collector against a real API server.
