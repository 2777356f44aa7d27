//! Lists, watches, and recovers from whatever ends either.
//!
//! | What happened | What follows |
//! |---|---|
//! | A streaming list fails | A paged list, at once |
//! | A watch that made progress ends or breaks | A watch from the last version, at once |
//! | The version has expired, or the resource is gone | A list; after a pause if that is not the first time |
//! | A continue token has expired | The same list, without pages |
//! | The server is away, and the last version is not that of a change | A list, since a restore may use it again |
//! | Discovery lacks an optional resource | Discovery again, until it appears |
//! | A server that is too old to grant a resource forbids it | A list now and then, until it is allowed |
//! | Anything else | The same again after a pause, or a list if the server keeps failing the watch |
//!
//! A server that may have been away puts its [history](History) in doubt.

use std::time::Duration;

use client::{Call, Change, Error, ErrorKind, History, Result, Version};
use model::{Header, Name};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    backoff::{Backoff, FIRST_PAUSE},
    cache::Restart,
    feed::Feed,
    query::Need,
};

pub(crate) const PAGE_SIZE: usize = 500;
const WATCH_SECONDS: std::ops::Range<u64> = 300..600;
/// The server sends a bookmark this long before a watch times out.
const BOOKMARK_LEAD: Duration = Duration::from_secs(2);
const BOOKMARK_WATCH_SECONDS: u64 = 3;
/// How long past its timeout a watch may stay open before we take it for dead.
const WATCH_GRACE: Duration = Duration::from_secs(30);
/// A server that ignores `sendInitialEvents` never ends the initial events.
const INITIAL_EVENTS_SILENCE: Duration = Duration::from_secs(15);
/// A watch that ends sooner than this, without an event, has failed.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
const FAILED_WATCHES_BEFORE_LIST: u32 = 2;
const UNSERVED_RECHECK: Duration = Duration::from_secs(15);
const UNGRANTED_RECHECK: Duration = Duration::from_secs(60);

pub(crate) async fn run(feed: &Feed, streaming_lists: bool) {
    let mut reflector =
        Reflector { feed, backoff: Backoff::default(), streaming_lists, just_expired: false, excused: false };
    loop {
        let restart = feed.cache().restart().take();
        if restart == Some(Restart::Relist) {
            feed.cache().require_list();
        }
        let interrupted = async {
            while feed.cache().restart().is_none() {
                feed.restart_wanted.notified().await;
            }
        };
        tokio::select! {
            biased;
            () = interrupted => {}
            () = reflector.step(restart == Some(Restart::ForBookmark)) => {}
        }
    }
}

struct Reflector<'a> {
    feed: &'a Feed,
    backoff: Backoff,
    streaming_lists: bool,
    /// The last watch found its version expired, and none has been healthy since.
    just_expired: bool,
    /// Some subscriber is doing without the resource, because the server is too old to grant it.
    excused: bool,
}

impl Reflector<'_> {
    /// One stream from start to end, and any pause that its end calls for.
    async fn step(&mut self, for_bookmark: bool) {
        let position = self.feed.cache().position().cloned();
        let seconds =
            if for_bookmark && position.is_some() { BOOKMARK_WATCH_SECONDS } else { fastrand::u64(WATCH_SECONDS) };
        let due_at = Instant::now() + Duration::from_secs(seconds) - BOOKMARK_LEAD;
        let opened = match position {
            Some(version) => {
                self.watch_request(seconds).query("resourceVersion", version).watch(self.feed.format).await.map(Some)
            }
            None => self.list(seconds).await,
        };
        if opened.as_ref().is_err_and(may_mean_a_restart) {
            self.feed.history.iter().for_each(History::doubt);
            let mut cache = self.feed.cache();
            if cache.progress().is_past_newest_change() {
                cache.require_list();
            }
        }
        let outcome = match opened {
            Ok(Some(stream)) => self.follow(stream, due_at).await,
            Ok(None) => Ok(()),
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            Box::pin(self.recover(error)).await;
        }
    }

    fn watch_request(&self, seconds: u64) -> Call {
        let request = self.feed.request().query("allowWatchBookmarks", true).query("timeoutSeconds", seconds);
        request.timeout(Duration::from_secs(seconds) + WATCH_GRACE).without_retries()
    }

    /// Replaces the records. A streaming list leaves its stream open, to be followed.
    async fn list(&mut self, seconds: u64) -> Result<Option<client::Watch>> {
        let mut refused = false;
        if self.streaming_lists {
            match Box::pin(self.streaming_list(seconds)).await {
                Ok(Some(stream)) => return Ok(Some(stream)),
                Ok(None) => refused = true,
                Err(error) if matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Unauthorized) => {
                    return Err(error);
                }
                Err(error) => {
                    tracing::debug!(resource = %self.feed.scope, "no streaming list: {error}");
                    refused = matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Server);
                }
            }
        }
        match Box::pin(self.list_in_pages(Some(PAGE_SIZE))).await {
            // Paging took longer than the server keeps its history, and might do so every time.
            Err(error) if error.kind() == ErrorKind::Expired => Box::pin(self.list_in_pages(None)).await?,
            outcome => outcome?,
        }
        self.streaming_lists &= !refused;
        Ok(None)
    }

    /// `None` if the initial events never ended.
    async fn streaming_list(&mut self, seconds: u64) -> Result<Option<client::Watch>> {
        self.feed.cache().begin_list();
        let request = self.watch_request(seconds);
        let request = request.query("sendInitialEvents", true).query("resourceVersionMatch", "NotOlderThan");
        let Ok(opened) = timeout(INITIAL_EVENTS_SILENCE, request.watch(self.feed.format)).await else {
            return Ok(None);
        };
        let mut stream = opened?;
        let encoding = stream.encoding();
        loop {
            match timeout(INITIAL_EVENTS_SILENCE, stream.next()).await.unwrap_or(Ok(None))? {
                Some((Change::Added, object)) => self.feed.cache().list_item(encoding, &object),
                Some((Change::Bookmark, object)) => {
                    if let Ok(Header { initial_events_end: true, resource_version, .. }) =
                        Header::decode(encoding, &object)
                    {
                        self.finish_list(resource_version);
                        return Ok(Some(stream));
                    }
                }
                Some((Change::Modified | Change::Deleted, _)) | None => return Ok(None),
            }
        }
    }

    async fn list_in_pages(&mut self, size: Option<usize>) -> Result<()> {
        self.feed.cache().begin_list();
        let mut next_page = String::new();
        loop {
            let mut request = self.feed.request().query("continue", &next_page);
            if let Some(size) = size {
                request = request.query("limit", size);
            }
            if next_page.is_empty() {
                // A later page is worth waiting for. If the first is refused, subscribers should hear of it.
                request = request.without_retries();
            }
            let mut items = request.items(self.feed.format).await?;
            while let Some(object) = items.next().await? {
                self.feed.cache().list_item(items.encoding(), &object);
            }
            let page = items.list_meta();
            if page.continue_token.is_empty() {
                self.finish_list(page.resource_version.as_str().into());
                return Ok(());
            }
            next_page.clone_from(&page.continue_token);
        }
    }

    fn finish_list(&mut self, version: Name) {
        if std::mem::take(&mut self.excused) {
            tracing::info!(resource = %self.feed.scope, "the resource is now readable, and is used");
        }
        let mut cache = self.feed.cache();
        cache.finish_list(version);
        tracing::debug!(resource = %self.feed.scope, objects = cache.count(), "listed");
        self.feed.probe_wanted.notify_one();
    }

    async fn follow(&mut self, mut stream: client::Watch, due_at: Instant) -> Result<()> {
        let (opened_at, encoding, mut progressed) = (Instant::now(), stream.encoding(), false);
        let end = loop {
            match stream.next().await {
                Ok(Some((change, object))) => self.feed.cache().watched(change, encoding, &object),
                end => break end.map(drop),
            }
            if !std::mem::replace(&mut progressed, true) {
                self.backoff.succeeded(&self.feed.scope);
            }
        };
        if end.is_err() || Instant::now() < due_at {
            self.feed.history.iter().for_each(History::doubt);
        }
        let healthy = progressed || opened_at.elapsed() >= SHORTEST_WATCH;
        self.just_expired &= !healthy;
        match end {
            Err(error) if error.kind() != ErrorKind::NoAnswer || !healthy => return Err(error),
            // The server ends a watch that falls behind, which is routine during a burst of our own writes.
            _ if healthy => {}
            _ => self.pause().await,
        }
        Ok(())
    }

    async fn recover(&mut self, error: Error) {
        use ErrorKind::*;
        let stuck =
            matches!(error.kind(), Server | Undecodable) && self.backoff.failures() >= FAILED_WATCHES_BEFORE_LIST;
        if stuck || matches!(error.kind(), Expired | UnknownPath | Invalid) {
            self.feed.cache().require_list();
        }
        if error.kind() == Expired && !std::mem::replace(&mut self.just_expired, true) {
            return tracing::debug!(resource = %self.feed.scope, "listing again: {error}");
        }
        // Authorization comes first, so an API that is not served may answer 403.
        if matches!(error.kind(), UnknownPath | Forbidden) && self.wait_while_unserved(&error).await {
            return;
        }
        if error.kind() == Forbidden && self.excuse_if_ungranted().await {
            let _ = timeout(UNGRANTED_RECHECK, self.feed.attempt_wanted.notified()).await;
            return;
        }
        // A refused connection costs the server nothing, and every controller is idle until it is back.
        if error.kind() == Unreachable {
            self.backoff.shorten();
        }
        self.backoff.log(&self.feed.scope, &error);
        self.feed.cache().subscribers().failed(&error);
        self.pause().await;
    }

    /// Returns whether the resource was optional and not served.
    async fn wait_while_unserved(&self, error: &Error) -> bool {
        let Feed { client, scope, .. } = self.feed;
        let mut waited = false;
        while self.feed.cache().subscribers().needs().contains(&Need::IfServed) {
            let covers = self.feed.cache().subscribers().asked();
            if !matches!(client.serves(&scope.group, &scope.version, &scope.plural).await, Ok(false)) {
                break;
            }
            if !std::mem::replace(&mut waited, true) {
                tracing::info!(resource = %scope, version = %scope.version, "not served; watching for it to appear");
            }
            self.feed.cache().require_list();
            self.feed.cache().subscribers().unserved(covers, error);
            let _ = timeout(UNSERVED_RECHECK, self.feed.attempt_wanted.notified()).await;
        }
        waited
    }

    /// Returns whether every subscriber can do without the resource on a server of this release.
    async fn excuse_if_ungranted(&mut self) -> bool {
        let Feed { client, scope, .. } = self.feed;
        let need = self.feed.cache().subscribers().needs().into_iter().find(|need| matches!(need, Need::Since { .. }));
        let Some(need @ Need::Since { release, otherwise }) = need else { return false };
        // Records that were once read would now go stale, which is a failure on any server.
        let is_blank = self.feed.cache().is_blank();
        let is_older = |version: Version| version.release().is_some_and(|server| server < release);
        if !is_blank || !client.version().await.is_ok_and(is_older) {
            return false;
        }
        if !std::mem::replace(&mut self.excused, true) {
            tracing::info!(resource = %scope, "not allowed, as is usual before Kubernetes {release}; {otherwise}");
        }
        let mut cache = self.feed.cache();
        cache.subscribers().excuse(need);
        cache.subscribers().needs().into_iter().all(|other| other == need)
    }

    async fn pause(&mut self) {
        let pause = self.backoff.pause();
        sleep(FIRST_PAUSE).await;
        let _ = timeout(pause.saturating_sub(FIRST_PAUSE), self.feed.attempt_wanted.notified()).await;
    }
}

/// Whether the server, or a proxy in its place, failed a request outright.
fn may_mean_a_restart(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::NoAnswer | ErrorKind::Server | ErrorKind::Expired)
}
