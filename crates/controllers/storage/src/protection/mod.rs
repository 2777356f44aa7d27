//! Finalizers that keep claims, volumes and attributes classes from going while they are in use.

pub mod attributes_class;
pub mod claim;
#[cfg(test)]
mod tests;
mod unused;
pub mod volume;

use model::Meta;

/// Whether the finalizer is missing, or may have to go.
fn has_work(object: &Meta, finalizer: &str) -> bool {
    object.deleting == object.has_finalizer(finalizer)
}
