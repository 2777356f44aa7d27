//! What one object costs a quota, and which scopes it is in.

use std::collections::{BTreeMap, HashMap};

use model::{Name, Requirement, Shared, Text, Uid};

use super::amount::Amount;

/// It is interned, so the pods of one workload share one, and are added up at once.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Usage {
    /// By the name that a quota gives each.
    amounts: Vec<(Text, Amount)>,
    /// When the amounts stop counting, in seconds since the Unix epoch.
    pub(super) ends_at: Option<i64>,
    scopes: Scopes,
    pub(super) link: Link,
}

/// What else decides how an object is charged for extended resources.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Link {
    #[default]
    None,
    /// Of a ResourceClaim: the pod that it was made for, which is charged for the same devices.
    Pod(Box<(Name, Uid)>),
    /// Of a DeviceClass: the name that its devices have in the usage of a claim.
    Devices(Text),
}

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Scopes {
    #[default]
    None,
    Pod {
        has_deadline: bool,
        is_best_effort: bool,
        has_cross_namespace_affinity: bool,
        priority_class: Option<Text>,
    },
    Claim {
        attributes_classes: Vec<Text>,
    },
}

/// An object's usage, or `None` if it could not be read.
pub(super) type Class = Option<Shared<Usage>>;

/// How many objects of one resource in one namespace have each usage.
pub(super) type Classes = HashMap<Class, usize>;

impl Usage {
    pub(super) fn new(amounts: BTreeMap<String, Amount>, scopes: Scopes) -> Self {
        Self {
            amounts: amounts.into_iter().map(|(name, amount)| (name.into(), amount)).collect(),
            ends_at: None,
            scopes,
            link: Link::None,
        }
    }

    pub(super) fn amount(&self, name: &Text) -> Amount {
        self.amounts.iter().find(|(held, _)| held == name).map(|(_, amount)| *amount).unwrap_or_default()
    }

    /// The requirement's key is the name of a scope.
    pub(super) fn is_in(&self, scope: &Requirement) -> bool {
        match (&self.scopes, scope.key.as_str()) {
            (Scopes::Pod { has_deadline, .. }, "Terminating") => *has_deadline,
            (Scopes::Pod { has_deadline, .. }, "NotTerminating") => !has_deadline,
            (Scopes::Pod { is_best_effort, .. }, "BestEffort") => *is_best_effort,
            (Scopes::Pod { is_best_effort, .. }, "NotBestEffort") => !is_best_effort,
            (Scopes::Pod { has_cross_namespace_affinity: has, .. }, "CrossNamespacePodAffinity") => *has,
            (Scopes::Pod { priority_class, .. }, "PriorityClass") => scope.accepts(priority_class.as_ref()),
            (Scopes::Claim { attributes_classes: classes }, "VolumeAttributesClass") => {
                if classes.is_empty() {
                    scope.accepts(None)
                } else {
                    classes.iter().any(|it| scope.accepts(Some(it)))
                }
            }
            _ => false,
        }
    }
}
