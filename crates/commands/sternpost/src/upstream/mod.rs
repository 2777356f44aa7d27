//! Kubernetes' flags and feature gates that have no counterpart here. None is ignored in silence: it gets a warning,
//! or is refused if running without it would change what happens to the cluster.

mod flags;
mod gates;

pub(crate) use flags::{check_flags, flags};
pub(crate) use gates::{Gate, Gates};
