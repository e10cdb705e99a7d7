//! State that a store's users keep with it, found by its type.

use std::any::Any;

use once_cell::race::OnceBox;

/// A list that only grows, so it is read without a lock.
#[derive(Default)]
pub(super) struct Extensions(OnceBox<Extension>);

struct Extension {
    value: Box<dyn Any + Send + Sync>,
    next: Extensions,
}

impl Extensions {
    /// Hides any earlier value of this type.
    pub(super) fn insert<T: Any + Send + Sync>(&mut self, value: T) {
        let (value, next) = (Box::new(value), std::mem::take(self));
        self.0 = OnceBox::with_value(Box::new(Extension { value, next }));
    }

    /// Threads that race may each call `make`, and all get the same value.
    pub(super) fn get_or_init<T: Any + Send + Sync>(&self, make: impl Fn() -> T) -> &T {
        let first = self.0.get_or_init(|| {
            let (value, next) = (Box::new(make()), Extensions::default());
            Box::new(Extension { value, next })
        });
        let found = first.value.downcast_ref();
        found.unwrap_or_else(|| first.next.get_or_init(make))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_has_one_value() {
        let mut extensions = Extensions::default();
        extensions.insert(1_u8);
        extensions.insert(2_u8);
        assert_eq!(*extensions.get_or_init(|| "first"), "first");
        assert_eq!(*extensions.get_or_init(|| "second"), "first");
        assert_eq!(*extensions.get_or_init(|| 3_u8), 2);
    }
}
