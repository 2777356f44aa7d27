use serde_json::json;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn candidate(identity: &str, lease_seconds: u32) -> Candidate {
    Candidate::new(identity, "lease", Timings::new(lease_seconds * SECOND, 10 * SECOND, 2 * SECOND).unwrap())
}

fn held(version: u32, renewed: &str) -> Option<Lease> {
    let lease = json!({
        "metadata": {"name": "lease", "resourceVersion": version.to_string(), "annotations": {"note": "kept"}},
        "spec": {
            "holderIdentity": "other", "leaseDurationSeconds": 40, "leaseTransitions": 3, "strategy": "kept",
            "acquireTime": "2001-01-01T00:00:00.000000Z", "renewTime": renewed,
        },
    });
    serde_json::from_value(lease).unwrap()
}

#[test]
fn expiry_counts_the_holders_duration_from_the_last_change_to_the_spec() {
    let mut us = candidate("us", 15);
    us.observe(held(1, "1999-01-01T00:00:00.000000Z"), 100 * SECOND);
    assert_eq!(us.wait(100 * SECOND), 40 * SECOND, "an old timestamp proves nothing");
    us.observe(held(2, "1999-01-01T00:00:00.000000Z"), 110 * SECOND);
    assert_eq!(us.wait(110 * SECOND), 30 * SECOND, "an annotation is no renewal");
    us.observe(held(3, "2999-01-01T00:00:00.000000Z"), 120 * SECOND);
    assert_eq!([159, 160].map(|now| us.wait(now * SECOND)), [SECOND, Duration::ZERO]);
}

#[test]
fn a_deleted_lease_is_waited_out() {
    let mut us = candidate("us", 15);
    us.observe(None, SECOND);
    assert_eq!(us.wait(SECOND), Duration::ZERO);
    us.observe(held(1, ""), SECOND);
    [10, 20].into_iter().for_each(|now| us.observe(None, now * SECOND));
    assert_eq!((us.wait(20 * SECOND), us.exists()), (30 * SECOND, false));
}

#[test]
fn claims_and_releases_change_only_what_client_go_changes() {
    let (mut us, at) = (candidate("us", 15), |second| Timestamp::from_second(second).unwrap());
    us.observe(held(7, ""), SECOND);
    us.observe(Some(us.claim(at(1), Duration::ZERO)), SECOND);
    let mut expected = json!({
        "metadata": {"name": "lease", "uid": "", "resourceVersion": "7", "annotations": {"note": "kept"}},
        "spec": {
            "holderIdentity": "us", "leaseDurationSeconds": 15, "leaseTransitions": 4, "strategy": "kept",
            "acquireTime": "1970-01-01T00:00:01.000000Z", "renewTime": "1970-01-01T00:00:02.000000Z",
        },
    });
    assert_eq!(json!(us.claim(at(2), Duration::ZERO)), expected);
    (expected["spec"]["holderIdentity"], expected["spec"]["leaseDurationSeconds"]) = (json!(""), json!(1));
    assert_eq!(json!(us.release(at(2), Duration::ZERO)), expected);
}

#[test]
fn a_successor_waits_out_slow_and_abandoned_writes() {
    let (mut us, mut successor, time) = (candidate("us", 15), candidate("successor", 15), Timestamp::UNIX_EPOCH);
    us.observe(Some(us.claim(time, 50 * SECOND)), SECOND);
    successor.observe(Some(us.lease().clone()), SECOND);
    assert_eq!(successor.wait(SECOND), 60 * SECOND);
    successor.observe(Some(us.release(time, 9 * SECOND / 2)), 2 * SECOND);
    assert_eq!(successor.wait(2 * SECOND), 5 * SECOND);
}

#[test]
fn a_controller_that_one_holder_left_out_stays_separate_even_if_the_lease_is_deleted() {
    let (mut partial, mut whole, time) = (candidate("partial", 15), candidate("whole", 15), Timestamp::UNIX_EPOCH);
    partial.separate.insert("ttl-controller".into());
    let mut written = partial.claim(time, Duration::ZERO);
    written.metadata.resource_version = "1".into();
    whole.observe(Some(written), SECOND);
    whole.observe(None, SECOND);
    let annotations = &json!(whole.claim(time, Duration::ZERO))["metadata"]["annotations"];
    assert_eq!(*annotations, json!({"sternpost/separate-controllers": "ttl-controller"}));
}

/// A request and its reply each take any time, and either may be lost.
enum Exchange {
    Sent { write: Option<Lease>, at: Duration },
    Answered { lease: Option<Lease>, claimed_at: Option<Duration> },
}

struct Replica {
    candidate: Candidate,
    /// Its clock minus the true time.
    offset: Duration,
    exchange: Option<Exchange>,
    /// The true time until which a write of its own may be alive.
    writes_end: Duration,
}

#[test]
fn no_two_replicas_ever_have_writes_alive_at_once() {
    let mut changes_of_leader = 0;
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut replicas = ["a", "b", "c"].map(|identity| Replica {
            candidate: candidate(identity, rng.u32(11..20)),
            offset: rng.u32(..1000) * SECOND,
            exchange: None,
            writes_end: Duration::ZERO,
        });
        let (mut stored, mut now) = (None::<Lease>, Duration::ZERO);
        for step in 1..1000 {
            now += Duration::from_millis(if rng.u8(..30) == 0 { rng.u64(..20_000) } else { rng.u64(..500) });
            let Replica { candidate, offset, exchange, writes_end } = &mut replicas[rng.usize(..3)];
            let (local, time) = (now + *offset, Timestamp::UNIX_EPOCH + now + *offset);
            *exchange = match exchange.take().filter(|_| rng.u8(..8) > 0) {
                None if candidate.is_holder() && rng.u8(..10) == 0 => {
                    *writes_end = now;
                    Some(Exchange::Sent { write: Some(candidate.release(time, Duration::ZERO)), at: local })
                }
                None => {
                    let claims = candidate.wait(local).is_zero() && rng.bool();
                    Some(Exchange::Sent { write: claims.then(|| candidate.claim(time, Duration::ZERO)), at: local })
                }
                Some(Exchange::Sent { write, at }) => {
                    let version = stored.as_ref().map_or("", |lease| &lease.metadata.resource_version).to_owned();
                    let mut claimed_at = None;
                    if let Some(mut lease) = write.filter(|lease| lease.metadata.resource_version == version) {
                        lease.metadata.resource_version = step.to_string();
                        claimed_at = (!lease.spec.holder_identity.is_empty()).then_some(at);
                        stored = Some(lease);
                    }
                    Some(Exchange::Answered { lease: stored.clone(), claimed_at })
                }
                Some(Exchange::Answered { lease, claimed_at }) => {
                    candidate.observe(lease, local);
                    if let Some(deadline) = claimed_at.map(|at| candidate.deadline(at)).filter(|end| *end > local) {
                        changes_of_leader += u32::from(*writes_end <= now);
                        *writes_end = deadline + candidate.timings.margin() - *offset;
                    }
                    None
                }
            };
            assert!(replicas.iter().filter(|replica| replica.writes_end > now).count() <= 1, "seed {seed}");
        }
    }
    assert!(changes_of_leader > 500, "{changes_of_leader}");
}
