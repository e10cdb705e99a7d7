//! Files as sources. Nothing announces their changes, so each hit looks for them.

use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use foldhash::fast::RandomState;
use hashbrown::HashMap;

use super::node::{Set, address};
use super::{Node, invalidate};
use crate::cache::Cause;
use crate::cache::load::stack;

/// How long two writes can have one timestamp: a few kernel ticks, or where times have no fraction, the
/// two seconds of FAT.
const FINE_TICK: Duration = Duration::from_millis(50);
const COARSE_TICK: Duration = Duration::from_millis(2050);

/// A file or folder as it was at one time.
pub(crate) struct File {
    /// As it was given, so a relative one follows the current folder.
    pub path: PathBuf,
    /// A hash of its metadata, or of the error in place of that.
    pub stamp: u64,
    /// A hash of its contents, if it was so new that another write could leave the same stamp.
    contents: Option<u64>,
    /// The contents were the same when the stamp had become proof enough.
    is_settled: AtomicBool,
}

/// What one `stat` tells.
#[derive(Clone, Copy)]
struct Status {
    stamp: u64,
    is_recent: bool,
    is_folder: bool,
}

fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The time of the last change, and what else a replacement would alter.
#[cfg(unix)]
fn last_change(metadata: &Metadata) -> (Option<SystemTime>, impl Hash) {
    use std::os::unix::fs::MetadataExt;
    // Unlike the time of modification, this one cannot be set back.
    let since_epoch = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    (
        UNIX_EPOCH.checked_add(since_epoch),
        (metadata.ino(), metadata.mode()),
    )
}

#[cfg(not(unix))]
fn last_change(metadata: &Metadata) -> (Option<SystemTime>, impl Hash) {
    (metadata.modified().ok(), metadata.created().ok())
}

impl Status {
    fn of(path: &Path) -> Self {
        let metadata = match fs::metadata(path) {
            Ok(metadata) => metadata,
            Err(error) => {
                return Self {
                    stamp: hash_of(error.kind()),
                    is_recent: false,
                    is_folder: false,
                };
            }
        };
        let (changed, identity) = last_change(&metadata);
        let is_recent = |changed: SystemTime| {
            let is_fine =
                (changed.duration_since(UNIX_EPOCH)).is_ok_and(|it| it.subsec_nanos() > 0);
            let age = changed.elapsed().unwrap_or_default();
            age < if is_fine { FINE_TICK } else { COARSE_TICK }
        };
        Self {
            stamp: hash_of((metadata.len(), metadata.modified().ok(), changed, identity)),
            // Reading a pipe or a device would take its data.
            is_recent: (metadata.is_file() || metadata.is_dir()) && changed.is_none_or(is_recent),
            is_folder: metadata.is_dir(),
        }
    }

    fn contents(self, path: &Path) -> u64 {
        let read = || -> io::Result<u64> {
            if self.is_folder {
                // A sum, since entries come in any order.
                return fs::read_dir(path)?.try_fold(0_u64, |sum, entry| {
                    Ok(sum.wrapping_add(hash_of(entry?.file_name())))
                });
            }
            let (mut file, mut hasher) =
                (BufReader::new(fs::File::open(path)?), DefaultHasher::new());
            while let bytes @ [_, ..] = file.fill_buf()? {
                hasher.write(bytes);
                let len = bytes.len();
                file.consume(len);
            }
            Ok(hasher.finish())
        };
        read().unwrap_or_else(|error| hash_of(error.kind()))
    }
}

impl File {
    pub fn new(path: PathBuf, stamp: u64, contents: Option<u64>) -> Self {
        Self {
            path,
            stamp,
            contents,
            is_settled: AtomicBool::new(false),
        }
    }

    /// The hash of its contents, while that is needed.
    pub fn contents(&self) -> Option<u64> {
        self.contents.filter(|_| !self.is_settled.load(Relaxed))
    }

    pub fn digest(&self) -> u64 {
        hash_of((self.path.as_os_str(), self.stamp, self.contents))
    }

    fn matches(&self, status: Status) -> bool {
        if status.stamp != self.stamp {
            return false;
        }
        let Some(contents) = self.contents() else {
            return true;
        };
        let is_same = contents == status.contents(&self.path);
        self.is_settled.store(is_same && !status.is_recent, Relaxed);
        is_same
    }

    #[cfg(feature = "store")]
    pub fn is_unchanged(&self) -> bool {
        self.matches(Status::of(&self.path))
    }
}

impl Node {
    /// Says whether every file below it is as it was. If not, the results that read them are removed.
    pub fn check_files(self: &Arc<Self>) -> bool {
        let (mut seen, mut files, mut unvisited) = (Set::default(), Vec::new(), Vec::new());
        let mut next = Some(self.clone());
        while let Some(node) = next.take().or_else(|| unvisited.pop()) {
            let state = node.state.lock();
            let below = state.sources.iter().filter(|source| source.has_files());
            unvisited.extend(below.filter(|source| seen.insert(address(source))).cloned());
            let own = state.rest.iter().flat_map(|rest| &rest.files);
            files.extend(own.map(|file| (file.clone(), node.clone())));
        }
        let mut known = HashMap::<_, _, RandomState>::default();
        let mut changed = Vec::new();
        for (file, reader) in &files {
            let stat = || Status::of(&file.path);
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
        let status = Status::of(path);
        let contents = status.is_recent.then(|| status.contents(path));
        node.add_file(Arc::new(File::new(path.into(), status.stamp, contents)));
    }
}
