//! A migration's conditions, in the shape that each API version takes.

use serde_json::{Value, json};

use crate::plan::Failure;

const RUNNING: (&str, &str) = ("Running", "StorageVersionMigrationInProgress");
const SUCCEEDED: (&str, &str) = ("Succeeded", "StorageVersionMigrationSucceeded");
const FAILED: (&str, &str) = ("Failed", "StorageVersionMigrationFailed");

#[derive(Clone, Debug, PartialEq)]
pub(super) enum State {
    Running(String),
    Succeeded(String),
    Failed(Failure),
}

/// Whether a migration succeeded, and the message, once it has finished.
pub(super) fn result(conditions: &[Value]) -> Option<(bool, &str)> {
    let is_final = |condition: &Value| condition["type"] == SUCCEEDED.0 || condition["type"] == FAILED.0;
    let last_word = conditions.iter().find(|condition| is_final(condition) && condition["status"] == "True")?;
    Some((last_word["type"] == SUCCEEDED.0, last_word["message"].as_str().unwrap_or_default()))
}

/// `conditions` brought to `state`. Other parties' conditions stay.
pub(super) fn updated(conditions: &[Value], state: &State, version: &str, now: &str) -> Vec<Value> {
    let time_field = if version == "v1alpha1" { "lastUpdateTime" } else { "lastTransitionTime" };
    let mut conditions = conditions.to_vec();
    let mut set = |(kind, reason): (&str, &str), status: &str, message: &str| {
        let old = conditions.iter().position(|condition| condition["type"] == kind);
        let unchanged = old.map(|index| &conditions[index]).filter(|old| old["status"] == status);
        let since = unchanged.and_then(|old| old[time_field].as_str()).unwrap_or(now);
        let new = json!({"type": kind, "status": status, "reason": reason, "message": message, time_field: since});
        match old {
            Some(index) => conditions[index] = new,
            None => conditions.push(new),
        }
    };
    match state {
        State::Running(message) => set(RUNNING, "True", message),
        State::Succeeded(message) => {
            set(RUNNING, "False", "");
            set(SUCCEEDED, "True", message);
        }
        State::Failed(failure) => {
            set(RUNNING, "False", "");
            set(FAILED, "True", &failure.to_string());
        }
    }
    conditions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_gets_its_own_time_field() {
        for (version, field) in [("v1beta1", "lastTransitionTime"), ("v1alpha1", "lastUpdateTime")] {
            let first = updated(&[], &State::Running("a".into()), version, "noon");
            let second = updated(&first, &State::Running("b".into()), version, "dusk");
            let reason = "StorageVersionMigrationInProgress";
            let wanted = json!({"type": "Running", "status": "True", "reason": reason, "message": "b", field: "noon"});
            assert_eq!(second, [wanted]);
            assert_eq!(result(&second), None);
        }
    }

    #[test]
    fn the_end_turns_running_off_and_keeps_other_conditions() {
        let foreign = json!({"type": "Audited", "status": "True"});
        let running = updated(std::slice::from_ref(&foreign), &State::Running(String::new()), "v1", "noon");
        let missing = State::Failed(Failure::Missing { nearest: Vec::new() });
        for (state, kind, message) in [
            (State::Succeeded("3 rewritten".into()), "Succeeded", "3 rewritten"),
            (missing, "Failed", "resource does not exist in discovery"),
        ] {
            let ended = updated(&running, &state, "v1", "dusk");
            assert_eq!(ended[0], foreign);
            assert_eq!([&ended[1]["status"], &ended[1]["lastTransitionTime"]], ["False", "dusk"]);
            assert_eq!([&ended[2]["type"], &ended[2]["message"]], [kind, message]);
            assert_eq!(result(&ended), Some((kind == "Succeeded", message)));
        }
    }
}
