use memo_core::memoize;

struct Report;

#[memoize]
fn report(_year: u16) -> Report {
    Report
}

fn main() {}
