//! The bytes that a value owns, for the recursion budget.
//!
//! Stable Rust cannot ask whether a generic type implements a trait. So the macro, which sees the
//! concrete type, calls `HeapProbe::of(..).memo_heap()`, and method lookup takes the first that applies.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet, LinkedList, VecDeque};
use std::marker::PhantomData;
use std::mem::needs_drop;
use std::rc::Rc;
use std::sync::Arc;

use super::outcome::Outcome;
use crate::key::for_each_tuple;

/// What a value is charged if its type owns memory that cannot be counted.
const GUESS: usize = 256;
/// The allocator's own use, for each block.
const BLOCK: usize = 16;

/// A type whose memory can be counted to the end. Each `Arc` is counted as if it were not shared.
pub trait Heap {
    fn heap(&self) -> usize;
}

macro_rules! owns_nothing {
    ($($type:ty),*) => {$(
        impl Heap for $type {
            #[inline]
            fn heap(&self) -> usize {
                0
            }
        }
    )*};
}
owns_nothing!(
    (),
    bool,
    char,
    str,
    f32,
    f64,
    u8,
    u16,
    u32,
    u64,
    u128,
    usize,
    i8,
    i16,
    i32,
    i64,
    i128,
    isize
);

fn sum<'a, T: Heap + 'a>(items: impl IntoIterator<Item = &'a T>) -> usize {
    match needs_drop::<T>() {
        true => items.into_iter().map(T::heap).sum(),
        false => 0,
    }
}

macro_rules! heap {
    ($([$($generics:tt)*] $type:ty: |$value:ident| $bytes:expr;)*) => {$(
        impl<$($generics)*> Heap for $type {
            fn heap(&self) -> usize {
                let $value = self;
                $bytes
            }
        }
    )*};
}

heap! {
    [T: ?Sized] &T: |_borrowed| 0;
    [] String: |text| BLOCK + text.capacity();
    [] std::path::PathBuf: |path| BLOCK + path.capacity();
    [] std::ffi::OsString: |text| BLOCK + text.capacity();
    [T: Heap] [T]: |items| sum(items);
    [T: Heap, const N: usize] [T; N]: |items| sum(items);
    [T: Heap] Option<T>: |item| sum(item);
    [T: Heap + ?Sized] Box<T>: |item| BLOCK + size_of_val::<T>(item) + T::heap(item);
    [T: Heap + ?Sized] Rc<T>: |item| 2 * BLOCK + size_of_val::<T>(item) + T::heap(item);
    [T: Heap + ?Sized] Arc<T>: |item| 2 * BLOCK + size_of_val::<T>(item) + T::heap(item);
}

/// A collection whose own memory can be counted, whatever its items own.
pub trait Collection {
    /// The bytes, and how many items own more.
    fn shallow(&self) -> (usize, usize);
}

macro_rules! collections {
    ($($Name:ident<$($Item:ident),* $(; $S:ident)?>: |$value:ident| $room:expr, $inner:expr;)*) => {$(
        impl<$($Item),* $(, $S)?> Collection for $Name<$($Item),* $(, $S)?> {
            fn shallow(&self) -> (usize, usize) {
                let $value = self;
                let owners = 0 $(+ usize::from(needs_drop::<$Item>()))*;
                (BLOCK + $room * size_of::<($($Item,)*)>(), owners * self.len())
            }
        }

        impl<$($Item: Heap),* $(, $S)?> Heap for $Name<$($Item),* $(, $S)?> {
            fn heap(&self) -> usize {
                let $value = self;
                self.shallow().0 + $inner
            }
        }
    )*};
}

collections! {
    Vec<T>: |items| items.capacity(), sum(items);
    VecDeque<T>: |items| items.capacity(), sum(items);
    BinaryHeap<T>: |items| items.capacity(), sum(items);
    LinkedList<T>: |items| items.len() * 4, sum(items);
    HashSet<T; S>: |items| items.capacity() * 5 / 4, sum(items);
    BTreeSet<T>: |items| items.len().max(6) * 2, sum(items);
    HashMap<K, V; S>: |map| map.capacity() * 5 / 4, sum(map.keys()) + sum(map.values());
    BTreeMap<K, V>: |map| map.len().max(6) * 2, sum(map.keys()) + sum(map.values());
}

macro_rules! wrappers {
    ($($Name:ident)*) => {$(
        impl<T: Collection> Collection for $Name<T> {
            fn shallow(&self) -> (usize, usize) {
                T::shallow(self)
            }
        }
    )*};
}
wrappers!(Box Rc Arc);

impl<T: Collection> Collection for Option<T> {
    fn shallow(&self) -> (usize, usize) {
        self.as_ref().map_or((0, 0), T::shallow)
    }
}

macro_rules! tuple {
    ($($index:tt $T:ident $_S:ident)*) => {
        impl<$($T: Heap),*> Heap for ($($T,)*) {
            fn heap(&self) -> usize {
                0 $(+ self.$index.heap())*
            }
        }
    };
}
for_each_tuple!(tuple);

/// For a type that is not known where the function is written, or is not std's.
pub fn guess<V: 'static>(value: &V) -> usize {
    if needs_drop::<V>() {
        guess_any(value)
    } else {
        0
    }
}

pub(super) fn guess_any(value: &dyn Any) -> usize {
    macro_rules! count {
        ($($type:ty),*) => {$(
            if let Some(value) = value.downcast_ref::<$type>() {
                return value.heap();
            }
        )*};
    }
    count!(
        String,
        Vec<String>,
        Vec<u8>,
        Vec<u32>,
        Vec<u64>,
        Vec<usize>,
        Vec<i32>,
        Vec<i64>,
        Vec<f64>
    );
    GUESS
}

fn shallow<V: Collection>(value: &V) -> usize {
    let (bytes, owners) = value.shallow();
    bytes + owners * GUESS
}

pub struct HeapProbe<V>(PhantomData<fn(V) -> V>);

impl<V> HeapProbe<V> {
    #[inline(always)]
    pub fn of<R, O: Outcome<R, Value = V>>(_: &O) -> &'static &'static Self {
        &&Self(PhantomData)
    }
}

pub trait Counted<V> {
    fn memo_heap(self) -> fn(&V) -> usize;
}

pub trait PartlyCounted<V> {
    fn memo_heap(self) -> fn(&V) -> usize;
}

pub trait Guessed<V> {
    fn memo_heap(self) -> fn(&V) -> usize;
}

impl<V: Heap> Counted<V> for &&HeapProbe<V> {
    #[inline(always)]
    fn memo_heap(self) -> fn(&V) -> usize {
        V::heap
    }
}

impl<V: Collection> PartlyCounted<V> for &&&HeapProbe<V> {
    #[inline(always)]
    fn memo_heap(self) -> fn(&V) -> usize {
        shallow
    }
}

impl<V: 'static> Guessed<V> for &HeapProbe<V> {
    #[inline(always)]
    fn memo_heap(self) -> fn(&V) -> usize {
        guess
    }
}
