//! A cluster with nothing left to do. Kubernetes builds one team's share, which is then copied straight into etcd, since
//! the API server would take half an hour over 150,000 pods.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testbed::objects::{self, Edit};
use testbed::{ControlPlane, paths};

use super::copies::{self, Original};
use super::subject::Subject;
use super::{LONGEST_RUN, apps, cluster, kubelets, rest, usage};

pub(super) const NODE_LEASES: &str = "kube-node-lease";

/// Each team has a namespace, and adds nodes to the cluster. Each of its Services has a Deployment.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Shape {
    teams: usize,
    nodes_per_team: usize,
    services_per_team: usize,
    replicas: usize,
}

impl Shape {
    pub(super) const SMALL: Self = Self { teams: 1, nodes_per_team: 3, services_per_team: 20, replicas: 3 };

    /// 30 pods to a node, as in the largest cluster that Kubernetes supports.
    pub(super) fn full(nodes: usize) -> Self {
        Self { teams: nodes.div_ceil(10), nodes_per_team: 10, services_per_team: 10, replicas: 30 }
    }

    pub(super) fn nodes(self) -> usize {
        self.teams * self.nodes_per_team
    }

    pub(super) fn pods(self) -> usize {
        self.services() * self.replicas
    }

    fn services(self) -> usize {
        self.teams * self.services_per_team
    }

    pub(super) fn node_name(self, index: usize) -> String {
        format!("{}-n{}", copies::team(index / self.nodes_per_team), index % self.nodes_per_team)
    }
}

pub(super) struct Settled {
    pub(super) plane: ControlPlane,
    pub(super) shape: Shape,
}

impl Settled {
    pub(super) async fn build(shape: Shape) -> Result<Self> {
        ensure!(shape.services() <= copies::MAX_SERVICES, "there are addresses for {} nodes", copies::MAX_SERVICES);
        let plane = rest::plane().await?;
        kubelets::running_pods(plane.api(), build_first_team(&plane, shape)).await?;

        plane.server().stop();
        let is_copied = |key: &str| {
            // These are named after a Service's address. The first is the API server's.
            let is_address = key.starts_with("/registry/ipaddresses/") && !key.ends_with("/10.96.0.1");
            is_address || (key.contains(&copies::team(0)) && !key.starts_with("/registry/events/"))
        };
        let stored = plane.etcd().values("/registry/").await;
        let original = Original::new(stored.into_iter().filter(|(key, _)| is_copied(key)))?;
        plane.etcd().put_all((0..shape.teams).flat_map(|team| original.copy(team, shape.teams))).await?;
        plane.server().restart().await;

        // Until then the server refuses watches, and the first subject would be charged for the wait.
        let (api, no_pods) = (plane.api(), format!("{}?fieldSelector=metadata.name%3Dnone", paths::ALL_PODS));
        testbed::until_within(LONGEST_RUN, "the server has read the pods", async || api.watch(&no_pods, "0").await)
            .await;
        for (list, expected) in [
            (paths::NODES, shape.nodes()),
            (paths::ALL_PODS, shape.pods()),
            ("/apis/apps/v1/deployments", shape.services()),
            ("/apis/discovery.k8s.io/v1/endpointslices", shape.services()),
        ] {
            let others = api.get(&format!("{list}?limit=1")).await["metadata"]["remainingItemCount"].take();
            ensure!(
                others == expected - 1,
                "{list} has {others} items after the first, and should have {expected} in all"
            );
        }
        Ok(Self { plane, shape })
    }
}

async fn build_first_team(plane: &ControlPlane, shape: Shape) -> Result<()> {
    let (api, team) = (plane.api(), copies::team(0));
    // The next teams' nodes too, so that a Deployment's pods are as far apart as on the whole cluster.
    let node = |index| cluster::node(&shape.node_name(index), index % shape.nodes_per_team, shape.nodes());
    let nodes = api.create_all(paths::NODES, (0..shape.replicas.min(shape.nodes())).map(node)).await;
    let lease = |node: &Value| {
        let spec = json!({"holderIdentity": objects::name(node), "leaseDurationSeconds": 40});
        objects::object("coordination.k8s.io/v1", "Lease", objects::name(node))
            .spec(spec)
            .owners([objects::owner(node)])
    };
    api.until_exists(&format!("{}/{NODE_LEASES}", paths::NAMESPACES)).await;
    api.create_all(&paths::leases(NODE_LEASES), nodes.iter().map(lease)).await;

    // The nodes' TTL is already that of the whole cluster.
    let running = Subject::Kubernetes.start_whole(plane, &["--controllers=-ttl"]);
    api.create(paths::NAMESPACES, objects::object("v1", "Namespace", &team)).await;
    let names = Vec::from_iter((0..shape.services_per_team).map(|index| format!("{team}-web-{index}")));
    let service = |(index, name): (usize, &String)| {
        let address = copies::address_after(copies::FIRST_SERVICE_ADDRESS, index).to_string();
        apps::service(name, json!({"app": name})).spec(json!({"clusterIP": address}))
    };
    api.create_all(&apps::services(&team), names.iter().enumerate().map(service)).await;
    api.create_all(&paths::deployments(&team), names.iter().map(|name| apps::deployment(name, shape.replicas))).await;
    apps::until_served(api, &running, &team, names.len(), shape.replicas).await?;
    usage::until_writes_end(plane).await?;
    running.remove(plane).await;
    Ok(())
}
