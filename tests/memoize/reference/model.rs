//! What a cache should do, written as plainly as possible. Times are in ticks.
//!
//! A cache has two freedoms: when it drops a dead entry, and which entry the adaptive policy evicts.
//! The model learns these from the values that were dropped, and checks that each was allowed.

use std::collections::BTreeMap;

use memo_core::{Cause, Status};

/// Longer than any run of the model.
pub const NEVER: u64 = u32::MAX as u64;

/// Names a value or an error. Each is made once.
pub type Id = u64;
pub type Answer = Result<Id, Id>;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub capacity: usize,
    pub max_weight: Option<u64>,
    pub lru: bool,
    pub ttl: Ttl,
    pub idle: u64,
    pub refresh_after: u64,
    pub stale_if_error: u64,
    pub error_ttl: u64,
    pub filters: bool,
    pub listens: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Ttl {
    Fixed(u64),
    ByValue,
}

/// In thousands, since a cache has several shards only if its weight is in the millions.
pub fn weight_of(id: Id) -> u64 {
    1_000 * [0, 1, 2, 3, 5, 8, 40][id as usize % 7]
}

pub fn ttl_of(id: Id) -> u64 {
    [0, 3, 10, 200, NEVER][id as usize % 5]
}

pub fn passes_filter(id: Id) -> bool {
    !id.is_multiple_of(11)
}

pub fn is_picked(key: u32, id: Id) -> bool {
    (u64::from(key) + id).is_multiple_of(3)
}

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    /// With what the body returns, if it runs.
    Call(u32, Answer),
    Refresh(u32, Answer),
    Get(u32),
    Peek(u32),
    Insert(u32, Id),
    Invalidate(u32),
    InvalidatePicked,
    Clear,
    SetCapacity(usize),
    Purge,
    List,
    Advance(u64),
}

#[derive(Debug, PartialEq)]
pub enum Reply {
    Nothing,
    Answer(Answer, Option<Status>),
    Found(Option<Id>),
    Count(usize),
    Entries(BTreeMap<u32, Id>),
}

/// What one operation did.
#[derive(Debug, Default, PartialEq)]
pub struct Effects {
    pub dropped: Vec<Id>,
    pub reported: Vec<(u32, Id, Cause)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub hits: u64,
    pub misses: u64,
    pub refreshes: u64,
    pub evictions: u64,
    pub expirations: u64,
    pub entries: u64,
    pub weight: u64,
}

#[derive(Clone, Copy)]
struct Entry {
    answer: Answer,
    weight: u64,
    ttl_ends: u64,
    idle_ends: u64,
    refresh_at: u64,
    retry_at: u64,
    grace: u64,
    /// Orders uses, several of which may share a tick.
    last_use: u64,
}

impl Entry {
    fn id(&self) -> Id {
        self.answer.unwrap_or_else(|id| id)
    }

    fn is_live(&self, now: u64) -> bool {
        now < self.ttl_ends.min(self.idle_ends)
    }

    fn is_dead(&self, now: u64) -> bool {
        now >= self.ttl_ends.min(self.idle_ends) + self.grace
    }

    fn live_value(&self, now: u64) -> Option<Id> {
        self.answer.ok().filter(|_| self.is_live(now))
    }
}

pub struct Model {
    options: Options,
    entries: BTreeMap<u32, Entry>,
    key_of: BTreeMap<Id, u32>,
    now: u64,
    uses: u64,
    pub counts: Counts,
    /// What the cache dropped during this operation, in order.
    seen_dropped: Vec<Id>,
    effects: Effects,
}

impl Model {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            entries: BTreeMap::new(),
            key_of: BTreeMap::new(),
            now: 0,
            uses: 0,
            counts: Counts::default(),
            seen_dropped: Vec::new(),
            effects: Effects::default(),
        }
    }

    pub fn apply(&mut self, operation: Operation, seen_dropped: &[Id]) -> (Reply, Effects) {
        self.seen_dropped = seen_dropped.to_vec();
        if !matches!(operation, Operation::Clear | Operation::Purge) {
            for id in seen_dropped {
                if let Some(&key) = self.key_of.get(id)
                    && self.entries[&key].is_dead(self.now)
                {
                    self.remove(key, Cause::Expired);
                }
            }
        }
        (self.reply_to(operation), std::mem::take(&mut self.effects))
    }

    fn reply_to(&mut self, operation: Operation) -> Reply {
        let now = self.now;
        match operation {
            Operation::Call(key, result) => {
                let (answer, status) = self.hit(key).unwrap_or_else(|| self.run(key, result, true));
                return Reply::Answer(answer, Some(status));
            }
            Operation::Refresh(key, result) => {
                return Reply::Answer(self.run(key, result, false).0, None);
            }
            Operation::Get(key) => {
                let found = self.peek(key);
                found.inspect(|_| self.record_use(key));
                self.counts.hits += u64::from(found.is_some());
                self.counts.misses += u64::from(found.is_none());
                return Reply::Found(found);
            }
            Operation::Peek(key) => return Reply::Found(self.peek(key)),
            Operation::Invalidate(key) => {
                return Reply::Count(self.supersede(key, Cause::Invalidated).into());
            }
            Operation::InvalidatePicked => {
                let mut keys = self.keys(|key, entry| {
                    entry.answer.is_err() || entry.answer.is_ok_and(|id| is_picked(key, id))
                });
                keys.retain(|&key| self.supersede(key, Cause::Invalidated));
                return Reply::Count(keys.len());
            }
            Operation::Purge => {
                let dead = self.keys(|_, entry| entry.is_dead(now));
                dead.iter()
                    .for_each(|&key| self.remove(key, Cause::Expired));
                return Reply::Count(dead.len());
            }
            Operation::List => {
                let live = |(&key, entry): (_, &Entry)| Some((key, entry.live_value(now)?));
                return Reply::Entries(self.entries.iter().filter_map(live).collect());
            }
            Operation::Insert(key, id) => self.store(key, Ok(id)),
            Operation::Clear => {
                for key in self.keys(|_, _| true) {
                    self.remove(key, Cause::Cleared);
                }
            }
            Operation::SetCapacity(capacity) => {
                self.options.capacity = capacity;
                self.make_room(0, 0);
            }
            Operation::Advance(ticks) => self.now += ticks,
        }
        Reply::Nothing
    }

    fn keys(&self, picks: impl Fn(u32, &Entry) -> bool) -> Vec<u32> {
        let picked = self
            .entries
            .iter()
            .filter(|(key, entry)| picks(**key, entry));
        picked.map(|(&key, _)| key).collect()
    }

    fn peek(&self, key: u32) -> Option<Id> {
        self.entries.get(&key)?.live_value(self.now)
    }

    fn record_use(&mut self, key: u32) {
        let entry = self.entries.get_mut(&key).unwrap();
        self.uses += 1;
        entry.last_use = self.uses;
        if entry.is_live(self.now) {
            entry.idle_ends = self.now + self.options.idle;
        }
    }

    fn hit(&mut self, key: u32) -> Option<(Answer, Status)> {
        let (entry, now) = (*self.entries.get(&key)?, self.now);
        let is_resting = now < entry.retry_at && !entry.is_dead(now);
        let status = match entry.is_live(now) {
            true if now < entry.refresh_at || is_resting => Status::Hit,
            false if is_resting => Status::Stale,
            _ => return None,
        };
        self.record_use(key);
        self.counts.hits += 1;
        Some((entry.answer, status))
    }

    fn run(&mut self, key: u32, result: Answer, accepts_stale: bool) -> (Answer, Status) {
        let Options { error_ttl, .. } = self.options;
        self.counts.misses += u64::from(accepts_stale);
        self.counts.refreshes += u64::from(!accepts_stale);
        let older = self.entries.get_mut(&key);
        let good = older.filter(|entry| entry.answer.is_ok() && !entry.is_dead(self.now));
        match (result, good) {
            (Ok(id), _) if self.options.filters && !passes_filter(id) => {
                self.supersede(key, Cause::Replaced);
                self.effects.dropped.push(id);
            }
            (Err(id), Some(good)) => {
                self.effects.dropped.push(id);
                good.retry_at = self.now + error_ttl;
                if accepts_stale {
                    let answer = good.answer;
                    self.record_use(key);
                    return (answer, Status::Stale);
                }
            }
            (Err(id), None) if error_ttl == 0 => self.effects.dropped.push(id),
            _ => self.store(key, result),
        }
        (result, Status::Computed)
    }

    fn store(&mut self, key: u32, answer: Answer) {
        let (options, now) = (self.options, self.now);
        self.supersede(key, Cause::Replaced);
        let (ttl, refresh_after, grace) = match (answer, options.ttl) {
            (Ok(_), Ttl::Fixed(ttl)) => (ttl, options.refresh_after, options.stale_if_error),
            (Ok(id), Ttl::ByValue) => (ttl_of(id), options.refresh_after, options.stale_if_error),
            (Err(_), _) => (options.error_ttl, NEVER, 0),
        };
        self.uses += 1;
        let entry = Entry {
            answer,
            weight: (options.max_weight.and(answer.ok())).map_or(1, |id| weight_of(id).max(1)),
            ttl_ends: now + ttl,
            idle_ends: now + options.idle,
            refresh_at: now + refresh_after,
            retry_at: 0,
            grace,
            last_use: self.uses,
        };
        let is_too_heavy = options.max_weight.is_some_and(|most| entry.weight > most);
        if entry.is_dead(now) || options.capacity == 0 || is_too_heavy {
            return self.effects.dropped.push(entry.id());
        }
        self.make_room(1, entry.weight);
        self.entries.insert(key, entry);
        self.key_of.insert(entry.id(), key);
        self.counts.entries += 1;
        self.counts.weight += entry.weight;
    }

    fn make_room(&mut self, entries: u64, weight: u64) {
        while self.counts.entries + entries > self.options.capacity as u64
            || self.counts.weight + weight > self.options.max_weight.unwrap_or(u64::MAX)
        {
            let has_dead = self.entries.values().any(|entry| entry.is_dead(self.now));
            assert!(!has_dead, "dead entries go before live ones");
            let victim = if self.options.lru {
                let oldest = self.entries.iter().min_by_key(|(_, entry)| entry.last_use);
                oldest.map(|(key, _)| key)
            } else {
                self.seen_dropped.iter().find_map(|id| self.key_of.get(id))
            };
            self.remove(*victim.expect("the bound is exceeded"), Cause::Evicted);
        }
    }

    /// Says whether the key had a live value.
    fn supersede(&mut self, key: u32, cause: Cause) -> bool {
        let Some(&entry) = self.entries.get(&key) else {
            return false;
        };
        let is_live = entry.is_live(self.now);
        self.remove(key, if is_live { cause } else { Cause::Expired });
        is_live && entry.answer.is_ok()
    }

    fn remove(&mut self, key: u32, cause: Cause) {
        let entry = self.entries.remove(&key).unwrap();
        self.key_of.remove(&entry.id());
        self.counts.entries -= 1;
        self.counts.weight -= entry.weight;
        self.counts.evictions += u64::from(cause == Cause::Evicted);
        self.counts.expirations += u64::from(cause == Cause::Expired);
        self.effects.dropped.push(entry.id());
        if let (Ok(id), true) = (entry.answer, self.options.listens) {
            self.effects.reported.push((key, id, cause));
        }
    }
}
