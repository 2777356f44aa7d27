//! Which faults a seed brings, and in what order.

use std::time::Duration;

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blow {
    Kill,
    Terminate,
    Pause,
    /// The leader can no longer write its Leases, and can still write everything else.
    RefuseRenewals,
    StaleBinding,
    StaleAttachment,
    RestartServer,
    Compact,
    NodeOutage,
    SlowWebhook,
    DeadWebhook,
    Throttle,
    RestoreEtcd,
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
