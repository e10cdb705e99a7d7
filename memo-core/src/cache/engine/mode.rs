//! The kinds of call.
#![allow(missing_docs, reason = "public for the macro's output alone")]

/// How a call treats what the cache holds, and a load that is already under way.
#[derive(Clone, Copy, PartialEq)]
pub enum CallMode {
    /// It takes a value, or else waits for a load that is under way.
    Wait,
    /// The same, for a body that runs next on this thread.
    WaitOnThread,
    /// It takes a value, but does not wait.
    RunBeside,
    /// It runs whatever the cache holds, and cancels any load.
    Supersede,
    /// The same, but an old value stays unless it gets a new one to keep.
    Renew,
    /// Like `Wait`, but it takes a value that is due for a refresh.
    ServeDue,
    /// Like `Wait`, for the refresh of that value.
    Background,
    /// It runs beside any load, whatever the cache holds.
    Update,
    /// It leaves the cache alone.
    Bypass,
}

impl CallMode {
    #[inline]
    pub(crate) fn is_forced(self) -> bool {
        matches!(self, Self::Supersede | Self::Renew)
    }

    pub(super) fn is_refresh(self) -> bool {
        self.is_forced() || self == Self::Background
    }
}
