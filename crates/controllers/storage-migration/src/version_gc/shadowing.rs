//! Sees whether the cluster removes the API servers that we would from each StorageVersion.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use informer::{Event, Subscription};
use metrics::{Heartbeat, Readiness};
use model::{Meta, Name, Text};
use shadow::{Comparison, IntendedWrite, Observation};

use super::{CONTROLLER, Roster};

struct Shadow {
    rosters: HashMap<Name, Arc<Roster>>,
    leases: HashSet<Text>,
    /// By StorageVersion and server. The value is whether the server has been removed.
    comparison: Comparison<(Name, Text), bool>,
}

pub(super) async fn run(
    mut rosters: Subscription<Roster>,
    mut leases: Subscription<Meta>,
    readiness: Readiness,
) -> anyhow::Result<()> {
    let mut shadow =
        Shadow { rosters: HashMap::new(), leases: HashSet::new(), comparison: Comparison::new(CONTROLLER) };
    let (heartbeat, mut knows_leases) = (Heartbeat::new(CONTROLLER), false);
    loop {
        tokio::select! {
            event = leases.recv() => match event {
                Event::Added(lease) => shadow.lease_changed(lease.name.as_str().into(), true),
                Event::Deleted(lease) => shadow.lease_changed(lease.name.as_str().into(), false),
                Event::Synced => knows_leases = true,
                _ => {}
            },
            event = rosters.recv(), if knows_leases => match event {
                Event::Added(new) | Event::Updated { new, .. } => shadow.roster_changed(&new.meta.name, Some(&new)),
                Event::Deleted(old) => shadow.roster_changed(&old.meta.name, None),
                Event::Synced => readiness.set(true),
                _ => {}
            },
            key = shadow.comparison.due() => shadow.comparison.lapse(&key),
            () = heartbeat.probed() => {}
        }
    }
}

impl Shadow {
    fn lease_changed(&mut self, server: Text, exists: bool) {
        if exists {
            self.leases.insert(server.clone())
        } else {
            self.leases.remove(&server)
        };
        let listed = |(name, roster): (&Name, &Arc<Roster>)| (name.clone(), roster.servers.contains(&server));
        // Where it is no longer listed, the cluster may have been quicker than our watch of Leases.
        for (name, listed) in self.rosters.iter().map(listed).collect::<Vec<_>>() {
            self.compare(&name, &server, !listed, !listed);
        }
    }

    fn roster_changed(&mut self, name: &Name, new: Option<&Arc<Roster>>) {
        let old = match new {
            Some(new) => self.rosters.insert(name.clone(), new.clone()),
            None => self.rosters.remove(name),
        };
        let listed = new.map_or(&[][..], |new| &new.servers);
        let removed = old.iter().flat_map(|old| &old.servers).filter(|server| !listed.contains(server));
        removed.for_each(|server| self.compare(name, server, false, true));
        listed.iter().for_each(|server| self.compare(name, server, false, false));
    }

    fn compare(&mut self, name: &Name, server: &Text, was: bool, is: bool) {
        let observation = Observation { was, is, would: (!self.leases.contains(server)).then_some(true) };
        let write =
            |_: &bool| IntendedWrite::new(format_args!("remove API server {server} from the StorageVersion"), name);
        self.comparison.track((name.clone(), server.clone()), observation, write);
    }
}
