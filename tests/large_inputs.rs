//! Large arguments and errors are read as streams.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::HashMap;

use memo_core::idempotency::{Call, Error};
use memo_core::idempotent;
use memo_core::store::Store;
use serde::Serialize;

const LARGE: usize = 100 << 20;
const ALLOWED: isize = 16 << 20;

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
}

struct Measuring;

// SAFETY: it only passes requests on.
unsafe impl GlobalAlloc for Measuring {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get() + layout.size() as isize);
        PEAK.set(PEAK.get().max(HELD.get()));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as isize);
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Measuring = Measuring;

#[track_caller]
fn in_little_memory<T>(work: impl FnOnce(&Store) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}", folder.path().join("records.db").display());
    let store = Store::builder().on_event(|_| {}).open(url).unwrap();
    let before = HELD.get();
    PEAK.set(before);
    let result = work(&store);
    let added = PEAK.get() - before;
    assert!(added < ALLOWED, "{} MiB", added >> 20);
    result
}

#[idempotent(name = "upload", store = store, key = 1, retry_if = |_| false)]
fn upload(store: &Store, file: &impl Serialize) -> Result<(), Error> {
    let _ = file;
    Ok(())
}

#[test]
fn a_text_alone_or_in_a_struct() {
    #[derive(Serialize)]
    struct File {
        text: String,
        note: Option<u8>,
    }
    let mut file = File {
        text: "x".repeat(LARGE),
        note: None,
    };
    assert_eq!(in_little_memory(|store| upload(store, &file.text)), Ok(()));
    let answers = in_little_memory(|store| {
        let by_hand = Call::new(store, "by hand", 1).arguments(&file);
        let same = [
            by_hand.run(|_| false, || Ok(())),
            upload(store, &file),
            upload(store, &file),
        ];
        file.text.replace_range(LARGE - 1.., "y");
        (same, upload(store, &file))
    });
    assert_eq!(answers, ([Ok(()), Ok(()), Ok(())], Err(Error::Mismatch)));
}

#[test]
fn a_list_or_a_map() {
    let page = |number| (number, "x".repeat(4096));
    let list: Vec<_> = (0..LARGE / 4096).map(page).collect();
    assert_eq!(in_little_memory(|store| upload(store, &list)), Ok(()));
    let map: HashMap<_, _> = list.into_iter().collect();
    assert_eq!(in_little_memory(|store| upload(store, &map)), Ok(()));
}

#[test]
fn an_error() {
    let error: Box<dyn std::error::Error> = "x\n".repeat(LARGE / 2).into();
    let cause = in_little_memory(|store| {
        let failed = Call::new(store, "pay", 1).run(|_| false, || Err::<(), _>(error));
        assert!(failed.is_err());
        let record = store.records().get("pay", None, 1).unwrap().unwrap();
        record.cause().unwrap().len()
    });
    assert_eq!(cause, 500);
}
