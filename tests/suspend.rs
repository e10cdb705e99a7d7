//! Expiry when the machine is suspended, and when its wall clock is set. This program replaces the C
//! library's `clock_gettime`, and moves each clock as the kernel would.
#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use memo_core::Status::{Computed, Hit};
use memo_core::memoize;

const MINUTE: i64 = 60;

static TURN: Mutex<()> = Mutex::new(());
static SECONDS_SUSPENDED: AtomicI64 = AtomicI64::new(0);
static SECONDS_SET_AHEAD: AtomicI64 = AtomicI64::new(0);

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(
    clock: libc::clockid_t,
    time: *mut libc::timespec,
) -> libc::c_int {
    let ahead = match clock {
        libc::CLOCK_BOOTTIME => SECONDS_SUSPENDED.load(SeqCst),
        libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE => {
            SECONDS_SUSPENDED.load(SeqCst) + SECONDS_SET_AHEAD.load(SeqCst)
        }
        _ => 0,
    };
    // SAFETY: the caller passes a pointer that is valid for writes, and a call that succeeds fills it.
    unsafe {
        if libc::syscall(libc::SYS_clock_gettime, clock, time) != 0 {
            return -1;
        }
        (*time).tv_sec += ahead;
    }
    0
}

#[test]
fn time_in_suspend_counts() {
    #[memoize(handle, ttl = "30m")]
    fn token() {}
    #[memoize(handle, idle = "30m")]
    fn session() {}
    #[memoize(handle, thread_local, ttl = "30m")]
    fn local() {}
    let _turn = TURN.lock();
    let statuses = || {
        [
            token::with_status().1,
            session::with_status().1,
            local::with_status().1,
        ]
    };
    assert_eq!([statuses(), statuses()], [[Computed; 3], [Hit; 3]]);
    SECONDS_SUSPENDED.fetch_add(10 * MINUTE, SeqCst);
    assert_eq!(statuses(), [Hit; 3]);
    SECONDS_SUSPENDED.fetch_add(8 * 60 * MINUTE, SeqCst);
    assert_eq!([statuses(), statuses()], [[Computed; 3], [Hit; 3]]);
}

#[test]
fn setting_the_wall_clock_neither_ends_nor_extends_a_life() {
    #[memoize(handle, ttl = "30m")]
    fn token() {}
    let _turn = TURN.lock();
    token();
    for change in [600 * MINUTE, -1200 * MINUTE] {
        SECONDS_SET_AHEAD.fetch_add(change, SeqCst);
        assert_eq!(token::with_status().1, Hit);
    }
    SECONDS_SUSPENDED.fetch_add(31 * MINUTE, SeqCst);
    assert_eq!(token::with_status().1, Computed);
}
