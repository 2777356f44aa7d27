//! How much the replicas did. Promises are easy to keep in a trial where nothing happens.

use std::fmt;

use super::leading;
use crate::chaos::evidence::Evidence;
use crate::chaos::world::*;

pub(in crate::chaos) struct Tally(Vec<Count>);

struct Count {
    what: &'static str,
    count: usize,
    /// Whether even the shortest trial must have one.
    is_certain: bool,
}

impl Tally {
    pub(in crate::chaos) fn of(evidence: &Evidence) -> Self {
        let writes = |verb: &str, resources: &[&str], subresource: &str| {
            let accepted = evidence.writes.iter().filter(|write| write.succeeded());
            let on = accepted.filter(|write| resources.contains(&&*write.resource) && write.subresource == subresource);
            on.filter(|write| verb.is_empty() || write.verb == verb).count()
        };
        let takeovers = leading::takeovers(&evidence.changes);
        let counts = [
            ("takeovers", takeovers, true),
            ("stale writes", evidence.staged.len(), true),
            ("bindings", writes("create", &[PODS], "binding"), true),
            ("claim and volume writes", writes("", &[DEVICE_CLAIMS], "status") + writes("", &[VOLUMES], ""), false),
            ("attaches", writes("create", &[ATTACHMENTS], ""), true),
            ("detaches", writes("delete", &[ATTACHMENTS], ""), false),
            ("deletes", writes("delete", &[PODS, CONFIG_MAPS, CLAIMS, DEVICE_CLAIMS], ""), true),
            ("replicas", writes("create", &[PODS], ""), true),
            ("rollout steps", writes("", &[REPLICA_SETS], ""), true),
            ("StatefulSet updates", writes("", &[STATEFUL_SETS], "status"), true),
            ("Job updates", writes("", &[JOBS], "status"), true),
            ("expired Jobs", writes("delete", &[JOBS], ""), false),
            ("rewrites", writes("patch", &[WIDGETS], ""), true),
        ];
        Self(counts.map(|(what, count, is_certain)| Count { what, count, is_certain }).into())
    }

    pub(in crate::chaos) fn gaps(&self) -> impl Iterator<Item = String> {
        let missing = self.0.iter().filter(|it| it.is_certain && it.count == 0);
        missing.map(|it| format!("the trial had no {}, so it proves too little", it.what))
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|it| format!("{}: {}", it.what, it.count))).join(", "))
    }
}
