//! The binary's flags and lifecycle, and the client and informer beneath every controller.

mod connections;
mod credentials;
mod events;
mod flags;
mod lifecycle;
mod release;
mod requests;
mod restore;
mod rig;
mod service_account;
mod watches;

scenarios! { in
    connections,
    credentials,
    events,
    flags,
    lifecycle,
    release,
    requests,
    restore,
    service_account,
    watches,
}
