//! All the `unsafe` in this crate, behind safe interfaces. Each file states its invariants.

#[cfg(not(target_has_atomic = "64"))]
compile_error!("memo-core needs 64-bit atomics, which this target lacks");

mod backoff;
#[cfg(feature = "store")]
mod constructor;
#[cfg(all(unix, feature = "store"))]
pub(crate) mod fork;
mod lock;
mod lock_state;
#[cfg(test)]
mod model;
#[cfg(any(target_os = "linux", target_os = "android"))]
mod os;
#[cfg(not(any(target_os = "linux", target_os = "android")))]
#[path = "os_portable.rs"]
mod os;
mod paths;
mod reader;
mod shim;
mod slab;
mod type_map;

pub(crate) use backoff::Backoff;
pub(crate) use lock::{Intent, Lock, ReadGuard, WriteGuard};
pub(crate) use os::{HAS_CLOCK, coarse_now, now};
pub(crate) use paths::spell_paths_alike;
pub(crate) use reader::ThreadSlot;
pub(crate) use slab::{Destination, Filled, Head, Slab, SlotMut, wrong_type};
pub(crate) use type_map::{TypeKey, TypeMap};
