//! Whom a request goes to, and what for.

use std::fmt;

use http::Method;

use crate::{Client, Error, ErrorKind, Path, measure::Meter, status::Status};

/// Names a request in its errors.
pub(crate) struct Target {
    pub(crate) client: Client,
    pub(crate) method: Method,
    pub(crate) path: Path,
    pub(crate) secret: Option<Box<str>>,
}

impl Target {
    pub(crate) fn meter(&self) -> &Meter {
        self.client.transport().meters.of(&self.method)
    }

    pub(crate) fn error(&self, kind: ErrorKind, cause: impl fmt::Display) -> Error {
        Error::new(kind, self, self.conceal(format!("{cause:#}")))
    }

    pub(crate) fn refused(&self, status: Status) -> Error {
        Error::refused(self, &self.path, Status { message: self.conceal(status.message), ..status })
    }

    fn conceal(&self, message: String) -> String {
        match &self.secret {
            Some(secret) => message.replace(&**secret, "[secret]"),
            None => message,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.method, self.client.server(), self.path)
    }
}
