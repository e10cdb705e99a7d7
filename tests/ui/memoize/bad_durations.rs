use memo_core::memoize;

#[memoize(ttl = "5M")]
fn ambiguous() {}

#[memoize(ttl = "soon")]
fn malformed() {}

#[memoize(idle = 60)]
fn no_unit() {}

#[memoize(ttl = |ok| if *ok { "1h" } else { "5 secnds" })]
fn in_a_branch() -> bool {
    true
}

fn main() {}
