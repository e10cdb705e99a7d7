//! Tables for people and JSON for scripts, both of which are safe to show on a terminal.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use serde::ser::{Serialize, Serializer};
use serde_json::Value;
use tabwriter::TabWriter;

use crate::Result;
use crate::arguments::Options;

/// How many rows are held at once.
pub const PAGE: usize = 1000;

/// One field of what is printed.
pub enum Cell {
    /// Shown without quotes if it is text.
    Plain(Value),
    /// Shown as JSON, so that it can be typed back in.
    Json(Value),
    /// In JSON, a number of seconds.
    Span(Duration),
}

pub type Row = Vec<(&'static str, Cell)>;

pub fn plain(value: impl Into<Value>) -> Cell {
    Cell::Plain(value.into())
}

pub fn time(time: SystemTime) -> Cell {
    plain(humantime::format_rfc3339_seconds(time).to_string())
}

impl Cell {
    fn text(&self) -> String {
        match self {
            Cell::Plain(Value::Null) => "-".into(),
            Cell::Plain(Value::String(text)) => escape(text),
            Cell::Plain(value) | Cell::Json(value) => escape_json(&value.to_string()),
            Cell::Span(span) => {
                humantime::format_duration(Duration::from_secs(span.as_secs())).to_string()
            }
        }
    }
}

/// A row as a JSON object, with its fields in order.
pub struct Object<'a>(pub &'a Row);

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, cell)| match cell {
            Cell::Plain(value) | Cell::Json(value) => (name.to_string(), value.clone()),
            Cell::Span(span) => (format!("{name}_seconds"), span.as_secs_f64().into()),
        }))
    }
}

/// Whether a character could move the cursor, or reorder the text around it.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn replace_unsafe(text: &str, escape: fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match is_unsafe(c) {
            true => safe += &escape(c),
            false => safe.push(c),
        }
    }
    safe
}

pub fn escape(text: &str) -> String {
    replace_unsafe(text, |c| c.escape_default().to_string())
}

/// For compact JSON, which has such characters only in its strings.
fn escape_json(json: &str) -> String {
    replace_unsafe(json, |c| format!("\\u{:04x}", u32::from(c)))
}

pub fn json(value: &impl Serialize) -> Result<String> {
    Ok(escape_json(&serde_json::to_string(value)?))
}

/// A line for each field.
pub fn fields(to: impl Write, row: &Row) -> io::Result<()> {
    let mut table = TabWriter::new(to);
    for (name, cell) in row {
        writeln!(table, "{}\t{}", name.replace('_', " "), cell.text())?;
    }
    table.flush()
}

/// A line for each row, under a heading.
pub fn table(to: impl Write, rows: &[Row]) -> io::Result<()> {
    let mut table = TabWriter::new(to);
    for (index, row) in rows.iter().enumerate() {
        if index == 0 {
            let names: Vec<_> = row.iter().map(|(name, _)| name.to_uppercase()).collect();
            writeln!(table, "{}", names.join("\t").replace('_', " "))?;
        }
        let cells: Vec<_> = row.iter().map(|(_, cell)| cell.text()).collect();
        writeln!(table, "{}", cells.join("\t"))?;
    }
    table.flush()
}

/// Shows on standard error, if that is a terminal, and is gone when it is dropped.
pub fn progress(message: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
    let bar = ProgressBar::new_spinner()
        .with_style(style.expect("the template is valid"))
        .with_message(message)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

impl Options {
    pub fn print(&self, row: &Row) -> Result {
        match self.json {
            true => writeln!(io::stdout(), "{}", json(&Object(row))?)?,
            false => fields(io::stdout(), row)?,
        }
        Ok(())
    }

    /// Prints rows as they are found, a page at a time. JSON is one array.
    pub fn list(&self, mut rows: impl Iterator<Item = Result<Row>>) -> Result {
        let (bar, mut count) = (progress("searching"), 0);
        loop {
            let page: Vec<_> = rows.by_ref().take(PAGE).collect::<Result<_>>()?;
            let mut text = Vec::new();
            if self.json {
                for (index, row) in (count..).zip(&page) {
                    let before = if index == 0 { "[" } else { "," };
                    writeln!(text, "{before}{}", json(&Object(row))?)?;
                }
            } else {
                table(&mut text, &page)?;
            }
            bar.suspend(|| io::stdout().write_all(&text))?;
            count += page.len();
            if page.len() < PAGE {
                break;
            }
            bar.set_message(format!("found {}", HumanCount(count as u64)));
        }
        drop(bar);
        match (self.json, count) {
            (true, 0) => writeln!(io::stdout(), "[]")?,
            (true, _) => writeln!(io::stdout(), "]")?,
            (false, 0) => eprintln!("none found"),
            (false, _) => {}
        }
        Ok(())
    }
}
