//! The count of agreements and disagreements: metrics while the process runs, and a summary at its end.

use std::sync::{LazyLock, Mutex};

use client::lock;
use metrics::{Counter, Counters, Gauge, Gauges};

static COMPARISONS: LazyLock<Counters<2>> = LazyLock::new(|| {
    let help = "Decisions compared with the cluster's, by result";
    metrics::counters("sternpost_shadow_comparisons_total", help, ["controller", "result"])
});
static OPEN: LazyLock<Gauges<2>> = LazyLock::new(|| {
    let help = "Decisions that are not compared yet: waiting, or overdue if the cluster has had its time";
    metrics::gauges("sternpost_shadow_open_comparisons", help, ["controller", "state"])
});
static SCORES: Mutex<Vec<Score>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Agreed,
    /// The cluster did something else that the rules allow.
    Compatible,
    Disagreed,
    /// Events overtook the decision.
    Inconclusive,
}

#[derive(Clone)]
pub(crate) struct Score {
    pub(crate) controller: &'static str,
    /// By [`Outcome`].
    pub(crate) outcomes: [Counter; 4],
    pub(crate) waiting: Gauge,
    pub(crate) overdue: Gauge,
}

impl Score {
    pub(crate) fn new(controller: &'static str) -> Self {
        let outcomes =
            ["agreed", "compatible", "disagreed", "inconclusive"].map(|it| COMPARISONS.with([controller, it]));
        let [waiting, overdue] = ["waiting", "overdue"].map(|state| OPEN.with([controller, state]));
        let score = Self { controller, outcomes, waiting, overdue };
        lock(&SCORES).push(score.clone());
        score
    }
}

/// Logs one line for each controller that has run in shadow.
pub fn log_summary() {
    let mut scores = lock(&SCORES).clone();
    scores.sort_by_key(|score| score.controller);
    for Score { controller, outcomes, waiting, overdue } in scores {
        let [agreed, compatible, disagreed, inconclusive] = outcomes.map(|count| count.get());
        let (overdue, waiting) = (overdue.get(), waiting.get());
        tracing::info!(%controller, agreed, compatible, disagreed, overdue, inconclusive, waiting, "shadow summary");
    }
}
