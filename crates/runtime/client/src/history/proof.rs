//! Asks the server whether its history still has one change. That takes only the right to list the object.

use std::time::Duration;

use model::{Format, Header};

use super::{SeenChange, Unproven};
use crate::{Client, ErrorKind, Result};

const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) enum Proof {
    Kept,
    /// With the evidence.
    Lost(String),
}

pub(super) async fn ask(client: &Client, unproven: &Unproven) -> Result<Proof> {
    let Unproven { collection, position, change: SeenChange { object, version, is_deletion } } = unproven;
    let shows_change = |found: &Header| found.uid == object.uid && found.resource_version == object.resource_version;

    let (now, found) = read(client, unproven, None).await?;
    if let Some(now) = now.filter(|now| now < position) {
        return Ok(Proof::Lost(format!("it is at version {now}, and a watch of {collection} had reached {position}")));
    }
    if found.as_ref().is_some_and(shows_change) {
        return Ok(Proof::Kept);
    }
    // The object may have changed again, or versions may have been used again for other changes.
    let was_made = async {
        Ok(match read(client, unproven, Some(*version)).await?.1 {
            Some(found) => shows_change(&found),
            None if *is_deletion => {
                let before = read(client, unproven, Some(version.saturating_sub(1))).await?.1;
                before.is_some_and(|before| before.uid == object.uid)
            }
            None => false,
        })
    };
    let change = format!("the change to {object} in {collection} at version {version}");
    match was_made.await as Result<bool> {
        Ok(true) => Ok(Proof::Kept),
        Ok(false) => Ok(Proof::Lost(format!("it does not have {change}"))),
        // A restore may mark everything before it as compacted.
        Err(error) if error.kind() == ErrorKind::Expired => Ok(Proof::Lost(format!("it can no longer show {change}"))),
        Err(error) => Err(error),
    }
}

/// The server's version and the object, now or at `version`.
async fn read(client: &Client, unproven: &Unproven, version: Option<u64>) -> Result<(Option<u64>, Option<Header>)> {
    let Header { namespace, name, .. } = &unproven.change.object;
    let mut call = client.get(&unproven.collection.clone().namespace(namespace)).select_name(name);
    if let Some(version) = version {
        call = call.query("resourceVersion", version).query("resourceVersionMatch", "Exact");
    }
    let (mut items, mut found) = (call.timeout(TIMEOUT).without_retries().items(Format::Metadata).await?, None);
    while let Some(object) = items.next().await? {
        let object = Header::decode(items.encoding(), &object);
        let object = object.map_err(|error| items.target.error(ErrorKind::Undecodable, error))?;
        found = found.or(Some(object).filter(|object| object.name == *name));
    }
    Ok((items.list_meta().resource_version.parse().ok(), found))
}
