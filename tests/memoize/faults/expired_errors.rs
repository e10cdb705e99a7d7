//! An error that has expired stays in its slot while the key is tried again.

use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use memo_core::Cache;

use crate::support::finishes;

#[test]
fn a_waiter_can_still_give_up() {
    finishes(|| {
        let builder = Cache::<u8, u8>::builder().max_wait(Duration::from_millis(20));
        let cache = &builder.error_ttl(Duration::from_millis(1)).build();
        let _ = cache.try_get_or_insert_keeping_errors(&0, || Err(()));
        thread::sleep(Duration::from_millis(20));
        let ((started, has_started), (done, is_done)) = (channel(), channel());
        thread::scope(|scope| {
            scope.spawn(move || {
                cache.try_get_or_insert_keeping_errors(&0, || {
                    started.send(()).unwrap();
                    is_done.recv().map_err(drop)
                })
            });
            has_started.recv().unwrap();
            let own = cache.try_get_or_insert_keeping_errors(&0, || Ok::<_, ()>(2));
            done.send(1).unwrap();
            assert_eq!(own, Ok(2));
        });
    });
}
