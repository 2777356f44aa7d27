//! Late writes, abandoned reservations and lagging watches never give a pod another's volume, or strand a free one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use fastrand::Rng;
use model::storage::{Claim, ClaimRef, PersistentVolume};
use model::{Name, Node, Pod, Text};
use volumes::{Progress, Volumes, Write};

use crate::objects::*;
use crate::reference::reaches;

const PODS: usize = 8;
const VOLUMES: usize = 6;

/// An API server and a volume controller, with one watch for each kind.
#[derive(Default)]
struct Server {
    version: u32,
    volumes: BTreeMap<Text, PersistentVolume>,
    claims: BTreeMap<Name, Claim>,
    volume_watch: VecDeque<PersistentVolume>,
    claim_watch: VecDeque<Claim>,
}

impl Server {
    fn store_volume(&mut self, mut volume: PersistentVolume) {
        self.version += 1;
        volume.resource_version = self.version.to_string().into();
        self.volume_watch.push_back(volume.clone());
        self.volumes.insert(volume.name.clone(), volume);
    }

    fn store_claim(&mut self, claim: Claim) {
        self.claim_watch.push_back(claim.clone());
        self.claims.insert(claim.meta.name.clone(), claim);
    }

    fn write(&mut self, write: Write) {
        let Write::BindVolume { volume, claim } = write else { panic!("local volumes are not provisioned") };
        if self.volumes[&volume.name].resource_version == volume.resource_version {
            assert_eq!(self.volumes[&volume.name].claim, None, "{} was given twice", volume.name);
            self.store_volume(PersistentVolume { claim: Some(ClaimRef::from(&claim.meta)), ..(*volume).clone() });
        }
    }

    /// Completes a binding, or frees a volume whose claim has got another.
    fn reconcile(&mut self, name: &Text) {
        let volume = self.volumes[name].clone();
        let Some(claim) = volume.claim.as_ref().map(|claim| self.claims[&claim.name].clone()) else { return };
        match &claim.volume_name {
            None => self.store_claim(bound(claim, name)),
            Some(other) if other != name => self.store_volume(PersistentVolume { claim: None, ..volume }),
            Some(_) => {}
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Pending,
    Reserved(usize),
    Bound,
}

struct Race {
    server: Server,
    state: Volumes,
    nodes: [Node; 2],
    pods: Vec<(Arc<Pod>, Stage)>,
    in_flight: Vec<Write>,
}

impl Race {
    fn new() -> Self {
        let (mut server, mut state) = (Server::default(), Volumes::default());
        state.put(local_class());
        (0..VOLUMES).for_each(|n| server.store_volume(local(&format!("v{n}"), 1, ["a", "b"][n % 2])));
        (0..PODS).for_each(|n| server.store_claim(claim(&format!("c{n}"), "local", 1)));
        let pods = (0..PODS).map(|n| (pod(&format!("p{n}"), &[&format!("c{n}")]), Stage::Pending)).collect();
        Self { server, state, nodes: [node("a", &[]), node("b", &[])], pods, in_flight: Vec::new() }
    }

    /// Takes one random step. A troubled cluster also edits volumes under us, and pods give up with writes in flight.
    fn step(&mut self, rng: &mut Rng, troubled: bool) {
        let volume = Text::from(format!("v{}", rng.usize(..VOLUMES)));
        match rng.u32(..12) {
            0 => self.server.volume_watch.pop_front().into_iter().for_each(|volume| self.state.put(volume)),
            1 => self.server.claim_watch.pop_front().into_iter().for_each(|claim| self.state.put(claim)),
            2 if !self.in_flight.is_empty() => {
                let write = self.in_flight.swap_remove(rng.usize(..self.in_flight.len()));
                self.server.write(write);
            }
            3 | 4 => self.server.reconcile(&volume),
            5 if troubled && rng.u32(..4) == 0 => self.server.store_volume(self.server.volumes[&volume].clone()),
            _ => self.advance(rng.usize(..PODS), rng.usize(..2), troubled && rng.bool()),
        }
    }

    fn advance(&mut self, index: usize, node: usize, give_up: bool) {
        let (pod, stage) = &mut self.pods[index];
        match *stage {
            Stage::Pending => {
                if let Ok(writes) = self.state.reserve(pod, &self.nodes[node]) {
                    self.in_flight.extend(writes);
                    *stage = Stage::Reserved(node);
                }
            }
            Stage::Reserved(node) => {
                *stage = match self.state.binding_progress(pod, &self.nodes[node]) {
                    Progress::Waiting if !give_up => return,
                    Progress::Waiting | Progress::Failed(_) => Stage::Pending,
                    Progress::Done => {
                        let claim = &self.server.claims[format!("c{index}").as_str()];
                        let volume = &self.server.volumes[claim.bound_volume().unwrap()];
                        assert!(reaches(volume, &self.nodes[node]) && volume.claim == Some((&claim.meta).into()));
                        Stage::Bound
                    }
                };
                let _ = self.state.release(pod);
            }
            Stage::Bound => {}
        }
    }
}

#[test]
fn every_volume_ends_with_exactly_one_pod() {
    for seed in 0..60 {
        println!("seed {seed}");
        let (mut race, mut rng) = (Race::new(), Rng::with_seed(seed));
        (0..400).for_each(|_| race.step(&mut rng, true));
        (0..2000).for_each(|_| race.step(&mut rng, false));
        let count = |wanted| race.pods.iter().filter(|(_, stage)| *stage == wanted).count();
        assert_eq!((count(Stage::Bound), count(Stage::Pending)), (VOLUMES, PODS - VOLUMES));
    }
}
