//! What only looks like a recursion, or like an input that is passed down.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use futures_lite::future::{block_on, poll_once, yield_now};
use memo_core::memoize;

#[test]
fn a_spawned_call_of_the_same_name_keeps_the_bound() {
    struct Api;
    impl Api {
        fn spawn_blocking(work: impl FnOnce() -> u32) -> u32 {
            work()
        }
        fn fetch(&self, id: u32) -> u32 {
            id
        }
    }
    #[memoize(handle)]
    fn fetch(id: u32) -> u32 {
        Api::spawn_blocking(|| Api.fetch(id) + Api::fetch(&Api, id))
    }
    (0..90_000).for_each(|call| _ = fetch(call % 30_000));
    assert_eq!(fetch::len(), 10_000);
}

#[test]
fn thousands_of_calls_at_once_keep_the_bound() {
    #[memoize(handle)]
    async fn fetch(id: u32) -> u32 {
        yield_now().await;
        id
    }
    let mut running = VecDeque::new();
    for id in 0..40_000 {
        let mut call = Box::pin(fetch(id));
        assert_eq!(block_on(poll_once(&mut call)), None);
        running.push_back(call);
        if running.len() > 3000 {
            block_on(running.pop_front().unwrap());
        }
    }
    assert_eq!(fetch::len(), 10_000);
}

#[test]
fn a_key_expression_sees_a_change_behind_a_shared_reference() {
    struct Board(AtomicU64);
    impl Clone for Board {
        fn clone(&self) -> Board {
            Board(self.0.load(SeqCst).into())
        }
    }
    impl PartialEq for Board {
        fn eq(&self, other: &Board) -> bool {
            self.0.load(SeqCst) == other.0.load(SeqCst)
        }
    }
    impl Eq for Board {}
    impl Hash for Board {
        fn hash<H: Hasher>(&self, hasher: &mut H) {
            self.0.load(SeqCst).hash(hasher);
        }
    }
    #[memoize(key = (board.clone(), depth))]
    fn score(board: &Board, depth: u32) -> u64 {
        if depth == 0 {
            return board.0.load(SeqCst);
        }
        let try_move = |step| {
            board.0.fetch_add(step, SeqCst);
            let score = score(board, depth - 1);
            board.0.fetch_sub(step, SeqCst);
            score
        };
        try_move(1) + try_move(2)
    }
    assert_eq!(score(&Board(0.into()), 3), 36);
}
