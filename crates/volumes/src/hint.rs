//! Which pods a change concerns.

use model::{Pod, Uid};

use crate::Plugin;
use crate::claims::Key;

/// A hint may wake a pod needlessly, but never misses one that the change lets fit.
///
/// Nodes are not covered. A new node may help a pod that any plugin rejected, and new node labels one that
/// VolumeBinding or VolumeZone did.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Hint {
    /// For each plugin, whether any pod that it rejected may now pass.
    everyone: [bool; Plugin::ALL.len()],
    /// The users of these claims may now pass any plugin.
    pub(crate) claims: Vec<Key>,
    pub(crate) waiting: Vec<Uid>,
}

impl Hint {
    /// Whether a pod that `plugin` rejected is worth another attempt.
    pub fn helps(&self, plugin: Plugin, pod: &Pod) -> bool {
        self.everyone[plugin as usize] || self.claims.iter().any(|claim| claim.is_used_by(pod))
    }

    /// Whether it is certain to help no pod at all.
    pub fn helps_nobody(&self) -> bool {
        !self.everyone.contains(&true) && self.claims.is_empty()
    }

    /// The reserved pods whose [`binding_progress`](crate::Volumes::binding_progress) may have changed.
    pub fn waiting(&self) -> &[Uid] {
        &self.waiting
    }

    pub(crate) fn wake_everyone(&mut self, plugin: Plugin) {
        self.everyone[plugin as usize] = true;
    }

    pub(crate) fn wake_users(&mut self, claim: Key) {
        if !self.claims.contains(&claim) {
            self.claims.push(claim);
        }
    }
}
