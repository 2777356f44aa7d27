//! Which faults a seed brings, and in what order.

use std::time::Duration;

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blow {
    /// SIGKILL to a leader.
    Kill,
    /// SIGTERM to a leader, while a watch of the standby is held back.
    Terminate,
    /// A leader is paused until it has a successor.
    Pause,
    /// The leader can no longer write its Leases, and can still write everything else.
    RefuseRenewals,
    /// A write is held, its sender is paused past the Lease, and it lands under the successor.
    StaleBinding,
    StaleAttachment,
    RestartServer,
    /// etcd is compacted, and a leader's lagging watches get 410.
    Compact,
    /// A node dies with disks mounted, is marked out of service, and returns.
    NodeOutage,
    /// A webhook that fails open outlasts the Lease's margin, and a pod must be bound through it.
    SlowWebhook,
    DeadWebhook,
    Throttle,
    /// etcd is restored from a backup, while a standby keeps running.
    RestoreEtcd,
    /// Discovery omits the CRDs, as a starting server's does, while an owner is deleted with the orphan policy.
    EmptyDiscovery,
    /// The thread of the leader's controllers gets no CPU for longer than a Lease lasts.
    StallCpu,
}

impl Blow {
    /// What it takes on an idle machine. The plan goes by this, so that a slow machine does not change it.
    fn length(self, lease: Duration) -> Duration {
        let second = Duration::from_secs(1);
        match self {
            Self::Terminate | Self::Compact | Self::NodeOutage | Self::DeadWebhook | Self::Throttle => second * 3 / 2,
            Self::SlowWebhook | Self::EmptyDiscovery => second * 4,
            Self::Kill | Self::Pause | Self::RefuseRenewals | Self::StallCpu => lease + second / 2,
            Self::StaleBinding | Self::StaleAttachment | Self::RestartServer | Self::RestoreEtcd => lease + second,
        }
    }
}

pub(super) fn draw(rng: &mut Rng, duration: Duration, lease: Duration) -> Vec<Blow> {
    use Blow::*;
    let stale = if rng.bool() { StaleBinding } else { StaleAttachment };
    let mut plan = vec![Kill, Terminate, stale, Compact];
    plan.extend([SlowWebhook, DeadWebhook, Throttle, RestoreEtcd, EmptyDiscovery, StallCpu]);
    let mut deck = Vec::new();
    while plan.iter().map(|blow| blow.length(lease)).sum::<Duration>() < duration {
        if deck.is_empty() {
            deck = vec![Pause, RefuseRenewals, NodeOutage, RestartServer];
            rng.shuffle(&mut deck);
            // Cards are drawn from the end, so a kind comes twice only after every kind has come.
            let mut repeats =
                [Kill, Terminate, StaleBinding, StaleAttachment, Compact, SlowWebhook, RestoreEtcd, StallCpu];
            rng.shuffle(&mut repeats);
            deck.splice(..0, repeats);
        }
        plan.extend(deck.pop());
    }
    rng.shuffle(&mut plan);
    plan
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_depends_on_its_seed_and_grows_with_the_duration() {
        let plan =
            |seed, seconds| draw(&mut Rng::with_seed(seed), Duration::from_secs(seconds), Duration::from_secs(3));
        assert_eq!(plan(1, 60), plan(1, 60));
        assert_ne!(plan(1, 60), plan(2, 60));
        assert_eq!(plan(1, 0).len(), 10);
        assert!(plan(1, 60).contains(&Blow::RefuseRenewals) && plan(1, 60).len() > 15);
    }
}
