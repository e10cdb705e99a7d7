//! Keys that the server hands out. A ticket is a random number, an expiry and their signature.

use std::fmt::{self, Debug, Display};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};

use super::Error;
use crate::store::backend::{Draft, RecordId, Stored, millis, random_bytes, system_time};
use crate::store::codec::fingerprint;
use crate::store::lease::Attempt;
use crate::store::{Kind, Owner, State, Store};

const MIN_SECRET_BYTES: usize = 16;
const NONCE_BYTES: usize = 16;
const SIGNED_BYTES: usize = NONCE_BYTES + size_of::<i64>();
const TICKET_BYTES: usize = SIGNED_BYTES + blake3::OUT_LEN;
/// A record outlives its ticket by this much, in case the servers' clocks disagree.
const CLOCK_MARGIN: Duration = Duration::from_secs(60 * 60);

/// Issues keys, and recognises them later without having stored anything. Clones are cheap.
///
/// A client asks for a ticket, spends it on one operation, and sends it again with every retry.
///
/// ```
/// use std::time::Duration;
/// use memo_core::idempotency::{Error, Tickets};
/// use memo_core::{idempotent, store::Store};
///
/// #[idempotent(name = "withdraw", store = store, tickets = tickets, key = ticket,
///              scope = account, retry_if = |_| false)]
/// fn withdraw(store: &Store, tickets: &Tickets, account: u32, ticket: &str) -> Result<(), Error> {
///     Ok(())
/// }
///
/// let store = Store::open("memory://")?;
/// let tickets = Tickets::new(["a secret from the configuration"], Duration::from_secs(600))?;
/// let ticket = tickets.issue(7)?;
/// assert_eq!(withdraw(&store, &tickets, 7, &ticket), Ok(()));
/// assert_eq!(withdraw(&store, &tickets, 8, &ticket), Err(Error::InvalidTicket));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Tickets(Arc<Issuer>);

struct Issuer {
    keys: Vec<[u8; blake3::KEY_LEN]>,
    ttl: Duration,
}

/// A genuine ticket, and the record that ties it to the first operation that it starts.
pub(crate) struct Ticket {
    pub id: RecordId,
    pub is_expired: bool,
    owner: Owner,
    operation: [u8; 16],
    keep_for: i64,
}

impl Tickets {
    /// Tickets that can start a run for `ttl` after they are issued. The first secret signs and all
    /// of them verify, so a secret is replaced by putting the new one in front of it.
    ///
    /// # Errors
    ///
    /// There is no secret, one is shorter than 16 bytes, or `ttl` is zero.
    pub fn new(
        secrets: impl IntoIterator<Item: AsRef<[u8]>>,
        ttl: Duration,
    ) -> Result<Tickets, Error> {
        let invalid = |cause: &str| Error::InvalidCall(cause.into());
        let derive = |secret: &[u8]| match secret.len() {
            ..MIN_SECRET_BYTES => Err(invalid("a secret for tickets needs at least 16 bytes")),
            _ => Ok(blake3::derive_key("memo-core ticket, format 1", secret)),
        };
        let keys = secrets.into_iter().map(|secret| derive(secret.as_ref()));
        let keys: Vec<_> = keys.collect::<Result<_, _>>()?;
        if keys.is_empty() {
            return Err(invalid("tickets need a secret"));
        }
        if ttl.is_zero() {
            return Err(invalid("the tickets' time to live is zero"));
        }
        Ok(Tickets(Arc::new(Issuer { keys, ttl })))
    }

    /// A new ticket for calls in `scope`, or with `""` for calls that have no scope. It is 75
    /// characters that need no escaping in a URL or a header.
    ///
    /// # Errors
    ///
    /// The system gives no random numbers.
    pub fn issue(&self, scope: impl Display) -> Result<String, Error> {
        let expires_at = system_time() + millis(self.0.ttl);
        let signed = [&random_bytes()?[..], &expires_at.to_be_bytes()].concat();
        let signature = sign(&self.0.keys[0], &signed, &scope.to_string());
        Ok(BASE64.encode([&signed[..], signature.as_bytes()].concat()))
    }

    /// Refuses an attempt whose key is no ticket, and makes its record outlive one that is.
    pub(super) fn check(&self, store: &Store, attempt: &mut Attempt) -> Result<Ticket, Error> {
        let id = &attempt.id;
        let expires_at = self.verify(id.key(), id.scope().unwrap_or_default());
        let time_left = expires_at.ok_or(Error::InvalidTicket)? - system_time();
        let keep_for = time_left.max(0) + millis(CLOCK_MARGIN);
        attempt.retain = attempt.retain.map(|retain| retain.max(keep_for));
        Ok(Ticket {
            id: RecordId::new(store.namespace(), Kind::Ticket, "ticket", id.key())?,
            is_expired: time_left <= 0,
            owner: attempt.owner,
            operation: fingerprint::exact(id.name())?,
            keep_for,
        })
    }

    /// When the ticket expires, if it is genuine.
    fn verify(&self, ticket: &str, scope: &str) -> Option<i64> {
        // The decoder refuses other spellings of the same bytes, which would be other keys.
        let bytes: [u8; TICKET_BYTES] = BASE64.decode(ticket).ok()?.try_into().ok()?;
        let (signed, signature) = bytes.split_at(SIGNED_BYTES);
        // A hash compares in constant time.
        let has_signed = |key| sign(key, signed, scope) == *signature;
        let expires_at = i64::from_be_bytes(*signed.last_chunk()?);
        self.0.keys.iter().any(has_signed).then_some(expires_at)
    }
}

fn sign(key: &[u8; blake3::KEY_LEN], signed: &[u8], scope: &str) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new_keyed(key);
    hasher.update(signed).update(scope.as_bytes()).finalize()
}

impl Ticket {
    /// What to insert at `self.id` before a run.
    pub(super) fn redemption(&self) -> Result<Draft<'static>, Error> {
        if self.is_expired {
            return Err(Error::TicketExpired);
        }
        Ok(Draft {
            state: State::Done,
            owner: self.owner,
            fingerprint: self.operation,
            lease: 0,
            expires_in: Some(self.keep_for),
            retain: None,
            value: &[],
            note: "",
        })
    }

    /// Judges the redemption that was there already, if any.
    pub(super) fn admit(&self, redemption: Option<Stored>) -> Result<(), Error> {
        match redemption {
            Some(redemption) if redemption.fingerprint != self.operation => Err(Error::Mismatch),
            _ => Ok(()),
        }
    }
}

impl Debug for Tickets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tickets")
            .field("ttl", &self.0.ttl)
            .finish_non_exhaustive()
    }
}
