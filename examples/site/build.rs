//! The two persisted steps: a page, and a folder with its index.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::{fs, io};

use memo_core::{depends_on_file, memoize};

use crate::markdown;
use crate::support::Failure;

const MAX_INCLUDE_DEPTH: usize = 16;

thread_local! {
    static WRITTEN: RefCell<Vec<PathBuf>> = const { RefCell::new(Vec::new()) };
}

/// Returns the files that it wrote, relative to `output`.
pub fn site(source: &Path, output: &Path) -> Result<Vec<PathBuf>, Failure> {
    // Paths are keys, so each folder gets one spelling.
    let source = source.canonicalize().map_err(cannot("read", source))?;
    fs::create_dir_all(output).map_err(cannot("create", output))?;
    let output = output.canonicalize()?;
    if output.starts_with(&source) {
        return Err("the output folder is inside the source".into());
    }
    // A loop, since a recursion's outermost result would check every file of the site once more.
    let mut unvisited = vec![(source, output.clone())];
    while let Some((from, to)) = unvisited.pop() {
        let inner = folder(&from, &to)?;
        unvisited.extend(inner.iter().map(|name| (from.join(name), to.join(name))));
    }
    let relative = |path: &PathBuf| Ok(path.strip_prefix(&output)?.to_owned());
    WRITTEN.take().iter().map(relative).collect()
}

/// Builds a folder's pages and its index. Returns the names of the folders in it.
///
/// It depends on the list of names in `source`, and on all that its pages do.
#[memoize(persist, untracked(output))]
fn folder(source: &Path, output: &Path) -> Result<Vec<String>, Failure> {
    fs::create_dir_all(output).map_err(cannot("create", output))?;
    let (mut links, mut folders) = (Vec::new(), Vec::new());
    for (name, is_folder) in list(source).map_err(cannot("list", source))? {
        if is_folder {
            links.push((format!("{name}/index.html"), format!("{name}/")));
            folders.push(name);
        } else if name == "index.md" {
            let path = source.join(name);
            return Err(format!("{} would replace the index", path.display()).into());
        } else if let Some(stem) = name.strip_suffix(".md") {
            let target = format!("{stem}.html");
            let title = page(&source.join(&name), &output.join(&target))?;
            links.push((target, title.unwrap_or_else(|| stem.into())));
        }
    }
    write(&output.join("index.html"), &markdown::index(&links))?;
    Ok(folders)
}

/// Builds a page, and returns its title.
#[memoize(persist, untracked(output))]
fn page(source: &Path, output: &Path) -> Result<Option<String>, Failure> {
    let mut text = String::new();
    expand(source, 0, &mut text)?;
    let (title, html) = markdown::page(&text);
    write(output, &html)?;
    Ok(title)
}

/// Appends a file to `text`, with its includes in place.
fn expand(path: &Path, depth: usize, text: &mut String) -> Result<(), Failure> {
    if depth > MAX_INCLUDE_DEPTH {
        return Err(format!("includes nest too deeply at {}", path.display()).into());
    }
    let contents = fs::read_to_string(path).map_err(cannot("read", path))?;
    for line in contents.lines() {
        let name = line.strip_prefix("{{include ");
        if let Some(name) = name.and_then(|rest| rest.trim_end().strip_suffix("}}")) {
            let included = path.with_file_name(name.trim());
            depends_on_file(&included);
            expand(&included, depth + 1, text)?;
        } else {
            text.extend([line, "\n"]);
        }
    }
    Ok(())
}

fn write(path: &Path, html: &str) -> Result<(), Failure> {
    fs::write(path, html).map_err(cannot("write", path))?;
    // After the write, so that the result holds for as long as nobody edits or deletes the output.
    depends_on_file(path);
    WRITTEN.with_borrow_mut(|written| written.push(path.into()));
    Ok(())
}

/// The names that are not hidden, in order, and whether each is a folder's.
fn list(folder: &Path) -> io::Result<Vec<(String, bool)>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = (entry.file_name().into_string())
            .map_err(|name| io::Error::other(format!("the name {name:?} is not text")))?;
        if !name.starts_with(['_', '.']) {
            names.push((name, entry.file_type()?.is_dir()));
        }
    }
    names.sort();
    Ok(names)
}

pub fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> String {
    move |error| format!("cannot {verb} {}: {error}", path.display())
}
