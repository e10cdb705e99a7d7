//! Lets a job that resumes read its steps' results 256 at a time, in bounded memory.
//!
//! A recap copies the results of steps that ran one after another. Their owners differ only in the
//! last byte, so each step's record names its recap. Recaps are only ever a short cut: a step that
//! is in none is read from its own record.

use std::collections::HashMap;

use crate::store::codec::{self, Blob};
use crate::store::{Error, Owner};

/// A larger result is worth a read of its own.
const MAX_VALUE_BYTES: usize = 1024;

/// Encoded results by the id of their step.
type Results = HashMap<Blob<Vec<u8>>, Blob<Vec<u8>>, foldhash::fast::RandomState>;

/// The first owner of a recap.
pub(super) type Name = Owner;
/// A recap that is ready to be stored.
type Full = (Name, Vec<u8>);

#[derive(Default)]
pub(super) struct Writer {
    last_owner: Option<Owner>,
    results: Results,
}

impl Writer {
    /// The owner for a step, and the recap to store if that step begins a new one.
    pub(super) fn next_owner(&mut self) -> Result<(Owner, Option<Full>), Error> {
        if let Some(owner) = &mut self.last_owner
            && let Some(place) = owner.0[15].checked_add(1)
        {
            owner.0[15] = place;
            return Ok((*owner, None));
        }
        let first = name(Owner::random()?);
        let full = match self.last_owner.replace(first) {
            Some(last) if !self.results.is_empty() => {
                Some((name(last), codec::encode(&self.results)?))
            }
            _ => None,
        };
        self.results.clear();
        Ok((first, full))
    }

    pub(super) fn add(&mut self, step: &[u8], value: &[u8]) {
        // Steps that overlap end in a later recap than they began in, so a count bounds it.
        if (1..=MAX_VALUE_BYTES).contains(&value.len()) && self.results.len() < 1024 {
            self.results
                .insert(Blob(step.to_vec()), Blob(value.to_vec()));
        }
    }
}

/// Holds two recaps, because the steps of parallel workers straddle the border between them.
#[derive(Default)]
pub(super) struct Reader {
    loaded: [Results; 2],
    requested: [Option<Name>; 2],
    last_missed: Option<Name>,
}

impl Reader {
    pub(super) fn get(&self, step: &[u8]) -> Option<Vec<u8>> {
        let step = Blob(step.to_vec());
        let value = self.loaded.iter().find_map(|results| results.get(&step))?;
        Some(value.0.clone())
    }

    /// Notes that a step was read alone, and names its recap if that is worth loading: not for
    /// steps that come in another order than they ran in.
    pub(super) fn missed(&mut self, owner: Owner) -> Option<Name> {
        let recap = Some(name(owner));
        let is_second = std::mem::replace(&mut self.last_missed, recap) == recap;
        if !is_second || self.requested.contains(&recap) {
            return None;
        }
        self.requested = [recap, self.requested[0]];
        recap
    }

    pub(super) fn load(&mut self, recap: &[u8]) -> Result<(), Error> {
        self.loaded[1] = codec::decode(recap)?;
        self.loaded.swap(0, 1);
        Ok(())
    }
}

fn name(Owner(mut bytes): Owner) -> Name {
    bytes[15] = 0;
    Owner(bytes)
}
