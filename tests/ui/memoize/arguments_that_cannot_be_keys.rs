use memo_core::memoize;

#[memoize]
fn mutable(log: &mut Vec<u8>) -> usize {
    log.len()
}

#[memoize]
fn borrowing(text: std::str::Chars<'_>) -> usize {
    text.count()
}

#[memoize]
fn not_send(n: std::rc::Rc<u8>) -> u8 {
    *n
}

#[memoize]
async fn unbounded_generic<T: ToString>(value: T) -> String {
    value.to_string()
}

#[memoize(key = cell)]
fn computed(cell: &std::cell::Cell<u8>) -> u8 {
    cell.get()
}

fn main() {}
