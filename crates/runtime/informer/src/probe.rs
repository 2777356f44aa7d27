//! Answers `catch_up` calls, by finding out what the watch must reach.
//!
//! A consistent read gives the server's current version, which a busy watch soon passes. A quiet watch would not, so
//! the read also takes a census of the objects, which proves that nothing is missing. For a large resource a bookmark
//! is tried first, as it is cheaper, though etcd 3.4 yields none. If all that fails, the watch lists again.

use std::time::Duration;

use client::{ErrorKind, ListMeta, Result};
use model::{Format, Header};
use tokio::{task::yield_now, time::sleep};

use crate::{
    backoff::Backoff,
    cache::{Census, Goal, Restart},
    feed::Feed,
    reflector::PAGE_SIZE,
};

/// Above this many objects, a census takes longer than a bookmark does.
const LARGE: usize = 4 * PAGE_SIZE;
const BUSY_WATCH_WAIT: Duration = Duration::from_millis(100);
const BOOKMARK_WAIT: Duration = Duration::from_millis(2500);
/// A watch that is behind, and delivers nothing for this long, is replaced.
const STALLED_AFTER: Duration = Duration::from_secs(3);

pub(crate) async fn run(feed: &Feed) {
    let (mut answered, mut backoff) = (feed.cache().subscribers().answered(), Backoff::default());
    loop {
        let covers = feed.cache().subscribers().asked();
        // While a list is under way, it answers the calls made before it, and the others must wait for its end.
        if *answered.borrow() >= covers || feed.cache().position().is_none() {
            feed.probe_wanted.notified().await;
            continue;
        }
        let attempt = async {
            if let Err(error) = probe(feed, covers).await {
                backoff.log(&feed.scope, &error);
                feed.cache().subscribers().failed(&error);
                sleep(backoff.pause()).await;
            }
        };
        let satisfied = tokio::select! {
            biased;
            _ = answered.wait_for(|answered| *answered >= covers) => true,
            () = Box::pin(attempt) => false,
        };
        if satisfied {
            backoff.succeeded(&feed.scope);
        }
    }
}

/// Runs until it fails, or is dropped because the calls have been answered.
async fn probe(feed: &Feed, covers: u64) -> Result<()> {
    let large = feed.cache().count() > LARGE;
    let (mut census, position) = (Some(Census::default()), feed.cache().position().cloned());
    let mut page = count_page(feed, if large { 1 } else { PAGE_SIZE }, "", &mut census).await?;
    // An aggregated API's versions need not be numbers.
    if let Ok(version @ 1..) = page.resource_version.parse() {
        feed.cache().aim_for(Goal { covers, version, census: None });
        if large {
            // The goal may already be met. A watch that is moving will soon meet it, and a quiet one need not be waited for.
            if position.as_ref() == feed.cache().position() {
                yield_now().await;
            } else {
                sleep(BUSY_WATCH_WAIT).await;
            }
            feed.restart(Restart::ForBookmark);
            sleep(BOOKMARK_WAIT).await;
        }
        while !page.continue_token.is_empty() {
            page = match count_page(feed, PAGE_SIZE, &page.continue_token, &mut census).await {
                Err(error) if error.kind() == ErrorKind::Expired => return relist(feed).await,
                page => page?,
            };
        }
        feed.cache().aim_for(Goal { covers, version, census });
        until_stalled(feed).await;
    }
    relist(feed).await
}

/// The list answers the calls.
async fn relist(feed: &Feed) -> Result<()> {
    feed.restart(Restart::Relist);
    std::future::pending().await
}

async fn count_page(feed: &Feed, limit: usize, token: &str, census: &mut Option<Census>) -> Result<ListMeta> {
    let mut items = feed.request().query("limit", limit).query("continue", token).items(Format::Metadata).await?;
    while let Some(object) = items.next().await? {
        let version =
            Header::decode(items.encoding(), &object).ok().and_then(|header| header.resource_version.parse().ok());
        *census = census
            .zip(version)
            .map(|(so_far, version)| Census { count: so_far.count + 1, newest: so_far.newest.max(version) });
    }
    Ok(items.list_meta().clone())
}

async fn until_stalled(feed: &Feed) {
    loop {
        let before = feed.cache().position().cloned();
        sleep(STALLED_AFTER).await;
        if before.is_some() && before.as_ref() == feed.cache().position() {
            return;
        }
    }
}
