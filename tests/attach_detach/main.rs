//! The attach-detach controller against a real API server.
