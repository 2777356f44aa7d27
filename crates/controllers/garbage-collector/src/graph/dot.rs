//! The graph in Graphviz's DOT language.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use model::Uid;

use super::{Graph, Phase, Vertex, places_claimed};
use crate::catalog::Coordinates;

impl Graph {
    /// Draws everything connected to `around`, or every object that has an edge if `around` is empty.
    pub(crate) fn dot(&self, around: &[Uid]) -> impl fmt::Display + use<'_> {
        let vertices = if around.is_empty() {
            let linked = self.vertices().filter(|v| !v.meta().owners.is_empty() || self.has_dependents(&v.id()));
            linked.map(|vertex| (self.dot_name(vertex), vertex)).collect()
        } else {
            self.connected_to(around)
        };
        fmt::from_fn(move |f| {
            writeln!(f, "strict digraph full {{")?;
            for (name, vertex) in &vertices {
                self.draw(f, name, vertex)?;
            }
            for (name, vertex) in &vertices {
                for owner in self.owners(vertex).map(|owner| self.dot_name(owner)).collect::<BTreeSet<_>>() {
                    writeln!(f, "  {} -> {};", Quoted(name), Quoted(&owner))?;
                }
            }
            writeln!(f, "}}")
        })
    }

    fn connected_to<'a>(&'a self, start: &[Uid]) -> BTreeMap<String, &'a Vertex> {
        let mut found = BTreeMap::new();
        let ids = start.iter().flat_map(|uid| self.with_uid(uid)).map(Vertex::id);
        let mut frontier: Vec<_> = ids.filter_map(|id| self.get(&id)).collect();
        while let Some(vertex) = frontier.pop() {
            if found.insert(self.dot_name(vertex), vertex).is_none() {
                frontier.extend(self.owners(vertex).chain(self.dependents(&vertex.id())));
            }
        }
        found
    }

    fn owners<'a>(&'a self, dependent: &'a Vertex) -> impl Iterator<Item = &'a Vertex> {
        dependent.meta().owners.iter().filter_map(|reference| self.owner(reference))
    }

    /// The UID, to which all but the first of the vertices that share one add their kind.
    fn dot_name(&self, vertex: &Vertex) -> String {
        let (id, rank) = (vertex.id(), |vertex: &Vertex| (!vertex.is_observed, vertex.id()));
        if self.with_uid(&id.uid).any(|other| rank(other) < rank(vertex)) {
            format!("{}/{}.{}", id.uid, id.kind, id.group)
        } else {
            id.uid.to_string()
        }
    }

    fn draw(&self, f: &mut fmt::Formatter<'_>, dot_name: &str, vertex: &Vertex) -> fmt::Result {
        let (id, uid) = (vertex.id(), vertex.uid().to_string());
        let meta = vertex.meta();
        let Coordinates { api_version, kind, namespace, name } = match vertex.resource() {
            Some(resource) => Coordinates {
                api_version: resource.api_version().as_str().into(),
                kind: resource.kind.clone(),
                namespace: meta.namespace.clone(),
                name: meta.name.clone(),
            },
            None => self.dependents(&id).flat_map(|d| places_claimed(d.meta(), &id)).min().unwrap_or_default(),
        };
        let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
        let is_virtual = vertex.resource().is_none();
        let flags = [
            ("missing", is_virtual && self.unverified(&id).next().is_none()),
            ("beingDeleted", meta.deleting),
            ("deletingDependents", vertex.phase() == Phase::Waiting),
            ("virtual", is_virtual),
        ];
        let mut label = format!("uid={uid}\nnamespace={namespace}\n{kind}.{version}.{group}/{name}");
        for (flag, _) in flags.iter().filter(|(_, set)| *set) {
            write!(label, "\n{flag}")?;
        }

        write!(f, "  {} [label={}", Quoted(dot_name), Quoted(&label))?;
        let texts =
            [("group", group), ("version", version), ("kind", &kind), ("namespace", &namespace), ("name", &name)];
        for (attribute, text) in texts.into_iter().chain([("uid", uid.as_str())]) {
            write!(f, ", {attribute}={}", Quoted(text))?;
        }
        for (attribute, set) in flags {
            write!(f, ", {attribute}=\"{set}\"")?;
        }
        writeln!(f, "];")
    }
}

/// A DOT string that Graphviz shows as the text it holds.
struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for character in self.0.chars() {
            match character {
                '"' | '\\' => write!(f, "\\{character}")?,
                '\n' => f.write_str("\\n")?,
                // Graphviz expands HTML entities even in plain labels.
                '&' => f.write_str("&amp;")?,
                control if control.is_control() => write!(f, "\\{}", control.escape_unicode())?,
                plain => f.write_char(plain)?,
            }
        }
        f.write_char('"')
    }
}
