use memo_core::memoize;

#[memoize(handle, key = name.trim() as &str)]
fn typed(name: &str) -> usize {
    name.len()
}

fn main() {
    typed::invalidate_if(|_: &u32, _: &usize| true);
}
