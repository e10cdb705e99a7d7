use memo_core::memoize;

#[memoize]
fn length(text: &str) -> usize {
    let trimmed = text.;
    trimmed.len()
}

fn main() {
    length("");
}
