//! Per-thread state that stays usable inside the destructors of other thread-locals.

/// Declares `with`, which lends the state to a closure that runs no user code. The state's owner
/// calls `free_at_exit` before it first allocates, and frees what is empty once `is_exiting`.
macro_rules! thread_state {
    ($vis:vis fn with($State:ty) = $empty:expr;) => {
        struct FreeAtExit;

        thread_local! {
            // These two have no destructor.
            static STATE: std::mem::ManuallyDrop<std::cell::RefCell<$State>> =
                const { std::mem::ManuallyDrop::new(std::cell::RefCell::new($empty)) };
            static IS_EXITING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
            static FREE_AT_EXIT: FreeAtExit = const { FreeAtExit };
        }

        #[inline(always)]
        $vis fn with<T>(use_state: impl FnOnce(&mut $State) -> T) -> T {
            // Unlike `with`, this is inlined.
            match STATE.try_with(#[inline(always)] |state| use_state(&mut state.borrow_mut())) {
                Ok(result) => result,
                Err(_) => unreachable!("it has no destructor"),
            }
        }

        #[cold]
        fn free_at_exit() {
            if FREE_AT_EXIT.try_with(|_| ()).is_err() {
                IS_EXITING.set(true);
            }
        }

        #[inline]
        fn is_exiting() -> bool {
            IS_EXITING.get()
        }

        impl Drop for FreeAtExit {
            fn drop(&mut self) {
                IS_EXITING.set(true);
                // `process::exit` may run this from inside a body.
                drop(with(|state| state.is_empty().then(|| std::mem::take(state))));
            }
        }
    };
}
pub(crate) use thread_state;
