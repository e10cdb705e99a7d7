//! All the `unsafe` in this crate, behind safe interfaces. Each file states its invariants.

mod lock;
#[cfg(any(target_os = "linux", target_os = "android"))]
mod os;
#[cfg(not(any(target_os = "linux", target_os = "android")))]
#[path = "os_portable.rs"]
mod os;
mod reader;
mod type_map;

pub(crate) use lock::{Backoff, Lock, WriteGuard};
pub(crate) use os::{coarse_now, now};
pub(crate) use reader::Lease;
pub(crate) use type_map::{TypeKey, TypeMap};
