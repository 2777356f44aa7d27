//! `status` and `status --preflight`. `UPDATE_SNAPSHOTS=1` rewrites the snapshots.

mod health;
mod preflight;
mod rig;

scenarios! { in
    health,
    preflight,
}
