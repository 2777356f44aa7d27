//! An input of a controller. Most are a [`Watch`](crate::Watch) of one kind.

use std::task::{self, Poll};

use model::Resource;

use crate::{Controller, Queue};

/// What a [`Source`] tells the driver after one event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Handled,
    /// Its first list is complete. It says so exactly once.
    Synced,
    /// The answer to [`Source::catch_up`]. Each call gets exactly one.
    CaughtUp(u64),
}

/// It is given the controller, in whose state it may keep what syncs need too.
pub trait Source<C: Controller>: Send {
    /// Handles one event, or a few.
    fn poll(&mut self, cx: &mut task::Context<'_>, controller: &mut C, queue: &mut Queue<C::Key>) -> Poll<Signal>;

    /// Asks for [`Signal::CaughtUp`], once it has shown `version` of its resource, or else everything written so far.
    fn catch_up(&mut self, controller: &mut C, version: Option<u64>, token: u64);

    /// The resource whose writes it shows. A key that wrote one waits for this source before its next sync.
    fn resource(&self) -> Option<Resource> {
        None
    }
}
