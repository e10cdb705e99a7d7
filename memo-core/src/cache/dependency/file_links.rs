//! Files as sources. Nothing announces their changes, so each hit looks for them.

use std::path::Path;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashMap;

use super::file::{File, Stat};
use super::node::{Set, address};
use super::{Node, invalidate};
use crate::cache::Cause;
use crate::cache::load::stack;

impl Node {
    /// Says whether every file below it is as it was. If not, the results that read them are removed.
    pub fn check_files(self: &Arc<Self>) -> bool {
        let (mut seen, mut files, mut unvisited) = (Set::default(), Vec::new(), Vec::new());
        let mut next = Some(self.clone());
        while let Some(node) = next.take().or_else(|| unvisited.pop()) {
            let state = node.state.lock();
            let below = state.sources.iter().filter(|source| source.has_files());
            unvisited.extend(below.filter(|source| seen.insert(address(source))).cloned());
            let own = state.extra.iter().flat_map(|extra| &extra.files);
            files.extend(own.map(|file| (file.clone(), node.clone())));
        }
        let mut known = HashMap::<_, _, RandomState>::default();
        let mut changed = Vec::new();
        for (file, reader) in &files {
            let stat = || Stat::of(&file.path);
            let status = match files.len() {
                1 => stat(),
                _ => *known.entry(file.path.as_os_str()).or_insert_with(stat),
            };
            if !file.matches(status) {
                changed.push(reader.clone());
            }
        }
        if !changed.is_empty() {
            invalidate(changed, Cause::File);
        }
        !self.is_changed()
    }
}

/// Ties the result that is being computed to a file as it is now, which may be absent. Call it before
/// reading the file. Outside a memoized body it does nothing.
///
/// Each hit on that result, or on one computed from it, takes a `stat` of the file. A folder changes
/// when its list of names does.
///
/// ```
/// use std::path::Path;
///
/// #[memo_core::memoize]
/// fn length(path: &Path) -> usize {
///     memo_core::depends_on_file(path);
///     std::fs::read(path).map_or(0, |bytes| bytes.len())
/// }
///
/// # let folder = tempfile::tempdir()?;
/// let path = folder.path().join("notes.txt");
/// assert_eq!(length(&path), 0);
/// std::fs::write(&path, "hello")?;
/// assert_eq!(length(&path), 5);
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn depends_on_file(path: impl AsRef<Path>) {
    link(path.as_ref());
}

fn link(path: &Path) {
    if let Some(node) = stack::node() {
        let status = Stat::of(path);
        let contents = status.is_recent.then(|| status.contents(path));
        node.add_file(Arc::new(File::new(path.into(), status.stamp, contents)));
    }
}
