use memo_core::memoize;

#[memoize(within(grid))]
fn owned(grid: Vec<u8>, at: usize) -> u8 {
    grid[at]
}

#[memoize(within(gird))]
fn mistyped(grid: &[u8], at: usize) -> u8 {
    grid[at]
}

#[memoize(within(grid), skip(grid))]
fn skipped(grid: &[u8], at: usize) -> u8 {
    grid[at]
}

#[memoize(within(grid), thread_local)]
fn local(grid: &[u8], at: usize) -> u8 {
    grid[at]
}

fn main() {}
