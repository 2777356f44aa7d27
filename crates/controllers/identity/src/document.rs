//! Whole objects. The stock roles allow `update` and seldom `patch`, and an update must lose no field.

use std::ops::{Index, IndexMut};

use client::Call;
use controller::{Controller, Path, Result, SyncContext};
use model::{Encoded, Encoding, Format, Kind, Parts};
use serde_json::Value;

/// An object as JSON, held only for one sync. It has no `Debug`, since it may be a Secret.
pub(crate) struct Document(pub(crate) Value);

impl Document {
    /// Reads the object of which `record` was made. `None` if it is gone, or has changed in a way that the record shows.
    /// The document has a resource version, so a decision that rests on the record holds when the update lands.
    pub(crate) async fn read<C: Controller, R: Kind>(cx: &SyncContext<C>, record: &R) -> Result<Option<Self>> {
        Self::read_with(cx, record, |path| cx.get(path)).await
    }

    /// Like [`Self::read`], through another client.
    pub(crate) async fn read_with<C: Controller, R: Kind>(
        cx: &SyncContext<C>,
        record: &R,
        get: impl FnOnce(&Path) -> Call,
    ) -> Result<Option<Self>> {
        // A shadow sends no body, and the server would show it what the real controller has just done.
        if cx.is_shadow() {
            return Ok(Some(Self(Value::Null)));
        }
        let reply = match get(&Path::of::<R>().object(record.meta())).raw(Format::Json).await {
            Err(error) if error.is_not_found() => return Ok(None),
            reply => reply?,
        };
        let is_unchanged = reply.record::<R>(Parts::NONE)?.record == *record;
        Ok(serde_json::from_slice(&reply.object).ok().filter(|_| is_unchanged).map(Self))
    }

    pub(crate) fn encode(mut self, [api_version, kind]: [&'static str; 2]) -> Encoded {
        (self["apiVersion"], self["kind"]) = (api_version.into(), kind.into());
        Encoded { api_version, kind, encoding: Encoding::Json, bytes: self.0.to_string().into_bytes() }
    }
}

impl Index<&str> for Document {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        &self.0[field]
    }
}

impl IndexMut<&str> for Document {
    fn index_mut(&mut self, field: &str) -> &mut Value {
        &mut self.0[field]
    }
}
