//! A lock in the form of text, for a later request to extend or release.

use std::fmt::{self, Debug, Display};
use std::str::FromStr;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::record::{attempt, id, remove, renew, require_held};
use crate::store::backend::random_bytes;
use crate::store::background::block_on;
use crate::store::lease::Attempt;
use crate::store::{Error, ErrorKind, Owner, Store};

/// Above the length of a token for the longest name.
const MAX_TEXT_BYTES: usize = 1400;

/// A lock that nothing renews. Any request, thread or process that has the token can extend or
/// release it. It displays, parses and serialises as text that is safe in a URL or a header.
///
/// ```
/// use std::time::Duration;
/// use memo_core::store::{ErrorKind, LockToken, Store};
///
/// let (store, lease) = (Store::open("memory://")?, Duration::from_secs(30));
/// let text = store.lock("account-7", lease)?.into_token()?.to_string();
///
/// // In a later request:
/// let token: LockToken = text.parse()?;
/// token.extend(&store, lease)?;
/// token.release(&store)?;
/// assert_eq!(token.release(&store).unwrap_err().kind(), ErrorKind::LockLost);
/// # Ok::<(), memo_core::store::Error>(())
/// ```
///
/// The name and fence of a token that came from a client are true once the store has accepted it.
#[derive(Clone)]
pub struct LockToken {
    secret: [u8; 16],
    fence: u64,
    name: String,
}

impl LockToken {
    pub(super) fn new(name: &str, fence: u64) -> Result<LockToken, Error> {
        Ok(LockToken {
            secret: random_bytes()?,
            fence,
            name: name.into(),
        })
    }

    /// The name of the lock.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// See [`Lock::fence`](super::Lock::fence).
    pub fn fence(&self) -> u64 {
        self.fence
    }

    /// Keeps the lock for `lease` from now.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::LockLost`] if the token is stale or forged; the present holder is not disturbed.
    pub fn extend(&self, store: &Store, lease: Duration) -> Result<(), Error> {
        block_on(self.extend_async(store, lease))
    }

    /// [`LockToken::extend`] without blocking the thread.
    pub async fn extend_async(&self, store: &Store, lease: Duration) -> Result<(), Error> {
        renew(
            store,
            &attempt(id(store, &self.name)?, self.owner(), lease)?,
        )
        .await
    }

    /// Frees the lock.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::LockLost`] if the token is stale or forged; the present holder is not disturbed.
    pub fn release(&self, store: &Store) -> Result<(), Error> {
        block_on(self.release_async(store))
    }

    /// [`LockToken::release`] without blocking the thread.
    pub async fn release_async(&self, store: &Store) -> Result<(), Error> {
        let attempt = Attempt::new(id(store, &self.name)?, self.owner(), 0);
        require_held(remove(store, &attempt).await?, &attempt)
    }

    /// A hash of the whole token, so that one with another fence owns nothing.
    pub(super) fn owner(&self) -> Owner {
        let mut owner = [0; 16];
        let mut hasher = blake3::Hasher::new();
        hasher
            .update(&self.to_bytes())
            .finalize_xof()
            .fill(&mut owner);
        Owner(owner)
    }

    fn to_bytes(&self) -> Vec<u8> {
        [
            &self.secret[..],
            &self.fence.to_be_bytes(),
            self.name.as_bytes(),
        ]
        .concat()
    }

    fn from_bytes(bytes: &[u8]) -> Option<LockToken> {
        let (secret, rest) = bytes.split_first_chunk()?;
        let (fence, name) = rest.split_first_chunk()?;
        Some(LockToken {
            secret: *secret,
            fence: u64::from_be_bytes(*fence),
            name: str::from_utf8(name)
                .ok()
                .filter(|name| !name.is_empty())?
                .into(),
        })
    }
}

impl Display for LockToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64.encode(self.to_bytes()))
    }
}

impl FromStr for LockToken {
    type Err = Error;

    /// Ignores white space and quotes around the token.
    fn from_str(text: &str) -> Result<LockToken, Error> {
        let text = text.trim().trim_matches(['"', '\'']);
        let bytes = (text.len() <= MAX_TEXT_BYTES).then(|| BASE64.decode(text).ok());
        let token = bytes
            .flatten()
            .and_then(|bytes| LockToken::from_bytes(&bytes));
        token.ok_or_else(|| Error::new(ErrorKind::InvalidInput, "this is not a lock token"))
    }
}

impl Serialize for LockToken {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for LockToken {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<LockToken, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

impl Debug for LockToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockToken")
            .field("name", &self.name)
            .field("fence", &self.fence)
            .finish_non_exhaustive()
    }
}
