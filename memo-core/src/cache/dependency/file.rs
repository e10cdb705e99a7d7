//! Telling whether a file has changed.

use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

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
pub(super) struct Stat {
    pub stamp: u64,
    pub is_recent: bool,
    pub is_folder: bool,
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

impl Stat {
    pub(super) fn of(path: &Path) -> Self {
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

    pub(super) fn contents(self, path: &Path) -> u64 {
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

    pub(super) fn matches(&self, status: Stat) -> bool {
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
        self.matches(Stat::of(&self.path))
    }
}
