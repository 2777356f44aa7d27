//! Merges kubeconfig files and finds the entries in use, as client-go's `tools/clientcmd/loader.go` does. Other entries
//! are never looked into.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{
    ConnectionFlags,
    document::{self, mapping, named, text},
    entries::{Cluster, Entries, User},
    files::Files,
    flags::given,
};

/// The first file to set `current-context` or to have an entry of some name decides it.
pub(super) struct Kubeconfig<'a>(Vec<(&'a Path, Value)>);

pub(super) enum Choice {
    Entries(Box<Entries>),
    /// Neither a flag nor a context names a cluster. The context may name a namespace.
    NoCluster {
        namespace: String,
        why: String,
    },
}

impl<'a> Kubeconfig<'a> {
    /// Unless they are `required`, files that do not exist are passed over.
    pub(super) fn read(paths: &'a [PathBuf], required: bool, files: &mut Files) -> Result<Self> {
        let mut documents = Vec::new();
        for path in paths {
            let document = match files.read(path) {
                Err(error) if error.kind() == ErrorKind::NotFound && !required => continue,
                Err(error) => Err(error.into()),
                Ok(bytes) => document::parse(&bytes),
            };
            // The caller names the whole list.
            let place =
                |error: anyhow::Error| if paths.len() > 1 { error.context(path.display().to_string()) } else { error };
            documents.push((&**path, document.map_err(place)?));
        }
        Ok(Self(documents))
    }

    pub(super) fn choose(&self, flags: &ConnectionFlags) -> Result<Choice> {
        let mut name = given(&flags.context).unwrap_or_default().to_owned();
        for (_, document) in &self.0 {
            if name.is_empty() {
                name = text(document, "current-context")?;
            }
        }
        let read_context =
            |entry: &Value, _: &Path| Ok([text(entry, "cluster")?, text(entry, "user")?, text(entry, "namespace")?]);
        let context = self.find("context", &name, read_context)?;
        ensure!(context.is_some() || name.is_empty(), "there is no context named {name:?}");
        let [cluster_name, user_name, namespace] = context.unwrap_or_default();

        let user_name = given(&flags.user).unwrap_or(&user_name);
        let user = self.find("user", user_name, User::read)?;
        ensure!(user.is_some() || given(&flags.user).is_none(), "there is no user named {user_name:?}");

        let cluster = self.find("cluster", &cluster_name, Cluster::read)?;
        if cluster.is_none() && given(&flags.server).is_none() {
            let why = match (&*name, &*cluster_name) {
                _ if self.0.is_empty() => "no such file".into(),
                ("", "") => "current-context is not set".into(),
                (_, "") => format!("the context {name:?} names no cluster"),
                _ => bail!("there is no cluster named {cluster_name:?}"),
            };
            return Ok(Choice::NoCluster { namespace, why });
        }
        let (cluster, user) = (cluster.unwrap_or_default(), user.unwrap_or_default());
        Ok(Choice::Entries(Box::new(Entries { context: name, namespace, cluster, user, in_cluster: false })))
    }

    fn find<T>(&self, kind: &str, name: &str, read: impl Fn(&Value, &Path) -> Result<T>) -> Result<Option<T>> {
        for (path, document) in &self.0 {
            if let Some(item) = named(document, &format!("{kind}s"), name)? {
                let entry = mapping(item, kind).and_then(|entry| read(entry, path));
                return entry.map(Some).with_context(|| format!("{kind} {name:?}"));
            }
        }
        Ok(None)
    }
}
