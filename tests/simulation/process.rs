//! One simulated process: it runs a program on a store that others share, and meets its faults.

use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, mpsc};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_lite::future::yield_now;
use memo_core::http::IdempotencyLayer;
use memo_core::idempotency::Error;
use memo_core::store::{ErrorKind, Store};

use crate::cancellation::{Cancellable, DropAt};
use crate::history::History;
use crate::network::{Event, Link, Operation, Remote, Request};
use crate::support::map::Map;
use crate::support::{Failure, PATIENCE};

/// Longer than the default lease, and far shorter than any retention.
pub const PAST_THE_LEASE: Duration = Duration::from_secs(120);
/// More failures in a row than a call retries.
const OUTAGE: usize = 5;

/// Says whether it got to its end.
pub type Program = fn(Process) -> Pin<Box<dyn Future<Output = bool>>>;

/// What happens at one store operation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    RequestLost,
    ReplyLost,
    /// This request and the next few are refused.
    Outage,
    /// This request and the next few are applied, and none is answered.
    RepliesLost,
    /// It times out, and reaches the store after the process's last operation.
    RequestLate,
    DiesBefore,
    DiesAfter,
    /// Another process runs the whole program first.
    Overtaken,
    /// The same, after this one's lease has run out.
    Stalled,
}

impl Fault {
    pub const ALL: [Fault; 9] = {
        use Fault::*;
        [
            RequestLost,
            ReplyLost,
            Outage,
            RepliesLost,
            RequestLate,
            DiesBefore,
            DiesAfter,
            Overtaken,
            Stalled,
        ]
    };
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// By the number of the operation, from 0.
    pub faults: BTreeMap<usize, Fault>,
    pub drop: Option<DropAt>,
}

/// What the processes of one case share.
#[derive(Clone, Default)]
pub struct World {
    pub map: Arc<Map>,
    history: Arc<Mutex<History>>,
}

/// A program's view of its process.
#[derive(Clone)]
pub struct Process {
    pub store: Store,
    /// To be drained before the process ends.
    pub layer: Arc<OnceLock<IdempotencyLayer>>,
    world: World,
    link: Arc<Link>,
    /// A dead process unwinds like any other, but nothing that it does is seen.
    is_dead: Arc<AtomicBool>,
}

pub struct Run {
    pub is_complete: bool,
    pub operations: usize,
    pub awaits: usize,
}

struct Driver<'a> {
    process: &'a Process,
    program: Program,
    plan: &'a Plan,
    events: mpsc::Receiver<Event>,
    operations: usize,
    /// A fault that lasts, and the operation at which it is over.
    lasting: Option<(Fault, usize)>,
    late: Vec<Operation>,
}

impl World {
    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    /// A store whose operations all succeed.
    pub fn store(&self) -> Store {
        self.start(true).0.store
    }

    /// With no plan, the process is not watched, which is quicker.
    pub fn run(&self, program: Program, plan: Option<&Plan>) -> Run {
        let (process, events) = self.start(plan.is_none());
        let mut driver = Driver {
            process: &process,
            program,
            plan: &plan.cloned().unwrap_or_default(),
            events,
            operations: 0,
            lasting: None,
            late: Vec::new(),
        };
        let mut work = Cancellable::new(program(process.clone()), driver.plan.drop);
        let outcome = driver.drive(&mut work);
        if outcome.is_none() {
            self.history().trace.push("dropped".into());
        }
        if let Some(layer) = process.layer.get() {
            driver.drive(layer.drain(PATIENCE)).unwrap();
        }
        driver.drive(process.store.drain_async(PATIENCE)).unwrap();
        driver.late.drain(..).for_each(|apply| apply(&self.map));
        Run {
            is_complete: outcome == Some(true),
            operations: driver.operations,
            awaits: work.awaits,
        }
    }

    fn start(&self, is_direct: bool) -> (Process, mpsc::Receiver<Event>) {
        let (sender, events) = mpsc::channel();
        let link = Arc::new(Link {
            map: Arc::clone(&self.map),
            events: sender,
            is_direct: is_direct.into(),
        });
        let builder = Store::builder().on_event(|_| ());
        let process = Process {
            store: builder.backend(Remote(Arc::clone(&link))).unwrap(),
            layer: Arc::default(),
            world: self.clone(),
            link,
            is_dead: Arc::default(),
        };
        (process, events)
    }
}

impl Process {
    /// The effect, with an await on either side of it.
    pub async fn charge(&self, key: &str) -> u32 {
        self.if_alive(|history| history.open_bodies += 1);
        yield_now().await;
        let receipt = self.if_alive(|history| history.effect(key));
        yield_now().await;
        self.if_alive(|history| history.open_bodies -= 1);
        receipt
    }

    /// Work that is safe to do twice, and gives another result each time.
    pub fn compute(&self) -> u32 {
        self.if_alive(History::receipt)
    }

    /// True for the first process that asks about `key`.
    pub fn is_declined(&self, key: &str) -> bool {
        self.if_alive(|history| history.decline(key))
    }

    /// Notes what a caller got, and says whether it was a result.
    pub fn observe(&self, key: &str, answer: Result<u32, Failure>) -> bool {
        use Error::{InProgress, JobEnded, OutcomeUnknown, Store};
        match answer {
            Ok(receipt) => self.if_alive(|history| history.answer(key, receipt)),
            Err(Failure::Refused(InProgress | OutcomeUnknown | JobEnded | Store(_))) => {}
            Err(Failure::Refused(ref error)) => self.wrong_answer(format!("`{key}` got {error:?}")),
            Err(Failure::Declined | Failure::TimedOut) => {}
        }
        answer.is_ok()
    }

    pub fn wrong_answer(&self, description: String) {
        self.if_alive(|history| history.wrong_answer(description));
    }

    /// Keeps a long and uniform start of a program out of the search.
    pub fn without_faults<T>(&self, work: impl FnOnce() -> T) -> T {
        let was_direct = self.link.is_direct.swap(true, SeqCst);
        let result = work();
        self.link.is_direct.store(was_direct, SeqCst);
        result
    }

    fn if_alive<T: Default>(&self, act: impl FnOnce(&mut History) -> T) -> T {
        match self.is_dead.load(SeqCst) {
            true => T::default(),
            false => act(&mut self.world.history()),
        }
    }
}

impl Driver<'_> {
    /// Serves requests only between polls, so that every await of a reply suspends the future.
    fn drive<T>(&mut self, work: impl Future<Output = T>) -> T {
        let (mut work, waker) = (pin!(work), Waker::from(Arc::clone(&self.process.link)));
        loop {
            if let Poll::Ready(output) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            while let Event::Request(request) =
                self.events.recv_timeout(PATIENCE).expect("it hangs")
            {
                self.serve(request);
            }
        }
    }

    fn serve(&mut self, Request { name, apply, reply }: Request) {
        let Process { world, is_dead, .. } = self.process;
        if is_dead.load(SeqCst) {
            // The one kind of error that the backlog does not repeat.
            let _ = reply.send(Err(ErrorKind::Unreadable));
            return;
        }
        let planned = self.plan.faults.get(&self.operations).copied();
        if let Some(fault @ (Fault::Outage | Fault::RepliesLost)) = planned {
            self.lasting = Some((fault, self.operations + OUTAGE));
        }
        let lasting = self.lasting.filter(|&(_, end)| self.operations < end);
        let fault = planned.or(lasting.map(|(fault, _)| fault));
        self.operations += 1;
        let step = fault.map_or(name.into(), |fault| format!("{name} {fault:?}"));
        world.history().trace.push(step);

        if fault == Some(Fault::Stalled) {
            world.map.advance_clock(PAST_THE_LEASE);
        }
        if matches!(fault, Some(Fault::Overtaken | Fault::Stalled)) {
            world.run(self.program, None);
        }
        match fault {
            Some(Fault::RequestLost | Fault::Outage | Fault::DiesBefore) => {}
            Some(Fault::RequestLate) => self.late.push(apply),
            _ => apply(&world.map),
        }
        let _ = reply.send(match fault {
            None | Some(Fault::Overtaken | Fault::Stalled) => Ok(()),
            Some(Fault::Outage) => Err(ErrorKind::Unreachable),
            Some(Fault::DiesBefore | Fault::DiesAfter) => {
                is_dead.store(true, SeqCst);
                Err(ErrorKind::Unreadable)
            }
            Some(_) => Err(ErrorKind::NoReply),
        });
    }
}
