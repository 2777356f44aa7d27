//! Fills a snapshot from an API server. It needs only the verb `list`.

use anyhow::Result;
use client::{Client, ErrorKind, Path};
use devices::DeviceTaintRule;
use garbage_collector::ResourceType;
use indicatif::ProgressBar;
use model::{Encoding, Format, Shared};

use super::kinds::BUILT_IN;
use super::snapshot::{Keep, Reader};
use super::{Purpose, Snapshot, progress};
use crate::documents::{Detail, Object};
use crate::output::Warnings;

const PAGE: usize = 2000;

pub(super) struct Lister<'a> {
    pub(super) client: &'a Client,
    progress: ProgressBar,
}

/// One list, and what becomes of its objects.
#[derive(Clone, Copy)]
struct Listing<'a> {
    resource: &'a Shared<ResourceType>,
    /// Empty for all.
    namespace: &'a str,
    field_selector: &'a str,
    reader: Option<&'static Reader>,
    keep: Keep,
}

impl<'a> Lister<'a> {
    pub(super) fn new(client: &'a Client) -> Self {
        Self { client, progress: progress("{spinner} reading the cluster: {human_pos} objects") }
    }

    /// Lists what is wanted as records, across all namespaces. Those that a simulation needs whole are read only once.
    pub(super) async fn records(
        &self,
        snapshot: &mut Snapshot,
        purpose: Purpose<'_>,
        is_wanted: impl Fn(&str) -> bool,
        warnings: &mut Warnings,
    ) -> Result<()> {
        let mut forbidden = Vec::new();
        for resource in BUILT_IN.iter().map(|it| &it.resource).filter(|it| is_wanted(&it.plural)) {
            let Some(reader) = Reader::of(resource, purpose) else { continue };
            let keep = if !purpose.is_local() && purpose.keeps(&resource.plural) { Keep::Whole } else { Keep::Nothing };
            let listing = Listing { resource, namespace: "", field_selector: "", reader: Some(reader), keep };
            let outcome = match resource.kind.as_str() {
                "DeviceTaintRule" => {
                    let versions = DeviceTaintRule::versions(snapshot.features);
                    self.fill_if_served(snapshot, listing, versions, warnings).await
                }
                _ => self.fill(snapshot, listing, warnings).await,
            };
            if tolerate(outcome)? == Some(ErrorKind::Forbidden) {
                forbidden.push(resource.plural.as_str());
            }
        }
        // An answer about one namespace names only what it turns out to need.
        if !matches!(purpose, Purpose::Namespace(_)) {
            name_forbidden(&forbidden, warnings);
        }
        Ok(())
    }

    /// Lists what the purpose needs whole and has not been read as records. An empty `namespace` means all.
    pub(super) async fn objects(
        &self,
        snapshot: &mut Snapshot,
        purpose: Purpose<'_>,
        namespace: &str,
        warnings: &mut Warnings,
    ) -> Result<()> {
        let wanted = BUILT_IN.iter().map(|it| &it.resource).filter(|it| purpose.keeps(&it.plural));
        let mut forbidden = Vec::new();
        // Events have two groups, which serve the same objects.
        for resource in wanted.filter(|it| it.group != "events.k8s.io") {
            let reader = Reader::of(resource, purpose).filter(|_| !purpose.is_local());
            let field_selector = &match (purpose, resource.kind.as_str()) {
                (Purpose::Simulation, _) if reader.is_some() => continue,
                (Purpose::Pod(name), "Pod") => format!("metadata.name={name}"),
                (_, "Event") => "type=Warning".into(),
                _ => String::new(),
            };
            let namespace = if resource.namespaced { namespace } else { "" };
            let listing = Listing { resource, namespace, field_selector, reader, keep: Keep::Whole };
            let outcome = match resource.kind.as_str() {
                "MutatingAdmissionPolicy" | "MutatingAdmissionPolicyBinding" => {
                    self.fill_if_served(snapshot, listing, &["v1", "v1beta1"], warnings).await
                }
                _ => self.fill(snapshot, listing, warnings).await,
            };
            // A delete's answer names each resource that it lacks, whatever the cause.
            if purpose != Purpose::Deletion && tolerate(outcome)? == Some(ErrorKind::Forbidden) {
                forbidden.push(resource.plural.as_str());
            }
        }
        // Any of them, such as a webhook or a quota, could refuse or change what is simulated.
        if purpose == Purpose::Simulation {
            name_forbidden(&forbidden, warnings);
        }
        snapshot.objects.sort();
        Ok(())
    }

    /// For a kind whose version depends on the release and its flags. A server that does not serve it has none.
    async fn fill_if_served(
        &self,
        snapshot: &mut Snapshot,
        listing: Listing<'_>,
        versions: &[&str],
        warnings: &mut Warnings,
    ) -> client::Result<()> {
        for version in versions {
            let resource = &ResourceType { version: (*version).into(), ..ResourceType::clone(listing.resource) }.into();
            match self.fill(snapshot, Listing { resource, ..listing }, warnings).await {
                Err(error) if error.kind() == ErrorKind::UnknownPath => snapshot.unread.remove(&resource.plural),
                outcome => return outcome,
            }
        }
        Ok(())
    }

    async fn fill(&self, snapshot: &mut Snapshot, listing: Listing<'_>, warnings: &mut Warnings) -> client::Result<()> {
        let Listing { resource, namespace, field_selector, reader, keep } = listing;
        let format = reader.filter(|_| keep == Keep::Nothing).map_or(Format::Json, |reader| reader.format);
        let path = Path::new(&resource.group, &resource.version, &resource.plural).namespace(namespace);
        let take = |encoding, bytes: &[u8]| {
            let mut insert = |bytes: &[u8]| Ok(snapshot.insert(resource, reader, keep, encoding, bytes)?);
            let inserted = match keep {
                Keep::Whole => Object::of_json(bytes, Detail::Pruned, &resource.kind).and_then(|it| insert(&it.json)),
                _ => insert(bytes),
            };
            if let Err(error) = inserted {
                let cause = format!("a {} cannot be decoded: {error}", resource.kind);
                warnings.add(format!("the answer is incomplete: {cause}"));
                snapshot.unread.add(&resource.plural, cause);
            }
        };
        let outcome = self.list(&path, field_selector, format, take).await;
        match (&outcome, keep) {
            (Ok(()), Keep::Nothing) => {}
            (Ok(()), _) => snapshot.objects.define(resource),
            (Err(error), _) => {
                snapshot.unread.add(&resource.plural, error.to_string());
                if keep != Keep::Nothing {
                    snapshot.objects.forget(resource);
                }
            }
        }
        outcome
    }

    pub(super) async fn list(
        &self,
        path: &Path,
        field_selector: &str,
        format: Format,
        mut take: impl FnMut(Encoding, &[u8]),
    ) -> client::Result<()> {
        let mut token = String::new();
        loop {
            let call = self.client.get(path).query("fieldSelector", field_selector).query("limit", PAGE);
            let mut items = match call.query("continue", &token).items(format).await {
                Ok(items) => items,
                // The rest then comes from a newer state, as the other resources do anyway.
                Err(error) => {
                    token = error.continue_token().filter(|offered| *offered != token).ok_or(error.clone())?.into();
                    continue;
                }
            };
            while let Some(object) = items.next().await? {
                take(items.encoding(), &object);
                self.progress.inc(1);
            }
            token.clone_from(&items.list_meta().continue_token);
            if token.is_empty() {
                return Ok(());
            }
        }
    }
}

fn name_forbidden(plurals: &[&str], warnings: &mut Warnings) {
    if !plurals.is_empty() {
        warnings.add(format!("the answer is incomplete: you may not list {}", plurals.join(", ")));
    }
}

/// A resource that is forbidden or not served fails only the answers that need it.
fn tolerate(outcome: client::Result<()>) -> client::Result<Option<ErrorKind>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::UnknownPath | ErrorKind::Forbidden) => Ok(Some(error.kind())),
        outcome => outcome.map(|()| None),
    }
}
