//! What the controllers of workloads share: finding, claiming, creating and deleting an owner's dependents.

mod dependents;
pub mod pods;
mod scale;
mod selector_index;

use controller::ObjectRef;
pub use dependents::{Dependents, claim};
use model::Owner;
pub use scale::{CachedDiscovery, Scale, ScaleError, group_of};
pub use selector_index::{ByLabels, BySelector};

/// The owner, as the subject of an event.
pub fn subject<O: Owner>(owner: &O) -> ObjectRef {
    ObjectRef::new(O::API_VERSION, O::KIND, owner.meta())
}
