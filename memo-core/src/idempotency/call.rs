//! One idempotent call.

use std::fmt::{self, Debug, Display};
use std::time::Duration;

use serde::Serialize;

use super::policy::{ClaimPolicy, DEFAULT_LEASE, DEFAULT_RETAIN, lease_millis};
use super::{CallKey, Error, Tickets};
use crate::store::backend::{RecordId, millis, note};
use crate::store::codec::fingerprint::{self, Argument, Digests};
use crate::store::lease::Attempt;
use crate::store::{self, Kind, Store};

/// What [`#[idempotent]`](super::idempotent) does, by hand.
///
/// ```
/// use memo_core::idempotency::{Call, Error};
/// use memo_core::store::Store;
///
/// let store = Store::open("memory://")?;
/// let mut balance = 100;
/// let mut withdraw = |request_id: &str, cents: u32| {
///     Call::new(&store, "withdraw", request_id)
///         .scope("account-7")
///         .arguments(&cents)
///         .run(|_| false, || {
///             balance -= cents;
///             Ok::<_, Error>(balance)
///         })
/// };
/// assert_eq!(withdraw("a1", 30), Ok(70));
/// assert_eq!(withdraw("a1", 30), Ok(70));
/// assert_eq!(withdraw("a1", 45), Err(Error::Mismatch));
/// # Ok::<(), Error>(())
/// ```
#[must_use = "a call does nothing until it is run"]
pub struct Call {
    pub(super) store: Store,
    /// The first mistake in building the call is kept for when it is run. `None` if it has no key.
    pub(super) attempt: Result<Option<Attempt>, Error>,
    pub(super) policy: ClaimPolicy,
}

// The builder's steps are always inlined: moving a call between them costs a tenth of a replay.
impl Call {
    /// A call of the operation `name` under the caller's `key`. Both are part of the record's
    /// address, so they must stay the same across releases. A name has 1 to 255 bytes, and the
    /// text of a key 1 to 1,024. A key that is `None` makes the body just run.
    #[inline(always)]
    pub fn new<Form>(store: &Store, name: &str, key: impl CallKey<Form>) -> Call {
        let attempt = |key| {
            let id = RecordId::new(store.namespace(), Kind::Call, name, key);
            let id = id.map_err(Error::invalid_key)?;
            Ok(Attempt {
                retain: Some(millis(DEFAULT_RETAIN)),
                ..Attempt::new(id, store.new_owner()?, millis(DEFAULT_LEASE))
            })
        };
        let attempt = key.text().map(attempt).transpose();
        Call {
            store: store.clone(),
            attempt,
            policy: ClaimPolicy::default(),
        }
    }

    /// Whose key it is, in 1 to 1,024 bytes. The same key in two scopes is two calls.
    #[inline]
    pub fn scope(self, scope: impl Display) -> Call {
        self.change(|attempt| attempt.id.set_scope(scope).map_err(Error::invalid_key))
    }

    /// What a repeat must match, or get [`Error::Mismatch`]. Only a fingerprint is stored.
    ///
    /// Pass several as a struct: fields count by name, and one that is `None` counts as absent, so
    /// a release can reorder them or add an optional one. A tuple counts by position.
    #[inline(always)]
    pub fn arguments(self, arguments: &(impl Serialize + ?Sized)) -> Call {
        let digests = fingerprint::of_value(arguments, self.store.outlives_process());
        self.fingerprint(digests)
    }

    /// [`Call::arguments`] for the attribute's expansion. Not part of the API.
    #[doc(hidden)]
    #[inline(always)]
    pub fn __arguments(self, arguments: &mut [(&str, &dyn Argument)]) -> Call {
        let digests = fingerprint::of_arguments(arguments, self.store.outlives_process());
        self.fingerprint(digests)
    }

    /// Tells an operator what the call was for; see [`Record::label`](crate::store::Record::label).
    /// The first 1,024 bytes are stored, with spaces for control characters.
    pub fn label(self, label: impl Display) -> Call {
        self.change(|attempt| {
            attempt.label = note::label(label);
            Ok(())
        })
    }

    /// How long after completion a repeat is recognised. The default is 24 hours.
    pub fn retain(self, span: Duration) -> Call {
        self.retain_for(Some(millis(span)))
    }

    /// Keeps the result for good.
    pub fn retain_forever(self) -> Call {
        self.retain_for(None)
    }

    /// How long after its process dies a running call turns unknown. A living process renews the
    /// lease, however long the body takes. The default is 30 seconds.
    pub fn lease(self, span: Duration) -> Call {
        self.change(|attempt| {
            attempt.lease = lease_millis(span)?;
            Ok(())
        })
    }

    /// How long to wait for a running call with the same key. The default is 10 seconds.
    pub fn max_wait(mut self, span: Duration) -> Call {
        self.policy.max_wait = span;
        self
    }

    /// Runs the body again after an unknown outcome. That is safe only if the effect is itself
    /// idempotent, as when the key is passed on to a gateway.
    pub fn rerun_unknown(mut self) -> Call {
        self.policy.rerun_unknown = true;
        self
    }

    /// Accepts as the key only a ticket that `tickets` issued for this call's scope, so not `None`.
    pub fn tickets(mut self, tickets: &Tickets) -> Call {
        if let Ok(None) = self.attempt {
            self.attempt = Err(Error::InvalidTicket);
        }
        self.policy.tickets = Some(tickets.clone());
        self
    }

    #[inline(always)]
    fn fingerprint(self, digests: Result<Digests, store::Error>) -> Call {
        self.change(|attempt| {
            let digests = digests.map_err(Error::invalid_call)?;
            attempt.fingerprint = digests.current;
            attempt.alias = std::array::from_fn(|at| digests.of_format_1[at]);
            attempt.also_matches = |attempt, stored| stored.starts_with(&attempt.alias);
            Ok(())
        })
    }

    fn retain_for(self, retain: Option<i64>) -> Call {
        self.change(|attempt| {
            attempt.retain = retain;
            Ok(())
        })
    }

    #[inline(always)]
    fn change(mut self, change: impl FnOnce(&mut Attempt) -> Result<(), Error>) -> Call {
        if let Ok(Some(attempt)) = &mut self.attempt
            && let Err(error) = change(attempt)
        {
            self.attempt = Err(error);
        }
        self
    }
}

impl Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = self.attempt.as_ref().map(Option::as_ref);
        let id = id.map(|attempt| attempt.map(|attempt| &attempt.id));
        f.debug_tuple("Call").field(&id).finish()
    }
}
