//! What the controllers read, and the objects that they write.
//!
//! A pod's [`Address`] is interned, so the pod, its slices and its Endpoints hold one copy and compare it as a pointer.

mod address;
mod backend;
mod endpoints;
mod routing;
mod slice;
mod stored;
mod wire;

pub(crate) use address::{Address, Family, Port, Ports, canonical_ip};
pub(crate) use backend::Backend;
pub(crate) use endpoints::{Endpoints, EndpointsContent, Member, Subset};
pub(crate) use routing::{Distribution, Routing};
pub(crate) use slice::{Details, Endpoint, EndpointSlice, Hints, SliceContent, SliceManager};
pub(crate) use stored::Base;

use model::{Labels, Text};

/// Labels or annotations, with each of these keys set or removed.
pub(crate) fn edited<const N: usize>(labels: &Labels, edits: [(&str, Option<&str>); N]) -> Labels {
    let kept = labels.iter().filter(|(key, _)| edits.iter().all(|(edited, _)| *key != edited));
    let set = edits.iter().filter_map(|&(key, value)| Some((Text::from(key), Text::from(value?))));
    kept.map(|(key, value)| (key.clone(), value.clone())).chain(set).collect()
}

fn non_empty(text: &str) -> Option<Text> {
    (!text.is_empty()).then(|| text.into())
}
