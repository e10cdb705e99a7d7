use memo_core::memoize;

#[memoize]
struct NotAFunction;

#[memoize]
const fn at_compile_time() {}

trait Source {
    #[memoize]
    fn no_body(&self) -> u8;
}

fn main() {}
