//! For the crates that decode fields of their own.

/// Declares messages that decode from protobuf and from JSON, and ignore unknown fields. A message's fields are as
/// visible as it is.
#[macro_export]
macro_rules! messages {
    ($($(#[$outer:meta])* $visible:vis struct $name:ident { $($(#[$attribute:meta])* $field:ident: $kind:ty,)* })*) => {$(
        #[derive(prost::Message, serde::Deserialize)]
        $(#[$outer])*
        #[serde(default, rename_all = "camelCase")]
        $visible struct $name {
            $($(#[$attribute])* $visible $field: $kind,)*
        }
    )*};
}
