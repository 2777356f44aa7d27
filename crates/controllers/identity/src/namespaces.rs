//! What the controllers that put one object into every namespace share.

use controller::{Controller, ErrorKind, ObjectKey, Requeue, Result, Store, SyncContext, Write};
use model::{Encoded, Kind, Meta, Namespace};

pub(crate) fn key(namespace: &Namespace, name: &str) -> ObjectKey {
    ObjectKey { namespace: namespace.meta.name.as_str().into(), name: name.into() }
}

pub(crate) fn is_active(namespaces: &Store<Namespace>, name: &str) -> bool {
    namespaces.get("", name).is_some_and(|namespace| !namespace.meta.deleting)
}

pub(crate) async fn create<C: Controller, R: Kind>(
    cx: &SyncContext<C>,
    key: &ObjectKey,
    object: Encoded,
    action: &'static str,
) -> Result<Requeue> {
    let meta = Meta { namespace: key.namespace.clone(), name: key.name.clone(), ..Meta::default() };
    match cx.write(Write::create::<R>(&meta, object, action)).await {
        Ok(_) => Ok(Requeue::OnChange),
        // A watch is behind.
        Err(error) if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::UnknownPath) => Ok(Requeue::SOON),
        Err(error) if error.is_namespace_terminating() => Ok(Requeue::SOON),
        Err(error) => Err(error),
    }
}
