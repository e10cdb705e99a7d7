//! Two Linux services that `std` does not offer: a cheap clock and a process-wide memory barrier.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub const HAS_CLOCK: bool = true;
/// Android before version 10 kills a process that calls `membarrier`.
pub const HAS_BARRIER: bool = cfg!(all(target_os = "linux", not(miri)));

/// Nanoseconds on a monotonic clock that goes on while the machine is suspended.
#[inline]
pub fn now() -> u64 {
    // Miri has only the clock that stops.
    read_clock(if cfg!(miri) {
        libc::CLOCK_MONOTONIC
    } else {
        libc::CLOCK_BOOTTIME
    })
}

/// What [`now`] was at some moment since the kernel's last tick. It costs a quarter as much.
///
/// The only coarse clock that counts suspend is the wall clock, which can be set. So its value is
/// not used: any change in it, by a tick, a resume or an administrator, makes this read `now` again.
#[inline]
pub fn coarse_now() -> u64 {
    if cfg!(miri) {
        return now();
    }
    let tick = read_clock(libc::CLOCK_REALTIME_COARSE);
    // Pairs with the store in `read_again`, so `time` was read during this tick or later.
    if LAST_READING.tick.load(Acquire) == tick {
        LAST_READING.time.load(Relaxed)
    } else {
        read_again(tick)
    }
}

/// On a cache line of its own, since every timed hit reads it.
#[repr(align(128))]
struct Reading {
    tick: AtomicU64,
    time: AtomicU64,
}

static LAST_READING: Reading = Reading {
    tick: AtomicU64::new(u64::MAX),
    time: AtomicU64::new(0),
};

#[cold]
fn read_again(tick: u64) -> u64 {
    let time = now();
    let latest = LAST_READING.time.fetch_max(time, Relaxed).max(time);
    LAST_READING.tick.store(tick, Release);
    latest
}

#[inline]
fn read_clock(clock: libc::clockid_t) -> u64 {
    let mut time = MaybeUninit::<libc::timespec>::uninit();
    // SAFETY: the pointer is valid for writes, and a call that succeeds fills the struct.
    let time = unsafe {
        assert!(
            libc::clock_gettime(clock, time.as_mut_ptr()) == 0,
            "the system clock cannot be read"
        );
        time.assume_init()
    };
    // The wall clock may be set to any time.
    (time.tv_sec as u64)
        .wrapping_mul(1_000_000_000)
        .wrapping_add(time.tv_nsec as u64)
}

/// Whether the process has no other thread, not even one that sleeps or never uses a cache.
pub fn is_only_thread() -> bool {
    // The folder has two links of its own, and one for each thread.
    std::fs::metadata("/proc/self/task").is_ok_and(|tasks| tasks.nlink() == 3)
}

/// Asks the kernel for [`barrier`]. In a process with several threads this sleeps for milliseconds.
pub fn register_barrier() -> bool {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
}

/// Acts as a `SeqCst` fence in every thread of the process, wherever it is, unless it is refused.
pub fn barrier() -> bool {
    membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
}

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: this call takes three integers and touches no memory of ours.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

#[test]
#[cfg(not(miri))]
fn a_thread_that_only_waits_is_counted() {
    assert!(!std::thread::spawn(is_only_thread).join().unwrap());
}
