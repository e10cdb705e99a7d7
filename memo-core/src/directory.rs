//! A lock-free array that allocates only the elements in use. Low indices are the fastest.

use once_cell::race::OnceBox;

const WIDTH: usize = 16;

pub(crate) struct Directory<T> {
    near: [OnceBox<T>; WIDTH],
    far: OnceBox<[OnceBox<Directory<T>>; WIDTH]>,
}

/// Which child holds an index past `WIDTH`, and its index there.
#[inline]
fn split(index: usize) -> (usize, usize) {
    let row = index / WIDTH - 1;
    (row % WIDTH, row / WIDTH * WIDTH + index % WIDTH)
}

impl<T> Directory<T> {
    pub const fn new() -> Self {
        Self {
            near: [const { OnceBox::new() }; WIDTH],
            far: OnceBox::new(),
        }
    }

    #[inline]
    pub fn get(&self, mut index: usize) -> Option<&T> {
        if let Some(near) = self.near.get(index) {
            return near.get();
        }
        crate::hint::cold_path();
        let mut directory = self;
        while index >= WIDTH {
            let child;
            (child, index) = split(index);
            directory = directory.far.get()?[child].get()?;
        }
        directory.near[index].get()
    }

    #[cold]
    pub fn get_or_init(&self, index: usize, init: impl FnOnce() -> T) -> &T {
        if index < WIDTH {
            return self.near[index].get_or_init(|| Box::new(init()));
        }
        let (child, index) = split(index);
        let child = &self.far.get_or_init(Box::default)[child];
        child
            .get_or_init(|| Box::new(Self::new()))
            .get_or_init(index, init)
    }

    pub fn for_each(&self, visit: &mut dyn FnMut(&T)) {
        self.near
            .iter()
            .filter_map(OnceBox::get)
            .for_each(&mut *visit);
        for child in self
            .far
            .get()
            .into_iter()
            .flatten()
            .filter_map(OnceBox::get)
        {
            child.for_each(visit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Directory;

    #[test]
    fn every_index_has_a_place_of_its_own() {
        let directory = Directory::new();
        for index in 0..10_000 {
            assert_eq!(directory.get(index), None);
            assert_eq!(*directory.get_or_init(index, || index), index);
            assert_eq!(directory.get(index), Some(&index));
        }
        let mut sum = 0;
        directory.for_each(&mut |index| sum += index);
        assert_eq!(sum, (0..10_000).sum());
    }
}
