//! The volume plugins, driven through their public interface.

mod binding;
mod filters;
mod hints;
mod objects;
mod provisioning;
mod races;
mod random;
mod reference;
mod releases;
