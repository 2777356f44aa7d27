//! The allocator decides as a plain search over every ordering of devices does.

use fastrand::Rng;
use serde_json::{Value, json};

use super::fixtures::*;

/// A test on the attribute `n`, and its meaning. It is an error if the device lacks `n`.
type Test = (&'static str, fn(i64) -> bool);

const TESTS: [Test; 4] = [("n > 0", |n| n > 0), ("n != 1", |n| n != 1), ("n < 2", |n| n < 2), ("n == 2", |n| n == 2)];

#[derive(Debug)]
struct Device {
    n: Option<i64>,
    group: Option<i64>,
    /// A shareable device is held by a share of 1.
    held: bool,
    tainted: bool,
    /// What it takes of the pool's one counter.
    memory: i64,
    /// Of a shareable device. A request consumes 1 of it by default.
    capacity: Option<i64>,
}

#[derive(Debug)]
struct Wanted {
    name: String,
    test: Option<usize>,
    /// `None` asks for all.
    count: Option<usize>,
    admin: bool,
    /// The claim's one constraint, on `group`, applies.
    constrained: bool,
    tolerant: bool,
    share: Option<i64>,
}

#[derive(Debug)]
struct Case {
    devices: Vec<Device>,
    memory: i64,
    /// The constraints ask for distinct values, not for equal ones.
    distinct: bool,
    /// Each request's claim and alternatives.
    requests: Vec<(usize, Vec<Wanted>)>,
}

struct SelectorError;

/// A claim, what it wanted and a device.
type Picked<'a> = Vec<(usize, &'a Wanted, usize)>;
type Solution<'a> = Result<Option<Picked<'a>>, SelectorError>;

impl Case {
    fn random(rng: &mut Rng) -> Self {
        // The rules of later releases apply to every other case.
        let is_plain = rng.bool();
        let one_in = |rng: &mut Rng, n| !is_plain && rng.u8(..n) == 0;
        let device = |rng: &mut Rng| Device {
            n: (rng.u8(..25) > 0).then(|| rng.i64(0..3)),
            group: (rng.u8(..10) > 0).then(|| rng.i64(0..2)),
            held: rng.u8(..7) == 0,
            tainted: one_in(rng, 6),
            memory: if one_in(rng, 2) { rng.i64(1..4) } else { 0 },
            capacity: one_in(rng, 3).then(|| rng.i64(1..5)),
        };
        let devices = (0..rng.usize(2..8)).map(|_| device(rng)).collect();
        let (mut requests, mut claim) = (Vec::new(), 0);
        for request in 0..rng.usize(1..5) {
            let names = if rng.bool() {
                vec![format!("r{request}")]
            } else {
                ["x", "y"].map(|sub| format!("r{request}/{sub}")).into()
            };
            let admin = names.len() == 1 && rng.u8(..4) == 0;
            let wanted = |name| Wanted {
                name,
                test: rng.bool().then(|| rng.usize(..TESTS.len())),
                count: (rng.u8(..7) > 0).then(|| rng.usize(1..3)),
                admin,
                constrained: rng.bool(),
                tolerant: one_in(rng, 2),
                share: one_in(rng, 6).then(|| rng.i64(1..3)),
            };
            requests.push((claim, names.into_iter().map(wanted).collect()));
            claim += usize::from(rng.u8(..3) == 0);
        }
        Self { devices, memory: rng.i64(2..8), distinct: one_in(rng, 2), requests }
    }

    fn selects(&self, wanted: &Wanted, device: usize) -> Result<bool, SelectorError> {
        let Device { n, held, capacity, .. } = self.devices[device];
        let has_room =
            capacity.map_or(wanted.share.is_none(), |all| wanted.share.unwrap_or(1) + i64::from(held) <= all);
        Ok(wanted.test.map_or(Ok(true), |test| n.map(TESTS[test].1).ok_or(SelectorError))? && has_room)
    }

    fn is_available(&self, picked: &Picked, claim: usize, wanted: &Wanted, device: usize) -> bool {
        if self.devices[device].capacity.is_some() {
            return !picked.iter().any(|pick| pick.2 == device && pick.1.name == wanted.name);
        }
        let mut users = picked.iter().filter(|pick| pick.2 == device).map(|pick| pick.0);
        if wanted.admin { users.all(|user| user != claim) } else { users.count() == 0 && !self.devices[device].held }
    }

    /// Whether the picks together keep to the claim's constraint, the taints, the capacities and the counter.
    fn agrees(&self, picked: &Picked, claim: usize) -> bool {
        let constrained = picked.iter().filter(|pick| pick.0 == claim && pick.1.constrained);
        let groups: Vec<_> = constrained.map(|pick| self.devices[pick.2].group).collect();
        let is_related = |(index, group): (usize, &Option<i64>)| {
            group.is_some() && if self.distinct { !groups[..index].contains(group) } else { *group == groups[0] }
        };
        let (mut held, mut added) = (0, 0);
        for (index, device) in self.devices.iter().enumerate() {
            let users: Vec<_> = picked.iter().filter(|pick| pick.2 == index).map(|pick| pick.1).collect();
            let consumed = i64::from(device.held) + users.iter().map(|user| user.share.unwrap_or(1)).sum::<i64>();
            if device.capacity.is_some_and(|all| consumed > all)
                || users.iter().any(|it| device.tainted && !it.tolerant)
            {
                return false;
            }
            held += if device.held { device.memory } else { 0 };
            added += if !device.held && !users.is_empty() { device.memory } else { 0 };
        }
        groups.iter().enumerate().all(is_related) && (added == 0 || held + added <= self.memory)
    }

    fn solve<'a>(&'a self, request: usize, picked: Picked<'a>) -> Solution<'a> {
        let Some((_, alternatives)) = self.requests.get(request) else { return Ok(Some(picked)) };
        for wanted in alternatives {
            let solution = match wanted.count {
                Some(count) => self.take(request, wanted, count, picked.clone())?,
                None => self.take_all(request, wanted, picked.clone())?,
            };
            if solution.is_some() {
                return Ok(solution);
            }
        }
        Ok(None)
    }

    fn take<'a>(&'a self, request: usize, wanted: &'a Wanted, count: usize, picked: Picked<'a>) -> Solution<'a> {
        if count == 0 {
            return self.solve(request + 1, picked);
        }
        let claim = self.requests[request].0;
        for device in 0..self.devices.len() {
            let more = [&picked[..], &[(claim, wanted, device)]].concat();
            if self.is_available(&picked, claim, wanted, device)
                && self.selects(wanted, device)?
                && self.agrees(&more, claim)
                && let Some(solution) = self.take(request, wanted, count - 1, more)?
            {
                return Ok(Some(solution));
            }
        }
        Ok(None)
    }

    fn take_all<'a>(&'a self, request: usize, wanted: &'a Wanted, mut picked: Picked<'a>) -> Solution<'a> {
        let (claim, before) = (self.requests[request].0, picked.len());
        let mut available = true;
        for device in 0..self.devices.len() {
            if self.selects(wanted, device)? {
                available &= self.is_available(&picked, claim, wanted, device);
                picked.push((claim, wanted, device));
            }
        }
        if available && picked.len() > before && self.agrees(&picked, claim) {
            self.solve(request + 1, picked)
        } else {
            Ok(None)
        }
    }

    fn expected(&self) -> String {
        match self.solve(0, Vec::new()) {
            Err(SelectorError) => "error".into(),
            Ok(None) => "cannot allocate all claims".into(),
            Ok(Some(picked)) => picked
                .iter()
                .map(|(_, wanted, device)| format!("{}=d{device}", wanted.name))
                .collect::<Vec<_>>()
                .join(" "),
        }
    }

    fn claim_object(&self, index: usize) -> Value {
        let body = |wanted: &Wanted| {
            wanting(json!({
                "name": wanted.name.split_once('/').map(|(_, sub)| sub),
                "selectors": wanted.test.map(|test| selecting(TESTS[test].0)),
                "allocationMode": wanted.count.is_none().then_some("All"),
                "count": wanted.count,
                "adminAccess": wanted.admin,
                "tolerations": wanted.tolerant.then(|| json!([{"operator": "Exists"}])),
                "capacity": wanted.share.map(|share| json!({"requests": {"lanes": share.to_string()}})),
            }))
        };
        let own = || self.requests.iter().filter(|(claim, _)| *claim == index).map(|(_, alternatives)| alternatives);
        let request = |alternatives: &Vec<Wanted>| match alternatives[0].name.split_once('/') {
            Some((name, _)) => {
                json!({"name": name, "firstAvailable": alternatives.iter().map(body).collect::<Vec<_>>()})
            }
            None => json!({"name": alternatives[0].name, "exactly": body(&alternatives[0])}),
        };
        let relation = if self.distinct { "distinctAttribute" } else { "matchAttribute" };
        let matched: Vec<_> = own().flatten().filter(|wanted| wanted.constrained).map(|wanted| &wanted.name).collect();
        let constraints = (!matched.is_empty()).then(|| json!([{"requests": matched, relation: "gpu.test/group"}]));
        with(
            claim(&format!("c{index}"), own().map(request).collect()),
            [("/spec/devices/constraints", json!(constraints))],
        )
    }

    fn actual(&self) -> String {
        let (mut devices, mut held) = (Vec::new(), Vec::new());
        for (index, device) in self.devices.iter().enumerate() {
            let values = [("n", device.n), ("group", device.group)].into_iter();
            let attributes: Value = values.filter_map(|(name, value)| Some((name, json!({"int": value?})))).collect();
            let lanes = |all: i64| json!({"lanes": {"value": all.to_string(), "requestPolicy": {"default": "1"}}});
            devices.push(json!({
                "name": format!("d{index}"),
                "attributes": attributes,
                "taints": device.tainted.then(|| json!([{"key": "hot", "effect": "NoExecute"}])),
                "consumesCounters": (device.memory > 0).then(|| card("counterSet", device.memory)),
                "allowMultipleAllocations": device.capacity.is_some(),
                "capacity": device.capacity.map(lanes),
            }));
            held.extend(device.held.then(|| {
                json!({
                    "driver": "gpu.test",
                    "pool": "a",
                    "device": format!("d{index}"),
                    "shareID": device.capacity.map(|_| "share"),
                    "consumedCapacity": {"lanes": "1"},
                })
            }));
        }
        let holder = with(claim_of_one("holder"), [("/status/allocation", json!({"devices": {"results": held}}))]);
        let claims = (0..4).map(|index| self.claim_object(index)).chain([holder]);
        let outcome =
            Cluster::newest([with(slice("a", devices), [("/spec/sharedCounters", card("name", self.memory))])], claims)
                .outcome(&pod("p", &["c0", "c1", "c2", "c3"]), 0);
        outcome.split(':').next().unwrap().to_owned()
    }
}

#[test]
fn the_allocator_agrees_with_brute_force() {
    // Keeps the expressions compiled from one case to the next.
    let _compiled =
        TESTS.map(|(test, _)| decode::<crate::DeviceClass>(&class("c", json!({"selectors": selecting(test)}))));
    let mut outcomes = [0; 3];
    for seed in 0..2000 {
        let case = Case::random(&mut Rng::with_seed(seed));
        let expected = case.expected();
        assert_eq!(case.actual(), expected, "seed {seed}: {case:#?}");
        outcomes[["error", "cannot"].iter().position(|start| expected.starts_with(start)).unwrap_or(2)] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 30), "errors, rejections, allocations: {outcomes:?}");
}
