//! The I/O of dynamic resource allocation: searches on their own threads, and writes to claims.

mod searcher;
mod writer;

pub(crate) use self::searcher::Searcher;
pub(crate) use self::writer::ClaimWriter;
