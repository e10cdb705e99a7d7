use memo_core::memoize;

#[derive(Clone)]
struct Help<'a>(&'a str);

#[memoize]
fn help<'a>() -> Help<'a> {
    Help("usage")
}

#[memoize]
async fn shared(text: &str) -> std::sync::Arc<Help<'_>> {
    Help(text).into()
}

#[memoize]
fn fallible(text: &str) -> Result<Help<'_>, String> {
    Ok(Help(text))
}

fn main() {}
