//! A way for other threads to see the running collector's graph.

use std::sync::{Arc, OnceLock};

use anyhow::Context;
use model::Uid;
use tokio::sync::{mpsc, oneshot};

use crate::Graph;

/// Clones show the same collector.
#[derive(Clone, Debug, Default)]
pub struct Viewer(Arc<OnceLock<mpsc::Sender<Viewing>>>);

pub(crate) struct Viewing {
    reply: oneshot::Sender<Graph>,
}

impl Viewer {
    /// See [`Graph::dot`]. The collector only copies its graph; the drawing is done on the caller's thread.
    pub async fn dot(&self, uids: Vec<String>) -> anyhow::Result<String> {
        const OFF: &str = "the garbage collector is not running";
        let around: Vec<_> = uids.iter().map(|uid| Uid::from(uid.as_str())).collect();
        let (reply, copy) = oneshot::channel();
        self.0.get().context(OFF)?.send(Viewing { reply }).await.ok().context(OFF)?;
        Ok(copy.await.context(OFF)?.dot(&around).to_string())
    }

    pub(crate) fn connect(&self) -> mpsc::Receiver<Viewing> {
        let (sender, viewings) = mpsc::channel(1);
        self.0.get_or_init(|| sender);
        viewings
    }
}

impl Viewing {
    pub(crate) fn show(self, graph: &Graph) {
        // The viewer may have given up.
        let _ = self.reply.send(graph.clone());
    }
}
