//! A pool with partitions and a shareable device, and what the server's claims may hold of any pool.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::Writes;
use crate::tests::fixtures::*;

pub(super) const POOL: &str = "partitioned";
const MEMORY: i64 = 4;
const LANES: i64 = 3;
/// With the memory that each takes.
const PARTITIONS: [(&str, i64); 4] = [("whole", 4), ("left", 2), ("right", 2), ("nic", 1)];

pub(super) fn partitioned_slice() -> Value {
    let mut devices =
        PARTITIONS.map(|(name, memory)| json!({"name": name, "consumesCounters": card("counterSet", memory)}));
    devices[3]["allowMultipleAllocations"] = true.into();
    devices[3]["capacity"] = json!({"lanes": {"value": LANES.to_string()}});
    devices.rotate_right(1);
    let edits = [
        ("/spec/nodeName", Value::Null),
        ("/spec/allNodes", json!(true)),
        ("/spec/sharedCounters", card("name", MEMORY)),
    ];
    with(slice(POOL, devices.into()), edits)
}

pub(super) fn check(server: &Server) {
    let (mut in_use, mut lanes) = (HashSet::new(), 0);
    for result in server.claims.values().flat_map(|claim| results_of(&claim["status"]["allocation"])) {
        let [pool, device] = ["pool", "device"].map(|field| result[field].as_str().unwrap());
        assert!(in_use.insert((pool, device)) || device == "nic", "{result} is in two claims");
        if device == "nic" {
            lanes += result["consumedCapacity"]["lanes"].as_str().unwrap().parse::<i64>().unwrap();
        }
    }
    let memory: i64 = PARTITIONS.iter().filter(|(name, _)| in_use.contains(&(POOL, name))).map(|(_, it)| it).sum();
    assert!(memory <= MEMORY && lanes <= LANES, "{memory} of memory and {lanes} lanes go to {in_use:?}");
}

pub(super) fn check_tolerated(writes: &Writes) {
    for result in writes.claims.iter().flat_map(|write| &write.allocation).flat_map(results_of) {
        assert!(result["pool"] != POOL || result["tolerations"].is_array(), "{result} is tainted");
    }
}
