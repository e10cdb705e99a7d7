//! The `metrics` and `tracing` features.
#![cfg(all(feature = "metrics", feature = "tracing"))]

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use futures_lite::future::{block_on, yield_now, zip};
use memo_core::memoize;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};
use tracing::span::{Attributes, Id, Record};

const SECRET: &str = "4111-1111";

/// `tracing` remembers for all threads whether anyone listens, so the tests take turns.
static TURN: Mutex<()> = Mutex::new(());

/// Each series' value, or for a histogram its number of samples.
#[derive(Clone, Default)]
struct Metrics(Arc<Mutex<BTreeMap<String, f64>>>);

struct Series(Metrics, String);

impl Metrics {
    fn series(&self, key: &Key) -> Arc<Series> {
        let labels: String = key
            .labels()
            .map(|label| format!(" {}={}", label.key(), label.value()))
            .collect();
        Arc::new(Series(self.clone(), format!("{}{labels}", key.name())))
    }
}

impl Series {
    fn update(&self, change: impl FnOnce(f64) -> f64) {
        let mut all = self.0.0.lock().unwrap();
        let value = all.entry(self.1.clone()).or_default();
        *value = change(*value);
    }
}

impl metrics::CounterFn for Series {
    fn increment(&self, more: u64) {
        self.update(|value| value + more as f64);
    }
    fn absolute(&self, value: u64) {
        self.update(|_| value as f64);
    }
}

impl metrics::GaugeFn for Series {
    fn increment(&self, more: f64) {
        self.update(|value| value + more);
    }
    fn decrement(&self, less: f64) {
        self.update(|value| value - less);
    }
    fn set(&self, value: f64) {
        self.update(|_| value);
    }
}

impl metrics::HistogramFn for Series {
    fn record(&self, _: f64) {
        self.update(|samples| samples + 1.0);
    }
}

impl metrics::Recorder for Metrics {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.series(key))
    }
    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.series(key))
    }
    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.series(key))
    }
}

#[cfg(feature = "store")]
#[test]
fn a_stores_answers_and_failures_are_counted_everywhere() {
    #[memoize(
        persist = "memory://",
        version = 1,
        name = "pages",
        capacity = 0,
        handle
    )]
    fn page(bytes: usize) -> String {
        "x".repeat(bytes)
    }
    let _turn = TURN.lock();
    let recorder = Metrics::default();
    metrics::with_local_recorder(&recorder, || [1, 1, 1, 17 << 20].map(page));
    let value = |name| recorder.0.lock().unwrap()[&format!("memo_store_{name}_total cache=pages")];
    assert_eq!(["hits", "errors"].map(value), [2.0, 1.0]);
    assert!(
        page::stats()
            .to_string()
            .ends_with("store hits 2, store errors 1")
    );
    let table = memo_core::caches().to_string();
    let row = table.lines().find(|row| row.starts_with("pages")).unwrap();
    assert!(
        table
            .lines()
            .next()
            .unwrap()
            .ends_with("store hits  store errors")
    );
    assert!(row.split_whitespace().rev().take(2).eq(["1", "2"]), "{row}");
}

#[test]
fn metrics_carry_the_name_and_no_argument() {
    #[memoize(handle, name = "cards", capacity = 2)]
    fn check(card: &str, attempt: u8) -> String {
        format!("{card}{attempt}")
    }
    let _turn = TURN.lock();
    let recorder = Metrics::default();
    let value = |name: &str| recorder.0.lock().unwrap()[&format!("memo_{name} cache=cards")];
    metrics::with_local_recorder(&recorder, || {
        [1, 1, 1, 2, 3]
            .into_iter()
            .for_each(|attempt| _ = check(SECRET, attempt));
        let names = [
            "hits_total",
            "misses_total",
            "evictions_total",
            "entries",
            "weight",
            "compute_duration_seconds",
        ];
        assert_eq!(names.map(value), [2.0, 3.0, 1.0, 2.0, 2.0, 3.0]);
        assert_eq!(recorder.0.lock().unwrap().len(), names.len());

        (0..1000).for_each(|_| _ = check(SECRET, 3));
        assert!(value("hits_total") > 1002.0 - 256.0);
        assert_eq!((check::stats().hits, value("hits_total")), (1002, 1002.0));
        check::clear();
        assert_eq!(value("entries"), 0.0);
    });
}

#[test]
fn a_recorder_that_is_installed_late_gets_the_true_levels() {
    let _turn = TURN.lock();
    let [full, other] = [3, 10].map(|capacity| {
        let cache = memo_core::Cache::builder()
            .name("late")
            .capacity(capacity)
            .build();
        (0..3).for_each(|n| _ = cache.get_or_insert_with(&n, || n));
        cache
    });
    let recorder = Metrics::default();
    let value = |name| recorder.0.lock().unwrap()[&format!("memo_{name} cache=late")];
    let levels = || ["entries", "weight"].map(value);
    metrics::with_local_recorder(&recorder, || {
        // This changes no level.
        full.get_or_insert_with(&3, || 3);
        assert_eq!(levels(), [6.0; 2]);
        full.clear();
        assert_eq!(levels(), [3.0; 2]);
        drop(other);
        assert_eq!(levels(), [0.0; 2]);
    });
}

/// A line for each span, entry, exit and event.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn add(&self, mut line: String, record: impl FnOnce(&mut dyn tracing::field::Visit)) {
        record(&mut |field: &tracing::field::Field, value: &dyn Debug| {
            line += &format!(" {field}={value:?}")
        });
        self.0.lock().unwrap().push(line);
    }
}

impl tracing::Subscriber for Log {
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.add(
            format!("{} {}", span.metadata().level(), span.metadata().name()),
            |visit| span.record(visit),
        );
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, values: &Record<'_>) {
        self.add("record".into(), |visit| values.record(visit));
    }
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, event: &tracing::Event<'_>) {
        self.add(event.metadata().level().to_string(), |visit| {
            event.record(visit)
        });
    }
    fn enter(&self, _: &Id) {
        self.add("enter".into(), |_| ());
    }
    fn exit(&self, _: &Id) {
        self.add("exit".into(), |_| ());
    }
}

#[test]
fn a_span_covers_each_poll_of_the_body_and_holds_no_argument() {
    #[memoize(name = "lookups")]
    async fn look_up(card: &str) -> String {
        yield_now().await;
        tracing::info!("inside");
        card.to_owned()
    }
    let _turn = TURN.lock();
    let log = Log::default();
    let _listening = tracing::subscriber::set_default(log.clone());
    block_on(zip(look_up(SECRET), look_up(SECRET)));
    block_on(look_up(SECRET));

    let lines = log.0.lock().unwrap().clone();
    assert!(lines.iter().all(|line| !line.contains(SECRET)));
    let expected = [
        r#"DEBUG compute cache="lookups""#,
        "enter",
        "exit",
        "enter",
        "INFO message=inside",
        "exit",
        r#"TRACE message=joined another caller's run cache="lookups""#,
        r#"TRACE message=hit cache="lookups""#,
    ];
    assert_eq!(lines, expected);
}

#[cfg(feature = "store")]
#[path = "telemetry/records.rs"]
mod records;
