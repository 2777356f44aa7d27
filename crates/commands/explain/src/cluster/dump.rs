//! Fills a snapshot from files, in one pass, since standard input can be read only once.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use features::Release;
use garbage_collector::ResourceType;
use jiff::Timestamp;
use model::{Name, Uid};
use serde_json::Value;

use super::blocks::Extent;
use super::kinds::{BUILT_IN, Definition, misspelt};
use super::snapshot::{Keep, Reader};
use super::{Purpose, Snapshot, Source, progress, release};
use crate::documents::{self, CutShort, Detail, Object, decode, group_of};
use crate::output::{Warnings, count, some_of};

pub(super) struct Dump<'a> {
    purpose: Purpose<'a>,
    namespace: &'a str,
    pub(super) snapshot: Snapshot,
    /// By group and kind.
    kinds: BTreeMap<(Name, Name), Kind>,
    /// That of the newest kubelet.
    release: Option<Release>,
    /// What a pod requests depends on the release, and nodes may come last. True for those that are kept whole.
    undecoded_pods: Vec<(Extent, bool)>,
    newest: Option<documents::WrittenTime>,
}

struct Kind {
    definition: Definition,
    reader: Option<&'static Reader>,
    keep: Keep,
    /// Files may overlap.
    seen: HashSet<Uid>,
}

impl<'a> Dump<'a> {
    pub(super) fn read(
        source: &'a Source,
        paths: &[PathBuf],
        purpose: Purpose<'a>,
        warnings: &mut Warnings,
    ) -> Result<Self> {
        let (snapshot, kinds, release, undecoded_pods, newest) = Default::default();
        let mut dump = Self { purpose, namespace: &source.namespace, snapshot, kinds, release, undecoded_pods, newest };
        let (progress, mut objects, mut skipped) =
            (progress("{spinner} reading the dump: {binary_bytes}"), 0, Vec::new());
        let mut event_lists = 0;
        for path in paths {
            for file in documents::files_under(path)? {
                let before = objects;
                let notes = documents::read_objects(&file, Detail::Pruned, &progress, &mut |object, _| {
                    objects += 1;
                    dump.add(object).with_context(|| format!("{} {:?}", object.kind, object.name))
                });
                match notes {
                    Ok(notes) => {
                        notes.warnings.into_iter().for_each(|warning| warnings.add(warning));
                        for (api_version, kind) in &notes.listed {
                            dump.note_kind(api_version, kind, true).with_context(|| documents::display_name(&file))?;
                            event_lists += usize::from(kind == "Event");
                        }
                    }
                    // A support bundle also has settings, analyses and lists of errors.
                    Err(error) if file != *path && objects == before && !error.is::<CutShort>() => {
                        skipped.push(documents::display_name(&file))
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        if !skipped.is_empty() {
            let files = count(skipped.len(), "file");
            warnings.add(format!("no object could be read from {files}: {}", some_of(&skipped)));
        }
        // `kubectl cluster-info dump` has such a list for each namespace, and every cluster has four namespaces.
        if (1..4).contains(&event_lists) && dump.kinds.contains_key(&("".into(), "ReplicationController".into())) {
            warnings.add("the dump lacks the pods of most namespaces; make it with `kubectl cluster-info dump -A`");
        }
        ensure!(objects > 0, "the dump has no objects");
        dump.snapshot.features = release::features(dump.release, source, purpose, warnings);
        dump.decode_pods()?;
        dump.finish();
        Ok(dump)
    }

    /// The kinds that it has, and then the other built-in ones.
    pub(super) fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.kinds.values().map(|kind| &kind.definition).chain(&*BUILT_IN)
    }

    fn note_kind(&mut self, api_version: &str, kind: &str, namespaced: bool) -> Result<(Name, Name)> {
        let (group, purpose) = (group_of(api_version), self.purpose);
        let key = (group.into(), kind.into());
        if self.kinds.contains_key(&key) {
            return Ok(key);
        }
        if let Some(meant) = misspelt(api_version, kind) {
            bail!("there is no kind {kind:?} in {api_version}; did you mean {meant}?");
        }
        let built_in = BUILT_IN.iter().find(|it| it.is(group, kind));
        let mut definition = built_in.cloned().unwrap_or_else(|| Definition::guess(api_version, kind, namespaced));
        let version = api_version.rsplit('/').next().unwrap_or_default().into();
        definition.resource = ResourceType { version, ..ResourceType::clone(&definition.resource) }.into();
        let keep = match &definition.resource {
            resource if built_in.is_some() && purpose.keeps(&resource.plural) => Keep::Whole,
            resource if purpose == Purpose::Deletion && !resource.is_ignored() => Keep::Metadata,
            _ => Keep::Nothing,
        };
        let reader = Reader::of(&definition.resource, purpose);
        self.kinds.insert(key.clone(), Kind { definition, reader, keep, seen: HashSet::new() });
        Ok(key)
    }

    fn add(&mut self, object: &mut Object) -> Result<()> {
        let key = self.note_kind(&object.api_version, &object.kind, !object.namespace.is_empty())?;
        let Some(Kind { definition: Definition { resource, .. }, reader, keep, seen }) = self.kinds.get_mut(&key)
        else {
            return Ok(());
        };
        self.newest = self.newest.max(object.newest);
        let is_here = object.namespace.is_empty() || object.namespace == self.namespace;
        let is_kept = match self.purpose {
            Purpose::Pod(name) => is_here && (resource.kind != "Pod" || object.name == name),
            // The error for a wrong namespace names the right one.
            Purpose::Namespace(plurals) => is_here || plurals.first() == Some(&resource.plural.as_str()),
            _ => true,
        };
        let keep = if is_kept && !object.name.is_empty() { *keep } else { Keep::Nothing };
        if reader.is_none() && keep == Keep::Nothing {
            return Ok(());
        }
        object.complete(if resource.namespaced { self.namespace } else { "" })?;
        if !seen.insert(object.uid.as_str().into()) {
            return Ok(());
        }
        if resource.kind == "Node" && reader.is_some() {
            self.release = self.release.max(release::of_kubelet(&object.json));
        } else if resource.kind == "Pod" && reader.is_some() {
            self.undecoded_pods.push((self.snapshot.objects.blocks.push(&object.json), keep == Keep::Whole));
            return Ok(());
        }
        decode(&object.json, |encoding, bytes| self.snapshot.insert(resource, *reader, keep, encoding, bytes))
    }

    fn decode_pods(&mut self) -> Result<()> {
        let Some(Kind { definition, reader, seen, .. }) = self.kinds.get_mut(&("".into(), "Pod".into())) else {
            return Ok(());
        };
        *seen = HashSet::new();
        for (extent, is_kept) in std::mem::take(&mut self.undecoded_pods) {
            let (json, keep) =
                (self.snapshot.objects.blocks.get(extent), if is_kept { Keep::Packed(extent) } else { Keep::Nothing });
            let name =
                || Object::of_json(&json, Detail::Whole, "").map(|pod| format!("{}/{}", pod.namespace, pod.name));
            decode(&json, |encoding, bytes| self.snapshot.insert(&definition.resource, *reader, keep, encoding, bytes))
                .with_context(|| format!("Pod {:?} in the dump", name().unwrap_or_default()))?;
        }
        Ok(())
    }

    fn finish(&mut self) {
        let (snapshot, kinds) = (&mut self.snapshot, &mut self.kinds);
        let objects = &snapshot.objects;
        for crd in objects.of("apiextensions.k8s.io", "CustomResourceDefinition").iter().map(|crd| objects.json(crd)) {
            let text = |value: &Value| Name::from(value.as_str().unwrap_or_default());
            let (spec, names) = (&crd["spec"], &crd["spec"]["names"]);
            if let Some(Kind { definition, .. }) = kinds.get_mut(&(text(&spec["group"]), text(&names["kind"])))
                && let Some(plural) = names["plural"].as_str()
            {
                let (plural, namespaced) = (plural.into(), spec["scope"] != "Cluster");
                definition.resource =
                    ResourceType { plural, namespaced, ..ResourceType::clone(&definition.resource) }.into();
                definition.singular = text(&names["singular"]).into();
                definition.short_names = serde_json::from_value(names["shortNames"].clone()).unwrap_or_default();
            }
        }
        for kind in kinds.values().filter(|kind| kind.keep != Keep::Nothing) {
            snapshot.objects.define(&kind.definition.resource);
        }
        let is_present = |plural| {
            BUILT_IN.iter().filter(|it| it.resource.plural == plural).any(|Definition { resource, .. }| {
                kinds.contains_key(&(resource.group.as_str().into(), resource.kind.as_str().into()))
            })
        };
        for plural in BUILT_IN.iter().map(|it| it.resource.plural.as_str()).filter(|plural| !is_present(*plural)) {
            snapshot.unread.add_absent(plural);
        }
        snapshot.objects.sort();
        let newest = self.newest.and_then(|time| str::from_utf8(&time).ok()?.parse().ok());
        snapshot.now = newest.unwrap_or_else(Timestamp::now);
    }
}
