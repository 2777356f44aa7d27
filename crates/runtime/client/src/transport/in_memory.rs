//! A server in this process, in place of the network.

use bytes::Bytes;
use futures::{future::BoxFuture, stream::BoxStream};
use http::{Request, Response};
use jiff::Timestamp;

pub type InMemoryBody = BoxStream<'static, Bytes>;

pub trait InMemoryServer: Send + Sync {
    /// An error is a reply that was lost.
    fn serve(&self, request: Request<Bytes>) -> BoxFuture<'static, anyhow::Result<Response<InMemoryBody>>>;

    /// The time of day in its cluster.
    fn now(&self) -> Timestamp;
}
