//! `explain` and `what-if`: their words on dumps, and their predictions against what Kubernetes then does.

mod bad_input;
mod dumps;
mod inputs;
mod kubectl;
mod offline;
mod predictions;
mod questions;
mod random;
mod rig;
mod unread;

scenarios! { in
    bad_input,
    inputs,
    kubectl,
    offline,
    predictions,
    questions,
    random,
    unread,
}
