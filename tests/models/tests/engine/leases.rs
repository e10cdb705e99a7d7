//! The real lock, while threads take records, exit and pass them on.

use memo_models::leased::{Intent, Lock, ThreadSlot};
use memo_shim::check;

use crate::support::{Shared, race};

/// Each write raises the number twice, so an odd one shows a write in progress.
fn write(lock: &Lock<Shared>) {
    let number = lock
        .write(Intent::Required, || u32::MAX)
        .expect("every reader leaves");
    assert_eq!(number.raise() + 1, number.raise());
}

fn read(lock: &Lock<Shared>) {
    let _lease = ThreadSlot::new();
    let number = lock.read().expect("no lock is held");
    let first = number.get();
    assert_eq!((first % 2, number.get()), (0, first));
}

#[test]
fn a_writer_excludes_threads_that_come_and_go() {
    for third in [read, write] {
        check(move || {
            let lock = &Lock::new(Shared::default());
            race(&[&|| write(lock), &|| read(lock), &|| third(lock)]);
        });
    }
}

#[test]
fn an_exclusive_lock_outlives_its_thread() {
    check(|| {
        let lock = &Lock::new(Shared::default());
        let keep_writing = || (0..3).for_each(|_| write(lock));
        race(&[&keep_writing, &|| read(lock), &|| write(lock)]);
    });
}

#[test]
fn live_threads_have_records_of_their_own() {
    check(|| {
        let users: &[Shared; 3] = &Default::default();
        let use_record = || {
            let lease = ThreadSlot::new();
            let users = &users[lease.index()];
            assert_eq!(users.raise(), users.get());
        };
        race(&[&use_record, &use_record, &use_record]);
    });
}

#[test]
fn a_writer_that_gives_up_keeps_everyone_out_until_a_reset() {
    check(|| {
        let lock = &Lock::new(Shared::default());
        let write_or_poison = || match lock.write(Intent::Required, || 1) {
            Some(number) => assert_eq!(number.raise() + 1, number.raise()),
            None => {
                let _lease = ThreadSlot::new();
                assert!(lock.read().is_none() && lock.write(Intent::Optional, || 1).is_none());
                let number = lock
                    .write(Intent::Reset, || u32::MAX)
                    .expect("it is poisoned");
                assert_eq!(number.raise() + 1, number.raise());
            }
        };
        let read_if_allowed = || {
            let _lease = ThreadSlot::new();
            if let Some(number) = lock.read() {
                let first = number.get();
                assert_eq!((first % 2, number.get()), (0, first));
            }
        };
        race(&[&write_or_poison, &read_if_allowed]);
        read(lock);
    });
}
