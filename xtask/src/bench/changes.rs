//! A watch that misses nothing. The server ends one that falls behind a burst, so this resumes where it stopped.

use anyhow::{Result, ensure};
use serde_json::Value;
use testbed::objects::text;
use testbed::{Api, Watch};

pub(super) struct Changes<'a> {
    api: &'a Api,
    collection: &'a str,
    selector: &'a str,
    version: String,
    watch: Watch,
}

impl<'a> Changes<'a> {
    /// `selector` is a field selector as it stands in a query, or empty.
    pub(super) async fn from_now(api: &'a Api, collection: &'a str, selector: &'a str) -> Result<Self> {
        let version = version_of(&api.get(&format!("{collection}?limit=1")).await);
        let watch = open(api, collection, selector, &version).await?;
        Ok(Self { api, collection, selector, version, watch })
    }

    pub(super) async fn next(&mut self) -> Result<Value> {
        loop {
            if let Some(event) = self.watch.next().await? {
                ensure!(event["type"] != "ERROR", "the watch of {} failed: {}", self.collection, event["object"]);
                self.version = version_of(&event["object"]);
                return Ok(event);
            }
            self.watch = open(self.api, self.collection, self.selector, &self.version).await?;
        }
    }
}

async fn open(api: &Api, collection: &str, selector: &str, version: &str) -> Result<Watch> {
    api.watch(&format!("{collection}?fieldSelector={selector}"), version).await
}

fn version_of(object: &Value) -> String {
    text(&object["metadata"]["resourceVersion"]).to_owned()
}

#[cfg(test)]
mod tests {
    use testbed::{ControlPlane, objects, paths};

    use super::*;

    #[tokio::test]
    async fn what_happens_while_a_watch_is_down_arrives_once() -> Result<()> {
        let plane = ControlPlane::builder().try_start().await?;
        let (api, maps) = (plane.api(), paths::config_maps("default"));
        let mut changes = Changes::from_now(api, &maps, "metadata.name!%3Dignored").await?;
        api.create(&maps, objects::config_map("before")).await;
        assert_eq!(objects::name(&changes.next().await?["object"]), "before");

        changes.watch = api.watch(&format!("{}?timeoutSeconds=1", paths::NODES), &changes.version).await?;
        for name in ["ignored", "after"] {
            api.create(&maps, objects::config_map(name)).await;
        }
        assert_eq!(objects::name(&changes.next().await?["object"]), "after");
        Ok(())
    }
}
