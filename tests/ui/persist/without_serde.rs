use memo_core::memoize;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Product(u64);

#[memoize(persist)]
fn key(product: Product) -> u64 {
    product.0
}

#[memoize(persist, handle)]
fn value(id: u64) -> Result<Product, String> {
    Ok(Product(id))
}

fn main() {}
