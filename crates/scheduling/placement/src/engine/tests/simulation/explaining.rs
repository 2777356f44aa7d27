//! Explanations must agree with the reference. Since they run between attempts, a side effect shows as a bad decision.

use std::time::Duration;

use super::Simulation;
use crate::Cause;

impl Simulation<'_> {
    pub(super) fn check_explanation(&mut self) {
        self.copy_nominations();
        let clock = &|| Duration::ZERO;
        if let Some(occupant) = self.random.choice(&self.reference.occupants) {
            self.engine.rate(&occupant.pod, &occupant.node, clock);
        }
        let waiting = self.pending.values().filter(|pod| self.engine.assumed_node(&pod.meta.uid).is_none());
        let Some(pod) = self.random.choice(waiting.cloned().collect::<Vec<_>>()) else { return };
        let explanation = self.engine.explain(&pod, clock);
        if !explanation.refusals.is_empty() {
            return;
        }
        let best = explanation.nodes.iter().filter_map(|report| report.score()).max();
        for report in &explanation.nodes {
            let name = &report.node.name;
            assert_eq!(report.findings.is_empty(), self.reference.allows(&pod, name), "{report:?}");
            let rating = self.engine.rate(&pod, name, clock).unwrap();
            assert_eq!((rating.score, rating.best), (report.score(), best), "{report:?}");
            for finding in &report.findings {
                match &finding.cause {
                    Cause::Shortage { needed, free, .. } => assert!(needed > free, "{finding:?}"),
                    Cause::Rival { pod, .. } => assert!(pod.is_some(), "{finding:?}"),
                    _ => {}
                }
            }
        }
        *self.coverage.entry("explained").or_default() += 1;
    }
}
