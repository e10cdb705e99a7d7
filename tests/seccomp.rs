//! A program that sandboxes itself after start-up, so that `membarrier` is refused from then on. A
//! filter cannot be removed, so this is the only test in its process.
#![cfg(target_os = "linux")]

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use memo_core::memoize;

/// Makes `membarrier` fail in every thread of this process.
fn refuse_membarrier() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jf| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        // The number of the system call comes first in what a filter sees.
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_membarrier as u32, 1),
        step(
            BPF_RET | BPF_K,
            libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
            0,
        ),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
    // SAFETY: the kernel only reads `filter` and its steps, which outlive the call.
    unsafe {
        assert_eq!(
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused),
            0
        );
        let (mode, flags) = (
            libc::SECCOMP_SET_MODE_FILTER,
            libc::SECCOMP_FILTER_FLAG_TSYNC,
        );
        assert_eq!(
            libc::syscall(libc::SYS_seccomp, mode, flags, &raw const filter),
            0
        );
        assert_eq!(
            libc::syscall(libc::SYS_membarrier, libc::MEMBARRIER_CMD_QUERY, 0, 0),
            -1
        );
    }
}

#[memoize(handle, capacity = 1000)]
fn text(n: u32) -> String {
    n.to_string()
}

/// A long series of hits, after which readers may be relying on the barrier.
fn read() {
    for n in (0..64).cycle().take(200_000) {
        assert_eq!(text(n).parse(), Ok(n));
    }
}

#[test]
fn hits_misses_and_changes_go_on() {
    let (warm, done) = (Barrier::new(3), AtomicBool::new(false));
    let warm_up = || {
        read();
        // The kernel takes some milliseconds to grant the barrier.
        thread::sleep(Duration::from_millis(200));
        read();
        warm.wait();
    };
    thread::scope(|scope| {
        // One reader stays busy, and one never calls again while the cache changes.
        scope.spawn(|| {
            warm_up();
            while !done.load(SeqCst) {
                read();
            }
        });
        scope.spawn(|| {
            warm_up();
            while !done.load(SeqCst) {
                thread::sleep(Duration::from_millis(10));
            }
        });
        let writer = scope.spawn(|| {
            warm_up();
            refuse_membarrier();
            for round in 0..2 {
                for n in 1000..4000 {
                    assert_eq!(text(n).parse(), Ok(n));
                }
                text::insert(5000, format!("round {round}"));
                assert_eq!(text(5000), format!("round {round}"));
                text::clear();
                assert_eq!(text::peek(5000), None);
                read();
            }
        });
        let result = writer.join();
        done.store(true, SeqCst);
        result.unwrap();
    });
}
