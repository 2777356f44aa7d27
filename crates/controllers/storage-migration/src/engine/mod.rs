//! Carries out a migration's requests, and feeds it the replies.

pub(crate) mod crd;
mod managed_fields;
mod objects;
mod observe;
mod run;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use client::{Client, ErrorKind, Path};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::crd::CrdEdits;
use self::managed_fields::Versions;
pub(crate) use self::observe::VERBS;
pub(crate) use self::run::Run;
use crate::names::Target;
use crate::plan::{Action, ActionResult, Cause, Fault, Form, Migration, Observation, Progress, Settings, Storage};
use crate::servers::{self, Sample};

/// The default number of rewrites in flight. It keeps a small API server busy, and leaves a large one room.
pub(crate) const CONCURRENCY: u16 = 32;
const READY_TIMEOUT: Duration = Duration::from_secs(10);

/// More than a page of rewrites could never be in flight for long.
pub(crate) fn concurrency_range() -> clap::builder::RangedI64ValueParser<u16> {
    clap::value_parser!(u16).range(1..=objects::PAGE_SIZE.into())
}

/// What the migrations of one process share.
#[derive(Clone)]
pub(crate) struct Engine {
    pub(crate) client: Client,
    pub(crate) crd_edits: CrdEdits,
    pub(crate) settings: Settings,
    pub(crate) survey: servers::Latest,
    /// Each migration that is rewriting holds a weak reference, so they can be counted.
    shares: Arc<()>,
}

impl Engine {
    pub(crate) fn new(client: Client, settings: Settings) -> Self {
        Self { client, crd_edits: CrdEdits::default(), settings, survey: Default::default(), shares: Arc::default() }
    }

    /// `age` is how long ago the migration was asked for.
    pub(crate) fn start(&self, target: Target, saved: Option<Progress>, age: Duration) -> Run {
        Run::new(Migration::new(self.settings.clone(), saved, age, Instant::now()), self.resource(target))
    }

    /// The read with which a migration begins.
    pub(crate) async fn observe(&self, target: Target) -> Result<Observation, Fault> {
        self.resource(target).observe().await
    }

    /// With `read`, has the server read one object from etcd. Fails only during an outage, since the migration
    /// reports any other fault.
    pub(crate) async fn sample(&self, target: Target, read: bool) -> Result<Sample, Fault> {
        let (resource, mut sample) = (self.resource(target), Sample::default());
        let filled = async {
            sample.is_built_in =
                !matches!(resource.observe().await?, Observation::Stored(Storage { form: Form::Custom { .. }, .. }));
            sample.reached_etcd = read && resource.read_from_etcd().await?;
            Ok(())
        };
        let mut fault: Fault = match filled.await {
            Ok(()) => return Ok(sample),
            Err(fault) => fault,
        };
        self.diagnose(&mut fault).await;
        if fault.cause == Cause::Outage { Err(fault) } else { Ok(sample) }
    }

    /// Puts a fault down to an outage unless the server is ready. One that has lost etcd answers 500, and one that is
    /// starting answers 403 and 404.
    pub(crate) async fn diagnose(&self, fault: &mut Fault) {
        if fault.cause != Cause::Outage && !self.is_ready().await {
            fault.cause = Cause::Outage;
        }
    }

    async fn is_ready(&self) -> bool {
        match self.client.get(&Path::fixed("/readyz")).timeout(READY_TIMEOUT).without_retries().discard().await {
            Ok(()) => true,
            // A proxy need not pass the path on.
            Err(error) => error.kind() == ErrorKind::UnknownPath,
        }
    }

    fn resource(&self, target: Target) -> Resource {
        let version = Mutex::new(target.version.clone());
        Resource { engine: self.clone(), version, crd_versions: Mutex::default(), target }
    }
}

/// The resource under migration, as the API server presents it.
struct Resource {
    engine: Engine,
    target: Target,
    /// The version that requests go through. Every observation checks that it is still served.
    version: Mutex<Option<String>>,
    crd_versions: Mutex<Option<Arc<Versions>>>,
}

impl Resource {
    async fn perform(&self, action: Action) -> ActionResult {
        let mut reply = match action {
            Action::Observe => ActionResult::Observed(self.observe().await),
            Action::List(token) => ActionResult::Listed(self.list(token).await),
            Action::Rewrite(task) => {
                let outcome = self.rewrite(&task.object).await;
                ActionResult::Rewrote(task, outcome)
            }
            Action::Trim(trim) => ActionResult::Trimmed(crd::trim(&self.engine.client, &self.target, &trim).await),
        };
        if let Some(fault) = reply.fault() {
            self.engine.diagnose(fault).await;
        }
        reply
    }

    fn collection(&self) -> Path {
        Path::new(&self.target.group, client::lock(&self.version).as_deref().unwrap_or_default(), &self.target.plural)
    }
}

impl From<client::Error> for Fault {
    fn from(error: client::Error) -> Self {
        let cause = match error.kind() {
            ErrorKind::Unreachable | ErrorKind::Throttled | ErrorKind::Unauthorized | ErrorKind::NotLeading => {
                Cause::Outage
            }
            ErrorKind::Forbidden => Cause::Forbidden,
            _ => Cause::Request,
        };
        Self { message: error.to_string(), cause }
    }
}

#[derive(Deserialize)]
pub(crate) struct List<T> {
    pub(crate) items: Option<Vec<T>>,
}

/// Reads one object live. It lists, because Kubernetes' own role for the migrator may not get.
pub(crate) async fn find<T: DeserializeOwned>(
    client: &Client,
    collection: &Path,
    name: &str,
) -> client::Result<Option<T>> {
    let name = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
    let list: List<T> = client.get(collection).query("fieldSelector", format!("metadata.name={name}")).json().await?;
    Ok(list.items.and_then(|mut items| items.pop()))
}
