//! Strings that decode without allocating when they are short, as most of a pod's are.
//!
//! prost's derive knows only `String`. Pointed at this module in place of `prost`, it finds [`Str`] under that name.

use std::borrow::Borrow;
use std::ops::Deref;

pub(crate) use prost::{DecodeError, Message, bytes};

use crate::{Name, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize)]
#[serde(transparent)]
pub(crate) struct Str(pub(crate) Name);

impl Str {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl Deref for Str {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Str {
    fn as_ref(&self) -> &str {
        self
    }
}

impl Borrow<str> for Str {
    fn borrow(&self) -> &str {
        self
    }
}

impl PartialEq<&str> for Str {
    fn eq(&self, other: &&str) -> bool {
        self.0 == *other
    }
}

impl From<&Str> for Text {
    fn from(text: &Str) -> Self {
        text.as_str().into()
    }
}

pub(crate) mod alloc {
    pub(crate) use std::vec;

    pub(crate) mod string {
        pub(crate) type String = super::super::Str;
    }
}

pub(crate) mod encoding {
    pub(crate) use prost::encoding::*;

    pub(crate) mod string {
        use prost::DecodeError;
        use prost::bytes::{Buf, BufMut};
        use prost::encoding::{DecodeContext, WireType, decode_varint, string as owned};

        use super::super::Str;

        /// The text that `chunk` starts with, and the bytes that it takes with its length.
        fn peek(chunk: &[u8]) -> Option<(&str, usize)> {
            let mut rest = chunk;
            let length = usize::try_from(decode_varint(&mut rest).ok()?).ok()?;
            Some((str::from_utf8(rest.get(..length)?).ok()?, chunk.len() - rest.len() + length))
        }

        pub(crate) fn merge(
            wire_type: WireType,
            value: &mut Str,
            buf: &mut impl Buf,
            context: DecodeContext,
        ) -> Result<(), DecodeError> {
            if let (WireType::LengthDelimited, Some((text, taken))) = (wire_type, peek(buf.chunk())) {
                value.0 = text.into();
                buf.advance(taken);
            } else {
                // Only prost can make its errors.
                let mut text = String::new();
                owned::merge(wire_type, &mut text, buf, context)?;
                value.0 = text.into();
            }
            Ok(())
        }

        pub(crate) fn merge_repeated(
            wire_type: WireType,
            values: &mut Vec<Str>,
            buf: &mut impl Buf,
            context: DecodeContext,
        ) -> Result<(), DecodeError> {
            merge(wire_type, values.push_mut(Str::new()), buf, context)
        }

        // The derive needs the rest, though these messages are never sent.

        pub(crate) fn encode(tag: u32, value: &Str, buf: &mut impl BufMut) {
            owned::encode(tag, &value.to_string(), buf);
        }

        pub(crate) fn encoded_len(tag: u32, value: &Str) -> usize {
            owned::encoded_len(tag, &value.to_string())
        }

        pub(crate) fn encode_repeated(tag: u32, values: &[Str], buf: &mut impl BufMut) {
            values.iter().for_each(|value| encode(tag, value, buf));
        }

        pub(crate) fn encoded_len_repeated(tag: u32, values: &[Str]) -> usize {
            values.iter().map(|value| encoded_len(tag, value)).sum()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    macro_rules! message {
        ($name:ident, $text:ty, $path:literal) => {
            #[derive(prost::Message)]
            #[prost(prost_path = $path)]
            struct $name {
                #[prost(string, tag = "1")]
                one: $text,
                #[prost(string, repeated, tag = "2")]
                many: Vec<$text>,
            }
        };
    }
    message!(Inline, Str, "crate::wire::inline");
    message!(Owned, String, "prost");

    #[test]
    fn whole_and_damaged_messages_decode_as_they_do_into_strings() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut text = || (0..random.usize(..90)).map(|_| ['a', 'é', '語'][random.usize(..3)]).collect();
            let mut bytes = Owned { one: text(), many: vec![text(), text()] }.encode_to_vec();
            let at = random.usize(..bytes.len());
            match random.u8(..3) {
                0 => bytes.truncate(at),
                1 => bytes[at] = random.u8(..),
                _ => {}
            }
            let inline = Inline::decode(&*bytes).map(|message| message.encode_to_vec());
            let owned = Owned::decode(&*bytes).map(|message| message.encode_to_vec());
            assert_eq!(inline.map_err(|e| e.to_string().replace("Inline", "Owned")), owned.map_err(|e| e.to_string()));
        }
    }
}
