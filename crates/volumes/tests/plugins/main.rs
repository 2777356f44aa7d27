//! The volume plugins, driven through their public interface.

mod binding;
mod filters;
mod objects;
mod races;
mod random;
mod reference;
