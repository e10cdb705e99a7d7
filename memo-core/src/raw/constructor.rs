//! Running code as the program is loaded.
//!
//! The crates that do this expand to `unsafe` blocks, for which Clippy blames the user's type.

/// Has the loader call `$list(&$item)`, which must not panic or need std's runtime.
///
/// Each of these sections holds pointers to functions that the loader calls, and the static is one.
#[doc(hidden)]
#[macro_export]
macro_rules! __memo_at_load {
    ($list:path, $item:path) => {
        const _: () = {
            extern "C" fn at_load() {
                $list(&$item);
            }
            #[used]
            #[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
            #[cfg_attr(
                target_vendor = "apple",
                unsafe(link_section = "__DATA,__mod_init_func,mod_init_funcs")
            )]
            #[cfg_attr(
                not(any(windows, target_vendor = "apple")),
                unsafe(link_section = ".init_array")
            )]
            static AT_LOAD: extern "C" fn() = at_load;
        };
    };
}
