//! Pages to try it on.

use std::fs;
use std::path::Path;

use crate::build::cannot;
use crate::support::Failure;

const PAGES_PER_CHAPTER: usize = 100;
const SECTIONS_PER_PAGE: usize = 8;

/// Every page includes the footer, and every tenth a notice too.
pub fn write(source: &Path, count: usize) -> Result<(), Failure> {
    // It must be new, so that nobody's pages are overwritten.
    fs::create_dir(source).map_err(cannot("create", source))?;
    fs::write(source.join("_footer.md"), "---\n\nThank you for reading.\n")?;
    fs::write(source.join("_notice.md"), "> This page is a draft.\n")?;
    for number in 0..count {
        let chapter = source.join(format!("chapter-{}", number / PAGES_PER_CHAPTER));
        fs::create_dir_all(&chapter)?;
        fs::write(chapter.join(format!("page-{number}.md")), page(number))?;
    }
    Ok(())
}

fn page(number: usize) -> String {
    let mut text = format!("# Page {number}\n\n");
    if number.is_multiple_of(10) {
        text += "{{include ../_notice.md}}\n\n";
    }
    for section in 1..=SECTIONS_PER_PAGE {
        text += &format!(
            "## Section {section}\n\n\
             A result depends on *each file* that its body read, and on **nothing else**. Edit this\n\
             paragraph, run `site` again, and see [the index](index.html) follow.\n\n\
             - An include counts as a read.\n- So does the list of names in a folder.\n\n\
             | page | section |\n|---|---|\n| {number} | {section} |\n\n"
        );
    }
    text + "{{include ../_footer.md}}\n"
}
