use memo_core::memoize;

#[memoize(size = 10)]
fn a() {}

#[memoize(max_size = 10)]
fn b() {}

#[memoize(time = 60)]
fn c() {}

#[memoize(result = true)]
fn d() {}

#[memoize(convert = r#"{ format!("{n}") }"#)]
fn e() {}

#[memoize(Capacity: 10)]
fn f() {}

#[memoize(Ignore: n)]
fn g() {}

#[memoize(key = "String")]
fn h() {}

fn main() {}
