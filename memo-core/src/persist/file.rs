//! The program's own file: `CACHE_FOLDER/memo/PROGRAM-DIGEST/results.db`.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, io};

use once_cell::sync::Lazy;
use parking_lot::Mutex;

use super::entry::KEEP_UNUSED;
use super::identity::digest;
use crate::store::fork::PerProcess;
use crate::store::{Error, ErrorKind, Store};

const DATABASE: &str = "results.db";
const LOG: &str = "results.db-wal";
const LOG_INDEX: &str = "results.db-shm";
/// Held to make or remove the database. Its time says when the program last ran.
const LOCK: &str = "memo.lock";
const DIGITS: usize = 16;

static FOLDER: Lazy<Result<PathBuf, Error>> = Lazy::new(folder);
static OPENED: PerProcess<Mutex<Option<OpenFile>>> = PerProcess::new(Mutex::default);

/// The path of the file in which this program's functions with a bare `persist` keep their results.
/// It need not exist yet.
///
/// ```
/// println!("results are kept in {}", memo_core::cache_file()?.display());
/// # Ok::<(), memo_core::store::Error>(())
/// ```
///
/// # Errors
///
/// The user has no cache folder, or the executable's path is unknown.
pub fn cache_file() -> Result<PathBuf, Error> {
    Ok(FOLDER.clone()?.join(DATABASE))
}

/// Removes the database, if there is one.
pub(super) fn remove() -> Result<(), Error> {
    let folder = FOLDER.clone()?;
    if folder.is_dir() {
        let removed = lock(&folder).and_then(|_lock| remove_database(&folder));
        removed.map_err(|error| cannot_use(&folder, &error))?;
    }
    Ok(())
}

struct OpenFile {
    file: FileId,
    /// `None` if the file would not open.
    store: Option<Store>,
}

impl OpenFile {
    /// `None` if the file is no longer at that path.
    fn store_at(&self, path: &Path) -> Option<&Store> {
        let is_there = FileId::at(path).is_ok_and(|current| current == self.file);
        self.store.as_ref().filter(|_| is_there)
    }
}

/// Tells a file from one that has taken its path. Only Unix lets an open file be removed.
#[derive(PartialEq)]
struct FileId(#[cfg(unix)] u64);

impl FileId {
    fn at(path: &Path) -> io::Result<FileId> {
        #[cfg_attr(not(unix), expect(unused_variables))]
        let id = |file: Metadata| {
            FileId(
                #[cfg(unix)]
                file.ino(),
            )
        };
        path.metadata().map(id)
    }
}

/// The store in the file, opened again if the file has been removed or replaced.
pub(super) fn open() -> Result<Store, Error> {
    let folder = FOLDER.as_ref().map_err(Error::clone)?;
    let (path, mut opened) = (folder.join(DATABASE), OPENED.lock());
    if let Some(store) = opened.as_ref().and_then(|opened| opened.store_at(&path)) {
        return Ok(store.clone());
    }
    *opened = None;
    let max_bytes = max_bytes()?;
    let (_lock, file) = prepare(folder, max_bytes).map_err(|error| cannot_use(folder, &error))?;
    let store = Store::builder().cache_file(&path, max_bytes);
    *opened = Some(OpenFile {
        file,
        store: store.as_ref().ok().cloned(),
    });
    store
}

/// Whether [`open`] would give this store, as far as can be told without waiting.
pub(super) fn is_current(store: &Store) -> bool {
    let (Ok(path), Some(opened)) = (cache_file(), OPENED.try_lock()) else {
        return true;
    };
    let current = opened.as_ref().and_then(|opened| opened.store_at(&path));
    current.is_some_and(|current| current.is_clone_of(store))
}

/// Removes the file that was last opened, unless another process has replaced it already.
pub(super) fn discard(failed: Option<&Store>) -> bool {
    let mut opened = OPENED.lock();
    let has_failed = |opened: &mut OpenFile| {
        let both = failed.zip(opened.store.as_ref());
        both.is_none_or(|(failed, current)| failed.is_clone_of(current))
    };
    let (Ok(folder), Some(OpenFile { file, .. })) = (&*FOLDER, opened.take_if(has_failed)) else {
        return false;
    };
    let path = folder.join(DATABASE);
    lock(folder).is_ok_and(|_lock| match FileId::at(&path) {
        Ok(current) if current == file => remove_database(folder).is_ok(),
        _ => true,
    })
}

fn cannot_use(folder: &Path, error: &io::Error) -> Error {
    let message = format_args!("cannot use {}: {error}", folder.display());
    Error::new(ErrorKind::Unreachable, message)
}

/// Makes the folder and an empty database, for their owner alone, and returns with the lock held.
fn prepare(folder: &Path, max_bytes: u64) -> io::Result<(Option<File>, FileId)> {
    use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
    let mut folders = DirBuilder::new();
    #[cfg(unix)]
    folders.mode(0o700);
    folders.recursive(true).create(folder)?;
    let path = folder.join(DATABASE);
    let lock = match lock(folder) {
        Err(error) if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem) => {
            return Ok((None, FileId::at(&path).map_err(|_| error)?));
        }
        lock => lock?,
    };
    lock.set_modified(SystemTime::now())?;
    // A file over a cap that has been lowered starts again, since SQLite's do not shrink.
    if path.metadata().map_or(true, |file| file.len() > max_bytes) {
        remove_database(folder)?;
        // SQLite gives the companions the same permissions.
        private_file().create_new(true).open(&path)?;
        let all_programs = folder.with_file_name("");
        let _ = std::thread::Builder::new().spawn(move || remove_abandoned(&all_programs));
    }
    Ok((Some(lock), FileId::at(&path)?))
}

fn lock(folder: &Path) -> io::Result<File> {
    let file = private_file().create(true).open(folder.join(LOCK))?;
    // Not `lock`, which would wait for as long as its holder is stopped.
    for _ in 0..1000 {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(fs::TryLockError::Error(error)) => return Err(error),
            Err(fs::TryLockError::WouldBlock) => {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        }
    }
    Err(io::Error::other("another process keeps it locked"))
}

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    options.mode(0o600);
    options.write(true);
    options
}

/// SQLite's files beside the database must never be paired with another.
fn remove_database(folder: &Path) -> io::Result<()> {
    let remove = |file| match fs::remove_file(folder.join(file)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    };
    [DATABASE, LOG, LOG_INDEX].into_iter().try_for_each(remove)
}

/// A program that has moved or gone never opens its folder again, so the next new one clears up.
fn remove_abandoned(all_programs: &Path) {
    for entry in all_programs.read_dir().into_iter().flatten().flatten() {
        let folder = entry.path();
        let idle = |file| {
            folder
                .join(file)
                .metadata()
                .ok()?
                .modified()
                .ok()?
                .elapsed()
                .ok()
        };
        let is_abandoned = idle(LOCK).is_some_and(|idle| idle > KEEP_UNUSED)
            && idle(LOG).is_none_or(|idle| idle > KEEP_UNUSED);
        if is_abandoned {
            let _ = remove_database(&folder)
                .and_then(|()| fs::remove_file(folder.join(LOCK)))
                .and_then(|()| fs::remove_dir(folder));
        }
    }
}

/// A program is its executable's path, since two may well have one name.
fn folder() -> Result<PathBuf, Error> {
    let failure = |cause: &dyn std::fmt::Display| Error::new(ErrorKind::Unreachable, cause);
    let chosen = env::var_os("MEMO_CACHE_DIR").filter(|folder| !folder.is_empty());
    let all_programs = chosen
        .map(PathBuf::from)
        .or_else(|| Some(dirs::cache_dir()?.join("memo")))
        .ok_or_else(|| failure(&"this user has no cache folder; set MEMO_CACHE_DIR"))?;
    let all_programs = std::path::absolute(all_programs).map_err(|error| failure(&error))?;
    let program = env::current_exe()
        .map_err(|error| failure(&error).context("cannot find the executable"))?;
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    // Linux adds this once the executable has been replaced.
    let name = name.trim_end_matches(" (deleted)");
    let path = program.with_file_name(name);
    let digest = digest(&[path.as_os_str().as_encoded_bytes()], DIGITS);
    Ok(all_programs.join(format!("{name:.50}-{digest}")))
}

fn max_bytes() -> Result<u64, Error> {
    const VARIABLE: &str = "MEMO_CACHE_MAX_MIB";
    let text = env::var_os(VARIABLE).unwrap_or_default();
    match text.to_string_lossy().trim() {
        "" => Ok(super::quota::DEFAULT_BYTES),
        text => match text.parse::<std::num::NonZeroU32>() {
            Ok(mebibytes) => Ok(u64::from(mebibytes.get()) << 20),
            Err(_) => Err(Error::new(
                ErrorKind::InvalidInput,
                format_args!("{VARIABLE} is {text:?}; give a whole number above 0, such as 500"),
            )),
        },
    }
}
