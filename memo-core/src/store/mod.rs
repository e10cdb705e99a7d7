//! Where records live: in memory, SQLite, PostgreSQL, Redis or a [backend] of your own.
//!
//! ```
//! use memo_core::store::{State, Store};
//!
//! let store = Store::open("memory://")?;
//! assert_eq!(store.records().state(State::Unknown).count()?, 0);
//! # Ok::<(), memo_core::store::Error>(())
//! ```

pub mod backend;
pub(crate) mod background;
mod backlog;
mod builder;
pub(crate) mod codec;
#[cfg(feature = "test-util")]
pub mod conformance;
mod error;
mod event;
mod extensions;
pub(crate) mod fork;
mod handle;
mod health;
pub(crate) mod id;
mod inherited;
pub(crate) mod lease;
mod location;
mod lock;
mod memory;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod records;
#[cfg(feature = "redis")]
mod redis;
mod shared;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
pub(crate) mod telemetry;

pub use self::backend::{Owner, State};
pub use self::builder::Builder;
pub use self::error::{Error, ErrorKind};
pub use self::event::{Event, EventKind};
pub(crate) use self::handle::PURGE_BATCH;
pub use self::handle::Store;
pub use self::id::Kind;
pub use self::lock::{Lock, LockToken};
#[cfg(feature = "postgres")]
pub use self::postgres::postgres_schema;
pub use self::records::{Pages, Record, Records, Summary};
