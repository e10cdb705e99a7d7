//! Asking before a change.

use std::io;

use crate::Result;
use crate::arguments::Options;
use crate::output::{self, Row};

impl Options {
    /// Shows what is about to change, and fails unless the answer is yes.
    pub fn confirm(&self, subject: &Row, question: &str) -> Result {
        if self.yes {
            return Ok(());
        }
        output::fields(io::stderr(), subject)?;
        eprint!("\n{} [y/N] ", output::escape(question));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        match &*answer.trim().to_lowercase() {
            "y" | "yes" => Ok(()),
            _ => Err("nothing was changed; answer y, or pass --yes".into()),
        }
    }
}
