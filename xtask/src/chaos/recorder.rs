//! Follows etcd, whose watch has every write in one order and outlasts the API server.

use std::cell::{Cell, Ref, RefCell};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use testbed::{Entry, Etcd, Journal, PATIENCE};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::world::{Change, NODES, RECORDED, World};

#[derive(Default)]
pub(super) struct Recorder {
    changes: RefCell<Vec<Change>>,
    world: RefCell<World>,
    revision: Cell<u64>,
    /// Set while etcd is being restored, and then `next_journal` is.
    is_restoring: watch::Sender<bool>,
    next_journal: Cell<Option<Journal>>,
}

impl Recorder {
    pub(super) async fn follow(&self, mut journal: Journal) -> Result<Infallible> {
        let mut is_restoring = self.is_restoring.subscribe();
        loop {
            let entries = journal.next().await;
            if *is_restoring.borrow() {
                is_restoring.wait_for(|is_restoring| !is_restoring).await?;
            }
            if let Some(next) = self.next_journal.take() {
                journal = next;
                continue;
            }
            for entry in entries? {
                self.revision.set(entry.revision);
                if let Some(change) = decode(&entry).with_context(|| format!("cannot read {}", entry.key))? {
                    self.world.borrow_mut().apply(&change);
                    self.changes.borrow_mut().push(change);
                }
            }
        }
    }

    /// Restores etcd from its backup, and forgets what that takes back. No API server may run.
    pub(super) async fn restore(&self, etcd: &Etcd) -> Result<()> {
        self.catch_up(etcd).await?;
        self.is_restoring.send_replace(true);
        etcd.restore().await;
        self.revision.set(etcd.revision().await);
        self.next_journal.set(Some(etcd.journal().await?));
        self.changes.borrow_mut().retain(|change| change.revision <= self.revision.get());
        let mut world = World::default();
        self.changes.borrow().iter().for_each(|change| world.apply(change));
        self.world.replace(world);
        self.is_restoring.send_replace(false);
        Ok(())
    }

    /// The latest state, which must not be held across an `await`.
    pub(super) fn world(&self) -> Ref<'_, World> {
        self.world.borrow()
    }

    pub(super) fn changes(&self) -> Vec<Change> {
        self.changes.borrow().clone()
    }

    /// Waits until everything written so far is recorded, and returns the revision reached.
    pub(super) async fn catch_up(&self, etcd: &Etcd) -> Result<u64> {
        let revision = etcd.revision().await;
        until("the history is complete", || self.revision.get() >= revision).await?;
        Ok(revision)
    }
}

/// Unlike the testbed's, this wait does not panic, so that the history of a stuck trial is still judged.
pub(super) async fn until(what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
    let wait = async {
        while !holds() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(PATIENCE, wait).await.ok().with_context(|| format!("waited {PATIENCE:?} in vain until {what}"))
}

/// A key is `/registry/[GROUP/]RESOURCE/[NAMESPACE/]NAME`.
fn decode(entry: &Entry) -> Result<Option<Change>> {
    let mut segments = entry.key.split('/').skip(2);
    let resource = segments.find(|segment| !segment.contains('.')).map(|it| if it == "minions" { NODES } else { it });
    let (Some(resource), Some(name)) = (RECORDED.into_iter().find(|&it| Some(it) == resource), segments.last()) else {
        return Ok(None);
    };
    let mut object = entry.value.as_deref().map(serde_json::from_slice::<Value>).transpose()?;
    if let Some(object) = &mut object {
        object["metadata"]["resourceVersion"] = entry.revision.to_string().into();
    }
    Ok(Some(Change { revision: entry.revision, resource, name: name.to_owned(), object: object.map(Rc::new) }))
}
