//! A miss that has found another caller's load, and waits for it.

use std::any::TypeId;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use super::extra::Wait;
use super::lookup::{Answered, Purpose};
use super::shard::Shard;
use super::{CallMode, Engine, Miss};
use crate::cache::counts::Counts;
use crate::cache::erased::{NewKey, Receiver, Same};
use crate::cache::hash::Hash;
use crate::cache::load::timer::Parker;
use crate::cache::load::{Callers, Ending, Patience, Turn, WaitList, Waiter, of_thread, stack};
use crate::cache::outcome::{Answer, Status};
use crate::cache::table::{Attachment, Found, SlotKind};
use crate::cache::telemetry::event;
use crate::raw::{self, Backoff, ThreadSlot};

/// On a pool, the load may be waiting for a job that lies under a waiter on its thread's stack.
const PATIENCE_ON_A_POOL: u64 = 500_000_000;

impl Engine {
    /// How long a load may take before a waiter suspects that it is the one holding it up.
    pub(super) fn patience(&self) -> u64 {
        let usual = self.run_time.patience();
        match rayon_core::current_thread_index() {
            Some(_) => usual.min(PATIENCE_ON_A_POOL.max(self.run_time.typical().saturating_mul(4))),
            None => usual,
        }
    }
}

impl Wait {
    /// Ready with how to go on, or with `None` if the load has left a result. A task passes its waker,
    /// and a thread, which blocks, none.
    fn poll(&mut self, engine: &Engine, task: Option<&Waker>) -> Poll<Option<CallMode>> {
        let Some((waiter, _)) = &mut self.waiter else {
            return Poll::Ready(Some(self.mode));
        };
        let patience = || match engine.settings.max_wait {
            Some(limit) => Patience::Fixed(limit),
            None => Patience::Doubling {
                interval: engine.patience().saturating_add(engine.settings.gather),
                progress: engine.recurses_in_tasks().then(|| {
                    let totals = engine.counters.totals();
                    totals.misses + totals.evictions + totals.entries
                }),
            },
        };
        let turn = ready!(waiter.wait(task, &patience));
        self.has_fallen_back = matches!(turn, Turn::Ended(Ending::FellBack));
        Poll::Ready(match turn {
            Turn::Ended(Ending::Served) => None,
            Turn::Ended(Ending::NotKept | Ending::FellBack) => Some(CallMode::RunBeside),
            Turn::Ended(Ending::Abandoned) => Some(CallMode::Wait),
            Turn::Ended(Ending::Invalidated) => {
                // Under a stream of invalidations, waiting again would queue through them.
                self.invalidations += 1;
                Some(if self.invalidations < 2 {
                    CallMode::Wait
                } else {
                    CallMode::RunBeside
                })
            }
            Turn::Sleep(_) | Turn::Compute => {
                event!(
                    debug,
                    engine.counters.telemetry,
                    "stopped waiting for another caller's run"
                );
                Some(CallMode::RunBeside)
            }
        })
    }
}

impl Waiter {
    /// A task passes its waker, and a thread, which blocks, none.
    pub(super) fn wait(
        &mut self,
        task: Option<&Waker>,
        patience: &dyn Fn() -> Patience,
    ) -> Poll<Turn> {
        Poll::Ready(match task {
            Some(waker) => match self.poll(waker, patience()) {
                Turn::Sleep(until) if self.set_timer(until, waker) => return Poll::Pending,
                turn => turn,
            },
            None => block(self, patience),
        })
    }
}

fn block(waiter: &Waiter, patience: &dyn Fn() -> Patience) -> Turn {
    // Many bodies end sooner than a thread can fall asleep and wake.
    let mut backoff = Backoff::default();
    while backoff.is_spinning() && !waiter.has_ended() {
        backoff.pause();
    }
    let parker = Arc::new(Parker::default());
    let waker = Waker::from(parker.clone());
    loop {
        match waiter.poll(&waker, patience()) {
            Turn::Sleep(until) if parker.sleep_until(until) => {}
            turn => return turn,
        }
    }
}

impl Miss<'_> {
    /// Joins what the key has, and says whether the call is to run the body. `None` if it has no load,
    /// nor an entry of use.
    pub(super) fn join_existing(
        &mut self,
        engine: &Engine,
        shard: &mut Shard,
        (hash, key, same): (Hash, &mut dyn NewKey, Same),
        found: Found,
        mode: CallMode,
    ) -> Option<bool> {
        let wait = self.extra.as_mut().and_then(|extra| extra.wait.as_mut());
        let since = wait.as_ref().and_then(|wait| wait.since);
        // Whether a kept error answers the call depends on its type, which the lookup knows.
        let is_error = |slot| shard.table.kind(slot) == SlotKind::Error;
        let serves_due =
            mode == CallMode::ServeDue || wait.as_ref().is_some_and(|wait| wait.serves_due);
        let serves = |purpose| engine.status_of(shard, found, purpose).is_some();
        let may_answer = serves(Purpose::Call(None))
            || serves_due && serves(Purpose::Get)
            || found.entry.is_some_and(is_error) && wait.is_none_or(|wait| !wait.has_looked);
        // A value is cloned only under a read lock, for which nobody waits without end.
        let mut waiter = None;
        if !may_answer || mode == CallMode::Update {
            let slot = found.load?;
            let load = shard.load_in(slot)?;
            let runs_beside = matches!(mode, CallMode::RunBeside | CallMode::Update)
                || engine.settings.max_wait == Some(0)
                || engine.counters.ask(Counts::is_in_a_quick_recursion);
            // A call that would wait for itself runs the body, and keeps nothing.
            let thread = shard.table.runner(slot);
            if thread == Some(ThreadSlot::current_index()) || stack::contains(engine.load_id(load))
            {
                return Some(true);
            }
            if shard.table.callers(slot).is_none() {
                shard.table.set_kind(slot, SlotKind::SharedLoad);
                (shard.table).attach(slot, Attachment::Callers(Callers::new()));
            }
            let callers = shard.table.callers(slot)?;
            if runs_beside {
                callers.runners += 1;
                self.set_load(load);
                return Some(true);
            }
            let (id, runner) = (engine.load_id(load), thread.map(of_thread));
            let waiters = (callers.waiters).get_or_insert_with(|| WaitList::new(id, runner));
            match waiters.join(id, since.unwrap_or_else(raw::now)) {
                Some(joined) => waiter = Some((joined, callers.result.clone())),
                None => return Some(true),
            }
        }
        let wait = self.extra().wait.get_or_insert_with(|| {
            Box::new(Wait {
                hash,
                key: None,
                same,
                waiter: None,
                mode,
                has_looked: false,
                serves_due,
                has_fallen_back: false,
                since: None,
                invalidations: 0,
            })
        });
        wait.since = since.or(waiter.as_ref().map(|(waiter, _)| waiter.since));
        (wait.key, wait.waiter, wait.mode) = (Some(key.boxed()), waiter, mode);
        Some(false)
    }

    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        let wait = self.extra.as_ref().and_then(|extra| extra.wait.as_ref());
        wait.is_some_and(|wait| wait.key.is_some())
    }

    /// Ready with an answer, or with none when the call is to run the body.
    pub(super) fn poll_wait(
        &mut self,
        task: Option<&Waker>,
        error_type: Option<TypeId>,
        receiver: &mut dyn Receiver,
    ) -> Poll<Answered> {
        while let (Some(engine), Some(extra)) = (self.engine, &mut *self.extra)
            && let Some(wait) = extra.wait.as_mut().filter(|wait| wait.key.is_some())
        {
            let next = ready!(wait.poll(engine, task));
            let (hash, same, serves_due) = (wait.hash, wait.same, wait.serves_due);
            let result = wait.waiter.take().map(|(_, result)| result);
            let Some(mut key) = wait.key.take() else {
                break;
            };
            wait.has_looked = result.is_none();
            let has_fallen_back = std::mem::take(&mut wait.has_fallen_back);
            let mode = match (next, result.as_ref().and_then(|result| result.get())) {
                (None, Some((Answer::Error(error), _))) if !error.is(error_type) => {
                    CallMode::RunBeside
                }
                // The call may have begun after a write that the run has missed.
                (None, Some((_, sources))) if !sources.check_files() => CallMode::RunBeside,
                (None, Some((answer, sources))) => {
                    engine.note_uncounted_read();
                    engine.pass_on(sources);
                    engine.counters.count(|counts| counts.waits.add(1));
                    event!(
                        trace,
                        engine.counters.telemetry,
                        "joined another caller's run"
                    );
                    let mut error = None;
                    match answer {
                        Answer::Value(slots) => slots
                            .value(0)
                            .into_iter()
                            .for_each(|value| receiver.receive(value)),
                        Answer::Error(kept) => error = Some(kept.clone()),
                    }
                    return Poll::Ready(Some((Status::Joined, error)));
                }
                (next, _) => next.unwrap_or(CallMode::Wait),
            };
            if result.is_none() || has_fallen_back {
                let matches = |stored: &_| same(key.get(), stored);
                let purpose = if has_fallen_back {
                    Purpose::Fallback
                } else {
                    Purpose::Call(error_type)
                };
                let mut lookup = |purpose| engine.lookup(hash, &matches, purpose, receiver);
                let takes_due = serves_due && !has_fallen_back;
                if let Some(answered) = takes_due
                    .then(|| lookup(Purpose::Get))
                    .flatten()
                    .or_else(|| lookup(purpose))
                {
                    engine
                        .counters
                        .count(|counts| counts.waits.add(has_fallen_back.into()));
                    return Poll::Ready(Some(answered));
                }
            }
            self.find_or_reserve(hash, &mut *key, same, mode);
        }
        Poll::Ready(None)
    }
}
