//! The token that tells attempts apart.

use std::cell::Cell;
use std::fmt;

use crate::store::{Error, ErrorKind};

/// Names one attempt at a call. It displays as the process id, a dash and a random number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Owner(pub [u8; 16]);

impl Owner {
    /// Cheap, because it counts on from a random one. A copy of this process counts the same, so it
    /// is only for a store that is copied with it.
    #[inline]
    pub(in crate::store) fn counted() -> Result<Owner, Error> {
        thread_local!(static LAST: Cell<u128> = const { Cell::new(0) });
        let mut last = LAST.get();
        if last == 0 {
            last = u128::from_be_bytes(Owner::random()?.0);
        }
        LAST.set(last + 1);
        Ok(Owner(last.to_be_bytes()))
    }

    /// From the system each time, which alone knows of a fork or a restored snapshot.
    pub(crate) fn random() -> Result<Owner, Error> {
        let mut bytes = random_bytes()?;
        bytes[..4].copy_from_slice(&std::process::id().to_be_bytes());
        Ok(Owner(bytes))
    }
}

/// Fit for secrets.
pub(crate) fn random_bytes() -> Result<[u8; 16], Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| {
        Error::new(ErrorKind::Other, error).context("the system gave no random numbers")
    })?;
    Ok(bytes)
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = u128::from_be_bytes(self.0);
        write!(f, "{}-{:024x}", bits >> 96, bits << 32 >> 32)
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
