//! The rounds: each brings the watches up to date for the owners whose foreground or orphan deletion awaits that.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use controller::Requeue;
use tokio::time::{Instant, sleep, timeout};

use super::{Cx, collector, ledger_store, unserved};
use crate::builder::GraphBuilder;
use crate::collector::Round;
use crate::graph::Phase;
use crate::ledger::{Ledger, Scope};

/// A round lists every resource, so a steady stream of deletions, as of expiring Jobs, shares one this often.
pub(super) const INTERVAL: Duration = Duration::from_secs(3);
pub(super) const BURST: u32 = 5;
/// The least time that the watches get, even if the owners have spent their wait behind an earlier round.
const SHORTEST_ROUND: Duration = Duration::from_secs(5);
/// The resolution of a round's deadlines.
const TICK: Duration = Duration::from_secs(1);

pub(super) async fn foreground(cx: &Cx) -> Requeue {
    if cx.is_shadow() {
        // The real collector waits for no round.
        collector(cx, |it| it.skip_round(Phase::Waiting));
        return Requeue::OnChange;
    }
    let (is_needed, is_recheck) = collector(cx, |it| (it.needs_round(Phase::Waiting), it.awaits_unreadable()));
    if !is_needed && !is_recheck {
        return Requeue::OnChange;
    }
    sleep(cx.state(|state| state.foreground_rate.take(Instant::now()))).await;

    let round = collector(cx, |it| it.begin_round(Phase::Waiting));
    let (call, wait) =
        cx.state(|state| (state.builder.catch_up(is_recheck || round.is_cluster_wide()), state.unread_wait));
    // One dead API must not hold every foreground deletion for good.
    let (unread, writable) =
        until(cx, |builder| builder.given_up(call, wait).map(|unread| (unread.clone(), builder.writable(&unread))))
            .await;
    collector(cx, |it| it.set_unreadable(&writable));
    cx.state(|state| {
        let held = round.owners.iter().filter(|(id, _)| state.collector.is_held_by_unreadable(id));
        state.reporter.foreground_round_gave_up(cx, &unread, &writable, held);
    });
    collector(cx, |it| it.finish_round(round, &Ledger::default()));
    if collector(cx, |it| it.awaits_unreadable()) { Requeue::After(wait) } else { Requeue::OnChange }
}

pub(super) async fn orphan(cx: &Cx) -> Requeue {
    if cx.state(|state| state.is_ledger_stale) {
        let _ = ledger_store::edit(cx, |stored| Ok(stored.clone())).await;
    }
    if collector(cx, |it| it.ledger().is_none()) {
        return Requeue::After(INTERVAL);
    }
    if cx.is_shadow() {
        collector(cx, |it| it.skip_round(Phase::Orphaning));
        return Requeue::OnChange;
    }

    let round = collector(cx, |it| it.begin_round(Phase::Orphaning));
    let (since, wait) = cx.state(|state| (state.orphans_waiting_since.take(), state.unread_wait));
    if !round.owners.is_empty() || may_trim_ledger(cx) {
        let call = cx.state(|state| state.builder.catch_up(round.owners.is_empty() || round.is_cluster_wide()));
        let left = if round.owners.is_empty() { Duration::ZERO } else { wait };
        let left = left.saturating_sub(since.map_or(Duration::ZERO, |since| since.elapsed()));
        let (start, left) = (Instant::now(), left.max(SHORTEST_ROUND.min(wait)));
        let (unread, read) = until(cx, |builder| {
            let unread = if start.elapsed() >= left { builder.unread(call) } else { builder.given_up(call, wait) };
            unread.map(|unread| (unread, builder.read(call)))
        })
        .await;
        let unrecorded = record(cx, &round, &unread, &read).await;
        collector(cx, |it| it.finish_round(round, &unrecorded));
        if !unrecorded.is_empty() {
            sleep(INTERVAL).await;
        }
    }
    let is_idle = cx.state(|state| !state.is_ledger_stale && state.collector.ledger().is_some_and(Ledger::is_empty));
    if is_idle { Requeue::OnChange } else { Requeue::After(INTERVAL) }
}

/// Whether a round is likely to make some entry obsolete.
fn may_trim_ledger(cx: &Cx) -> bool {
    cx.state(|state| {
        let Some(ledger) = state.collector.ledger() else { return false };
        state.builder.forget_deleted_crds(ledger);
        !ledger.is_empty() && !state.collector.obsolete_entries(&state.builder.readable()).is_empty()
    })
}

/// Records the round's owners against what is unread, and drops obsolete entries. Returns those that are still missing.
async fn record(cx: &Cx, round: &Round, unread: &BTreeSet<Scope>, read: &HashSet<Scope>) -> Ledger {
    let obsolete = collector(cx, |it| it.obsolete_entries(read));
    let needed = unserved::needed_entries(cx, unread, &round.owners).await;
    if needed.is_empty() && obsolete.is_empty() {
        return Ledger::default();
    }
    let saved = ledger_store::edit(cx, |stored| stored.without(&obsolete).with(&needed)).await;
    cx.state(|state| {
        let missing = state.collector.ledger().map_or_else(|| needed.clone(), |ledger| needed.without(ledger));
        match saved {
            Ok(()) => state.reporter.recorded(&round.owners, &needed),
            Err(error) => state.reporter.orphans_delayed(cx, &round.owners, &missing, &error),
        }
        missing
    })
}

/// Waits until the builder has come far enough for `answer` to give one.
async fn until<T>(cx: &Cx, answer: impl Fn(&GraphBuilder) -> Option<T>) -> T {
    let progress = cx.state(|state| state.progress.clone());
    loop {
        if let Some(answer) = cx.state(|state| answer(&state.builder)) {
            return answer;
        }
        let _ = timeout(TICK, progress.notified()).await;
    }
}
