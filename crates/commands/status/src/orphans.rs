//! The garbage collector's record of owners whose dependents it has yet to orphan.

use std::collections::BTreeMap;

use client::Client;
use explain::count;
use garbage_collector::{ORPHAN_RECORD, recorded_orphans};
use model::Uid;

use crate::{
    KUBE_SYSTEM,
    findings::Findings,
    read::{Seen, config_map},
};

/// The owners, by the resource or group that may hold their dependents.
pub(crate) type Record = BTreeMap<String, Vec<Uid>>;

pub(crate) async fn read(client: &Client) -> Seen<Record> {
    Ok(recorded_orphans(&config_map(client, ORPHAN_RECORD).await?))
}

pub(crate) fn judge(record: &Record, findings: &mut Findings) {
    for (scope, owners) in record {
        let message = "Orphan deletions are unfinished in these APIs. A stock garbage collector would delete the \
                       objects that are to be kept.";
        let next = format!(
            "Repair each API while sternpost's collector runs, and go back only afterwards. If one is gone for good, \
             remove its key from the ConfigMap {KUBE_SYSTEM}/{ORPHAN_RECORD}."
        );
        findings.problem("orphans", message, &next).about([format!("{scope}: {}", count(owners.len(), "owner"))]);
    }
}
