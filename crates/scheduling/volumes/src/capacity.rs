//! CSIStorageCapacity objects, less what the claims that we are having provisioned will take from them.

use std::cmp::Reverse;
use std::sync::Arc;

use hashbrown::HashMap;
use model::storage::{Claim, StorageCapacity};
use model::{Node, Text, Uid};
use smallvec::SmallVec;

use crate::assume_cache::AssumeCache;
use crate::claims::Key;
use crate::node_index::NodeIndex;

/// Sharing claims out among several capacities is bin packing, so the search gives up after this many dead ends.
const MAX_DEAD_ENDS: usize = 256;

#[derive(Default)]
pub(crate) struct Capacities {
    pub objects: HashMap<Key, Arc<StorageCapacity>>,
    /// By claim. A charge lasts while a pod waits for the claim's volume to be made.
    charges: AssumeCache<Key, Charge>,
    /// The sum of the charges, by capacity.
    charged: HashMap<Key, i128>,
}

struct Charge {
    capacity: Key,
    bytes: i64,
    node: Text,
}

/// One capacity, and the bytes that are charged to it.
#[derive(Clone, Debug)]
pub(crate) struct Room {
    capacity: Arc<StorageCapacity>,
    charged: i128,
}

impl Room {
    /// A lone volume is bounded only by `maximumVolumeSize`, which a driver that overcommits may set above `capacity`.
    fn holds(&self, bytes: i64, beside: i128) -> bool {
        let StorageCapacity { largest_bytes, free_bytes, .. } = *self.capacity;
        let others = self.charged + beside;
        largest_bytes >= Some(bytes)
            && (others == 0 || free_bytes.is_none_or(|free| others + i128::from(bytes) <= free.into()))
    }

    pub(crate) fn serves(&self, claim: &Claim, node: &Node) -> bool {
        self.holds(claim.requested_bytes, 0) && self.capacity.nodes.matches(&node.labels)
    }
}

impl Capacities {
    pub(crate) fn of_class(&self, class: &Text) -> NodeIndex<Room> {
        let mut rooms = NodeIndex::default();
        for (key, capacity) in self.objects.iter().filter(|(_, capacity)| capacity.class == *class) {
            let room = Room { capacity: capacity.clone(), charged: self.charged.get(key).copied().unwrap_or(0) };
            rooms.insert(capacity.nodes.requirements(), &[], &room);
        }
        rooms
    }

    pub(crate) fn is_charged(&self, claim: &Key) -> bool {
        self.charges.get(claim).is_some()
    }

    /// Charges a claim to `capacity`. With `None`, the pod only joins the charge that the claim may have.
    pub(crate) fn charge(&mut self, claim: &Claim, capacity: Option<&StorageCapacity>, node: &Text, pod: &Uid) {
        let key = Key::from(&claim.meta);
        if !self.charges.join(&key, pod)
            && let Some(capacity) = capacity.map(|capacity| Key::from(&capacity.meta))
        {
            *self.charged.entry(capacity.clone()).or_default() += i128::from(claim.requested_bytes);
            self.charges.hold(key, Charge { capacity, bytes: claim.requested_bytes, node: node.clone() }, pod);
        }
    }

    /// Returns the class of the capacity that has more room now, if one has.
    pub(crate) fn withdraw(&mut self, claim: &Key, pod: &Uid) -> Option<Text> {
        let charge = self.charges.withdraw(claim, pod)?;
        self.refund(&charge)
    }

    /// Ends the charge of a claim that is no longer being provisioned for its node. Returns as `withdraw` does.
    pub(crate) fn claim_changed(&mut self, key: &Key, old: &Claim, new: Option<&Claim>) -> Option<Text> {
        let node = &self.charges.get(key)?.node;
        let same = new.filter(|new| new.meta.uid == old.meta.uid && new.volume_name.is_none());
        if same.is_some_and(|claim| claim.selected_node.as_ref() == Some(node)) {
            return None;
        }
        let charge = self.charges.end(key)?.value;
        self.refund(&charge)
    }

    fn refund(&mut self, charge: &Charge) -> Option<Text> {
        let charged = self.charged.get_mut(&charge.capacity)?;
        *charged -= i128::from(charge.bytes);
        if *charged == 0 {
            self.charged.remove(&charge.capacity);
        }
        self.objects.get(&charge.capacity).map(|capacity| capacity.class.clone())
    }
}

/// A capacity for each of the claims, in their order, such that they all fit on the node together.
pub(crate) fn share_out<'a>(
    claims: &[(&Claim, &'a NodeIndex<Room>)],
    node: &Node,
) -> Option<SmallVec<[&'a StorageCapacity; 4]>> {
    let mut largest_first: SmallVec<[usize; 4]> = (0..claims.len()).collect();
    largest_first.sort_by_key(|&index| Reverse(claims[index].0.requested_bytes));
    let options = |&index: &usize| {
        let (claim, rooms) = claims[index];
        let mut rooms: SmallVec<[&Room; 2]> = rooms.near(node).filter(|room| room.serves(claim, node)).collect();
        rooms.sort_by_key(|room| (&room.capacity.meta.namespace, &room.capacity.meta.name));
        (claim.requested_bytes, rooms)
    };
    let options: SmallVec<[_; 4]> = largest_first.iter().map(options).collect();

    let (mut choices, mut next, mut dead_ends) = (SmallVec::<[usize; 4]>::new(), 0, 0);
    while let Some((bytes, rooms)) = options.get(choices.len()) {
        let taken = |room: &Room| -> i128 {
            let earlier = options.iter().zip(&choices);
            let here = earlier.filter(|((_, rooms), choice)| Arc::ptr_eq(&rooms[**choice].capacity, &room.capacity));
            here.map(|((bytes, _), _)| i128::from(*bytes)).sum()
        };
        if let Some(choice) = (next..rooms.len()).find(|&choice| rooms[choice].holds(*bytes, taken(rooms[choice]))) {
            choices.push(choice);
            next = 0;
        } else {
            dead_ends += 1;
            let undone = choices.pop().filter(|_| dead_ends < MAX_DEAD_ENDS)?;
            next = undone + 1;
        }
    }
    let chosen = options.iter().zip(choices).map(|((_, rooms), choice)| &*rooms[choice].capacity);
    let mut chosen: SmallVec<[_; 4]> = largest_first.into_iter().zip(chosen).collect();
    chosen.sort_unstable_by_key(|(index, _)| *index);
    Some(chosen.into_iter().map(|(_, capacity)| capacity).collect())
}
