//! A result with no `version` belongs to one build. These tests build `program/` several times.
#![cfg(target_os = "linux")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::fleet::copy_program;
use crate::support::server::Process;

const MANIFEST: &str = r#"
    [package]
    name = "rebuilt"
    edition = "2024"
    [workspace]
    [lib]
    path = "ROOT/tests/persistence/program/library.rs"
    crate-type = ["cdylib"]
    [[bin]]
    name = "tool"
    path = "ROOT/tests/persistence/program/tool.rs"
    [dependencies]
    memo-core = { path = "ROOT/memo-core", features = ["sqlite"] }
    [profile.dev]
    debug = "line-tables-only"
"#;

/// Builds a target whose helper gives `fee`, and returns the folder that it is in.
fn build(fee: &str, target: &[&str]) -> PathBuf {
    let (root, scratch) = (
        env!("CARGO_MANIFEST_DIR"),
        Path::new(env!("CARGO_TARGET_TMPDIR")),
    );
    let (package, output) = (scratch.join("rebuilt"), scratch.parent().unwrap());
    fs::create_dir_all(&package).unwrap();
    fs::write(package.join("Cargo.toml"), MANIFEST.replace("ROOT", root)).unwrap();
    fs::copy(
        Path::new(root).join("Cargo.lock"),
        package.join("Cargo.lock"),
    )
    .unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(package).env("FEE", fee);
    cargo
        .args(["rustc", "--offline", "--target-dir"])
        .arg(output);
    let built = cargo.args(target).output().unwrap();
    assert!(
        built.status.success(),
        "{}",
        String::from_utf8_lossy(&built.stderr)
    );
    output.join("debug")
}

#[test]
fn no_old_answer_survives_a_rebuild_unless_it_has_a_version() {
    let folder = tempfile::tempdir().unwrap();
    let (tool, library) = (folder.path().join("tool"), folder.path().join("fees.so"));
    let install_tool = |fee, linking: &str| {
        let flags = [
            "--bin",
            "tool",
            "--",
            "-C",
            &format!("link-arg=-Wl,--build-id={linking}"),
        ];
        copy_program(build(fee, &flags).join("tool"), &tool);
    };
    let start =
        || Process::spawn(Command::new(&tool).env("MEMO_CACHE_DIR", folder.path().join("cache")));
    let finish = |mut process: Process, line: &str| {
        process.tell(line);
        let answer = process.hear();
        assert!(process.child.wait().unwrap().success());
        answer
    };
    let run = |line: &str| finish(start(), line);

    install_tool("1", "sha1");
    assert_eq!(run("plain"), "1 Computed");
    assert_eq!(run("plain"), "1 Stored");
    assert_eq!(run("versioned"), "1 Computed");

    // These two make their first call when the new build is in their place.
    let (old, old_too) = (start(), start());
    install_tool("2", "sha1");
    assert_eq!(finish(old, "plain"), "1 Stored");
    assert_eq!(run("plain"), "2 Computed");
    assert_eq!(finish(old_too, "plain"), "1 Stored");
    assert_eq!(run("plain"), "2 Stored");
    assert_eq!(run("versioned"), "1 Stored");

    for fee in ["3", "4"] {
        copy_program(build(fee, &["--lib"]).join("librebuilt.so"), &library);
        for status in ["Computed", "Stored"] {
            assert_eq!(run(library.to_str().unwrap()), format!("{fee} {status}"));
        }
    }

    install_tool("5", "none");
    for _ in 0..2 {
        let answer = run("plain");
        assert!(answer.contains("this build has no identity"), "{answer}");
        assert!(answer.ends_with("5 Computed"), "{answer}");
    }
    assert_eq!(run("versioned"), "1 Stored");
}
