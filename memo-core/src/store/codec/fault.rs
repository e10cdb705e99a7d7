//! The error that serde carries through an encoder or a decoder.

use std::fmt::{self, Display};

use crate::store::{Error, ErrorKind};

#[derive(Debug)]
pub struct Fault(Box<str>);

impl Fault {
    #[cold]
    pub(super) fn new(message: impl Display) -> Fault {
        Fault(message.to_string().into())
    }

    #[cold]
    pub(super) fn into_error(self, kind: ErrorKind, context: &str) -> Error {
        Error::new(kind, self).context(context)
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Fault {}

impl serde::ser::Error for Fault {
    fn custom<T: Display>(message: T) -> Fault {
        Fault::new(message)
    }
}

impl serde::de::Error for Fault {
    fn custom<T: Display>(message: T) -> Fault {
        Fault::new(message)
    }
}
