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
    held: bool,
}

#[derive(Debug)]
struct Wanted {
    name: String,
    test: Option<usize>,
    /// `None` asks for all.
    count: Option<usize>,
    admin: bool,
    /// The claim's one constraint, on `group`, applies.
    matched: bool,
}

#[derive(Debug)]
struct Case {
    devices: Vec<Device>,
    /// Each request's claim and alternatives.
    requests: Vec<(usize, Vec<Wanted>)>,
}

struct SelectorError;

/// A claim, what it wanted and a device.
type Picked<'a> = Vec<(usize, &'a Wanted, usize)>;
type Solution<'a> = Result<Option<Picked<'a>>, SelectorError>;

impl Case {
    fn random(rng: &mut Rng) -> Self {
        let device = |rng: &mut Rng| Device {
            n: (rng.u8(..25) > 0).then(|| rng.i64(0..3)),
            group: (rng.u8(..10) > 0).then(|| rng.i64(0..2)),
            held: rng.u8(..7) == 0,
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
                matched: rng.bool(),
            };
            requests.push((claim, names.into_iter().map(wanted).collect()));
            claim += usize::from(rng.u8(..3) == 0);
        }
        Self { devices, requests }
    }

    fn selects(&self, wanted: &Wanted, device: usize) -> Result<bool, SelectorError> {
        wanted.test.map_or(Ok(true), |test| self.devices[device].n.map(TESTS[test].1).ok_or(SelectorError))
    }

    fn is_available(&self, picked: &Picked, claim: usize, wanted: &Wanted, device: usize) -> bool {
        let mut users = picked.iter().filter(|pick| pick.2 == device).map(|pick| pick.0);
        if wanted.admin { users.all(|user| user != claim) } else { users.count() == 0 && !self.devices[device].held }
    }

    fn agrees(&self, picked: &Picked, claim: usize) -> bool {
        let matched = picked.iter().filter(|pick| pick.0 == claim && pick.1.matched);
        let groups: Vec<_> = matched.map(|pick| self.devices[pick.2].group).collect();
        groups.iter().all(|group| group.is_some() && *group == groups[0])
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
            }))
        };
        let own = || self.requests.iter().filter(|(claim, _)| *claim == index).map(|(_, alternatives)| alternatives);
        let request = |alternatives: &Vec<Wanted>| match alternatives[0].name.split_once('/') {
            Some((name, _)) => {
                json!({"name": name, "firstAvailable": alternatives.iter().map(body).collect::<Vec<_>>()})
            }
            None => json!({"name": alternatives[0].name, "exactly": body(&alternatives[0])}),
        };
        let matched: Vec<_> = own().flatten().filter(|wanted| wanted.matched).map(|wanted| &wanted.name).collect();
        let constraints =
            (!matched.is_empty()).then(|| json!([{"requests": matched, "matchAttribute": "gpu.test/group"}]));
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
            devices.push(json!({"name": format!("d{index}"), "attributes": attributes}));
            held.extend(device.held.then(|| json!({"driver": "gpu.test", "pool": "a", "device": format!("d{index}")})));
        }
        let holder = with(claim_of_one("holder"), [("/status/allocation", json!({"devices": {"results": held}}))]);
        let claims = (0..4).map(|index| self.claim_object(index)).chain([holder]);
        let outcome = Cluster::new([slice("a", devices)], claims).outcome(&pod("p", &["c0", "c1", "c2", "c3"]), 0);
        outcome.split(':').next().unwrap().to_owned()
    }
}

#[test]
fn the_allocator_agrees_with_brute_force() {
    // Keeps the expressions compiled from one case to the next.
    let _compiled =
        TESTS.map(|(test, _)| decode::<crate::DeviceClass>(&class("c", json!({"selectors": selecting(test)}))));
    let mut outcomes = [0; 3];
    for seed in 0..1500 {
        let case = Case::random(&mut Rng::with_seed(seed));
        let expected = case.expected();
        assert_eq!(case.actual(), expected, "seed {seed}: {case:#?}");
        outcomes[["error", "cannot"].iter().position(|start| expected.starts_with(start)).unwrap_or(2)] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 30), "errors, rejections, allocations: {outcomes:?}");
}
