//! Storage version migration against a real API server.
