//! Copying a file so that it is either whole or not there.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::support::Failure;

/// A file's length and the time of its last change.
pub type Version = (u64, SystemTime);

pub fn version(file: &Path) -> io::Result<Version> {
    let metadata = fs::metadata(file)?;
    Ok((metadata.len(), metadata.modified()?))
}

/// Where a copy grows, on the destination's file system, until a rename puts it in place.
pub struct Staging(PathBuf);

impl Staging {
    /// What a killed run left there goes when this run ends.
    pub fn in_folder(destination: &Path) -> io::Result<Staging> {
        let folder = destination.join(".backup-in-progress");
        fs::create_dir_all(&folder)?;
        Ok(Staging(folder))
    }

    /// The copy is on the disk before this returns, and so before its step is recorded.
    pub fn copy(&self, from: &Path, to: &Path, expected: Version) -> Result<(), Failure> {
        let (mut original, mut copy) =
            (File::open(from)?, tempfile::NamedTempFile::new_in(&self.0)?);
        io::copy(&mut original, copy.as_file_mut())?;
        if version(from)? != expected {
            return Err("it changed meanwhile; run the backup again".into());
        }
        copy.as_file().set_modified(expected.1)?;
        copy.as_file()
            .set_permissions(original.metadata()?.permissions())?;
        copy.as_file().sync_all()?;
        copy.persist(to)?;
        // Other systems cannot open a folder to sync it.
        if let Some(folder) = to.parent().filter(|_| cfg!(unix)) {
            File::open(folder)?.sync_all()?;
        }
        Ok(())
    }

    pub fn remove(self) -> io::Result<()> {
        fs::remove_dir_all(self.0)
    }
}
