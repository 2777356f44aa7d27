//! The events that a stock controller records from a given moment on. Those of a former one prove nothing, so none is
//! listed or kept.

use std::time::Duration;

use client::{Call, Change, Client, ErrorKind, Path, Watch};
use model::{Format, Meta, Record};

use crate::StockController;
use crate::field_managers::StockFields;

const LIST_TIMEOUT: Duration = Duration::from_secs(10);
const WATCH_TIME: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(1);
const RETRY_IF_FORBIDDEN: Duration = Duration::from_secs(60);

pub struct StockEvents {
    client: Client,
    source: &'static str,
    /// The version up to which events have been seen, or do not count.
    version: Option<String>,
    watch: Option<Watch>,
    has_warned: bool,
}

impl StockEvents {
    /// Counts the events that are recorded after this returns. If they cannot be read, it counts from when they can.
    pub async fn from_now(client: &Client, controller: &StockController) -> Self {
        let source = controller.event_source;
        let mut events = Self { client: client.clone(), source, version: None, watch: None, has_warned: false };
        events.version = events.current_version().await.ok();
        events
    }

    /// Waits for an event in the controller's name. Whoever may create events in its namespace could have forged it.
    /// Cancel-safe.
    pub async fn next(&mut self) -> Meta {
        loop {
            let pause = match self.read().await {
                Ok(Some(event)) => return event,
                Ok(None) => RETRY,
                Err(error) if error.kind() == ErrorKind::Expired => {
                    self.version = self.current_version().await.ok();
                    RETRY
                }
                Err(error) if error.is_transient() => RETRY,
                Err(error) => {
                    if !std::mem::replace(&mut self.has_warned, true) {
                        let source = self.source;
                        tracing::warn!(source, %error, "Cannot watch events, so a stock controller may go unseen");
                    }
                    RETRY_IF_FORBIDDEN
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    fn request(&self) -> Call {
        self.client.get(&Path::new("", "v1", "events"))
    }

    /// Has no selector, which would make the server read every event.
    async fn current_version(&mut self) -> client::Result<String> {
        let mut page = self.request().query("limit", 1).timeout(LIST_TIMEOUT).items(Format::Metadata).await?;
        while page.next().await?.is_some() {}
        Ok(page.list_meta().resource_version.clone())
    }

    async fn open(&mut self) -> client::Result<Watch> {
        let version = match self.version.clone() {
            Some(version) => version,
            None => self.current_version().await?,
        };
        let request = self.request().query("fieldSelector", format_args!("source={}", self.source));
        let request = request.query("resourceVersion", self.version.insert(version)).query("allowWatchBookmarks", true);
        let request = request.query("timeoutSeconds", WATCH_TIME.as_secs()).timeout(WATCH_TIME + LIST_TIMEOUT);
        request.watch(Format::Metadata).await
    }

    /// `None` when the server ends the watch.
    async fn read(&mut self) -> client::Result<Option<Meta>> {
        let mut watch = match self.watch.take() {
            Some(watch) => watch,
            None => self.open().await?,
        };
        while let Some((change, object)) = watch.next().await? {
            let Ok(event) = StockFields::decode(watch.encoding(), &object) else { continue };
            self.version = Some(event.resource_version.to_string());
            // An old event keeps its field manager when a storage migration rewrites it.
            if change == Change::Added && !event.record.sets.is_empty() {
                self.watch = Some(watch);
                return Ok(Some(event.record.meta));
            }
        }
        Ok(None)
    }
}
