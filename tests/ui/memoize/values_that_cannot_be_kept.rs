use memo_core::memoize;

#[memoize]
async fn not_send() -> std::rc::Rc<u8> {
    1.into()
}

#[memoize(handle, ttl = "1s")]
fn not_clone() -> Result<std::fs::File, std::io::Error> {
    std::fs::File::open("fees.csv")
}

#[memoize]
fn borrowed(text: &str) -> &str {
    text
}

#[memoize]
fn future() -> impl Future<Output = u8> {
    std::future::ready(1)
}

fn main() {}

#[memoize]
fn borrowed_inside(text: &str) -> Result<Option<&str>, &str> {
    Ok(Some(text))
}
