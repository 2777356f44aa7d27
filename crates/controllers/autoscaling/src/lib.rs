//! The horizontal pod autoscaler.
