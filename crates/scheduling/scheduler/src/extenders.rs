//! Consults extenders: HTTP services that filter and score nodes, choose victims and bind pods.

mod endpoint;
mod messages;
mod revision;
mod whole;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use client::{Client, WriteGate};
use futures::future::join_all;
use informer::Store;
use model::{Node, Pod, Text, Uid};
use placement::{Candidate, ExtenderVerdict};
use serde_json::value::RawValue;
use tokio::time::Instant;

use self::endpoint::Endpoint;
use self::messages::{Args, BindingArgs, Filtered, MetaPod, NodeList, PreemptionArgs, Victims};
pub(crate) use self::revision::Revision;
pub(crate) use self::whole::WholeNode;
use self::whole::WholeObjects;
use crate::config::ExtenderConfig;

/// Extenders score from 0 to 10, and plugins from 0 to 100.
const SCORE_SCALE: i64 = 10;
/// Far above any plugin's score, and far below overflow.
const HIGHEST_SCORE: i64 = 1 << 48;

/// In the order they are consulted.
pub(crate) struct Extenders {
    list: Vec<Arc<Extender>>,
    whole: WholeObjects,
    pods: Store<Pod>,
}

pub(crate) struct Extender {
    config: ExtenderConfig,
    summary: placement::Extender,
    endpoint: Endpoint,
}

pub(crate) struct BindError {
    pub(crate) message: String,
    /// How long to wait in case the extender is still binding the pod.
    pub(crate) grace: Duration,
}

pub(crate) fn need_whole_nodes(configs: &[ExtenderConfig]) -> bool {
    configs.iter().any(|config| config.summary().filters_or_scores && !config.node_cache_capable)
}

pub(crate) fn can_refuse_pods(configs: &[ExtenderConfig]) -> bool {
    configs.iter().any(|config| !config.filter_verb.is_empty() || !config.preempt_verb.is_empty())
}

impl Extenders {
    pub(crate) fn new(
        configs: &[ExtenderConfig],
        client: Client,
        pods: Store<Pod>,
        nodes: Option<Store<WholeNode>>,
    ) -> anyhow::Result<Self> {
        let extender = |(index, config): (usize, &ExtenderConfig)| {
            let endpoint = Endpoint::new(config).with_context(|| format!("extenders[{index}].tlsConfig"))?;
            Ok(Arc::new(Extender { config: config.clone(), summary: config.summary(), endpoint }))
        };
        let called = configs.iter().enumerate().filter(|(_, config)| config.is_called());
        let mut list: Vec<_> = called.map(extender).collect::<anyhow::Result<_>>()?;
        list.sort_by_key(|extender| extender.config.ignorable);
        Ok(Self { list, whole: WholeObjects { client, nodes }, pods })
    }

    /// The extenders that have the verb and care about the pod.
    fn with_verb(&self, pod: &Pod, verb: fn(&ExtenderConfig) -> &str) -> Vec<&Arc<Extender>> {
        let wanted = |one: &&Arc<Extender>| !verb(&one.config).is_empty() && one.summary.is_interested_in(pod);
        self.list.iter().filter(wanted).collect()
    }

    pub(crate) fn binder(&self, pod: &Pod) -> Option<Arc<Extender>> {
        self.with_verb(pod, |config| &config.bind_verb).pop().cloned()
    }

    /// Passes the nodes through each filter in turn, and scores those that remain.
    pub(crate) async fn judge(&self, pod: &Pod, nodes: &[Arc<Node>]) -> Result<Vec<(Text, ExtenderVerdict)>, String> {
        let whole_pod = self.whole.pod(pod).await?.ok_or("the pod is gone")?;
        let mut nodes: Vec<Text> = nodes.iter().map(|node| node.name.clone()).collect();
        let mut verdicts = Vec::with_capacity(nodes.len());
        for extender in self.with_verb(pod, |config| &config.filter_verb) {
            if nodes.is_empty() {
                break;
            }
            match self.filter(extender, &whole_pod, &nodes).await {
                Ok(mut filtered) => {
                    let refused = nodes.extract_if(.., |node| !filtered.accepted.contains(node.as_str()));
                    let verdict = |node: Text| filtered.refused.remove(node.as_str()).map(|verdict| (node, verdict));
                    verdicts.extend(refused.filter_map(verdict));
                }
                Err(error) if extender.config.ignorable => extender.skip(pod, &error),
                Err(error) => return Err(error),
            }
        }
        let scores = if nodes.len() > 1 { self.score(pod, &whole_pod, &nodes).await } else { HashMap::new() };
        let score =
            |node: &Text| scores.get(node.as_str()).map_or(0, |sum| (*sum).clamp(-HIGHEST_SCORE, HIGHEST_SCORE));
        verdicts.extend(nodes.iter().map(|node| (node.clone(), ExtenderVerdict::Accepted(score(node)))));
        Ok(verdicts)
    }

    async fn filter(&self, extender: &Extender, pod: &RawValue, nodes: &[Text]) -> Result<Filtered, String> {
        let Extender { config, endpoint, .. } = extender;
        let reply = self.send_nodes(extender, &config.filter_verb, pod, nodes).await?;
        let filtered = messages::filtered(&reply, config.node_cache_capable)
            .map_err(|error| endpoint.failure(&config.filter_verb, format_args!("unreadable reply: {error}")))??;
        let sent: HashSet<&str> = nodes.iter().map(Text::as_str).collect();
        match filtered.accepted.iter().find(|node| !sent.contains(node.as_str())) {
            Some(unknown) => Err(messages::shorten(format!(
                "extender {:?} claims a filtered node {unknown:?} which is not found in the input node list",
                config.url_prefix
            ))),
            None => Ok(filtered),
        }
    }

    /// An extender that fails to score only goes unheard.
    async fn score(&self, pod: &Pod, whole_pod: &RawValue, nodes: &[Text]) -> HashMap<String, i64> {
        let scorers = self.with_verb(pod, |config| &config.prioritize_verb);
        let asked =
            scorers.iter().map(|scorer| self.send_nodes(scorer, &scorer.config.prioritize_verb, whole_pod, nodes));
        let mut sums = HashMap::<String, i64>::new();
        for (scorer, reply) in scorers.iter().zip(join_all(asked.collect::<Vec<_>>()).await) {
            let unreadable = |error| format!("unreadable reply: {error}");
            match reply.and_then(|reply| messages::scores(&reply).map_err(unreadable)) {
                Ok(scores) => scores.into_iter().for_each(|(node, score)| {
                    let sum = sums.entry(node).or_default();
                    *sum = sum.saturating_add(score.saturating_mul(scorer.config.weight).saturating_mul(SCORE_SCALE));
                }),
                Err(error) => scorer.skip(pod, &error),
            }
        }
        sums
    }

    async fn send_nodes(&self, to: &Extender, verb: &str, pod: &RawValue, nodes: &[Text]) -> Result<Vec<u8>, String> {
        let turn = to.endpoint.turn().await;
        if to.config.node_cache_capable {
            let node_names = Some(nodes.iter().map(Text::as_str).collect());
            return Ok(turn.post(verb, &Args { pod, nodes: None, node_names }).await?);
        }
        let whole = self.whole.nodes(nodes).await?;
        let nodes = Some(NodeList { items: whole.iter().map(|node| &*node.json).collect() });
        Ok(turn.post(verb, &Args { pod, nodes, node_names: None }).await?)
    }

    /// Lets each extender in turn drop candidates, or change or add to their victims.
    pub(crate) async fn choose_victims(
        &self,
        pod: &Pod,
        mut candidates: Vec<Candidate>,
    ) -> Result<Vec<(Text, Vec<Uid>)>, String> {
        let whole_pod = self.whole.pod(pod).await?.ok_or("the pod is gone")?;
        for extender in self.with_verb(pod, |config| &config.preempt_verb) {
            if candidates.is_empty() {
                break;
            }
            match self.preempt(extender, &whole_pod, &candidates).await {
                Ok(remaining) => candidates = remaining,
                Err(error) if extender.config.ignorable => extender.skip(pod, &error),
                Err(error) => return Err(error),
            }
        }
        let uids = |victims: &[Arc<Pod>]| victims.iter().map(|victim| victim.meta.uid.clone()).collect();
        Ok(candidates.into_iter().map(|candidate| (candidate.node, uids(&candidate.victims))).collect())
    }

    async fn preempt(&self, to: &Extender, pod: &RawValue, offered: &[Candidate]) -> Result<Vec<Candidate>, String> {
        let Extender { config, endpoint, .. } = to;
        let turn = endpoint.turn().await;
        let (mut whole, mut meta) = (BTreeMap::new(), BTreeMap::new());
        for Candidate { node, victims, budget_violations } in offered {
            let budget_violations = *budget_violations;
            if config.node_cache_capable {
                let pods = victims.iter().map(|victim| MetaPod { uid: victim.meta.uid.to_string() }).collect();
                meta.insert(node.as_str(), Victims { pods, budget_violations });
            } else {
                whole.insert(node.as_str(), Victims { pods: self.whole.pods(victims).await?, budget_violations });
            }
        }
        let args = PreemptionArgs {
            pod,
            node_name_to_victims: (!config.node_cache_capable).then_some(whole),
            node_name_to_meta_victims: config.node_cache_capable.then_some(meta),
        };
        let reply = turn.post(&config.preempt_verb, &args).await?;
        let failure = |cause: String| endpoint.failure(&config.preempt_verb, cause);
        let mut chosen = messages::victims(&reply).map_err(|error| failure(format!("unreadable reply: {error}")))?;

        let (named, mut remaining) = (self.find_pods(offered, &chosen), Vec::new());
        for candidate in offered {
            match chosen.remove(candidate.node.as_str()) {
                // A node that has no victims yet goes on to the next extender, which may name some.
                Some(Victims { pods, budget_violations }) if !pods.is_empty() || candidate.victims.is_empty() => {
                    let victims = victims_on(&candidate.node, &pods, &named).map_err(failure)?;
                    remaining.push(Candidate { node: candidate.node.clone(), victims, budget_violations });
                }
                Some(_) if !config.ignorable => {
                    return Err(format!("expected at least one victim pod on node {:?}", candidate.node.as_str()));
                }
                _ => {}
            }
        }
        match chosen.keys().next() {
            Some(unknown) => Err(failure(format!("the node {unknown:?} was not a candidate"))),
            None => Ok(remaining),
        }
    }

    /// The pods that were offered, and any others that the extender has named.
    fn find_pods(&self, offered: &[Candidate], chosen: &BTreeMap<String, Victims<Uid>>) -> HashMap<Uid, Arc<Pod>> {
        let by_uid = |pod: Arc<Pod>| (pod.meta.uid.clone(), pod);
        let mut found: HashMap<_, _> = offered.iter().flat_map(|one| &one.victims).cloned().map(by_uid).collect();
        let named = chosen.values().flat_map(|victims| &victims.pods);
        let others: HashSet<_> = named.filter(|uid| !found.contains_key(*uid)).collect();
        if !others.is_empty() {
            found.extend(self.pods.all().into_iter().filter(|pod| others.contains(&pod.meta.uid)).map(by_uid));
        }
        found
    }
}

/// A pod without a node may be on its way to this one, which the engine checks.
fn victims_on(node: &Text, uids: &[Uid], pods: &HashMap<Uid, Arc<Pod>>) -> Result<Vec<Arc<Pod>>, String> {
    let mut seen = HashSet::new();
    let victim = |uid: &Uid| {
        let pod = pods.get(uid).filter(|pod| pod.node_name.as_ref().is_none_or(|own| own == node));
        pod.cloned().ok_or_else(|| format!("there is no pod with UID {uid} on node {node}"))
    };
    uids.iter().filter(|uid| seen.insert(*uid)).map(victim).collect()
}

impl Extender {
    pub(crate) async fn bind(&self, pod: &Pod, node: &str, gate: &WriteGate) -> Result<(), BindError> {
        let (verb, meta) = (&self.config.bind_verb, &pod.meta);
        let args =
            BindingArgs { pod_name: &meta.name, pod_namespace: &meta.namespace, pod_uid: meta.uid.to_string(), node };
        let answered = |message| BindError { message, grace: Duration::ZERO };
        // The extender's own write passes the same webhooks as ours would, and may end with our call.
        let limit = self.config.http_timeout.max(gate.write_timeout());
        let unleased = |_| answered(self.endpoint.failure(verb, "this replica does not hold the Lease"));
        let mut permit = gate.admit().await.map_err(unleased)?;
        let began = Instant::now();
        let reply = self.endpoint.turn_for_binding(limit).post(verb, &args).await;
        if !reply.as_ref().is_err_and(|failure| failure.unanswered) {
            permit.settle();
        }
        let grace = limit.saturating_sub(began.elapsed()).saturating_add(self.config.http_timeout);
        let reply = reply.map_err(|failure| BindError {
            grace: if failure.unanswered { grace } else { Duration::ZERO },
            message: failure.message,
        })?;
        let unreadable = |error| self.endpoint.failure(verb, format_args!("unreadable reply: {error}"));
        messages::bound(&reply).map_err(unreadable).flatten().map_err(answered)
    }

    fn skip(&self, pod: &Pod, error: &str) {
        tracing::warn!(extender = self.config.url_prefix, pod = %pod.meta, error, "going on without an extender");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn an_extender_is_asked_to_bind_only_while_the_lease_is_held() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let config = json!({"urlPrefix": address, "bindVerb": "bind", "httpTimeout": "1m"});
        let config: ExtenderConfig = serde_json::from_value(config).unwrap();
        let extender = Extender { summary: config.summary(), endpoint: Endpoint::new(&config).unwrap(), config };
        let (pod, gate) = (Pod::default(), WriteGate::leased(Duration::from_secs(5), 1));
        let bind = async || {
            tokio::select! {
                result = extender.bind(&pod, "node", &gate) => result.map_err(|error| (error.message, error.grace)),
                _ = listener.accept() => Ok(()),
            }
        };
        let message = format!("failed bind with extender at URL {address}/bind, this replica does not hold the Lease");
        let refused = Err((message, Duration::ZERO));

        assert_eq!(bind().await, refused);
        gate.open_until(0, client::uptime() + Duration::from_secs(3600));
        assert_eq!(bind().await, Ok(()));
        gate.open_until(0, client::uptime());
        assert_eq!(bind().await, refused);
    }
}
