//! What a PersistentVolumeClaim costs.

use std::collections::BTreeMap;

use model::{Encoding, Extension, Shared, Text, storage::Claim};

use crate::quota::{
    amount::{Amount, ResourceList, WireQuantity},
    names::STORAGE_CLASS,
    usage::{Scopes, Usage},
};

#[derive(Debug, PartialEq)]
pub(in crate::quota) struct ClaimUsage(pub(in crate::quota) Shared<Usage>);

model::messages! {
    struct WireClaim {
        #[prost(message, required, tag = "2")] spec: Spec,
        #[prost(message, required, tag = "3")] status: Status,
    }

    struct Spec {
        #[prost(message, required, tag = "2")] resources: Resources,
    }

    struct Resources {
        #[prost(btree_map = "string, message", tag = "2")] requests: ResourceList,
    }

    struct Status {
        #[prost(btree_map = "string, message", tag = "5")] allocated_resources: ResourceList,
        #[prost(string, tag = "8")] current_volume_attributes_class_name: String,
        #[prost(message, required, tag = "9")] modify_volume_status: Modification,
    }

    struct Modification {
        #[prost(string, tag = "1")] target_volume_attributes_class_name: String,
    }
}

impl Extension for ClaimUsage {
    type Of = Claim;

    fn decode(claim: &Claim, encoding: Encoding, bytes: &[u8]) -> Option<Self> {
        let WireClaim { spec, status } = model::decode(encoding, bytes).ok()?;
        let storage_in = |list: &ResourceList| list.get("storage").map_or(Some(Amount::default()), WireQuantity::parse);
        // A request can be lowered after an expansion has begun.
        let storage = storage_in(&spec.resources.requests)?.max(storage_in(&status.allocated_resources)?).rounded_up();
        let mut amounts = BTreeMap::from([("requests.storage".to_owned(), storage)]);
        if !claim.class.is_empty() {
            amounts.insert(format!("{}{STORAGE_CLASS}requests.storage", claim.class), storage);
            amounts.insert(format!("{}{STORAGE_CLASS}persistentvolumeclaims", claim.class), Amount::count(1));
        }
        let classes = [
            claim.attributes_class.as_str(),
            status.current_volume_attributes_class_name.as_str(),
            status.modify_volume_status.target_volume_attributes_class_name.as_str(),
        ];
        let attributes_classes = classes.into_iter().filter(|name| !name.is_empty()).map(Text::from).collect();
        Some(Self(Usage::new(amounts, Scopes::Claim { attributes_classes }).into()))
    }
}
