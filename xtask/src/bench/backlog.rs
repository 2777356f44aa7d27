//! Work that is all there at once. CPU and memory are the whole process's, start-up and trailing events included.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testbed::objects::{self, Edit, text};
use testbed::{ControlPlane, paths};

use super::cluster::{self, ZONE, ZONES};
use super::report::Figures;
use super::subject::Subject;
use super::usage::Stopwatch;

const MAX_SKEW: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Backlog {
    Plain,
    Spread,
    AntiAffinity,
    AllDifferent,
    Preemption,
}

impl Backlog {
    fn pod(self, index: usize) -> Value {
        let (name, selector) = (format!("p{index}"), json!({"matchLabels": {"app": "web"}}));
        let plain = || cluster::pod(&name, 100, 500).label("app", "web");
        match self {
            Self::Plain => plain(),
            Self::Spread => plain().spec(json!({"topologySpreadConstraints": [
                {"labelSelector": selector, "topologyKey": ZONE, "maxSkew": MAX_SKEW, "whenUnsatisfiable": "DoNotSchedule"},
            ]})),
            Self::AntiAffinity => plain().spec(json!({"affinity": {"podAntiAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}],
            }}})),
            Self::AllDifferent => cluster::pod(&name, 50 + index % 500, 64 + index % 8191),
            Self::Preemption => cluster::pod(&name, 2500, 500).spec(json!({"priorityClassName": "urgent"})),
        }
    }

    /// The clock runs from the scheduler's start until the last pod is bound.
    pub(super) async fn measure(self, plane: &ControlPlane, subject: &Subject, nodes: usize) -> Result<Figures> {
        let api = plane.api();
        let (count, residents) = match self {
            Self::Preemption => (nodes / 5, &[1800, 1800][..]),
            Self::AntiAffinity => (nodes / 2, &[100][..]),
            _ => (nodes, &[100][..]),
        };
        let urgent = objects::object("scheduling.k8s.io/v1", "PriorityClass", "urgent").with(json!({"value": 1000}));
        api.create(paths::PRIORITY_CLASSES, urgent).await;
        cluster::populate(api, nodes, residents).await;
        api.create_all(&paths::pods("default"), (0..count).map(|index| self.pod(index))).await;

        let (stopwatch, running) = (Stopwatch::start(plane).await?, subject.start(plane, &["scheduler"], &[]));
        cluster::until_all_bound(api, &running).await?;
        let figures = stopwatch.stop(&running, count, "pod").await?;
        let pods = api.list(paths::ALL_PODS).await;
        self.verify(&pods, nodes, count)?;
        let evicted = nodes * residents.len() + count - pods.len();
        self.verify_evictions(subject, evicted, count * residents.len())?;
        Ok(if self == Self::Preemption { figures.with("evicted", evicted as f64) } else { figures })
    }

    /// kube-scheduler now and then clears a node more than it needs. That is reported, and does not void its run.
    fn verify_evictions(self, subject: &Subject, evicted: usize, in_the_way: usize) -> Result<()> {
        let allowed = match (self, subject) {
            (Self::Preemption, Subject::Kubernetes) => usize::MAX,
            (Self::Preemption, Subject::Sternpost(_)) => in_the_way,
            _ => 0,
        };
        ensure!(evicted <= allowed, "{evicted} pods were evicted where {allowed} would do");
        Ok(())
    }

    pub(super) fn verify(self, pods: &[Value], nodes: usize, count: usize) -> Result<()> {
        let (mut millicores, mut newcomers, mut zones) = (vec![0; nodes], vec![0; nodes], [0; ZONES]);
        for pod in pods {
            let node = text(&pod["spec"]["nodeName"]).strip_prefix('n').and_then(|index| index.parse::<usize>().ok());
            let node = node.with_context(|| format!("{} is on no node", objects::name(pod)))?;
            let cpu = text(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]);
            millicores[node] += cpu.trim_end_matches('m').parse::<usize>()? * if cpu.ends_with('m') { 1 } else { 1000 };
            ensure!(millicores[node] <= 4000, "n{node} is overfull");
            if objects::namespace(pod) == "default" {
                newcomers[node] += 1;
                zones[node % ZONES] += 1;
                ensure!(
                    self != Self::AntiAffinity || newcomers[node] == 1,
                    "n{node} has two pods that repel each other"
                );
            }
        }
        zones.sort_unstable();
        ensure!(zones.iter().sum::<usize>() == count, "some pods are missing");
        ensure!(self != Self::Spread || zones[ZONES - 1] - zones[0] <= MAX_SKEW, "the zones hold {zones:?}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placement_that_breaks_a_rule_is_not_timed() {
        let on = |backlog: Backlog, nodes: &[&str]| {
            let placed =
                |(index, node)| backlog.pod(index).with(json!({"metadata": {"namespace": "default"}})).on_node(node);
            backlog
                .verify(&nodes.iter().copied().enumerate().map(placed).collect::<Vec<_>>(), 9, 3)
                .map_err(|e| e.to_string())
        };
        assert_eq!(on(Backlog::Spread, &["n0", "n3", "n1"]), Ok(()));
        assert_eq!(on(Backlog::Spread, &["n0", "n3", "n6"]).unwrap_err(), "the zones hold [0, 0, 3]");
        assert_eq!(
            on(Backlog::AntiAffinity, &["n0", "n1", "n1"]).unwrap_err(),
            "n1 has two pods that repel each other"
        );
        assert_eq!(on(Backlog::Preemption, &["n0", "n2", "n2"]).unwrap_err(), "n2 is overfull");
        assert_eq!(on(Backlog::Plain, &["n0", "n1", ""]).unwrap_err(), "p2 is on no node");
        assert_eq!(on(Backlog::Plain, &["n0", "n1"]).unwrap_err(), "some pods are missing");
    }

    #[test]
    fn needless_evictions_are_borne_only_from_a_preempting_kube_scheduler() {
        let (ours, theirs) = (Subject::Sternpost("sternpost".into()), Subject::Kubernetes);
        assert!(Backlog::Preemption.verify_evictions(&ours, 2, 2).is_ok());
        assert!(Backlog::Preemption.verify_evictions(&theirs, 4, 2).is_ok());
        assert!(Backlog::Plain.verify_evictions(&theirs, 1, 2).is_err());
        let error = Backlog::Preemption.verify_evictions(&ours, 4, 2).unwrap_err();
        assert_eq!(error.to_string(), "4 pods were evicted where 2 would do");
    }
}
