//! The `--store` option that the examples share.

#![allow(dead_code, reason = "each example uses a part")]

use memo_core::store::Store;
use tempfile::TempDir;

pub type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(clap::Parser)]
#[command(about = None, long_about = None)]
pub struct StoreOption {
    /// Where to keep records: memory://, sqlite://PATH, postgres://... or redis://...
    /// [default: a temporary SQLite file]
    #[arg(long, value_name = "URL")]
    store: Option<String>,
}

pub struct Setting {
    pub store: Store,
    pub url: String,
    _folder: TempDir,
}

impl StoreOption {
    /// Exits with the cause if the store does not open.
    pub fn open(self) -> Setting {
        let open = || {
            let folder = TempDir::new()?;
            let temporary = format!("sqlite://{}", folder.path().join("memo.db").display());
            let url = self.store.unwrap_or(temporary);
            Ok::<_, Failure>(Setting {
                store: Store::open(&url)?,
                url,
                _folder: folder,
            })
        };
        or_exit(open())
    }
}

/// Prints an error for people, which returning it from `main` would not.
pub fn or_exit<T>(result: Result<T, Failure>) -> T {
    result.unwrap_or_else(|error| {
        eprintln!("{error}");
        std::process::exit(1)
    })
}

/// A client makes a new id for each thing it wants done, and keeps it for retries.
pub fn new_id(prefix: &str) -> String {
    format!("{prefix}-{:08x}", fastrand::u32(..))
}
