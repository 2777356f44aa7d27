//! The API's messages, cut down to the fields that are read.

/// Declares messages that decode from protobuf and from JSON, and ignore unknown fields.
macro_rules! messages {
    ($(struct $name:ident { $($(#[$attribute:meta])* $field:ident: $kind:ty,)* })*) => {$(
        #[derive(prost::Message, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct $name {
            $($(#[$attribute])* $field: $kind,)*
        }
    )*};
}
pub(crate) use messages;
