//! Lets a job that resumes read its steps' results 256 at a time, in bounded memory.
//!
//! A checkpoint copies the results of steps that ran one after another. Their owners begin with the same
//! bytes, so each step's record names its checkpoint. Checkpoints are only ever a short cut: a step that
//! is in none is read from its own record.

use std::collections::HashMap;

use crate::store::codec::{self, Blob};
use crate::store::{Error, Owner};

const STEPS: usize = 256;
/// The rest of an owner stays random, since a copy of this process begins with the same checkpoint.
const NAME_BYTES: usize = 8;
/// A larger result is worth a read of its own.
const MAX_VALUE_BYTES: usize = 1024;

/// Encoded results by the id of their step.
type Results = HashMap<Blob<Vec<u8>>, Blob<Vec<u8>>, foldhash::fast::RandomState>;

/// The bytes that a checkpoint's owners share, and then zeros.
pub(super) type CheckpointId = Owner;
/// A checkpoint that is ready to be stored.
type Encoded = (CheckpointId, Vec<u8>);

/// Keeps a checkpoint open until its steps have ended, or else until the one after it is full too.
#[derive(Default)]
pub(super) struct CheckpointWriter {
    current: Option<OpenCheckpoint>,
    previous: Option<OpenCheckpoint>,
}

struct OpenCheckpoint {
    name: CheckpointId,
    steps_begun: usize,
    steps_ended: usize,
    results: Results,
}

impl CheckpointWriter {
    /// Makes a fresh owner one for a step, and gives a checkpoint to store if one has closed.
    pub(super) fn next_owner(
        &mut self,
        mut owner: Owner,
    ) -> Result<(Owner, Option<Encoded>), Error> {
        let mut closed = None;
        let open = match &mut self.current {
            Some(open) if open.steps_begun < STEPS => open,
            current => {
                closed = std::mem::replace(&mut self.previous, current.take());
                current.insert(OpenCheckpoint {
                    name: name(Owner::random()?),
                    steps_begun: 0,
                    steps_ended: 0,
                    results: Results::default(),
                })
            }
        };
        open.steps_begun += 1;
        owner.0[..NAME_BYTES].copy_from_slice(&open.name.0[..NAME_BYTES]);
        let closed = closed.or_else(|| self.previous.take_if(|open| open.steps_ended == STEPS));
        let encode = |open: OpenCheckpoint| Ok((open.name, codec::encode(&open.results)?));
        let full = closed.filter(|open| !open.results.is_empty()).map(encode);
        Ok((owner, full.transpose()?))
    }

    pub(super) fn add(&mut self, owner: Owner, step: &[u8], value: &[u8]) {
        let mut checkpoints = self.current.iter_mut().chain(&mut self.previous);
        if let Some(open) = checkpoints.find(|open| open.name == name(owner)) {
            open.steps_ended += 1;
            if (1..=MAX_VALUE_BYTES).contains(&value.len()) {
                open.results
                    .insert(Blob(step.to_vec()), Blob(value.to_vec()));
            }
        }
    }
}

/// Holds two checkpoints, because the steps of parallel workers straddle the border between them.
#[derive(Default)]
pub(super) struct CheckpointReader {
    loaded: [Results; 2],
    requested: [Option<CheckpointId>; 2],
    last_missed: Option<CheckpointId>,
}

impl CheckpointReader {
    pub(super) fn get(&self, step: &[u8]) -> Option<Vec<u8>> {
        let step = Blob(step.to_vec());
        let value = self.loaded.iter().find_map(|results| results.get(&step))?;
        Some(value.0.clone())
    }

    /// Notes that a step was read alone, and names its checkpoint if that is worth loading: not for
    /// steps that come in another order than they ran in.
    pub(super) fn missed(&mut self, owner: Owner) -> Option<CheckpointId> {
        let checkpoint = Some(name(owner));
        let is_second = std::mem::replace(&mut self.last_missed, checkpoint) == checkpoint;
        if !is_second || self.requested.contains(&checkpoint) {
            return None;
        }
        self.requested = [checkpoint, self.requested[0]];
        checkpoint
    }

    pub(super) fn load(&mut self, checkpoint: &[u8]) -> Result<(), Error> {
        self.loaded[1] = codec::decode_own(checkpoint)?;
        self.loaded.swap(0, 1);
        Ok(())
    }
}

fn name(Owner(mut bytes): Owner) -> CheckpointId {
    bytes[NAME_BYTES..].fill(0);
    Owner(bytes)
}
