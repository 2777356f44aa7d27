//! Media types. Each `Accept` ends in plain JSON, which every server can give.

use http::{HeaderMap, header};
use model::{Encoding, Format};

pub(crate) const JSON: &str = "application/json";
pub(crate) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
pub(crate) const DISCOVERY: &str = "application/json;as=APIGroupDiscoveryList;g=apidiscovery.k8s.io;v=v2";

/// What to accept for one object, or for a watch.
pub(crate) fn object(format: Format) -> &'static str {
    match format {
        Format::Json => JSON,
        Format::Protobuf => "application/vnd.kubernetes.protobuf,application/json",
        Format::Metadata => {
            "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,\
             application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
        }
    }
}

pub(crate) fn list(format: Format) -> &'static str {
    match format {
        Format::Metadata => {
            "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,\
             application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
        }
        whole => object(whole),
    }
}

pub(crate) fn encoding(headers: &HeaderMap) -> Encoding {
    match headers.get(header::CONTENT_TYPE) {
        Some(content_type) if content_type.as_bytes().starts_with(PROTOBUF.as_bytes()) => Encoding::Protobuf,
        _ => Encoding::Json,
    }
}
