//! An input gets its own answers, also where another has been at its address.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures_lite::future::{block_on, yield_now, zip};
use memo_core::memoize;

use crate::support::{on_threads, poll_once};

#[memoize]
fn sum_from(numbers: &[u64], at: usize) -> u64 {
    numbers.get(at).map_or(0, |number| {
        assert_ne!(*number, u64::MAX, "as planned");
        number + sum_from(numbers, at + 1)
    })
}

#[test]
fn an_input_that_is_changed_in_place_between_calls() {
    let mut numbers = [1; 100];
    for last in [1, 2, 3, 1] {
        numbers[99] = last;
        assert_eq!(
            [0, 50].map(|at| sum_from(&numbers, at)),
            [99 + last, 49 + last]
        );
    }
}

#[test]
fn an_input_that_is_changed_after_a_panic() {
    let mut numbers = [5; 100];
    numbers[99] = u64::MAX;
    assert!(catch_unwind(AssertUnwindSafe(|| sum_from(&numbers, 0))).is_err());
    numbers[99] = 5;
    assert_eq!(sum_from(&numbers, 0), 500);
}

#[test]
fn inputs_on_several_threads() {
    on_threads(4, |thread| {
        let mut numbers = [0; 100];
        for round in 0..50 {
            let number = 10 + (thread as u64 + round) % 7;
            numbers.fill(number);
            assert_eq!(sum_from(&numbers, 0), 100 * number);
        }
    });
}

#[test]
fn a_prefix_has_the_address_of_the_whole() {
    #[memoize]
    fn length(text: &str) -> usize {
        text.len()
            .checked_sub(1)
            .map_or(0, |last| 1 + length(&text[..last]))
    }
    assert_eq!(["abcdef", "abc", "abcdefgh"].map(length), [6, 3, 8]);
}

#[test]
fn a_buffer_that_the_body_changes_between_its_calls() {
    #[memoize]
    fn leaves(digits: &[u64], depth: u8) -> u64 {
        let Some(below) = depth.checked_sub(1) else {
            return digits[0];
        };
        let mut buffer = [0];
        let mut sum = 0;
        for digit in 0..3 {
            buffer[0] = digits[0] * 3 + digit;
            sum += leaves(&buffer, below);
        }
        sum
    }
    assert_eq!(leaves(&[0], 6), (0..3_u64.pow(6)).sum());
}

#[test]
fn an_arc_that_the_body_changes_in_place() {
    #[memoize]
    fn count_up(mut numbers: Arc<Vec<u64>>, steps: u8) -> u64 {
        if steps == 0 {
            return numbers[0];
        }
        Arc::make_mut(&mut numbers)[0] += 1;
        count_up(numbers, steps - 1)
    }
    // Keys then hold the first of these equal inputs, and so do not share the second.
    assert_eq!(count_up(Arc::new(vec![0]), 0), 0);
    assert_eq!(count_up(Arc::new(vec![0]), 1), 1);
}

#[test]
fn an_arc_has_the_address_of_the_arc_inside_it() {
    #[derive(PartialEq, Eq, Hash)]
    struct List(Option<Arc<List>>);
    #[memoize]
    fn length(list: &Arc<List>) -> usize {
        1 + list.0.as_ref().map_or(0, length)
    }
    #[memoize]
    fn lengths_of_tail(list: Arc<List>, times: usize) -> usize {
        match (&list.0, times) {
            (Some(tail), 1..) => length(tail) + lengths_of_tail(list.clone(), times - 1),
            _ => 0,
        }
    }
    let list = Arc::new(List(Some(Arc::new(List(None)))));
    assert_eq!(length(&list), 2);
    assert_eq!(lengths_of_tail(list, 3), 3);
}

#[test]
fn another_type_that_is_named_arc() {
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Arc<T>(T);
    #[memoize]
    fn count_up(mut number: Arc<u64>, steps: u8) -> u64 {
        number.0 += 1;
        if steps == 0 {
            number.0
        } else {
            count_up(number, steps - 1)
        }
    }
    assert_eq!([0, 2].map(|steps| count_up(Arc(0), steps)), [1, 3]);
}

#[test]
fn two_inputs_that_change_places() {
    #[memoize]
    fn alternate(a: &str, b: &str, turns: u8) -> String {
        match turns {
            0 => a.to_owned(),
            _ => alternate(a, b, turns - 1) + &alternate(b, a, turns - 1),
        }
    }
    assert_eq!(alternate("0", "1", 4), "0110100110010110");
    assert_eq!(alternate("1", "0", 3), "10010110");
}

#[test]
fn a_struct_has_the_address_of_its_first_field() {
    #[derive(Clone, PartialEq, Eq, Hash)]
    #[repr(C)]
    struct Pair(u64, u64);
    #[memoize]
    fn first(number: &u64, depth: u8) -> u64 {
        if depth == 0 {
            *number
        } else {
            first(number, depth - 1)
        }
    }
    #[memoize]
    fn both(pair: &Pair, depth: u8) -> u64 {
        if depth == 0 {
            first(&pair.0, 3) + pair.1
        } else {
            both(pair, depth - 1)
        }
    }
    assert_eq!(
        [both(&Pair(1, 10), 3), both(&Pair(1, 20), 3), first(&1, 2)],
        [11, 21, 1]
    );
}

/// Finishes the states from `at + 1` on, and is then suspended at `at == 1`.
#[memoize]
async fn sum_later(numbers: &[u64], at: usize) -> u64 {
    let Some(number) = numbers.get(at) else {
        return 0;
    };
    let rest = Box::pin(sum_later(numbers, at + 1)).await;
    if at == 1 {
        yield_now().await;
    }
    number + rest
}

#[test]
fn inputs_of_two_futures_on_one_thread() {
    let both = zip(sum_later(&[1; 20], 0), sum_later(&[2; 20], 0));
    assert_eq!(block_on(both), (20, 40));
}

#[test]
fn an_input_that_is_changed_after_its_future_was_dropped_or_leaked() {
    let mut numbers = [0; 20];
    for (number, is_leaked) in [(3, false), (5, true)] {
        numbers.fill(number);
        let mut call = Box::pin(sum_later(&numbers, 0));
        assert_eq!(poll_once(&mut call), None);
        if is_leaked {
            std::mem::forget(call)
        } else {
            drop(call)
        }
        numbers.fill(number + 1);
        assert_eq!(block_on(sum_later(&numbers, 5)), 15 * (number + 1));
        assert_eq!(block_on(sum_later(&numbers, 0)), 20 * (number + 1));
    }
}
