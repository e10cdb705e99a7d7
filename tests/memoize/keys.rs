//! Which calls share an entry.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use memo_core::{Cache, memoize};

use crate::support::Runs;

#[test]
fn keys_with_equal_hashes_are_told_apart() {
    #[derive(Clone, PartialEq, Eq)]
    struct Partly(u8, u32);
    impl Hash for Partly {
        fn hash<H: Hasher>(&self, hasher: &mut H) {
            self.0.hash(hasher);
        }
    }
    #[memoize(handle, capacity = 400)]
    fn second(key: &Partly) -> u32 {
        key.1
    }
    for n in (0..400).chain(0..1000) {
        assert_eq!(second(&Partly(0, n)), n);
    }
    assert_eq!((second::stats().hits, second::len()), (400, 400));
}

#[test]
fn floats_compare_by_bits() {
    static RUNS: Runs = Runs::new();
    #[memoize]
    fn inverse(x: f64) -> f64 {
        RUNS.tick();
        1.0 / x
    }
    #[memoize]
    fn nested(
        a: &[f32],
        b: Vec<f64>,
        c: [f64; 1],
        d: Option<f64>,
        e: (u8, f64, &str),
        f: &[Vec<(u8, Option<f64>)>],
    ) -> String {
        RUNS.tick();
        format!("{a:?}{b:?}{c:?}{d:?}{e:?}{f:?}")
    }
    for _ in 0..2 {
        assert_eq!(
            [inverse(0.0), inverse(-0.0)],
            [f64::INFINITY, f64::NEG_INFINITY]
        );
        assert!(inverse(f64::NAN).is_nan());
        for odd in 0..6 {
            for (usual, unusual) in [(0.0, -0.0), (0.0, f64::NAN)] {
                let x = |position| if position == odd { unusual } else { usual };
                let text = nested(
                    &[x(0) as f32],
                    vec![x(1)],
                    [x(2)],
                    Some(x(3)),
                    (1, x(4), ""),
                    &[vec![(1, Some(x(5)))]],
                );
                assert_eq!(text.matches(&format!("{unusual:?}")).count(), 1);
            }
        }
    }
    assert_eq!(RUNS.get(), 3 + 12);
}

#[test]
fn borrowed_arguments_are_compared_by_content() {
    #[memoize(handle)]
    #[expect(clippy::too_many_arguments)]
    fn join(
        a: &str,
        b: Option<&str>,
        c: &[&str],
        d: Cow<'_, str>,
        e: &Path,
        f: &[u8],
        g: Vec<&str>,
        h: [&&str; 1],
    ) -> String {
        format!("{a}|{b:?}|{c:?}|{d}|{e:?}|{f:?}|{g:?}|{h:?}")
    }
    for round in 0..2 {
        for odd in 0..8 {
            let text: Vec<_> = (0..8)
                .map(|position| String::from(if position == odd { "ab" } else { "a" }))
                .collect();
            let cow = if round == 0 {
                Cow::Borrowed(&*text[3])
            } else {
                Cow::Owned(text[3].clone())
            };
            join(
                &text[0],
                Some(&text[1]),
                &[&text[2]],
                cow,
                text[4].as_ref(),
                text[5].as_bytes(),
                vec![&text[6]],
                [&&*text[7]],
            );
        }
    }
    assert_eq!((join::stats().misses, join::stats().hits), (8, 8));
    assert_eq!(
        join::invalidate_if(|key, _| key.4 == Path::new("ab") || key.2 == ["ab"]),
        2
    );
}

#[test]
fn a_given_cache_finds_the_functions_entries_by_their_owned_keys() {
    type Owned = (
        String,
        Option<String>,
        Vec<String>,
        PathBuf,
        Option<f64>,
        [String; 1],
    );
    static CACHE: Cache<Owned, usize> = Cache::new(10);
    #[memoize(cache = CACHE)]
    fn length(
        a: &str,
        b: Option<&str>,
        c: &[&str],
        d: &Path,
        e: Option<&f64>,
        f: [&str; 1],
    ) -> usize {
        format!("{a}{b:?}{c:?}{d:?}{e:?}{f:?}").len()
    }
    let value = length(
        "a",
        Some("b"),
        &["c", "d"],
        Path::new("e"),
        Some(&1.5),
        ["f"],
    );
    let key = (
        "a".into(),
        Some("b".into()),
        vec!["c".into(), "d".into()],
        "e".into(),
        Some(1.5),
        ["f".into()],
    );
    assert_eq!(CACHE.get(&key), Some(value));
}

#[test]
fn skipped_arguments_need_no_traits() {
    #[memoize(skip(log, r#ref, a, b))]
    fn square(n: u32, log: &mut Vec<u32>, r#ref: Rc<u8>, (a, b): (&mut u8, f32)) -> u32 {
        log.push(n);
        *a = *r#ref + b as u8;
        n * n
    }
    let mut log = Vec::new();
    assert_eq!(
        [2, 3, 2].map(|n| square(n, &mut log, Rc::new(1), (&mut 0, 0.0))),
        [4, 9, 4]
    );
    assert_eq!(log, [2, 3]);
}

#[test]
fn a_computed_key_may_borrow() {
    static RUNS: Runs = Runs::new();
    struct User {
        id: u64,
        name: String,
        nickname: Option<String>,
    }
    impl User {
        #[memoize(key = (self.id, self.name, self.nickname.as_deref(), (greeting, 1.5)))]
        fn greet(&mut self, greeting: &str) -> usize {
            self.name.reserve(greeting.len());
            RUNS.tick()
        }
    }
    #[memoize(key = host.as_ref())]
    fn resolve(host: impl AsRef<str>) -> usize {
        RUNS.tick() + host.as_ref().len() * 100
    }
    #[memoize(key = text.to_lowercase().trim())]
    fn folded(text: String) -> String {
        text
    }
    #[memoize(key = a + b, bypass_if = a == 0)]
    fn by_sum((a, b): (u8, u8)) -> (u8, u8) {
        (a, b)
    }
    #[memoize(key = a + b, bypass_if = a == 0, handle)]
    fn by_sum_with_handle((a, b): (u8, u8)) -> (u8, u8) {
        (a, b)
    }

    let user = |id| User {
        id,
        name: "n".into(),
        nickname: None,
    };
    assert_eq!(
        [
            user(1).greet("hi"),
            user(2).greet("hi"),
            user(1).greet("ho"),
            user(1).greet("hi")
        ],
        [1, 2, 3, 1]
    );
    assert_eq!([resolve("a"), resolve("bc"), resolve("a")], [104, 205, 104]);
    assert_eq!([folded(" Ab".into()), folded("aB ".into())], [" Ab", " Ab"]);
    for function in [by_sum, by_sum_with_handle] {
        assert_eq!(
            [(1, 2), (2, 1), (0, 3)].map(function),
            [(1, 2), (1, 2), (0, 3)]
        );
    }
    #[expect(deprecated, reason = "the key's type is not stated")]
    let removed = by_sum_with_handle::invalidate_if(|key, _| key.downcast_ref() == Some(&3_u8));
    assert_eq!(removed, 1);
}

#[test]
fn cache_if_and_bypass_if_choose_what_is_kept() {
    #[memoize(handle, cache_if = Option::is_some, bypass_if = n > 100)]
    fn half(n: u32) -> Result<Option<u32>, ()> {
        Ok(n.is_multiple_of(2).then_some(n / 2))
    }
    for _ in 0..2 {
        assert_eq!(
            [4, 5, 200].map(half),
            [Ok(Some(2)), Ok(None), Ok(Some(100))]
        );
    }
    let stats = half::stats();
    assert_eq!((stats.hits, stats.misses, stats.entries), (1, 3, 1));
}

#[test]
fn paths_are_keys_by_their_bytes() {
    macro_rules! assert_told_apart {
        ($($type:ty: $make:expr;)*) => {$({
            #[memoize]
            fn spelling(path: $type) -> String {
                format!("{path:?}")
            }
            for text in ["a.toml/", "a.toml", "a.toml/.", "a.toml"] {
                let make: fn(&'static Path) -> $type = $make;
                let path = || make(Path::new(text));
                assert_eq!(spelling(path()), format!("{:?}", path()));
            }
        })*};
    }
    type Files = Vec<PathBuf>;
    assert_told_apart! {
        &'static Path: |path| path;
        PathBuf: PathBuf::from;
        std::sync::Arc<Path>: Into::into;
        Option<std::sync::Arc<Path>>: |path| Some(path.into());
        Vec<Box<Path>>: |path| vec![path.into()];
        (&'static Path, u8): |path| (path, 1);
        Files: |path| vec![path.into()];
        Option<(u8, [PathBuf; 1])>: |path| Some((1, [path.into()]));
    }

    #[memoize]
    fn length(path: &Path, others: &[(PathBuf, u8)]) -> usize {
        path.as_os_str().len() + others[0].0.as_os_str().len()
    }
    let sum = |(a, b): (&str, &str)| length(a.as_ref(), &[(b.into(), 0)]);
    assert_eq!([("a/", "b/"), ("a", "b/"), ("a", "b")].map(sum), [4, 3, 2]);

    let by_hand = memo_core::Cache::<PathBuf, u8>::new(10);
    by_hand.insert("a.toml/".into(), 1);
    let found = ["a.toml/", "a.toml"].map(|path| by_hand.get(Path::new(path)));
    assert_eq!(found, [Some(1), None]);
}
