//! The garbage collector against a real API server.

mod broken;
mod kinds;
mod policies;
mod races;
mod rig;
mod stalls;

scenarios! { in
    broken,
    kinds,
    policies,
    races,
    stalls,
}
