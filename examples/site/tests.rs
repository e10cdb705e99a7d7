use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

use super::*;

const FOLDER: &str = "SITE_TEST_FOLDER";

/// Runs the calling test again in a new process, where it only builds.
fn build_in_new_process(folder: &Path) -> Result<Vec<String>, String> {
    let child = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env(FOLDER, folder)
        .env("MEMO_CACHE_DIR", folder.join("cache"))
        .output()
        .unwrap();
    let report = String::from_utf8(child.stderr).unwrap();
    let mut rebuilt: Vec<_> = report.lines().map(|it| it.replace('\\', "/")).collect();
    rebuilt.sort();
    child.status.success().then_some(rebuilt).ok_or(report)
}

#[test]
fn a_new_process_rebuilds_only_what_a_change_reaches() {
    if let Some(folder) = env::var_os(FOLDER).map(PathBuf::from) {
        let rebuilt = support::or_exit(build::site(&folder.join("in"), &folder.join("out")));
        return (rebuilt.iter()).for_each(|path| eprintln!("{}", path.display()));
    }
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let read = |name| fs::read_to_string(path(name)).unwrap();
    let write = |name, text: &str| fs::write(path(name), text).unwrap();
    let try_build = || build_in_new_process(folder.path());
    let build = || try_build().unwrap();
    let (index, page) = ("chapter-1/index.html", "chapter-1/page-101.html");

    samples::write(&path("in"), 103).unwrap();
    assert_eq!(build().len(), 103 + 3);
    assert_eq!(build(), [""; 0]);

    write("in/chapter-1/page-101.md", "# Fees & taxes");
    assert_eq!(build(), [index, page]);
    assert!(read("out/chapter-1/index.html").contains(">Fees &amp; taxes</a>"));

    write("in/_notice.md", "Final.");
    assert_eq!(build().len(), 11 + 2);
    assert!(read("out/chapter-1/page-100.html").contains("<p>Final.</p>"));

    let html = read("out/chapter-1/page-101.html");
    fs::remove_file(path("out/chapter-1/page-101.html")).unwrap();
    assert_eq!(build(), [index, page]);
    write("out/chapter-1/page-101.html", &html.to_uppercase());
    assert_eq!(build(), [index, page]);
    assert_eq!(read("out/chapter-1/page-101.html"), html);

    write("in/new.md", "{{include new.md}}");
    assert!(try_build().unwrap_err().contains("nest too deeply"));
    write("in/new.md", "{{include _late.md}}");
    assert!(try_build().unwrap_err().contains("_late.md"));
    write("in/_late.md", "# Late");
    assert_eq!(build(), ["index.html", "new.html"]);

    fs::remove_file(path("in/new.md")).unwrap();
    assert_eq!(build(), ["index.html"]);
    assert!(!read("out/index.html").contains("Late"));

    fs::remove_dir_all(path("out")).unwrap();
    assert_eq!(build().len(), 103 + 3);
}
