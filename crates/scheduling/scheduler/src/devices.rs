//! The I/O of dynamic resource allocation: searches on their own threads, and writes to claims.

mod claim_part;
mod searcher;
mod writer;

pub(crate) use self::claim_part::ClaimPart;
pub(crate) use self::searcher::Searcher;
pub(crate) use self::writer::ClaimWriter;
