//! A lean client for the Kubernetes API. It knows nothing of any controller.
//!
//! A request starts at a [`Client`] verb, which gives a [`Call`], and ends with the form the reply should take:
//!
//! ```no_run
//! # use client::{Client, DeleteOptions, Patch, Path};
//! # async fn example(client: Client) -> client::Result<()> {
//! let job = Path::new("batch", "v1", "jobs").namespace("default").name("backup");
//! let live = client.get(&job).record::<model::Meta>().await?;
//! client.patch(&job, Patch::Merge, &serde_json::json!({"spec": {"suspend": true}})).discard().await?;
//! let guarded = DeleteOptions::default().uid(&live.record.uid).resource_version(&live.resource_version);
//! client.delete(&job, &guarded).discard().await
//! # }
//! ```
//!
//! Every write must pass the client's [`WriteGate`]. A request that the server asks us to repeat is retried here, if
//! that is safe, and so is a 401 once the credentials have been read again. Every other failure is the caller's to
//! judge by its [`ErrorKind`].

mod call;
mod client;
mod config;
mod discovery;
mod error;
mod events;
mod fair_queue;
mod gate;
mod history;
mod in_flight;
mod latency;
mod limits;
mod measure;
mod path;
mod release;
mod status;
mod target;
mod transport;
mod warnings;
mod wire;

pub use call::{Call, DeleteOptions, Patch, Propagation, Reply};
pub use client::Client;
pub use config::{Config, ConnectionFlags, Files};
pub use discovery::{ApiResource, Discovery};
pub use error::{Error, ErrorKind, Result};
pub use events::{Event, ObjectRef, Recorder};
pub use fair_queue::{FairQueue, Flow};
pub use gate::{Permit, WriteGate, uptime};
pub use history::{History, WatchProgress};
pub use http::Method;
pub use latency::recent_latency;
pub use limits::{Rate, TokenBucket};
pub use path::Path;
pub use release::Version;
pub use transport::{InMemoryBody, InMemoryServer};
pub use warnings::WARNING_TARGET;
pub use wire::{Change, Items, ListMeta, Watch};

/// Locks a mutex. A panic ends the process, so poisoning carries no news.
pub fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
