//! Where the cluster's objects come from: an API server, or a dump of one.

mod inventory;
mod snapshot;
pub(crate) mod unread;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use client::{Client, Config, ConnectionFlags};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use model::{Encoding, Format, Meta, Text};
use serde_json::Value;

pub(crate) use self::inventory::{Inventory, Unread};
pub(crate) use self::snapshot::{Purpose, Snapshot};
use crate::documents;
use crate::output::{Warnings, some_of};

const PAGE: usize = 2000;

// clap copies global values up to the program's own flags, so these must not share an id with one of those.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// Read the cluster from the output of `kubectl get -o yaml` or `-o json`, or - for standard input
    #[arg(long, global = true, value_name = "FILE", conflicts_with_all = ConnectionFlags::NEED_A_SERVER)]
    cluster: Vec<PathBuf>,

    /// The namespace [default: the context's, or "default"]
    #[arg(short, long, global = true, value_name = "NAME")]
    namespace: Option<String>,

    #[command(flatten)]
    connection: ConnectionFlags,
}

pub(crate) struct Source {
    origin: Origin,
    pub(crate) namespace: String,
}

enum Origin {
    Live(Client),
    Dump(Vec<PathBuf>),
}

impl Source {
    pub(crate) async fn open(options: &Options) -> Result<Self> {
        let mut namespace = options.namespace.clone().filter(|namespace| !namespace.is_empty());
        let origin = if options.cluster.is_empty() {
            let config = Config::for_command(&options.connection)?;
            namespace.get_or_insert_with(|| config.namespace().into());
            Origin::Live(Client::new(&config, None).await?)
        } else {
            Origin::Dump(options.cluster.clone())
        };
        Ok(Self { origin, namespace: namespace.unwrap_or_else(|| "default".into()) })
    }

    pub(crate) fn is_dump(&self) -> bool {
        matches!(self.origin, Origin::Dump(_))
    }

    pub(crate) fn reads_standard_input(&self) -> bool {
        matches!(&self.origin, Origin::Dump(files) if files.iter().any(|file| file == "-"))
    }

    /// Finds an object by name, in our namespace if it has one.
    pub(crate) fn find<'a, T>(
        &self,
        kind: &str,
        name: &str,
        objects: impl IntoIterator<Item = &'a T>,
        meta: impl Fn(&T) -> &Meta,
    ) -> Result<&'a T> {
        let (mut elsewhere, mut place) = (Vec::new(), String::new());
        for object in objects {
            let Meta { namespace, name: its_name, .. } = meta(object);
            if its_name == name && (namespace.is_empty() || **namespace == *self.namespace) {
                return Ok(object);
            }
            elsewhere.extend((its_name == name).then(|| namespace.clone()));
            if place.is_empty() && !namespace.is_empty() {
                place = format!(" in namespace {:?}", self.namespace);
            }
        }
        if elsewhere.is_empty() {
            bail!("{kind} {name:?} not found{place}");
        }
        Err(anyhow!("{kind} {name:?} not found{place}; there is one in {}, so try -n", some_of(elsewhere)))
    }
}

/// Shown on standard error, only if that is a terminal.
pub(crate) fn progress(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

fn live_progress() -> ProgressBar {
    progress("{spinner} reading the cluster: {human_pos} objects")
}

async fn list(
    client: &Client,
    path: &client::Path,
    format: Format,
    progress: &ProgressBar,
    mut take: impl FnMut(Encoding, &[u8]),
) -> client::Result<()> {
    let mut token = String::new();
    loop {
        let mut items = match client.get(path).query("limit", PAGE).query("continue", &token).items(format).await {
            Ok(items) => items,
            // The rest then comes from a newer state, as the other resources do anyway.
            Err(error) => {
                token = error.continue_token().filter(|offered| *offered != token).ok_or(error.clone())?.into();
                continue;
            }
        };
        while let Some(object) = items.next().await? {
            take(items.encoding(), &object);
            progress.inc(1);
        }
        token.clone_from(&items.list_meta().continue_token);
        if token.is_empty() {
            return Ok(());
        }
    }
}

/// Gives each object of the files once, and with a UID. Objects of different kinds may share one.
fn read_dump(files: &[PathBuf], warnings: &mut Warnings, mut take: impl FnMut(&Value) -> Result<()>) -> Result<()> {
    let (progress, mut seen) =
        (progress("{spinner} reading the dump: {binary_bytes}"), std::collections::HashSet::new());
    for file in files {
        let doubts = documents::read(file, &progress, &mut |mut object, _| {
            documents::normalise(&mut object);
            let metadata = &object["metadata"];
            if metadata["uid"].is_null() {
                object["metadata"]["uid"] =
                    format!("{}/{}/{}", object["kind"], metadata["namespace"], metadata["name"]).into();
            }
            let uid = model::Uid::from(object["metadata"]["uid"].as_str().unwrap_or_default());
            let (group, kind) = documents::kind_of(&object);
            if seen.insert((uid, Text::from(group), Text::from(kind))) { take(&object) } else { Ok(()) }
        })?;
        doubts.into_iter().for_each(|doubt| warnings.add(doubt));
    }
    ensure!(!seen.is_empty(), "the dump has no objects");
    Ok(())
}
