//! Fits the wanted endpoints into a Service's slices, with few writes. An endpoint never moves to another slice.

use std::{cmp::Reverse, sync::Arc};

use hashbrown::HashMap;
use model::Labels;

use crate::records::{Endpoint, EndpointSlice, Family, Ports, SliceContent};

/// What all of a Service's slices have in common.
pub(crate) struct Template<'a> {
    pub(crate) labels: Labels,
    /// `None` leaves each slice its own.
    pub(crate) annotations: Option<Labels>,
    /// A slice that already has more keeps them. Never zero.
    pub(crate) max_endpoints: usize,
    /// Whether having no endpoints takes an empty slice, which tells readers that this is known.
    pub(crate) has_placeholder: bool,
    /// Any other slice belongs to an earlier owner of the same name, and the garbage collector may be deleting it.
    pub(crate) is_owned: &'a dyn Fn(&EndpointSlice) -> bool,
}

/// A slice as it should be.
pub(crate) struct Draft {
    pub(crate) existing: Option<Arc<EndpointSlice>>,
    pub(crate) content: SliceContent,
}

impl Draft {
    pub(crate) fn is_changed(&self) -> bool {
        self.existing.as_ref().is_none_or(|existing| existing.content != self.content)
    }
}

pub(crate) struct Plan {
    pub(super) drafts: Vec<Draft>,
    /// The slices that no draft uses.
    pub(super) surplus: Vec<Arc<EndpointSlice>>,
    /// How many endpoints the slices had, how many of them stay, and how many are new.
    before: usize,
    kept: usize,
    pub(crate) added: usize,
}

impl Plan {
    /// Deletes them all, until [`Self::pack`] finds a use for them.
    pub(crate) fn new(existing: Vec<Arc<EndpointSlice>>) -> Self {
        let before = existing.iter().map(|slice| slice.content.endpoints.len()).sum();
        Self { drafts: Vec::new(), surplus: existing, before, kept: 0, added: 0 }
    }

    pub(crate) fn removed(&self) -> usize {
        self.before - self.kept
    }

    /// Adds and returns the drafts of one family. An endpoint that stays keeps its hints.
    pub(crate) fn pack(
        &mut self,
        template: &Template<'_>,
        family: Family,
        wanted: Vec<(Ports, Endpoint)>,
    ) -> &mut [Draft] {
        let draft = |existing: Option<Arc<EndpointSlice>>, ports, endpoints| {
            let own = || existing.as_ref().map(|slice| slice.content.annotations.clone());
            let (labels, annotations) = (template.labels.clone(), template.annotations.clone().or_else(own));
            let annotations = annotations.unwrap_or_default();
            Draft { existing, content: SliceContent { labels, annotations, family: Some(family), ports, endpoints } }
        };
        let mut unplaced: HashMap<_, _> =
            wanted.into_iter().map(|(ports, endpoint)| ((ports, endpoint.address.clone()), endpoint)).collect();
        let mut drafts = Vec::new();
        let is_usable = |slice: &EndpointSlice| slice.content.family == Some(family) && (template.is_owned)(slice);
        for slice in self.surplus.extract_if(.., |slice| is_usable(slice)) {
            let ports = slice.content.ports.clone();
            let kept = slice.content.endpoints.iter().filter_map(|old| {
                let mut endpoint = unplaced.remove(&(ports.clone(), old.address.clone()))?;
                endpoint.set_hints(old.details.hints.clone());
                Some(endpoint)
            });
            let kept: Vec<_> = kept.collect();
            self.kept += kept.len();
            drafts.push(draft(Some(slice), ports, kept));
        }

        self.added += unplaced.len();
        let mut by_ports: HashMap<Ports, Vec<Endpoint>> = HashMap::new();
        unplaced.into_iter().for_each(|((ports, _), endpoint)| by_ports.entry(ports).or_default().push(endpoint));
        let mut new = Vec::new();
        for (ports, mut rest) in by_ports {
            rest.sort_by(|a, b| a.address.rank().cmp(&b.address.rank()));
            let peers = drafts.iter_mut().filter(|draft| draft.content.ports == ports);
            fill(peers.collect(), &mut rest, template.max_endpoints);
            new.extend(rest.chunks(template.max_endpoints).map(|chunk| (ports.clone(), chunk.to_vec())));
        }

        let emptied = drafts.extract_if(.., |draft| draft.content.endpoints.is_empty());
        let mut spare: Vec<_> = emptied.filter_map(|draft| draft.existing).collect();
        if template.has_placeholder && drafts.is_empty() && new.is_empty() {
            new.push((Ports::default(), Vec::new()));
        }
        // One update does the work of a create and a delete, and none is needed for a placeholder that stays.
        for (ports, endpoints) in new {
            let alike = spare.iter().position(|slice| slice.content.ports == ports);
            let reused = alike.or(spare.len().checked_sub(1)).map(|index| spare.remove(index));
            drafts.push(draft(reused, ports, endpoints));
        }
        self.surplus.extend(spare);
        let first = self.drafts.len();
        self.drafts.extend(drafts);
        &mut self.drafts[first..]
    }
}

/// Uses the room in slices that must be written anyway. One other slice is touched, if that saves making a new one.
fn fill(mut drafts: Vec<&mut Draft>, rest: &mut Vec<Endpoint>, max: usize) {
    drafts.sort_by_key(|draft| Reverse(draft.content.endpoints.len()));
    let (changed, unchanged): (Vec<_>, Vec<_>) = drafts.into_iter().partition(|draft| draft.is_changed());
    for draft in changed {
        let count = max.saturating_sub(draft.content.endpoints.len()).min(rest.len());
        draft.content.endpoints.extend(rest.drain(..count));
    }
    let remainder = rest.len() % max;
    if let Some(draft) = unchanged.into_iter().find(|draft| draft.content.endpoints.len() + remainder <= max) {
        draft.content.endpoints.extend(rest.drain(..remainder));
    }
}
