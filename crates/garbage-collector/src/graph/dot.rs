//! The graph in Graphviz's DOT language.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use model::Uid;

use super::{Graph, Phase, Vertex, places_claimed};
use crate::catalog::Coordinates;

impl Graph {
    /// Draws everything connected to `around`, or every object that has an edge if `around` is empty.
    pub fn dot(&self, around: &[Uid]) -> impl fmt::Display + use<'_> {
        let vertices = if around.is_empty() {
            let linked = self.vertices().filter(|v| !v.meta().owners.is_empty() || self.has_dependents(v.uid()));
            linked.map(|vertex| (vertex.uid().to_string(), vertex)).collect()
        } else {
            self.connected_to(around)
        };
        fmt::from_fn(move |f| {
            writeln!(f, "strict digraph full {{")?;
            for (uid, vertex) in &vertices {
                self.draw(f, uid, vertex)?;
            }
            for (uid, vertex) in &vertices {
                for owner in vertex.meta().owners.iter().map(|owner| owner.uid.to_string()).collect::<BTreeSet<_>>() {
                    writeln!(f, "  {} -> {};", Quoted(uid), Quoted(&owner))?;
                }
            }
            writeln!(f, "}}")
        })
    }

    fn connected_to(&self, start: &[Uid]) -> BTreeMap<String, &Vertex> {
        let mut found = BTreeMap::new();
        let mut frontier: Vec<_> = start.iter().filter_map(|uid| self.get(uid)).collect();
        while let Some(vertex) = frontier.pop() {
            if found.insert(vertex.uid().to_string(), vertex).is_none() {
                frontier.extend(vertex.meta().owners.iter().filter_map(|owner| self.get(&owner.uid)));
                frontier.extend(self.dependents(vertex.uid()));
            }
        }
        found
    }

    fn draw(&self, f: &mut fmt::Formatter<'_>, uid: &str, vertex: &Vertex) -> fmt::Result {
        let meta = vertex.meta();
        let Coordinates { api_version, kind, namespace, name } = match vertex.resource() {
            Some(resource) => Coordinates {
                api_version: resource.api_version().as_str().into(),
                kind: resource.kind.clone(),
                namespace: meta.namespace.clone(),
                name: meta.name.clone(),
            },
            None => {
                self.dependents(&meta.uid).flat_map(|d| places_claimed(d.meta(), &meta.uid)).min().unwrap_or_default()
            }
        };
        let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
        let is_virtual = vertex.resource().is_none();
        let flags = [
            ("missing", is_virtual && self.unverified(&meta.uid).next().is_none()),
            ("beingDeleted", meta.deleting),
            ("deletingDependents", vertex.phase() == Phase::Waiting),
            ("virtual", is_virtual),
        ];
        let mut label = format!("uid={uid}\nnamespace={namespace}\n{kind}.{version}.{group}/{name}");
        for (flag, _) in flags.iter().filter(|(_, set)| *set) {
            write!(label, "\n{flag}")?;
        }

        write!(f, "  {} [label={}", Quoted(uid), Quoted(&label))?;
        let texts =
            [("group", group), ("version", version), ("kind", &kind), ("namespace", &namespace), ("name", &name)];
        for (attribute, text) in texts.into_iter().chain([("uid", uid)]) {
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
