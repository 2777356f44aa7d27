//! Searches, writes, a lagging watch, restarts and outside edits in random order.

mod bookings;

use std::collections::BTreeMap;

use fastrand::Rng;
use features::{Feature, Features, NEWEST};
use model::Pod;
use serde_json::{Value, json};

use super::fixtures::*;
use crate::{ClaimWrite, Deallocation, DeviceChange, DeviceFit, Devices, Findings, Wake, Writes};

const CLAIMS: usize = 5;

enum Stage {
    Waiting,
    Searched(Findings),
    Parked,
    Reserved(Writes),
    Writing(Writes),
    Bound,
}

struct World {
    rng: Rng,
    cluster: Cluster,
    pods: Vec<(Pod, Stage)>,
    slices: BTreeMap<String, Value>,
    deallocations: Vec<Deallocation>,
    /// A rule taints the partitioned pool.
    is_tainted: bool,
    births: usize,
    bindings: usize,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut random_pod = |index| {
            let claims: Vec<_> = (0..rng.usize(1..3)).map(|_| format!("c{}", rng.usize(..CLAIMS))).collect();
            (pod(&format!("p{index}"), &claims.iter().map(String::as_str).collect::<Vec<_>>()), Stage::Waiting)
        };
        let mut pods: Vec<_> = (0..6).map(&mut random_pod).collect();
        let extended = |name| requesting(name, vec![], vec![container("app", json!({"gpu.test/gpu": "1"}))]);
        pods.extend(["x", "y"].map(|name| (extended(name), Stage::Waiting)));
        let cluster = Cluster::new([], []);
        let mut world = Self {
            rng,
            cluster,
            pods,
            slices: BTreeMap::new(),
            deallocations: vec![],
            is_tainted: false,
            births: 0,
            bindings: 0,
        };
        (0..CLAIMS).for_each(|index| world.recreate_claim(&format!("c{index}")));
        world.slices.extend((!seed.is_multiple_of(4)).then(|| ("partitioned".into(), bookings::partitioned_slice())));
        world.restart();
        (0..seed % 5).for_each(|_| world.edit_slice());
        world
    }

    /// What has landed stays, whether or not its reply arrived, and all else is forgotten.
    fn restart(&mut self) {
        // The edited slices take no care to make up complete pools.
        self.cluster.devices = Devices::new(Features::of(NEWEST).with(Feature::IncompletePoolsSkipped, false));
        self.cluster.add_class(&class("gpu", json!({"extendedResourceName": "gpu.test/gpu"})));
        self.slices.values().for_each(|slice| self.cluster.publish(slice));
        let server = &mut self.cluster.server;
        server.undelivered = server.claims.values().map(|claim| DeviceChange::Claim(decode(claim))).collect();
        self.cluster.deliver();
        self.deallocations.clear();
        self.pods.iter_mut().for_each(|(_, stage)| *stage = Stage::Waiting);
        self.set_rule(self.is_tainted);
    }

    fn set_rule(&mut self, is_tainted: bool) {
        self.is_tainted = is_tainted;
        let change = if is_tainted { DeviceChange::Rule } else { DeviceChange::RuleDeleted };
        let wake = self.cluster.devices.apply(change(rule(json!({"pool": bookings::POOL}))));
        self.wake(&wake);
    }

    fn recreate_claim(&mut self, name: &str) {
        self.births += 1;
        let amount = [
            json!({}),
            json!({"tolerations": [{"operator": "Exists"}]}),
            json!({"count": 2}),
            json!({"allocationMode": "All", "selectors": [{"cel": {"expression": "!device.allowMultipleAllocations"}}]}),
            json!({"capacity": {"requests": {"lanes": "1"}}}),
            json!({"capacity": {"requests": {"lanes": "2"}}}),
        ];
        let claim = claim(name, vec![exactly("r", self.rng.choice(amount).unwrap())]);
        self.cluster.server.delete(name);
        self.cluster.server.put(with(claim, [("/metadata/uid", json!(format!("uid{}", self.births)))]));
    }

    fn edit_slice(&mut self) {
        let (name, pool) = (format!("s{}", self.rng.u8(..4)), self.rng.choice(["a", "b"]).unwrap());
        let devices =
            (0..self.rng.u8(1..3)).map(|index| json!({"name": format!("d{index}-{}", self.rng.u8(..3))})).collect();
        let mut slice = with(slice(pool, devices), [("/metadata/name", json!(name))]);
        slice["spec"]["pool"]["generation"] = self.rng.u8(1..3).into();
        if self.rng.u8(..4) == 0 {
            slice = with(slice, [("/spec/nodeName", Value::Null), ("/spec/allNodes", json!(true))]);
        }
        let change = match self.slices.remove(&name) {
            Some(old) if self.rng.u8(..3) == 0 => DeviceChange::SliceDeleted(decode(&old)),
            _ => DeviceChange::Slice(decode(self.slices.entry(name).or_insert(slice))),
        };
        let wake = self.cluster.devices.apply(change);
        self.wake(&wake);
    }

    /// Does what the claim controller does for a claim whose consumers are gone, or replaces the claim.
    fn edit_claim(&mut self) {
        let name = format!("c{}", self.rng.usize(..CLAIMS));
        if self.rng.bool() {
            self.recreate_claim(&name);
        } else {
            self.cluster.server.put(with(self.cluster.server.claims[&name].clone(), [("/status", json!({}))]));
        }
    }

    fn wake(&mut self, wake: &Wake) {
        for (pod, stage) in &mut self.pods {
            if matches!(stage, Stage::Parked) && wake.helps(pod) {
                *stage = Stage::Waiting;
            }
        }
    }

    /// Delivers the oldest change. As in a relist, an update may be skipped in favour of a later change.
    fn deliver(&mut self) {
        let queue = &mut self.cluster.server.undelivered;
        let change = queue.remove(0);
        let superseded = |later: &DeviceChange| match (&change, later) {
            (DeviceChange::Claim(old), DeviceChange::Claim(new)) => old.meta.uid == new.meta.uid,
            (DeviceChange::Claim(old), DeviceChange::ClaimDeleted(gone)) => old.meta.uid == gone.uid,
            _ => false,
        };
        if !(queue.iter().any(superseded) && self.rng.bool()) {
            let wake = self.cluster.devices.apply(change);
            self.wake(&wake);
        }
    }

    fn fits(&self, pod: &Pod) -> bool {
        self.cluster.devices.prepare(pod).is_ok() && {
            let (prepared, findings) = self.cluster.search(pod);
            self.cluster.nodes.iter().any(|node| findings.fit(&prepared, node) == DeviceFit::Fits)
        }
    }

    fn advance(&mut self, index: usize) {
        let (pod, stage) = (self.pods[index].0.clone(), std::mem::replace(&mut self.pods[index].1, Stage::Waiting));
        self.pods[index].1 = match stage {
            Stage::Waiting if self.fits(&pod) => Stage::Searched(self.cluster.search(&pod).1),
            Stage::Waiting => {
                if self.cluster.devices.prepare(&pod).is_ok() {
                    let (prepared, findings) = self.cluster.search(&pod);
                    self.deallocations.extend(
                        self.cluster.devices.post_filter(&prepared, Some(&findings), &self.cluster.nodes).deallocation,
                    );
                }
                Stage::Parked
            }
            Stage::Searched(findings) => {
                self.check_reuse(&pod, &findings);
                let node = &self.cluster.nodes[self.rng.usize(..2)];
                let writes = self.cluster.devices.reserve(&pod, node, &findings);
                writes.iter().filter(|_| self.is_tainted).for_each(bookings::check_tolerated);
                writes.map_or(Stage::Waiting, Stage::Reserved)
            }
            Stage::Reserved(writes) if writes.begin() => Stage::Writing(writes),
            Stage::Reserved(_) => Stage::Waiting,
            Stage::Writing(writes) => self.write(writes),
            Stage::Bound if self.rng.u8(..4) == 0 => Stage::Waiting,
            stage => stage,
        };
    }

    fn write(&mut self, mut writes: Writes) -> Stage {
        let (server, observed) = (&mut self.cluster.server, writes.observe());
        for write in writes.claims.iter_mut().filter(|write| write.new.is_some()) {
            if write.claim.meta.uid.is_empty() {
                *write = server.create(write);
            }
            if observed.borrow().has_shown(&write.claim.meta) == Ok(false) {
                return Stage::Writing(writes);
            }
        }
        let is_unseen = writes.creates_a_claim() && observed.borrow().ended.is_some();
        let mut steps = writes.claims.iter().map(|write| server.advance(&writes.pod, write).ok());
        let step = if is_unseen { Some(None) } else { steps.find(|step| *step != Some(false)) };
        // Sometimes the server refuses the next write.
        if step == Some(Some(true)) && self.rng.u8(..8) > 0 {
            return Stage::Writing(writes);
        }
        for write in writes.claims.iter().filter(|_| step.is_some()) {
            let name = &write.claim.meta.name;
            let undo = server.get(name).and_then(|current| ClaimWrite::undo_patch(&writes.pod, &current));
            assert!(undo.is_none_or(|undo| server.patch(name, &undo)));
        }
        let wake = self.cluster.devices.written(server.receipt(&writes));
        self.wake(&wake);
        self.bindings += usize::from(step.is_none());
        if step.is_none() { Stage::Bound } else { Stage::Waiting }
    }

    /// What `is_current` vouches for is what a new search finds.
    fn check_reuse(&self, pod: &Pod, findings: &Findings) {
        if !self.cluster.devices.prepare(pod).is_ok_and(|prepared| findings.serves(&prepared.unwrap())) {
            return;
        }
        let (_, fresh) = self.cluster.search(pod);
        for node in self.cluster.nodes.iter().filter(|node| self.cluster.devices.is_current(findings, node)) {
            let [old, new] = [findings, &fresh].map(|findings| findings.on(node).unwrap().picks.as_ref().ok());
            assert_eq!(old, new);
        }
    }

    fn check(&self) {
        bookings::check(&self.cluster.server);
        for (pod, _) in self.pods.iter().filter(|(_, stage)| matches!(stage, Stage::Parked)) {
            assert!(!self.fits(pod), "{} is parked and fits", pod.meta);
        }
    }

    fn step(&mut self) {
        let pod = self.rng.usize(..self.pods.len());
        match self.rng.u8(..40) {
            0 => self.edit_slice(),
            1 | 2 => self.edit_claim(),
            3 => {
                let wake = self.cluster.devices.release(&self.pods[pod].0.meta.uid);
                self.wake(&wake);
            }
            4 | 5 if let Some(deallocation) = self.deallocations.pop() => {
                let (server, name) = (&mut self.cluster.server, &deallocation.claim.meta.name);
                if deallocation.is_leftover {
                    server.delete(name)
                } else {
                    _ = server.patch(name, &deallocation.patch())
                }
            }
            14 if self.rng.u8(..4) == 0 => self.restart(),
            15 if self.rng.bool() => self.set_rule(!self.is_tainted),
            6..14 if !self.cluster.server.undelivered.is_empty() => self.deliver(),
            _ => self.advance(pod),
        }
    }

    /// Ends every write and deletes every object.
    fn dismantle(&mut self) {
        for index in 0..self.pods.len() {
            while matches!(self.pods[index].1, Stage::Reserved(_) | Stage::Writing(_)) {
                self.advance(index);
                self.cluster.deliver();
            }
        }
        self.cluster.server.claims.clone().keys().for_each(|name| self.cluster.server.delete(name));
        let rest = self.slices.values().map(|slice| DeviceChange::SliceDeleted(decode(slice)));
        self.cluster
            .server
            .undelivered
            .extend(rest.chain([DeviceChange::ClassDeleted(decode(&class("gpu", json!({}))))]));
        self.cluster.deliver();
    }
}

#[test]
fn nothing_is_overbooked_no_wake_is_missed_and_nothing_leaks() {
    let mut bindings = 0;
    for seed in 0..50 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..400 {
            world.step();
            world.check();
        }
        world.dismantle();
        assert!(world.cluster.devices.is_empty(), "{:#?}", world.cluster.devices);
        bindings += world.bindings;
    }
    assert!(bindings > 200, "only {bindings} pods were bound");
}
