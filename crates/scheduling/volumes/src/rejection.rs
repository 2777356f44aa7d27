//! Why a pod, or a pod on one node, was refused.

use std::borrow::Cow;
use std::fmt::Display;

use smallvec::{SmallVec, smallvec};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub code: Code,
    /// Never empty. Only VolumeBinding's filter gives more than one.
    pub reasons: SmallVec<[Cow<'static, str>; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// Preemption may help.
    Unschedulable,
    /// Preemption cannot help.
    Unresolvable,
    /// The plugin failed, which ends the attempt. The reason lacks the `running ... plugin` prefix.
    Error,
}

impl Rejection {
    pub(crate) fn new(code: Code, reason: impl Into<Cow<'static, str>>) -> Self {
        Self { code, reasons: smallvec![reason.into()] }
    }

    pub(crate) fn unresolvable(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Code::Unresolvable, reason)
    }

    pub(crate) fn not_found(resource: &str, name: impl Display) -> Self {
        Self::unresolvable(format!("{resource} \"{name}\" not found"))
    }
}
