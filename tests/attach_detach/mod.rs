//! The attach-detach controller against a real API server.

mod faults;
mod handover;
mod lifecycle;
mod rig;

scenarios! { in
    faults,
    handover,
    lifecycle,
}
