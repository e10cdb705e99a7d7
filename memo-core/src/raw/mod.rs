//! All the `unsafe` in this crate, behind safe interfaces. Each file states its invariants.

mod backoff;
mod lock;
#[cfg(test)]
mod model;
#[cfg(any(target_os = "linux", target_os = "android"))]
mod os;
#[cfg(not(any(target_os = "linux", target_os = "android")))]
#[path = "os_portable.rs"]
mod os;
mod reader;
mod shim;
mod type_map;

pub(crate) use backoff::Backoff;
pub(crate) use lock::{Lock, WriteGuard};
pub(crate) use os::{coarse_now, now};
pub(crate) use reader::Lease;
pub(crate) use type_map::{TypeKey, TypeMap};
