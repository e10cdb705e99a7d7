//! One slow call that has called itself does not lift the bound for everyone else.

use std::thread;

use memo_core::memoize;

use crate::support::{Gate, Runs, wait_until};

#[test]
fn other_requests_stay_near_the_default_bound() {
    static WAITING: Runs = Runs::new();
    static GATE: Gate = Gate::new();
    #[memoize(handle)]
    fn fetch(request: u32, redirects: u8) -> u32 {
        if redirects > 0 {
            return fetch(request, redirects - 1);
        }
        if request == 0 {
            WAITING.tick();
            GATE.pass();
        }
        request
    }
    let slow = thread::spawn(|| fetch(0, 1));
    wait_until(|| WAITING.get() == 1);
    let mut most = 0;
    for request in 1..60_000 {
        assert_eq!(fetch(request, (request % 2) as u8), request);
        most = most.max(fetch::len());
    }
    GATE.open();
    assert_eq!(slow.join().unwrap(), 0);
    assert!(most <= 20_000, "{most} entries");
}
