//! A program whose helper changes with each build. It reads a function's name or a library's path.

use std::ffi::{CString, c_char, c_int, c_void};

use memo_core::memoize;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> Option<extern "C" fn()>;
}
const RTLD_NOW: c_int = 2;

fn helper() -> String {
    env!("FEE").into()
}

#[memoize(persist, handle)]
fn plain() -> String {
    helper()
}

#[memoize(persist, version = 1, handle)]
fn versioned() -> String {
    helper()
}

fn main() {
    memo_core::on_error(|error| print!("{error}; "));
    let line = std::io::stdin().lines().next().unwrap().unwrap();
    let (fee, status) = match line.as_str() {
        "plain" => plain::with_status(),
        "versioned" => versioned::with_status(),
        path => {
            let path = CString::new(path).unwrap();
            // SAFETY: both strings end in NUL, and `library.rs` gives the function this type.
            let print_fee =
                unsafe { dlsym(dlopen(path.as_ptr(), RTLD_NOW), c"print_fee".as_ptr()) };
            return print_fee.unwrap()();
        }
    };
    println!("{fee} {status:?}");
}
