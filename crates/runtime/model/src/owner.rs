//! Kinds that control other objects, and kinds that a selector can claim.

use crate::{Kind, Labels, Meta, OwnerRef, Selector, Shared};

pub trait Owner: Kind {
    const API_VERSION: &'static str;
    const KIND: &'static str;
    /// A dependent gains it when it is adopted, and loses it when it is released.
    const FINALIZER: Option<&'static str> = None;

    /// Which dependents it may have.
    fn selector(&self) -> &Shared<Selector>;

    fn controller_reference(&self) -> OwnerRef {
        let Meta { name, uid, .. } = self.meta().clone();
        let (api_version, kind) = (Self::API_VERSION.into(), Self::KIND.into());
        OwnerRef { api_version, kind, name, uid, controller: true, block_owner_deletion: true }
    }
}

pub trait Dependent: Kind {
    /// As in "adopt the pod".
    const NOUN: &'static str;

    fn labels(&self) -> &Labels;
}
