//! A model of one resource in etcd, behind API servers that adopt a new storage version late.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use crate::plan::machine::{REQUEST_TIMEOUT, SETTLING};
use crate::plan::{
    Action, ActionResult, Cause, Fault, Form, Listing, Object, Observation, Outcome, Page, Storage, Trim,
};

static EDITS: AtomicI64 = AtomicI64::new(0);

#[derive(Clone, Copy, Debug)]
pub(super) struct Stored {
    pub(super) version: u32,
    revision: u64,
}

#[derive(Clone)]
pub(super) struct Cluster {
    pub(super) now: Instant,
    /// A CRD, or else a built-in resource with a StorageVersion.
    pub(super) custom: bool,
    pub(super) objects: BTreeMap<u32, Stored>,
    pub(super) refusing: BTreeSet<u32>,
    pub(super) page_size: usize,
    pub(super) version: u32,
    pub(super) stored_versions: BTreeSet<u32>,
    /// How many rewrites each object was sent.
    pub(super) requests: BTreeMap<u32, u32>,
    revision: u64,
    generation: i64,
    /// The version that slow servers still write, and until when.
    lagging: (u32, Instant),
    /// When the storage version last changed.
    changed: Instant,
    /// What a CRD's managedFields say of that, which no restore repeats.
    edited: Option<jiff::Timestamp>,
    /// What paged lists read from. A continue token is `SNAPSHOT/KEY`.
    snapshots: BTreeMap<u64, BTreeMap<u32, Stored>>,
}

impl Cluster {
    /// `count` objects stored as version 1, just after the switch to version 2.
    pub(super) fn new(custom: bool, count: u32) -> Self {
        let now = Instant::now();
        let mut cluster = Self {
            now,
            custom,
            objects: BTreeMap::new(),
            refusing: BTreeSet::new(),
            page_size: 500,
            version: 1,
            stored_versions: [1].into(),
            requests: BTreeMap::new(),
            revision: 1,
            generation: 1,
            lagging: (1, now),
            changed: now,
            edited: None,
            snapshots: BTreeMap::new(),
        };
        (0..count).for_each(|key| cluster.write(key));
        cluster.switch_to(2);
        cluster
    }

    pub(super) fn switch_to(&mut self, version: u32) {
        // A built-in resource's servers report what they write, so they may take any time.
        let lag = if self.custom { SETTLING } else { Duration::from_secs(20) };
        self.lagging = (self.version, self.now + lag);
        self.changed = if self.custom { self.now } else { self.lagging.1 };
        self.edited = jiff::Timestamp::from_second(EDITS.fetch_add(1, Ordering::Relaxed)).ok();
        self.version = version;
        self.stored_versions.insert(version);
        self.generation += 1;
    }

    pub(super) fn edit_crd(&mut self) {
        self.generation += i64::from(self.custom);
    }

    fn written_version(&self) -> u32 {
        if self.now < self.lagging.1 { self.lagging.0 } else { self.version }
    }

    pub(super) fn write(&mut self, key: u32) {
        self.write_as(key, self.written_version());
    }

    pub(super) fn write_as(&mut self, key: u32, version: u32) {
        self.revision += 1;
        self.objects.insert(key, Stored { version, revision: self.revision });
    }

    /// Lands a write that began before the storage version changed, if one still can.
    pub(super) fn write_late(&mut self, key: u32) {
        if self.now < self.lagging.1 + REQUEST_TIMEOUT {
            self.write_as(key, self.lagging.0);
        }
    }

    /// Restores etcd, after which others write `writes` times to other resources.
    pub(super) fn restore(&mut self, backup: &Self, writes: u64) {
        let now = self.now + Duration::from_secs(3600);
        let requests = std::mem::take(&mut self.requests);
        *self = Self { now, requests, revision: backup.revision + writes, ..backup.clone() };
        // A continue token from before the restore now names a revision of the new history.
        let reused = (backup.revision + 1..=self.revision).map(|revision| (revision, backup.objects.clone()));
        self.snapshots.extend(reused);
    }

    pub(super) fn compact(&mut self) {
        self.snapshots.clear();
    }

    pub(super) fn is_migrated(&self) -> bool {
        self.objects.values().all(|stored| stored.version == self.version)
    }

    pub(super) fn serve(&mut self, action: Action) -> ActionResult {
        match action {
            Action::Observe => ActionResult::Observed(Ok(self.observe())),
            Action::List(token) => ActionResult::Listed(Ok(self.list(token.as_deref()))),
            Action::Rewrite(task) => {
                let outcome = self.rewrite(task.object.name.parse().unwrap());
                ActionResult::Rewrote(task, Ok(outcome))
            }
            Action::Trim(trim) if trim.resource_version == self.generation.to_string() => {
                self.stored_versions = [trim.version.parse().unwrap()].into();
                assert!(self.is_migrated(), "trimmed while an object is stored in another version");
                assert!(self.now >= self.lagging.1 + REQUEST_TIMEOUT, "trimmed while a write could still land");
                ActionResult::Trimmed(Ok(()))
            }
            Action::Trim(_) => ActionResult::Trimmed(Err(fault())),
        }
    }

    pub(super) fn observe(&self) -> Observation {
        let (uid, version, generation) = (String::new(), self.version.to_string(), self.generation);
        let age = self.now.saturating_duration_since(self.changed);
        if self.custom {
            let trim = Trim { version: version.clone(), resource_version: generation.to_string() };
            let trim = (self.stored_versions.len() > 1).then_some(trim);
            Observation::Stored(Storage {
                form: Form::Custom { uid, generation, version, edited: self.edited },
                age,
                trim,
            })
        } else if self.now < self.lagging.1 {
            Observation::Disputed(vec![self.lagging.0.to_string(), version])
        } else {
            let form = Form::Agreed { uid, encoding: version, since: format!("{:?}", self.edited) };
            Observation::Stored(Storage { form, age, trim: None })
        }
    }

    fn list(&mut self, token: Option<&str>) -> Listing {
        let (snapshot, from) = token.map_or(("now", "0"), |token| token.split_once('/').unwrap());
        let revision = snapshot.parse().unwrap_or_else(|_| {
            self.revision += 1;
            self.snapshots.insert(self.revision, self.objects.clone());
            self.revision
        });
        let from: u32 = from.parse().unwrap();
        let Some(objects) = self.snapshots.get(&revision) else {
            // Not every server offers a token to go on with.
            return Listing::Expired((revision % 4 != 0).then(|| format!("now/{from}")));
        };
        let mut rest = objects.range(from..);
        let listed = rest.by_ref().take(self.page_size).map(|(key, stored)| Object {
            namespace: "ns".into(),
            name: key.to_string().into(),
            revision: Some(stored.revision),
            old_managers: None,
        });
        let objects = listed.collect();
        let remaining = Some(rest.clone().count() as u64);
        let next = rest.next().map(|(key, _)| format!("{revision}/{key}"));
        Listing::Page(Page { objects, revision: Some(revision), next, remaining })
    }

    fn rewrite(&mut self, key: u32) -> Outcome {
        *self.requests.entry(key).or_default() += 1;
        let Some(stored) = self.objects.get(&key) else { return Outcome::Gone };
        if self.refusing.contains(&key) {
            return Outcome::Refused("denied".into());
        }
        if stored.version != self.written_version() {
            self.write(key);
        }
        Outcome::Current(Some(self.objects[&key].revision))
    }
}

pub(super) fn fault() -> Fault {
    Fault { message: "503".into(), cause: Cause::Outage }
}

/// The reply to an action that failed, or whose answer was lost.
pub(super) fn failed(action: Action) -> ActionResult {
    match action {
        Action::Observe => ActionResult::Observed(Err(fault())),
        Action::List(_) => ActionResult::Listed(Err(fault())),
        Action::Rewrite(task) => ActionResult::Rewrote(task, Err(fault())),
        Action::Trim(_) => ActionResult::Trimmed(Err(fault())),
    }
}
