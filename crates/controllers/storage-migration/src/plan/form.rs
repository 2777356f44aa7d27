//! The form in which API servers write a resource, as far as their APIs show it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Form {
    /// A CRD's storage version.
    Custom {
        uid: String,
        generation: i64,
        version: String,
        /// When `spec.versions` was last written. An etcd restore can give a generation to a second edit.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        edited: Option<jiff::Timestamp>,
    },
    /// A StorageVersion's common encoding version, and when the servers came to agree on it.
    Agreed { uid: String, encoding: String, since: String },
    /// Discovery's `storageVersionHash`, which speaks only for the server that answered.
    Advertised { hash: String },
}

impl Form {
    /// Whether servers wrote this form all the time since `earlier` was seen.
    pub(super) fn continues(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            // Leaving a storage version and returning to it takes two edits.
            (
                Self::Custom { uid, generation, version, edited },
                Self::Custom { uid: old_uid, generation: old_generation, version: old_version, edited: old_edited },
            ) => {
                uid == old_uid
                    && version == old_version
                    && (old_edited.is_none() || edited == old_edited)
                    && matches!(generation.checked_sub(*old_generation), Some(0 | 1))
            }
            _ => self == earlier,
        }
    }
}
