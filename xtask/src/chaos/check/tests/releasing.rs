use super::*;

#[test]
fn a_volume_is_released_only_after_its_claim() {
    let (claim, volume) = (objects::claim("data"), objects::volume("disk").spec(json!({"claimRef": {"uid": "data"}})));
    let (bound, released) = (|| history([claim.clone(), volume.clone()]), || json!({"status": {"phase": "Released"}}));
    bound().disown(&claim).remove(&claim).edit(&volume, released()).passes();
    bound().edit(&volume, released()).fails("while its claim exists");
}
