//! A shared library whose helper changes with each build.

#[memo_core::memoize(persist, handle)]
fn fee() -> String {
    env!("FEE").into()
}

#[unsafe(no_mangle)]
extern "C" fn print_fee() {
    let (fee, status) = fee::with_status();
    println!("{fee} {status:?}");
}
