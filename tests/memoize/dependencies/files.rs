//! `depends_on_file`.

use std::fs;
use std::path::{Path, PathBuf};

use memo_core::{depends_on_file, memoize};

use crate::support::{Runs, sleep_ms};

fn folder(name: &str) -> PathBuf {
    let folder =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{}", std::process::id()));
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

#[test]
fn a_result_follows_a_file_that_appears_changes_at_once_and_goes() {
    static RUNS: Runs = Runs::new();
    #[memoize(handle)]
    fn read(path: &Path) -> Option<String> {
        depends_on_file(path);
        RUNS.tick();
        fs::read_to_string(path).ok()
    }
    #[memoize(handle)]
    fn shout(path: &Path) -> Option<String> {
        read(path).map(|text| text.to_uppercase())
    }
    let folder = folder("follows");
    let path = &folder.join("page");
    assert_eq!(shout(path), None);
    // Of one length, and most of them within one tick of the kernel's clock.
    for round in 100..400 {
        fs::write(path, format!("a{round}")).unwrap();
        assert_eq!(shout::peek(path), None);
        assert_eq!(
            [shout(path), shout(path)],
            [0; 2].map(|_| Some(format!("A{round}")))
        );
    }
    sleep_ms(60);
    assert_eq!(
        (shout(path), shout(path), RUNS.get()),
        (Some("A399".into()), Some("A399".into()), 301)
    );
    assert_eq!(
        (
            read::stats().file_removals,
            shout::stats().dependency_removals
        ),
        (300, 300)
    );
    fs::remove_dir_all(folder).unwrap();
    assert_eq!(shout(path), None);
}

#[test]
fn a_folder_changes_with_its_list_of_names() {
    #[memoize]
    fn count(folder: &Path) -> usize {
        depends_on_file(folder);
        fs::read_dir(folder).unwrap().count()
    }
    let folder = &folder("names");
    for files in 0..50 {
        assert_eq!(count(folder), files);
        fs::write(folder.join(files.to_string()), "").unwrap();
    }
    fs::remove_dir_all(folder).unwrap();
}

#[test]
fn a_recursion_over_files_reruns_only_what_is_above_the_change() {
    static RUNS: Runs = Runs::new();
    #[memoize]
    fn size(folder: &Path, node: u32) -> usize {
        RUNS.tick();
        let below = [node * 2, node * 2 + 1]
            .into_iter()
            .filter(|&child| child < 64);
        let below: usize = below.map(|child| size(folder, child)).sum();
        let path = folder.join(node.to_string());
        depends_on_file(&path);
        below + fs::read(path).map_or(0, |bytes| bytes.len())
    }
    let folder = &folder("tree");
    assert_eq!((size(folder, 1), RUNS.get()), (0, 63));
    fs::write(folder.join("40"), "abc").unwrap();
    assert_eq!((size(folder, 1), RUNS.get()), (3, 63 + 6));
    fs::remove_dir_all(folder).unwrap();
}
