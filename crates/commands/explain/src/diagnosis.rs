//! A chain of causes, from the object in question down to its pods, and how it is printed.

mod events;
mod pods;

use std::fmt::Display;
use std::sync::Arc;

use anyhow::Result;
use model::{Meta, Parts, Pod};
use serde_json::{Value, json};

pub(crate) use self::events::Events;
use crate::cluster::{Snapshot, Source, Stored};
use crate::output::{Format, Page, Warnings, count, some_of};
use crate::scheduling;

/// How many causes the text has under each heading.
const SHOWN: usize = 8;

/// What every question of this sort is given.
pub(crate) struct Question<'a> {
    pub(crate) source: &'a Source,
    pub(crate) scheduler: &'a scheduling::Options,
    pub(crate) name: &'a str,
    pub(crate) format: Format,
}

pub(crate) struct Cause {
    kind: String,
    /// More than one only for pods with the same trouble, of which the message describes the first.
    names: Vec<String>,
    message: String,
    setting: Option<String>,
    /// It will not pass unless someone acts.
    pub(crate) blocks: bool,
}

impl Cause {
    pub(crate) fn blocks_if(&mut self, blocks: bool) -> &mut Self {
        self.blocks = blocks;
        self
    }

    /// The field of the object that makes it so.
    pub(crate) fn setting(&mut self, field: impl Into<String>) -> &mut Self {
        self.setting = Some(field.into());
        self
    }
}

pub(crate) struct Diagnosis {
    pub(crate) causes: Vec<Cause>,
    pub(crate) events: Events,
    /// Those that [`Self::conclude`] will look into, and whether their trouble can block the object in question.
    pods: Vec<(Arc<Pod>, bool)>,
    /// Resources that could change the answer, and how.
    rests_on: Vec<(&'static str, &'static str)>,
}

impl Diagnosis {
    pub(crate) fn new(snapshot: &Snapshot) -> Self {
        Self { causes: Vec::new(), events: Events::read(&snapshot.objects), pods: Vec::new(), rests_on: Vec::new() }
    }

    pub(crate) fn add(&mut self, kind: &str, name: impl Display, message: impl Into<String>) -> &mut Cause {
        let (kind, names, message) = (kind.into(), vec![name.to_string()], message.into());
        self.causes.push_mut(Cause { kind, names, message, setting: None, blocks: false })
    }

    pub(crate) fn note(&mut self, object: &Stored, message: impl Into<String>) -> &mut Cause {
        self.add(&object.resource().kind, &object.meta().name, message)
    }

    pub(crate) fn add_pods<'a>(
        &mut self,
        pods: impl IntoIterator<Item = &'a Arc<Pod>>,
        message: impl Into<String>,
    ) -> &mut Cause {
        let cause = self.add("Pod", "", message);
        cause.names = pods.into_iter().map(|pod| pod.meta.name.to_string()).collect();
        cause
    }

    pub(crate) fn suspect<'a>(&mut self, pods: impl IntoIterator<Item = &'a Arc<Pod>>, can_block: bool) {
        self.pods.extend(pods.into_iter().map(|pod| (pod.clone(), can_block)));
    }

    /// `consequence` follows "so", in the warning that is given if the resource was not read.
    pub(crate) fn rests_on(&mut self, plural: &'static str, consequence: &'static str) {
        self.rests_on.push((plural, consequence));
    }

    /// Runs `look` on another object, whose causes are shown but block nothing.
    pub(crate) fn in_passing<T>(&mut self, look: impl FnOnce(&mut Self) -> T) -> T {
        let (causes, pods) = (self.causes.len(), self.pods.len());
        let found = look(self);
        self.causes.iter_mut().skip(causes).for_each(|cause| cause.blocks = false);
        self.pods.iter_mut().skip(pods).for_each(|(_, can_block)| *can_block = false);
        found
    }

    /// Adds the pods' own causes, and the warnings about what was not read.
    pub(crate) async fn conclude(
        &mut self,
        snapshot: &mut Snapshot,
        question: &Question<'_>,
        warnings: &mut Warnings,
    ) -> Result<()> {
        self.rests_on.iter().for_each(|(plural, consequence)| snapshot.unread.warn(&[plural], consequence, warnings));
        self.follow_pods(snapshot, question, warnings).await
    }

    pub(crate) fn is_blocked(&self) -> bool {
        self.causes.iter().any(|cause| cause.blocks)
    }

    /// The headings are for the causes that do not block, and for those that do.
    pub(crate) fn write(&self, page: &mut Page, headings: [&str; 2]) {
        for (blocks, heading) in [false, true].into_iter().zip(headings) {
            let causes = Vec::from_iter(self.causes.iter().filter(|cause| cause.blocks == blocks));
            if !causes.is_empty() {
                page.heading(heading);
            }
            for Cause { kind, names, message, setting, .. } in causes.iter().take(SHOWN) {
                let setting = setting.as_ref().map(|field| format!(" ({field})")).unwrap_or_default();
                match &names[..] {
                    [name] => page.line(1, format_args!("{kind} {name}{setting}")),
                    _ => page.line(1, format_args!("{}: {}{setting}", count(names.len(), "pod"), some_of(names))),
                }
                page.hanging("    ", "    ", message);
            }
            page.more(1, causes.len(), SHOWN);
        }
    }

    pub(crate) fn to_json(&self) -> Value {
        let cause = |Cause { kind, names, message, setting, blocks }: &Cause| json!({"kind": kind, "names": names, "message": message, "setting": setting, "blocks": blocks});
        self.causes.iter().map(cause).collect()
    }
}

/// The objects of one kind that an owner controls.
pub(crate) fn dependents<'a>(
    snapshot: &'a Snapshot,
    owner: &'a Meta,
    group: &str,
    kind: &str,
) -> impl Iterator<Item = &'a Stored> + use<'a> {
    let all = snapshot.objects.in_namespace(group, kind, &owner.namespace).iter();
    all.filter(|it| it.meta().controller().is_some_and(|controller| controller.uid == owner.uid))
}

pub(crate) fn decode_pods<'a>(
    snapshot: &Snapshot,
    pods: impl Iterator<Item = &'a Stored>,
    parts: Parts,
) -> Result<Vec<Arc<Pod>>> {
    pods.map(|pod| snapshot.objects.decode(pod, parts).map(Arc::new)).collect()
}
