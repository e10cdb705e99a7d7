//! Reads text as editors and spreadsheets save it.

use std::fmt::Display;
use std::io::{self, Read};
use std::path::Path;

use crate::puzzle::Result;

/// The text of a file, or of standard input for `-`.
pub fn read(path: &Path) -> Result<String> {
    let bytes = if path == Path::new("-") {
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes).map(|_| bytes)
    } else {
        std::fs::read(path)
    };
    let bytes = bytes.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    decode(bytes).ok_or_else(|| format!("{} is not text; save it as UTF-8", path.display()).into())
}

/// UTF-8, or the UTF-16 that Windows PowerShell writes. Every line then ends in `\n`.
pub fn decode(bytes: Vec<u8>) -> Option<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => String::from_utf16(&Vec::from_iter(pairs.iter().copied().map(unit))).ok(),
        _ => None,
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).ok()?,
    };
    let text = text.trim_start_matches('\u{feff}');
    Some(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// A line that is not blank, without the space around it.
pub struct Line<'a> {
    number: usize,
    pub text: &'a str,
}

pub fn lines(text: &str) -> Vec<Line<'_>> {
    let numbered = text.lines().map(str::trim).zip(1..);
    numbered
        .filter(|(text, _)| !text.is_empty())
        .map(|(text, number)| Line { number, text })
        .collect()
}

impl Line<'_> {
    pub fn error<T>(&self, problem: impl Display) -> Result<T> {
        Err(format!("line {}: {problem}", self.number).into())
    }

    /// What stands between spaces, commas and semicolons.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        let fields = (self.text).split(|c: char| c.is_whitespace() || c == ',' || c == ';');
        fields.filter(|field| !field.is_empty())
    }

    pub fn numbers(&self) -> Result<Vec<u32>> {
        let number = |field: &str| {
            field.parse().or_else(|_| {
                self.error(format!(
                    "`{field}` is not a whole number from 0 to {}",
                    u32::MAX
                ))
            })
        };
        self.fields().map(number).collect()
    }

    pub fn exactly(&self, count: usize) -> Result<Vec<u32>> {
        let numbers = self.numbers()?;
        if numbers.len() != count {
            let noun = if count == 1 { "number" } else { "numbers" };
            return self.error(format!("expected {count} {noun}, found {}", numbers.len()));
        }
        Ok(numbers)
    }
}
