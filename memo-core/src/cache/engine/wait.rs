//! A miss that has found another caller's load, and waits for it.

use std::any::TypeId;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use super::miss::{Answered, Manner};
use super::run::Run;
use super::{Core, Miss};
use crate::cache::load::timer::Parker;
use crate::cache::load::{Callers, Ending, Patience, Turn, WaitList, Waiter};
use crate::cache::outcome::{Answer, Status};
use crate::cache::table::Kind;
use crate::cache::telemetry::event;
use crate::raw::{self, Backoff};

/// On a pool, the load may be waiting for a job that lies under a waiter on its thread's stack.
const PATIENCE_ON_A_POOL: u64 = 500_000_000;

#[derive(Default)]
pub(super) struct Wait {
    waiter: Option<Waiter>,
    /// When the call first had to wait.
    since: Option<u64>,
    /// How many of the loads that it waited for were invalidated.
    invalidations: u32,
}

impl Core {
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
    /// Becomes a waiter of the load in a slot, and says so, or else one of its runners. A call that
    /// would wait for itself becomes neither, and runs the body unrecorded.
    pub fn join(
        &mut self,
        core: &Core,
        run: &mut Run,
        (slot, kind): (u32, Kind),
        callers: &mut Callers,
        manner: Manner,
    ) -> bool {
        let Kind::Load(id) = kind else {
            unreachable!("the slot holds a load")
        };
        (run.reservation.slot, run.reservation.id) = (slot, id);
        if manner == Manner::RunBeside || core.settings.max_wait == Some(0) {
            callers.runners += 1;
            run.is_reserved = true;
            return false;
        }
        let since = *self.since.get_or_insert_with(raw::now);
        let waiters = callers.waiters.get_or_insert_with(WaitList::new);
        self.waiter = waiters.join(core.load_id(run.reservation), since);
        self.waiter.is_some()
    }

    /// Ready with how to go on, or with `None` if the load has left a result. A task passes its waker,
    /// and a thread, which blocks, none.
    fn poll(&mut self, core: &Core, task: Option<&Waker>) -> Poll<Option<Manner>> {
        let Some(waiter) = &mut self.waiter else {
            return Poll::Ready(Some(Manner::Wait));
        };
        let patience = || match core.settings.max_wait {
            Some(limit) => Patience::Fixed(limit),
            None => Patience::Doubling {
                interval: core.patience(),
                progress: core.recurses_in_tasks().then(|| {
                    let totals = core.meter.totals();
                    totals.misses + totals.evictions + totals.entries
                }),
            },
        };
        let turn = match task {
            Some(waker) => match waiter.poll(waker, patience()) {
                Turn::Sleep(until) if waiter.set_timer(until, waker) => return Poll::Pending,
                turn => turn,
            },
            None => block(waiter, &patience),
        };
        self.waiter = None;
        Poll::Ready(match turn {
            Turn::Ended(Ending::Served) => None,
            Turn::Ended(Ending::NotKept) => Some(Manner::RunBeside),
            Turn::Ended(Ending::Abandoned) => Some(Manner::Wait),
            Turn::Ended(Ending::Invalidated) => {
                // Under a stream of invalidations, waiting again would queue through them.
                self.invalidations += 1;
                Some(if self.invalidations < 2 {
                    Manner::Wait
                } else {
                    Manner::RunBeside
                })
            }
            Turn::Sleep(_) | Turn::Compute => {
                event!(
                    debug,
                    core.meter.telemetry,
                    "stopped waiting for another caller's run"
                );
                Some(Manner::RunBeside)
            }
        })
    }

    fn count(core: &Core) {
        core.meter.count(|tally| tally.waits.add(1));
        event!(trace, core.meter.telemetry, "joined another caller's run");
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

impl<K, V: Clone> Miss<'_, K, V> {
    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        matches!(&self.extra, Some(extra) if extra.waiting.is_some())
    }

    /// Ready with an answer, or with none when the call is to run the body. Without a task's waker it
    /// blocks.
    #[cold]
    pub(super) fn poll_wait(
        &mut self,
        task: Option<&Waker>,
        error_type: Option<TypeId>,
    ) -> Poll<Answered<V>> {
        while let (Some(engine), Some(extra)) = (self.engine, &mut self.extra)
            && extra.waiting.is_some()
        {
            let next = ready!(extra.wait.poll(&engine.core, task));
            let Some((key, result)) = extra.waiting.take() else {
                break;
            };
            let manner = match (next, result.get()) {
                (Some(manner), _) => manner,
                (None, Some(Answer::Error(error))) if !error.is(error_type) => Manner::RunBeside,
                (None, Some(answer)) => {
                    Wait::count(&engine.core);
                    return Poll::Ready(Some((answer.clone(), Status::Joined)));
                }
                (None, None) => Manner::Wait,
            };
            if let Some(answered) = self.find_or_reserve(engine, key, manner, error_type) {
                return Poll::Ready(Some(answered));
            }
        }
        Poll::Ready(None)
    }
}
