//! The controllers of Services.
