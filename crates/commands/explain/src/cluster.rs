//! Where the cluster's objects come from: an API server, or a dump of one.

mod blocks;
mod dump;
mod inventory;
mod kinds;
mod live;
mod objects;
mod purpose;
mod release;
mod snapshot;
pub(crate) mod unread;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use client::{Client, Config, ConnectionFlags};
use features::Overrides;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use model::Meta;

pub(crate) use self::inventory::{Inventory, Unread};
pub(crate) use self::kinds::{built_in, misspelt, resolve_built_in};
pub(crate) use self::objects::{Objects, Stored};
pub(crate) use self::purpose::Purpose;
pub(crate) use self::snapshot::Snapshot;
use crate::output::some_of;

// clap copies global values up to the program's own flags, so these must not share an id with one of those.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// Read the cluster from what `kubectl get` or `kubectl cluster-info dump` wrote, or from a support bundle
    #[arg(long, global = true, value_name = "FILE|DIR|-", conflicts_with_all = ConnectionFlags::NEED_A_SERVER)]
    cluster: Vec<PathBuf>,

    /// The namespace [default: the context's, or "default"]
    #[arg(short, long, global = true, value_name = "NAME")]
    namespace: Option<String>,

    #[command(flatten)]
    release: release::Options,

    #[command(flatten)]
    connection: ConnectionFlags,
}

pub(crate) struct Source {
    origin: Origin,
    overrides: Overrides,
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
        Ok(Self {
            origin,
            overrides: options.release.overrides(),
            namespace: namespace.unwrap_or_else(|| "default".into()),
        })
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
