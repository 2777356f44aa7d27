//! The HTTPS endpoints of the binary, with a real API server behind them.

mod access;
mod certificates;
mod flags;
mod liveness;
mod pages;
mod rig;

scenarios! { in
    access,
    certificates,
    flags,
    liveness,
    pages,
}
