//! Which pods a change concerns.

use hashbrown::HashSet;
use model::{Pod, Text, Uid};

use crate::claims::{self, Key};
use crate::{Plugin, Volumes};

/// With more unbound claims than this in a class, naming them would cost an event more than it saves.
const MAX_NAMED_CLAIMS: usize = 64;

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
    pub(crate) claims: HashSet<Key>,
    /// These classes have more to offer. [`Volumes::wake_classes`] turns them into claims before the hint is given out.
    pub(crate) classes: Vec<Text>,
    pub(crate) waiting: Vec<Uid>,
}

impl Hint {
    /// Whether a pod that `plugin` rejected is worth another attempt.
    pub fn helps(&self, plugin: Plugin, pod: &Pod) -> bool {
        self.everyone[plugin as usize]
            || (!self.claims.is_empty() && claims::of_pod(pod).any(|(key, _)| self.claims.contains(&key)))
    }

    /// The namespaces and names of the claims whose users it may help, unless it may help other pods too.
    pub fn only_claims(&self) -> Option<impl Iterator<Item = (&Text, &model::Name)>> {
        (!self.everyone.contains(&true)).then(|| self.claims.iter().map(|claim| (&claim.namespace, &claim.name)))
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
        self.claims.insert(claim);
    }
}

impl Volumes {
    /// A free volume or more capacity can only help a claim of that class which has no volume.
    pub(crate) fn wake_classes(&self, hint: &mut Hint) {
        for claims in std::mem::take(&mut hint.classes).iter().filter_map(|class| self.without_volume.get(class)) {
            if claims.len() > MAX_NAMED_CLAIMS {
                hint.wake_everyone(Plugin::VolumeBinding);
            } else {
                hint.claims.extend(claims.iter().cloned());
            }
        }
    }
}
