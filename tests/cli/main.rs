//! The binary's flags, start-up errors and lifecycle.
