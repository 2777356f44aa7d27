//! A way for other threads to see the running collector's graph.

use std::sync::{Arc, OnceLock};

use anyhow::Context;
use model::Uid;
use tokio::sync::{mpsc, oneshot};

use crate::graph::Graph;

/// Clones show the same collector.
#[derive(Clone, Debug, Default)]
pub struct Viewer(Arc<OnceLock<mpsc::Sender<oneshot::Sender<Graph>>>>);

impl Viewer {
    /// Draws in Graphviz's language everything connected to `uids`, or every object that has an edge if there are none.
    /// The collector only copies its graph; the drawing is done on the caller's thread.
    pub async fn dot(&self, uids: Vec<String>) -> anyhow::Result<String> {
        const OFF: &str = "the garbage collector is not running";
        let around: Vec<_> = uids.iter().map(|uid| Uid::from(uid.as_str())).collect();
        let (reply, copy) = oneshot::channel();
        self.0.get().context(OFF)?.send(reply).await.ok().context(OFF)?;
        Ok(copy.await.context(OFF)?.dot(&around).to_string())
    }

    /// The requests for a copy of the graph.
    pub(crate) fn connect(&self) -> mpsc::Receiver<oneshot::Sender<Graph>> {
        let (sender, requests) = mpsc::channel(1);
        self.0.get_or_init(|| sender);
        requests
    }
}
