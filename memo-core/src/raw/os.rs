//! Two Linux services that `std` does not offer: a cheap clock and a process-wide memory barrier.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

pub const HAS_CLOCK: bool = true;

/// Nanoseconds on the monotonic clock.
#[inline]
pub fn now() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC)
}

/// What [`now`] was at the kernel's last tick. It costs a quarter as much.
#[inline]
pub fn coarse_now() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC_COARSE)
}

#[inline]
fn read_clock(clock: libc::clockid_t) -> u64 {
    let mut time = MaybeUninit::<libc::timespec>::uninit();
    // SAFETY: the pointer is valid for writes, and a call that succeeds fills the struct.
    let time = unsafe {
        assert!(
            libc::clock_gettime(clock, time.as_mut_ptr()) == 0,
            "no monotonic clock"
        );
        time.assume_init()
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Asks the kernel for [`barrier`]. With several threads running this sleeps for milliseconds.
pub fn register_barrier() -> bool {
    // Android before version 10 kills a process that makes this call.
    cfg!(all(target_os = "linux", not(miri)))
        && membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
}

/// Acts as a `SeqCst` fence in every thread of the process, wherever it is, unless it is refused.
pub fn barrier() -> bool {
    membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
}

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: this call takes three integers and touches no memory of ours.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}
