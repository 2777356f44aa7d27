//! The keys of the token controller.

use std::fmt;

use controller::{Flow, Key, ObjectKey};
use model::{Meta, Name, Uid};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Task {
    Secret(ObjectKey),
    /// A Secret has gone, and its account may still list it.
    Unlist {
        secret: ObjectKey,
        account: Name,
        account_uid: Uid,
    },
}

impl Task {
    pub(super) fn unlist(account: &Meta, secret: &str) -> Self {
        let secret = ObjectKey { namespace: account.namespace.clone(), name: secret.into() };
        Self::Unlist { secret, account: account.name.clone(), account_uid: account.uid.clone() }
    }

    fn secret(&self) -> &ObjectKey {
        let (Self::Secret(secret) | Self::Unlist { secret, .. }) = self;
        secret
    }
}

impl From<&Meta> for Task {
    fn from(secret: &Meta) -> Self {
        Self::Secret(secret.into())
    }
}

impl Key for Task {
    fn flow(&self) -> Flow {
        self.secret().flow()
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.secret().fmt(f)
    }
}
