//! Which gated or rejected pods a change may help.

use model::{ClaimSource, Name, Pod, PodClaim, Text};
use smallvec::SmallVec;

use super::Key;

#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Wake {
    /// It may help any pod that wants devices.
    pub(super) any_claim: bool,
    pub(super) claims: SmallVec<[Key; 1]>,
    pub(super) new_class: bool,
}

impl Wake {
    pub(super) const EVERYONE: Self = Self { any_claim: true, claims: SmallVec::new_const(), new_class: false };

    pub fn helps(&self, pod: &Pod) -> bool {
        let is_own = |entry: &PodClaim| match &entry.source {
            ClaimSource::Named(own) | ClaimSource::Generated(own) => {
                self.claims.iter().any(|(namespace, name)| name == own && *namespace == pod.meta.namespace)
            }
            ClaimSource::NotGenerated | ClaimSource::NotNeeded => false,
        };
        if self.any_claim { crate::may_want_devices(pod) } else { pod.claims.iter().any(is_own) }
    }

    /// Whether a class may now provide an extended resource that nodes lack.
    pub fn may_provide_resources(&self) -> bool {
        self.new_class
    }

    /// The namespaces and names of the claims whose users it helps, unless it helps other pods too.
    pub fn only_claims(&self) -> Option<&[(Text, Name)]> {
        (!self.any_claim).then_some(&self.claims)
    }

    /// It helps no pod.
    pub fn is_empty(&self) -> bool {
        !self.any_claim && self.claims.is_empty()
    }
}
