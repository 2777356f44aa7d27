//! A watch of a resource that each release serves in another version, or not at all.

use std::{
    sync::{Arc, Mutex},
    task::{self, Poll, ready},
    time::Duration,
};

use client::{ErrorKind, Path, lock};
use futures::{FutureExt, StreamExt, future::BoxFuture};
use informer::{Context, Event, Store, Subscription};
use model::{Kind, Resource, Text};

use crate::{Controller, Queue, Signal, Source, Watch, Watches};

const DISCOVER_EVERY: Duration = Duration::from_secs(30);

/// Where the server has a resource, and its objects.
pub struct Served<R> {
    /// For [`Write::in_version`](crate::Write::in_version).
    pub version: Text,
    pub store: Store<R>,
}

/// What [`Watches::add_any_version`] gives a controller.
pub struct AnyVersion<R>(Arc<Mutex<Option<Arc<Served<R>>>>>);

impl<R: Kind> Served<R> {
    pub fn collection(&self) -> Path {
        Path::new(R::RESOURCE.group, &self.version, R::RESOURCE.plural)
    }
}

impl<R> AnyVersion<R> {
    /// `None` until the resource has been found and listed.
    pub fn served(&self) -> Option<Arc<Served<R>>> {
        lock(&self.0).clone()
    }
}

impl<C: Controller> Watches<'_, C> {
    /// Watches the version that the server prefers, so the record must read them all. While there is none, the
    /// controller runs without it. `enqueue_all` is called again whenever the resource comes or goes.
    pub fn add_any_version<R: Kind>(&mut self, watch: Watch<C, R>) -> AnyVersion<R> {
        let served = Arc::<Mutex<_>>::default();
        self.add_source(AnyVersionSource {
            phase: Phase::discovering(self.context, Duration::ZERO),
            context: self.context.clone(),
            watch,
            served: AnyVersion(served.clone()),
            is_synced: false,
            unanswered: Vec::new(),
        });
        AnyVersion(served)
    }
}

enum Phase<R: Kind> {
    Discovering(BoxFuture<'static, client::Result<Option<Text>>>),
    Watching(Text, Subscription<R>),
}

impl<R: Kind> Phase<R> {
    fn discovering(context: &Context, delay: Duration) -> Self {
        let client = context.client().clone();
        Self::Discovering(Box::pin(async move {
            tokio::time::sleep(delay).await;
            let discovery = client.discover().await?;
            Ok(discovery.versions(R::RESOURCE.group, R::RESOURCE.plural).next().map(|it| it.version.clone()))
        }))
    }
}

struct AnyVersionSource<C: Controller, R: Kind> {
    context: Context,
    watch: Watch<C, R>,
    phase: Phase<R>,
    served: AnyVersion<R>,
    is_synced: bool,
    /// The tokens of requests to catch up, which outlive a watch.
    unanswered: Vec<u64>,
}

impl<C: Controller, R: Kind> AnyVersionSource<C, R> {
    fn discovered(&mut self, found: client::Result<Option<Text>>) -> Signal {
        let resource = R::RESOURCE.plural;
        match found {
            Ok(Some(version)) => {
                let events = self.watch.subscribe(&self.context, |query| query.version(&version));
                self.phase = Phase::Watching(version, events);
                return Signal::Handled;
            }
            Ok(None) if self.is_synced => {}
            Ok(None) => tracing::info!(resource, "not served; watching for it to appear"),
            Err(error) => tracing::warn!(resource, "cannot tell which version is served: {error}"),
        }
        self.phase = Phase::discovering(&self.context, DISCOVER_EVERY);
        self.synced()
    }

    fn publish(&self, served: Option<Served<R>>, controller: &mut C, queue: &mut Queue<C::Key>) {
        *lock(&self.served.0) = served.map(Arc::new);
        if queue.is_active() {
            controller.enqueue_all(queue);
        }
    }

    fn synced(&mut self) -> Signal {
        if std::mem::replace(&mut self.is_synced, true) { Signal::Handled } else { Signal::Synced }
    }
}

impl<C: Controller, R: Kind> Source<C> for AnyVersionSource<C, R> {
    fn poll(&mut self, cx: &mut task::Context<'_>, controller: &mut C, queue: &mut Queue<C::Key>) -> Poll<Signal> {
        let (version, events) = match &mut self.phase {
            Phase::Watching(version, events) => (version, events),
            // Any later watch begins with a list that is newer than the request.
            Phase::Discovering(_) if let Some(token) = self.unanswered.pop() => {
                return Poll::Ready(Signal::CaughtUp(token));
            }
            Phase::Discovering(discovery) => {
                let found = ready!(discovery.poll_unpin(cx));
                return Poll::Ready(self.discovered(found));
            }
        };
        Poll::Ready(match ready!(events.poll_next_unpin(cx)) {
            Some(Event::Synced) => {
                let served = Served { version: version.clone(), store: events.store().clone() };
                self.publish(Some(served), controller, queue);
                self.synced()
            }
            Some(Event::CaughtUp(token)) => {
                self.unanswered.extract_if(.., |asked| *asked == token).next();
                Signal::CaughtUp(token)
            }
            Some(Event::Failed(error)) if error.kind() == ErrorKind::UnknownPath => {
                self.phase = Phase::discovering(&self.context, DISCOVER_EVERY);
                self.publish(None, controller, queue);
                self.synced()
            }
            event => self.watch.handle(event, controller, queue),
        })
    }

    fn resource(&self) -> Option<Resource> {
        Some(R::RESOURCE)
    }

    fn catch_up(&mut self, _: &mut C, version: Option<u64>, token: u64) {
        self.unanswered.push(token);
        match (&self.phase, version) {
            (Phase::Watching(_, events), Some(version)) => events.reach(version, token),
            (Phase::Watching(_, events), None) => events.catch_up(token),
            (Phase::Discovering(_), _) => {}
        }
    }
}
