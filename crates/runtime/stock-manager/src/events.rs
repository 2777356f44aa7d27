//! The events that a stock controller records from a given moment on. Those of a former one prove nothing, so none is
//! listed or kept.

use std::time::{Duration, Instant};

use client::{Call, Change, Client, ErrorKind, Path};
use jiff::Timestamp;
use model::{Format, Meta, Record};

use crate::corroboration::{OwnActions, is_corroborated};
use crate::field_managers::StockFields;
use crate::{ManagerPods, StockController, lease};

const LIST_TIMEOUT: Duration = Duration::from_secs(10);
const WATCH_TIME: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(1);
const RETRY_IF_FORBIDDEN: Duration = Duration::from_secs(60);

pub struct StockEvents {
    client: Client,
    source: &'static str,
    /// The version up to which events have been seen, or do not count.
    version: Option<String>,
    /// Since when the watch has not failed, so that no event was missed or late.
    unbroken_since: Timestamp,
    has_warned: bool,
}

impl StockEvents {
    /// Counts the events that are recorded after this returns. If they cannot be read, it counts from when they can.
    pub async fn from_now(client: &Client, controller: &StockController) -> Self {
        let source = controller.event_source;
        let mut events =
            Self { client: client.clone(), source, version: None, unbroken_since: Timestamp::now(), has_warned: false };
        events.version = events.current_version().await.ok();
        events
    }

    /// Waits for an event in the controller's name, at a time when the manager's pods and Lease show that it may run
    /// the controller. Whoever may create events in any namespace can forge one.
    pub async fn until_corroborated(mut self, pods: &ManagerPods, own: &OwnActions) -> Meta {
        let mut ignored_at = None::<Instant>;
        loop {
            let event = self.next().await;
            // The answer does not depend on the event, so a flood of them shares one.
            if ignored_at.is_some_and(|at| at.elapsed() < RETRY) {
                continue;
            }
            loop {
                match self.corroborate(pods, own).await {
                    Ok(true) => return event,
                    Ok(false) => break,
                    Err(error) => {
                        tracing::warn!(%event, %error, "Cannot check whether the event is a stock controller's")
                    }
                }
                tokio::time::sleep(RETRY).await;
            }
            if ignored_at.replace(Instant::now()).is_none() {
                tracing::warn!(%event, "Ignoring events in the name of a stock controller that nothing else shows to run");
            }
        }
    }

    async fn corroborate(&self, pods: &ManagerPods, own: &OwnActions) -> client::Result<bool> {
        let (pods, lease, now) = (pods.say().await?, lease::read(&self.client).await?, Timestamp::now());
        let leads_since = lease.and_then(|spec| lease::holder(spec, now)).map(|(_, since)| since);
        Ok(is_corroborated(pods, leads_since, own.unanswered(self.unbroken_since, now)))
    }

    async fn next(&mut self) -> Meta {
        loop {
            let outcome = self.watch().await;
            if outcome.is_err() {
                self.unbroken_since = Timestamp::now();
            }
            let pause = match outcome {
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
    async fn current_version(&self) -> client::Result<String> {
        let mut page = self.request().query("limit", 1).timeout(LIST_TIMEOUT).items(Format::Metadata).await?;
        while page.next().await?.is_some() {}
        Ok(page.list_meta().resource_version.clone())
    }

    async fn watch(&mut self) -> client::Result<Option<Meta>> {
        let version = match self.version.clone() {
            Some(version) => version,
            None => self.current_version().await?,
        };
        let request = self.request().query("fieldSelector", format_args!("source={}", self.source));
        let request = request.query("resourceVersion", self.version.insert(version)).query("allowWatchBookmarks", true);
        let request = request.query("timeoutSeconds", WATCH_TIME.as_secs()).timeout(WATCH_TIME + LIST_TIMEOUT);
        let mut watch = request.watch(Format::Metadata).await?;
        while let Some((change, object)) = watch.next().await? {
            let Ok(event) = StockFields::decode(watch.encoding(), &object) else { continue };
            self.version = Some(event.resource_version.to_string());
            // An old event keeps its field manager when a storage migration rewrites it.
            if change == Change::Added && !event.record.sets.is_empty() {
                return Ok(Some(event.record.meta));
            }
        }
        Ok(None)
    }
}
