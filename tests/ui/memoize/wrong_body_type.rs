use memo_core::memoize;

#[memoize]
fn length(text: &str) -> usize {
    text
}

fn main() {}
