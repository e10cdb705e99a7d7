#![deny(deprecated)]

use memo_core::memoize;

#[memoize(handle, key = name.trim())]
fn untyped(name: &str) -> usize {
    name.len()
}

fn main() {
    untyped::invalidate_if(|key, _| key.downcast_ref::<&str>() == Some(&"a"));
}
