//! Checks that a backend keeps the contract of [`Backend`]. The four built-in ones pass the same.
//!
//! ```
//! use memo_core::store::{Store, conformance};
//!
//! // For your own: Store::builder().backend(MyBackend::connect()?)?
//! let store = Store::open("memory://")?;
//! conformance::check(&store);
//! # Ok::<(), memo_core::store::Error>(())
//! ```

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::backend::{
    Backend, Draft, Expect, Insertion, LONGEST_SPAN, RecordId, Reply, Scan, Stored,
};
use super::background::block_on;
use super::id::{self, Kind};
use super::{Owner, State, Store};

const HOUR: i64 = 60 * 60 * 1000;

/// Runs every check on the store's backend. Records that it leaves are in namespaces of their own
/// and expire within an hour.
///
/// # Panics
///
/// At the first rule that the backend breaks, naming the rule.
pub fn check(store: &Store) {
    let checks: [fn(&Subject<'_>); 11] = [
        a_record_reads_back_as_written,
        ids_are_plain_bytes,
        one_of_many_inserts_wins,
        one_of_many_replacements_wins,
        writes_check_owner_and_state,
        a_lease_runs_out_unless_renewed,
        an_expired_record_is_absent,
        a_purge_is_bounded_and_spares_the_living,
        a_scan_finds_its_records_and_no_others,
        a_group_is_listed_and_cleared_alone,
        numbers_only_grow,
    ];
    for check in checks {
        check(&Subject {
            backend: store.backend().unmeasured,
            namespace: format!("conformance-{}", owner()),
        });
    }
}

struct Subject<'a> {
    backend: &'a dyn Backend,
    namespace: String,
}

impl Subject<'_> {
    fn id(&self, name: &str, key: impl std::fmt::Display) -> RecordId {
        RecordId::new(&self.namespace, Kind::Call, name, key).expect("a valid id")
    }

    /// The record that was in the way, if any.
    fn insert(&self, id: &RecordId, draft: &Draft<'_>) -> Option<Stored> {
        for _ in 0..100 {
            match answer(self.backend.insert(id, draft)) {
                Insertion::Inserted => return None,
                Insertion::Exists(record) => return Some(record),
                Insertion::Contended => {}
            }
        }
        panic!("an insert must not stay contended");
    }

    #[track_caller]
    fn add(&self, key: impl std::fmt::Display, draft: &Draft<'_>) -> RecordId {
        let id = self.id("name", key);
        assert_eq!(self.insert(&id, draft), None, "{id} must be free");
        id
    }

    fn get(&self, id: &RecordId) -> Option<Stored> {
        answer(self.backend.get(id))
    }

    fn scan(&self, name: &str, unfinished_only: bool) -> BTreeSet<RecordId> {
        let prefix = id::prefix(&self.namespace, Kind::Call, Some(name));
        self.scan_prefix(prefix.expect("a valid name"), unfinished_only)
    }

    fn scan_prefix(&self, prefix: Vec<u8>, unfinished_only: bool) -> BTreeSet<RecordId> {
        let mut scan = Scan {
            prefix,
            unfinished_only,
            cursor: None,
            size: 20,
        };
        let mut ids = BTreeSet::new();
        loop {
            let batch = answer(self.backend.scan(&scan));
            for (id, record) in batch.records {
                assert!(record.value.is_empty(), "a scan must leave values out");
                ids.insert(id);
            }
            scan.cursor = batch.next;
            if scan.cursor.is_none() {
                break;
            }
        }
        if unfinished_only {
            return ids;
        }
        let mut counted = BTreeSet::new();
        loop {
            let (batch, done) = answer(self.backend.scan_for_counts(&scan));
            let is_done = |id| {
                self.get(id)
                    .is_some_and(|record| record.state == State::Done)
            };
            assert!(
                done.iter().all(is_done),
                "only a record that is done may go unread"
            );
            counted.extend(batch.records.into_iter().map(|(id, _)| id).chain(done));
            scan.cursor = batch.next;
            if scan.cursor.is_none() {
                assert_eq!(counted, ids, "a scan for counts must agree with a scan");
                break;
            }
        }
        if let Some(count) = answer(self.backend.count(&scan.prefix)) {
            assert_eq!(count, ids.len() as u64, "a count must agree with a scan");
        }
        ids
    }
}

#[track_caller]
fn answer<T>(reply: Reply<T>) -> T {
    block_on(reply).expect("the backend must answer")
}

fn owner() -> Owner {
    Owner::random().expect("a new owner")
}

fn draft(state: State) -> Draft<'static> {
    Draft {
        state,
        owner: owner(),
        fingerprint: *b"\0\xFFfingerprint\r\n\0",
        lease: HOUR,
        expires_in: Some(HOUR),
        retain: Some(LONGEST_SPAN),
        value: b"value",
        note: "",
    }
}

fn expiring_in(span: i64, mut draft: Draft<'_>) -> Draft<'_> {
    draft.expires_in = Some(span);
    draft
}

#[track_caller]
fn eventually(rule: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(30), "{rule}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// How many of eight threads succeed.
fn race(try_once: impl Fn() -> bool + Sync) -> usize {
    let start = std::sync::Barrier::new(8);
    let racer = || {
        start.wait();
        try_once()
    };
    std::thread::scope(|scope| {
        let racers = [(); 8].map(|()| scope.spawn(racer));
        let won = racers.map(|racer| racer.join().expect("a racer must not fail"));
        won.into_iter().filter(|&won| won).count()
    })
}

fn a_record_reads_back_as_written(subject: &Subject<'_>) {
    let large: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    for (value, retain) in [(&[][..], None), (&large, Some(LONGEST_SPAN))] {
        let mut draft: Draft<'_> = draft(State::Unknown);
        (draft.value, draft.retain, draft.note) = (value, retain, "it's \"é\"");
        let id = subject.add(value.len(), &draft);
        let rival = self::draft(State::Running);
        for found in [subject.insert(&id, &rival), subject.get(&id)] {
            let found = found.expect("an inserted record must be found");
            let expected = Stored {
                state: draft.state,
                owner: draft.owner,
                fingerprint: draft.fingerprint,
                lease_until: found.started_at + HOUR,
                retain,
                value: value.to_vec(),
                note: draft.note.into(),
                ..found
            };
            assert!(found == expected, "a record must read back as written");
            let age = found.read_at - found.started_at;
            assert!((0..HOUR).contains(&age), "a read must carry its time");
        }
    }
}

fn ids_are_plain_bytes(subject: &Subject<'_>) {
    let keys = [
        "a", "A", "a ", "a\0", "a\0b", "a:b", "*", "'; --", "{a}", "é",
    ];
    let mut ids = keys.map(|key| subject.id("name", key)).to_vec();
    let mut random = (0..)
        .map(|_| owner())
        .map(|owner| twox_hash::XxHash3_128::oneshot(&owner.0));
    // Text that does not compress, as some indexes would do to make it fit.
    let mut text = |length| -> String {
        let letter = |bits: u128| char::from(b'!' + (bits % 90) as u8);
        random.by_ref().take(length).map(letter).collect()
    };
    let mut longest = subject.id(&text(255), text(1024));
    longest.set_scope(text(1024)).expect("a valid scope");
    ids.push(longest);
    for id in ids {
        let draft = draft(State::Done);
        assert_eq!(subject.insert(&id, &draft), None, "{id} must be distinct");
        let found = subject.get(&id).map(|record| record.owner);
        assert_eq!(found, Some(draft.owner), "{id} must be found");
    }
}

fn one_of_many_inserts_wins(subject: &Subject<'_>) {
    for round in 0..20 {
        let id = match round % 2 {
            0 => subject.id("name", round),
            _ => subject.add(round, &expiring_in(0, draft(State::Done))),
        };
        eventually("a record must expire", || subject.get(&id).is_none());
        let winners = race(|| subject.insert(&id, &draft(State::Running)).is_none());
        assert_eq!(winners, 1, "an insert must be atomic");
    }
}

fn one_of_many_replacements_wins(subject: &Subject<'_>) {
    for round in 0..10 {
        let running = draft(State::Running);
        let (id, held) = (subject.add(round, &running), Expect::held_by(running.owner));
        let winners = race(|| answer(subject.backend.replace(&id, held, &draft(State::Done))));
        assert_eq!(winners, 1, "a replacement must be atomic");
    }
}

fn writes_check_owner_and_state(subject: &Subject<'_>) {
    let states = [State::Running, State::Done, State::Unknown];
    let cases = states
        .into_iter()
        .flat_map(|state| (0..24).map(move |bits| (state, bits)));
    for (number, (state, bits)) in cases.enumerate() {
        let [lapsed, stranger, removes] = [1, 2, 4].map(|bit| bits & bit != 0);
        let mut first = draft(state);
        first.lease = if lapsed { 0 } else { HOUR };
        let id = subject.add(number, &first);
        let before = subject.get(&id).expect("an inserted record must be found");
        let owner = if stranger { owner() } else { first.owner };
        let state = states[bits / 8];
        let (expect, second) = (Expect { owner, state }, draft(State::Done));

        let applied = answer(match removes {
            true => subject.backend.remove(&id, expect),
            false => subject.backend.replace(&id, expect, &second),
        });
        assert_eq!(
            applied,
            expect.is_met_by(&before),
            "a write must check owner and state: {expect:?} on {before:?}"
        );
        let after = subject.get(&id).map(|now| (now.owner, now.started_at));
        let expected = match (applied, removes) {
            (false, _) => Some((first.owner, before.started_at)),
            (true, false) => Some((second.owner, before.started_at)),
            (true, true) => None,
        };
        assert_eq!(after, expected, "a write must do what it answers");
    }
    let (absent, running) = (subject.id("name", "absent"), draft(State::Running));
    let held = Expect::held_by(running.owner);
    let applied = answer(subject.backend.replace(&absent, held, &running));
    assert!(!applied, "a replacement must not insert");
}

fn a_lease_runs_out_unless_renewed(subject: &Subject<'_>) {
    let mut running = draft(State::Running);
    running.lease = 20;
    let id = subject.add("key", &running);
    let state = || subject.get(&id).map(|record| record.current_state());
    eventually("a lease must run out", || state() == Some(State::Unknown));
    running.lease = HOUR;
    let held = Expect::held_by(running.owner);
    let renewed = answer(subject.backend.renew(&id, held, &running));
    assert!(renewed, "an owner must be able to renew late");
    assert_eq!(state(), Some(State::Running), "a renewal must last");
}

fn an_expired_record_is_absent(subject: &Subject<'_>) {
    let brief = expiring_in(20, draft(State::Running));
    let id = subject.add("key", &brief);
    eventually("a record must expire", || subject.get(&id).is_none());
    let revived = answer(
        subject
            .backend
            .renew(&id, Expect::held_by(brief.owner), &brief),
    );
    assert!(!revived, "an expired record must not be renewed");
    let listed = subject.scan("name", false);
    assert!(listed.is_empty(), "an expired record must not be listed");
    subject.add("key", &draft(State::Running));
}

fn a_purge_is_bounded_and_spares_the_living(subject: &Subject<'_>) {
    let mut lasting = draft(State::Running);
    (lasting.lease, lasting.expires_in) = (0, None);
    let unknown = subject.add("unknown", &lasting);
    let done = subject.add("done", &draft(State::Done));
    let brief = expiring_in(200, draft(State::Done));
    let ids: Vec<_> = (0..10).map(|key| subject.add(key, &brief)).collect();
    eventually("a record must expire", || subject.get(&ids[9]).is_none());

    assert!(
        answer(subject.backend.purge(3)) <= 3,
        "a purge must be bounded"
    );
    eventually("purging must end", || {
        answer(subject.backend.purge(500)) < 500
    });
    assert!(
        subject.get(&done).is_some(),
        "a purge must spare the living"
    );
    let kept = answer(
        subject
            .backend
            .remove(&unknown, Expect::held_by(lasting.owner)),
    );
    assert!(kept, "a record with no expiry must outlive its lease");
}

fn a_scan_finds_its_records_and_no_others(subject: &Subject<'_>) {
    let (mut all, mut unfinished) = (BTreeSet::new(), BTreeSet::new());
    let states = [State::Running, State::Done, State::Unknown];
    for (key, state) in (0..90).zip(states.into_iter().cycle()) {
        let id = subject.id("[a]*%", key);
        subject.insert(&id, &draft(state));
        unfinished.extend((state != State::Done).then(|| id.clone()));
        all.insert(id);
    }
    for lookalike in ["a%", "[a]*%x", "[a]*", "[a]*&"] {
        subject.insert(&subject.id(lookalike, 0), &draft(State::Running));
    }
    assert_eq!(subject.scan("[a]*%", false), all, "a scan of everything");
    assert_eq!(
        subject.scan("[a]*%", true),
        unfinished,
        "a scan of the unfinished"
    );
}

fn a_group_is_listed_and_cleared_alone(subject: &Subject<'_>) {
    let job = subject.id("name", "[a]*%");
    let [(first, first_ids), (second, second_ids)] = [[1; 16], [2; 16]].map(|run| {
        let group = id::group(&job, Kind::Step, run).expect("a valid job");
        let states = [State::Running, State::Done, State::Unknown];
        let add = |(step, state)| {
            let id = RecordId::in_group(&group, step).expect("a valid step");
            subject.insert(&id, &draft(state));
            id
        };
        let ids: BTreeSet<_> = (0..50).zip(states.into_iter().cycle()).map(add).collect();
        (group, ids)
    });
    let list = |group: &[u8]| subject.scan_prefix(group.to_vec(), false);
    let clear = |group: &[u8]| {
        eventually("clearing must end", || {
            let cleared = answer(subject.backend.clear(group, 7));
            assert!(cleared <= 7, "clearing must be bounded");
            cleared == 0
        });
    };
    assert_eq!(list(&first), first_ids, "a scan of a group");
    clear(&first);
    let is_gone = |id| subject.get(id).is_none();
    assert!(first_ids.iter().all(is_gone), "a group must be cleared");
    assert_eq!(list(&second), second_ids, "other groups must be spared");
    clear(&second);
}

fn numbers_only_grow(subject: &Subject<'_>) {
    let mut highest = answer(subject.backend.next_number());
    for _ in 0..5 {
        let replies = [(); 8].map(|()| subject.backend.next_number());
        let numbers = BTreeSet::from(replies.map(answer));
        assert_eq!(numbers.len(), 8, "a number must be given once");
        for number in numbers {
            assert!(number > highest, "numbers must grow");
            highest = number;
        }
    }
}
