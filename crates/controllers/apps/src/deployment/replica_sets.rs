//! A Deployment's ReplicaSets during one sync, and the writes to them.

use std::sync::Arc;

use controller::{Error, ErrorKind, Event, Path, Result, SyncContext, Target, Write};
use model::{Deployment, Meta, NewMetadata, Owner, Parts, ReplicaSet, Replication, Rollout, StringMap};
use ownership::subject;
use serde_json::{Value, json};

use super::{
    Deployments,
    annotations::{self, DESIRED_REPLICAS, MAX_REPLICAS, REVISION},
    sizes::{self, Bounds, Resizes, Size},
    templates::{HASH_LABEL, is_same_template, means_the_same, take_template},
};

const MAX_NAME_LENGTH: usize = 253;

/// One ReplicaSet, as the cache or our last write left it.
pub(super) struct Revision {
    pub(super) meta: Meta,
    pub(super) replication: Replication,
    pub(super) annotations: StringMap,
    pub(super) size: Size,
}

impl Revision {
    pub(super) fn new(set: &ReplicaSet, is_new: bool) -> Option<Self> {
        let replication = Replication::clone(set.replication.as_ref()?);
        let (annotations, status) = (replication.metadata.annotations(), &replication.status);
        let size = Size {
            is_new,
            replicas: replication.replicas.into(),
            // One that is being deleted no longer follows its replicas, so waiting for that would stop the rollout.
            pods: if set.meta.deleting { status.replicas.min(replication.replicas) } else { status.replicas }.into(),
            available: status.available_replicas.into(),
            is_observed: replication.metadata.generation <= status.observed_generation.max(1),
            sized_for: annotations::number(&annotations, DESIRED_REPLICAS),
            sized_for_max: annotations::number(&annotations, MAX_REPLICAS),
        };
        Some(Self { meta: set.meta.clone(), replication, annotations, size })
    }

    pub(super) fn number(&self) -> i64 {
        annotations::number(&self.annotations, REVISION).unwrap_or(0)
    }

    fn target(&self) -> Target {
        Target::of::<ReplicaSet>(&self.meta)
    }
}

pub(super) enum Creation {
    Exists,
    NotYetCached,
    NameTaken,
    /// With the message for the condition.
    Refused(Error, String),
}

pub(super) struct ReplicaSets<'a> {
    pub(super) cx: &'a SyncContext<Deployments>,
    pub(super) deployment: &'a Deployment,
    pub(super) rollout: &'a Rollout,
    pub(super) bounds: Bounds,
    /// From the oldest to the youngest.
    pub(super) all: Vec<Revision>,
}

impl<'a> ReplicaSets<'a> {
    /// Finds the new ReplicaSet by its content. Its hash may be of another controller's making.
    pub(super) async fn identify(
        cx: &'a SyncContext<Deployments>,
        deployment: &'a Deployment,
        rollout: &'a Rollout,
        sets: &[Arc<ReplicaSet>],
    ) -> Result<Self> {
        let mut all: Vec<_> = sets.iter().filter_map(|set| Revision::new(set, false)).collect();
        all.sort_by_cached_key(|set| (set.replication.metadata.created, set.meta.name.clone()));
        let bounds = Bounds::new(deployment.replicas, rollout.rolling_update.as_ref());
        let mut sets = Self { cx, deployment, rollout, bounds, all };
        let mut new = sets.all.iter().position(|set| is_same_template(&set.replication.template, &rollout.template));
        if new.is_none() {
            new = sets.find_equivalent().await?;
        } else {
            // That no ReplicaSet has the template was true only until this one was made.
            cx.state(|state| {
                if matches!(state.equivalents.get(&deployment.meta.uid), Some((_, None))) {
                    state.equivalents.remove(&deployment.meta.uid);
                }
            });
        }
        new.into_iter().for_each(|index| sets.all[index].size.is_new = true);
        Ok(sets)
    }

    /// An upgraded API server gives templates new defaults, but only in what it sends from then on. So before pods are
    /// replaced, the two templates are compared as it sends them now, and by their meaning.
    async fn find_equivalent(&self) -> Result<Option<usize>> {
        let (uid, template) = (&self.deployment.meta.uid, &self.rollout.template);
        let Some(latest) = self.all.iter().max_by_key(|set| set.number()) else { return Ok(None) };
        let known = self.cx.state(|state| state.equivalents.get(uid).filter(|(of, _)| of == template).cloned());
        let equivalent = match known {
            Some((_, equivalent)) => equivalent,
            None if self.cx.is_shadow() => None,
            None => {
                let mut set: Value = self.cx.get(&Path::of::<ReplicaSet>().object(&latest.meta)).json().await?;
                let mut live: Value =
                    self.cx.get(&Path::of::<Deployment>().object(&self.deployment.meta)).json().await?;
                let is_equivalent = means_the_same(&take_template(&mut set), &take_template(&mut live));
                let equivalent = is_equivalent.then_some(&latest.meta);
                // If the template has been changed back meanwhile, the ReplicaSet has nothing to do with the cached one.
                if !is_equivalent || live["metadata"]["generation"] == self.rollout.metadata.generation {
                    self.remember(equivalent);
                }
                equivalent.map(|set| set.uid.clone())
            }
        };
        Ok(self.all.iter().position(|set| Some(&set.meta.uid) == equivalent.as_ref()))
    }

    fn remember(&self, equivalent: Option<&Meta>) {
        let entry = (self.rollout.template.clone(), equivalent.map(|set| set.uid.clone()));
        let Meta { namespace, name, uid, .. } = &self.deployment.meta;
        self.cx.state(|state| {
            // Nothing would remove the entry of a Deployment that has gone meanwhile.
            if state.deployments.get(namespace, name).is_some_and(|it| it.meta.uid == *uid) {
                state.equivalents.insert(uid.clone(), entry);
            }
        });
    }

    pub(super) fn new_set(&self) -> Option<&Revision> {
        self.all.iter().find(|set| set.size.is_new)
    }

    pub(super) fn old_sets(&self) -> impl Iterator<Item = &Revision> {
        self.all.iter().filter(|set| !set.size.is_new)
    }

    pub(super) fn sizes(&self) -> Vec<Size> {
        self.all.iter().map(|set| set.size).collect()
    }

    fn annotations_lacking_in(&self, set: &StringMap) -> StringMap {
        let revision = self.old_sets().map(Revision::number).max().unwrap_or(0).max(0).saturating_add(1);
        annotations::lacking(set, self.rollout.metadata.annotations(), revision)
    }

    /// Gives the new ReplicaSet the highest revision, and the Deployment's annotations and `minReadySeconds`.
    pub(super) async fn annotate_new(&mut self) -> Result<()> {
        let Some(index) = self.all.iter().position(|set| set.size.is_new) else { return Ok(()) };
        let (set, seconds) = (&self.all[index], self.rollout.min_ready_seconds);
        let lacking = self.annotations_lacking_in(&set.annotations);
        if lacking.is_empty() && set.replication.min_ready_seconds == seconds {
            return Ok(());
        }
        let patch = json!({"metadata": {"annotations": lacking}, "spec": {"minReadySeconds": seconds}});
        self.patch(index, patch, "bring the ReplicaSet's revision and annotations up to date".into()).await
    }

    pub(super) async fn resize(&mut self, mut resizes: Resizes) -> Result<()> {
        // If only some writes succeed, it is those that make room.
        resizes.sort_by_key(|(index, replicas)| *replicas > self.all[*index].size.replicas);
        for (index, replicas) in resizes {
            let (before, replicas) = (self.all[index].size, replicas.min(i32::MAX.into()));
            let Bounds { replicas: desired, max_replicas, .. } = self.bounds;
            if (before.replicas, before.sized_for, before.sized_for_max)
                == (replicas, Some(desired), Some(max_replicas))
            {
                continue;
            }
            let patch =
                json!({"metadata": {"annotations": annotations::of_size(self.bounds)}, "spec": {"replicas": replicas}});
            self.patch(index, patch, format!("scale the ReplicaSet to {replicas}")).await?;
            self.report_scaling(&self.all[index].meta.name, before.replicas, replicas);
        }
        Ok(())
    }

    async fn patch(&mut self, index: usize, patch: Value, action: String) -> Result<()> {
        let set = &mut self.all[index];
        let write =
            Write::merge_patch(set.target(), patch, action).at_version(&set.replication.metadata.resource_version());
        let patched = self.cx.write_and_read(write, Parts::WORKLOAD).await?.record;
        Revision::new(&patched, set.size.is_new).into_iter().for_each(|patched| *set = patched);
        Ok(())
    }

    fn report_scaling(&self, name: &str, from: i64, to: i64) {
        if from != to {
            let message =
                format!("Scaled {} replica set {name} from {from} to {to}", if from < to { "up" } else { "down" });
            self.cx.event(Event::normal(subject(self.deployment), "ScalingReplicaSet", message));
        }
    }

    /// Does nothing if there is a new ReplicaSet.
    pub(super) async fn create_new(&mut self) -> Result<Creation> {
        if self.new_set().is_some() {
            return Ok(Creation::Exists);
        }
        let (owner, template) = (&self.deployment.meta, &self.rollout.template);
        let content = [&json!(template.labels.to_map()).to_string().into_bytes(), &*template.metadata, &*template.spec];
        let hash = crate::hash::of(&content.map(Vec::as_slice).concat(), self.rollout.status.collision_count);
        let prefix: String = owner.name.chars().take(MAX_NAME_LENGTH - 1 - hash.len()).collect();
        let name = format!("{}-{hash}", prefix.trim_end_matches('.'));
        let mut annotations = self.annotations_lacking_in(&StringMap::new());
        annotations.extend(annotations::of_size(self.bounds));
        let owner_references = vec![(&self.deployment.controller_reference()).into()];
        let metadata = NewMetadata { name: name.clone(), annotations, owner_references, ..NewMetadata::default() };
        let replicas = sizes::grown(self.bounds, &self.sizes(), 0);
        let set = self.rollout.replica_set(metadata, (HASH_LABEL, &hash), replicas.try_into().unwrap_or(i32::MAX));

        let create = Write::create::<ReplicaSet>(owner, set, "create a ReplicaSet");
        match self.cx.write_and_read::<ReplicaSet>(create, Parts::WORKLOAD).await {
            Ok(created) => {
                self.all.extend(Revision::new(&created.record, true));
                // A webhook may have changed its template. Making another would have no end.
                if self.new_set().is_some_and(|new| !is_same_template(&new.replication.template, template)) {
                    self.remember(Some(&created.record.meta));
                }
                self.report_scaling(&name, 0, replicas);
                Ok(Creation::Exists)
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let holder = self.cx.get_named::<ReplicaSet>(&owner.namespace, &name, Parts::WORKLOAD).await?;
                Ok(if holder.is_some_and(|it| !self.could_be_new(&it.record)) {
                    Creation::NameTaken
                } else {
                    Creation::NotYetCached
                })
            }
            Err(error) if error.is_namespace_terminating() || error.kind() == ErrorKind::NotLeading => Err(error),
            Err(error) => {
                let message = format!("Failed to create new replica set {name:?}: {}", error.message());
                self.cx.event(Event::warning(subject(self.deployment), "ReplicaSetCreateError", &*message));
                Ok(Creation::Refused(error, message))
            }
        }
    }

    fn could_be_new(&self, set: &ReplicaSet) -> bool {
        set.meta.controller().map_or(!set.meta.deleting, |owner| owner.uid == self.deployment.meta.uid)
            && set.replication.as_ref().is_some_and(|set| {
                self.deployment.selector.matches(&set.labels) && is_same_template(&set.template, &self.rollout.template)
            })
    }

    pub(super) async fn delete_beyond_history_limit(&self) -> Result<()> {
        let Some(limit) = self.rollout.revision_history_limit else { return Ok(()) };
        let mut old: Vec<_> = self.old_sets().filter(|set| !set.meta.deleting).collect();
        old.sort_by_key(|set| set.number());
        old.truncate(old.len().saturating_sub(usize::try_from(limit).unwrap_or(0)));
        for set in old.into_iter().filter(|set| set.size.is_empty()) {
            let delete = Write::delete(set.target(), "delete the ReplicaSet, which is beyond the history limit");
            match self.cx.write(delete.at_version(&set.replication.metadata.resource_version())).await {
                Err(error) if !error.is_not_found() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}
