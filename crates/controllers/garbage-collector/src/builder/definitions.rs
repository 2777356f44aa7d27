//! The objects that say what the server should serve: CRDs and APIServices.

use std::task::{self, Poll};

use futures::StreamExt;
use informer::{Context, Event, Query, Subscription};
use model::{DecodeError, Decoded, Encoding, Format, Meta, Name, Record};

use super::catch_up::Progress;
use crate::defined::{API_SERVICES, ApiService, CRDS, Defined};
use crate::ledger::Scope;

pub(super) struct Definitions {
    pub(super) defined: Defined,
    crds: (Subscription<Crd>, Progress),
    api_services: (Subscription<ApiService>, Progress),
    /// The token of the latest call to catch up.
    wanted: u64,
}

impl Definitions {
    pub(super) fn new(context: &Context) -> Self {
        let query = |resource: model::Resource| Query::new(resource.group, resource.version, resource.plural);
        Self {
            defined: Defined::default(),
            crds: (context.subscribe_to(query(CRDS)), Progress::default()),
            api_services: (context.subscribe_to(query(API_SERVICES)), Progress::default()),
            wanted: 0,
        }
    }

    /// Takes in an event, and says whether a definition changed.
    pub(super) fn poll(&mut self, cx: &mut task::Context<'_>) -> Poll<bool> {
        let changed = if let Poll::Ready(Some(event)) = self.crds.0.poll_next_unpin(cx) {
            self.crds.1.follow(&event);
            change(&event).map(|(crd, exists)| self.defined.set_crd(&crd.meta.name, exists))
        } else if let Poll::Ready(Some(event)) = self.api_services.0.poll_next_unpin(cx) {
            self.api_services.1.follow(&event);
            change(&event).map(|(service, exists)| self.defined.set_api_service(service, exists))
        } else {
            return Poll::Pending;
        };
        self.defined.is_listed = self.crds.1.synced && self.api_services.1.synced;
        self.catch_up(self.wanted);
        Poll::Ready(changed.is_some())
    }

    pub(super) fn catch_up(&mut self, token: u64) {
        self.wanted = token;
        if self.crds.1.begin_asking(token) {
            self.crds.0.catch_up(token);
        }
        if self.api_services.1.begin_asking(token) {
            self.api_services.0.catch_up(token);
        }
    }

    pub(super) fn watches(&self) -> [(Scope, &Progress); 2] {
        [(CRDS, &self.crds.1), (API_SERVICES, &self.api_services.1)]
            .map(|(resource, watch)| (Scope::resource(format_args!("{}.{}", resource.plural, resource.group)), watch))
    }
}

/// The record that an event is about, and whether it exists now.
fn change<T>(event: &Event<T>) -> Option<(&T, bool)> {
    match event {
        Event::Added(record) | Event::Updated { new: record, .. } => Some((record, true)),
        Event::Deleted(record) => Some((record, false)),
        Event::Synced | Event::CaughtUp(_) | Event::Failed(_) => None,
    }
}

/// Metadata with its version, so that any change is an event without a schema ever being read.
#[derive(Debug, PartialEq)]
struct Crd {
    meta: Meta,
    version: Name,
}

impl Record for Crd {
    const FORMAT: Format = Format::Metadata;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Decoded { record: meta, resource_version } = Meta::decode(encoding, bytes)?;
        Ok(Decoded { record: Self { meta, version: resource_version.clone() }, resource_version })
    }
}
