//! The TTL controllers against a real API server.
