//! Shared watches, their stores, and the workqueue. It knows nothing of any controller.
//!
//! The process has one watch and one `Arc` record per object, however many controllers subscribe. Each subscriber has
//! its own unbounded queue of [`Event`]s, so a slow one never holds up the watch.
//!
//! ```no_run
//! # use informer::{Context, Event, WorkQueue};
//! # async fn example(context: Context) {
//! let mut nodes = context.subscribe::<model::Node>();
//! let mut queue = WorkQueue::named("nodes");
//! loop {
//!     tokio::select! {
//!         event = nodes.recv() => match event {
//!             Event::Added(node) | Event::Updated { new: node, .. } => queue.add(node.meta.name.clone()),
//!             _ => {}
//!         },
//!         name = queue.next() => queue.succeeded(&name),
//!     }
//! }
//! # }
//! ```

mod backoff;
mod buckets;
mod cache;
mod context;
mod event;
mod feed;
mod index;
mod mailbox;
mod metadata;
mod probe;
mod query;
mod reflector;
mod store;
mod subscription;
mod table;
mod watch;
mod workqueue;

pub use buckets::Buckets;
pub use context::Context;
pub use event::{Event, HasMeta};
pub use index::{Index, Indexed, Indexer};
pub use metadata::{MetadataEvent, MetadataWatches, WatchId};
pub use query::Query;
pub use store::Store;
pub use subscription::{Filter, Subscription};
pub use table::Position;
pub use workqueue::{DEFAULT_BACKOFF, WorkQueue};
