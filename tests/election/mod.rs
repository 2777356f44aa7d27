//! Replicas of the binary, their Leases, and the identities that they act under.
//!
//! Timings are either far longer than the test, so that nothing can happen by expiry, or are waited out.

mod accounts;
mod groups;
mod handover;
mod losing;
mod rig;
mod stock_place;

scenarios! { in
    accounts,
    groups,
    handover,
    losing,
    stock_place,
}
