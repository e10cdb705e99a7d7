//! The attribute changes nothing about a function but how often its body runs.

use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use futures_lite::future::{block_on, yield_now};
use memo_core::memoize;

use crate::support::Runs;

#[test]
fn each_instance_gets_its_own_answer() {
    static RUNS: Runs = Runs::new();
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Shop(u32);
    impl Shop {
        #[memoize]
        fn price(&self, base: u32) -> u32 {
            RUNS.tick();
            base + self.0
        }
        #[memoize]
        fn into_double(mut self) -> u32 {
            self.0 *= 2;
            self.0
        }
        #[memoize]
        fn shared(self: Arc<Self>) -> u32 {
            self.0
        }
    }
    assert_eq!(
        [1, 2, 1, 2].map(|markup| Shop(markup).price(10)),
        [11, 12, 11, 12]
    );
    assert_eq!(RUNS.get(), 2);
    assert_eq!([1, 2, 1].map(|n| Shop(n).into_double()), [2, 4, 2]);
    assert_eq!([1, 2, 1].map(|n| Arc::new(Shop(n)).shared()), [1, 2, 1]);
}

#[test]
fn each_instantiation_has_its_own_cache() {
    static RUNS: Runs = Runs::new();
    #[memoize]
    fn pow<const N: u32>(x: u64) -> u64 {
        RUNS.tick();
        x.pow(N)
    }
    struct Wrapper<T>(T);
    impl<T> Wrapper<T> {
        #[memoize]
        fn size() -> usize {
            size_of::<T>()
        }
    }
    trait Named {
        const NAME: &str;
        #[memoize]
        fn greeting() -> String {
            format!("hello {}", Self::NAME)
        }
    }
    impl Named for u8 {
        const NAME: &str = "byte";
    }
    impl Named for &str {
        const NAME: &'static str = "text";
    }
    #[memoize]
    fn show(value: impl Display + Clone + Eq + Hash + Send + Sync + 'static) -> String {
        value.to_string()
    }
    #[memoize(skip(source))]
    fn kind(source: impl Debug) -> String {
        format!("{source:?}")
    }
    #[memoize]
    fn first<T: Clone + Eq + Hash + Send + Sync + 'static>(items: &[(T, f64)]) -> Option<T> {
        items.first().map(|(item, _)| item.clone())
    }

    for _ in 0..2 {
        let powers = [
            pow::<1>(2),
            pow::<2>(2),
            pow::<3>(2),
            pow::<4>(2),
            pow::<5>(2),
            pow::<6>(2),
            pow::<7>(2),
        ];
        assert_eq!(powers, [2, 4, 8, 16, 32, 64, 128]);
        assert_eq!((Wrapper::<u8>::size(), Wrapper::<u64>::size()), (1, 8));
        assert_eq!(
            [u8::greeting(), <&str>::greeting()],
            ["hello byte", "hello text"]
        );
        assert_eq!([show(65_u8), show('A')], ["65", "A"]);
        assert_eq!([kind(1), kind("a")], ["1", "\"a\""]);
        assert_eq!(
            (first(&[(1, 0.5)]), first(&[('a', 0.5)])),
            (Some(1), Some('a'))
        );
    }
    assert_eq!(RUNS.get(), 7);
}

#[test]
fn associated_functions_and_trait_impls() {
    static RUNS: Runs = Runs::new();
    #[derive(Clone, Debug, PartialEq)]
    struct Id(u32);
    impl Id {
        #[memoize]
        fn new(number: u32) -> Self {
            RUNS.tick();
            Self(number)
        }
    }
    impl std::str::FromStr for Id {
        type Err = std::num::ParseIntError;
        #[memoize]
        fn from_str(text: &str) -> Result<Self, Self::Err> {
            RUNS.tick();
            Ok(Self(text.parse()?))
        }
    }
    for _ in 0..2 {
        assert_eq!((Id::new(1), "2".parse()), (Id(1), Ok(Id(2))));
        assert!("x".parse::<Id>().is_err());
    }
    assert_eq!(RUNS.get(), 4);
}

#[tokio::test]
async fn functions_that_return_futures_keep_the_output() {
    static RUNS: Runs = Runs::new();
    #[async_trait::async_trait]
    trait Source {
        async fn read(
            &self,
            name: &str,
            pair: (u8, u8),
        ) -> Result<String, Box<dyn Error + Send + Sync>>;
    }
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Prefix(&'static str);
    #[async_trait::async_trait]
    impl Source for Prefix {
        #[memoize]
        async fn read(
            &self,
            name: &str,
            (a, b): (u8, u8),
        ) -> Result<String, Box<dyn Error + Send + Sync>> {
            RUNS.tick();
            yield_now().await;
            Ok(format!("{}{}{a}{b}", self.0, name.parse::<u8>()?))
        }
    }
    #[memoize]
    #[expect(clippy::manual_async_fn)]
    fn by_hand(n: u8) -> impl Future<Output = u8> + Send {
        async move { RUNS.tick() as u8 * n }
    }

    for prefix in ["a", "b", "a", "b"] {
        let source: Box<dyn Source + Send> = Box::new(Prefix(prefix));
        assert_eq!(
            source.read("1", (2, 3)).await.unwrap(),
            format!("{prefix}123")
        );
    }
    assert_eq!([by_hand(10).await, by_hand(10).await], [30, 30]);
}

#[test]
fn every_form_of_parameter() {
    static RUNS: Runs = Runs::new();
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Point {
        x: u32,
        name: String,
    }
    #[memoize]
    fn patterns(
        (a, b): (u32, u32),
        mut x: u32,
        _: u8,
        Point { x: y, name }: Point,
        &z: &u32,
        r#type: u32,
    ) -> String {
        RUNS.tick();
        x += a + b;
        format!("{name}{}", x + y + z + r#type)
    }
    #[memoize]
    fn none() -> usize {
        RUNS.tick()
    }
    #[memoize]
    fn unit(_n: u8) {
        RUNS.tick();
    }
    #[memoize]
    #[expect(clippy::too_many_arguments)]
    fn many(
        a: u8,
        b: u8,
        c: u8,
        d: u8,
        e: u8,
        f: u8,
        g: u8,
        h: u8,
        i: u8,
        j: u8,
        k: u8,
        l: f32,
        m: &str,
        n: u8,
    ) -> String {
        RUNS.tick();
        format!("{}{l}{m}{n}", a + b + c + d + e + f + g + h + i + j + k)
    }
    #[memoize]
    fn configured(
        #[cfg(test)] a: u8,
        #[cfg(not(test))] b: Missing,
        #[cfg(not(test))] (c, d): Missing,
    ) -> u8 {
        RUNS.tick();
        a
    }

    for _ in 0..2 {
        assert_eq!(none(), 1);
        for ignored in [0, 1] {
            assert_eq!(
                patterns(
                    (1, 2),
                    3,
                    ignored,
                    Point {
                        x: 4,
                        name: "p".into()
                    },
                    &5,
                    6
                ),
                "p21"
            );
            unit(ignored);
            assert_eq!(
                many(1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0.5, "m", ignored),
                format!("110.5m{ignored}")
            );
            assert_eq!(configured(ignored), ignored);
        }
    }
    assert_eq!(RUNS.get(), 9);
}

#[test]
fn an_error_is_not_kept_even_behind_an_alias() {
    static RUNS: Runs = Runs::new();
    type Fallible<T> = Result<T, Box<dyn Error>>;
    #[memoize]
    fn parse(text: &str) -> Fallible<u8> {
        RUNS.tick();
        Ok(text.parse()?)
    }
    #[memoize]
    fn borrowed_error(text: &str) -> Result<u8, &str> {
        RUNS.tick();
        text.parse().map_err(|_| text)
    }
    #[memoize]
    fn nothing(_id: u8) -> Option<u8> {
        RUNS.tick();
        None
    }
    for _ in 0..3 {
        assert!(parse("x").is_err() && parse("7").is_ok_and(|n| n == 7));
        assert_eq!(borrowed_error(&String::from("y")), Err("y"));
        assert_eq!(nothing(1), None);
    }
    assert_eq!(RUNS.get(), 3 + 1 + 3 + 1);
}

#[tokio::test]
async fn an_async_call_is_send_whatever_its_error_and_borrows() {
    #[memoize]
    async fn parse(
        text: &str,
        names: &[&str],
        unit: Option<&str>,
    ) -> Result<&'static str, Box<dyn Error>> {
        yield_now().await;
        Ok(if text.parse::<usize>()? == names.len() && unit.is_none() {
            "same"
        } else {
            "other"
        })
    }
    #[memoize(key = (id, name.trim()), cache_if = |text| !text.is_empty(), handle)]
    async fn keyed(id: u8, name: &str) -> Result<Arc<dyn AsRef<str> + Send + Sync>, Rc<str>> {
        yield_now().await;
        Ok(Arc::new(format!("{id}{}", name.trim())))
    }
    trait Empty {
        fn is_empty(&self) -> bool;
    }
    impl Empty for Arc<dyn AsRef<str> + Send + Sync> {
        fn is_empty(&self) -> bool {
            (**self).as_ref().is_empty()
        }
    }
    let task = tokio::spawn(async {
        let parsed = parse("1", &["a"], None).await.ok();
        (
            parsed,
            keyed(1, " a")
                .await
                .ok()
                .map(|text| (*text).as_ref().to_owned()),
        )
    });
    assert_eq!(task.await.unwrap(), (Some("same"), Some("1a".into())));
}

#[test]
fn control_flow_and_coercions_are_those_of_the_plain_function() {
    #[memoize]
    fn label(text: &str) -> Option<Arc<dyn Display + Send + Sync>> {
        if text.is_empty() {
            return Some(Arc::new("empty"));
        }
        Some(Arc::new(text.chars().next()?.to_digit(10)?))
    }
    #[memoize]
    async fn label_later(n: u8) -> Arc<dyn Display + Send + Sync> {
        if n == 0 {
            return Arc::new("zero");
        }
        Arc::new(n)
    }
    #[memoize]
    fn boxed_error(fail: bool) -> Result<u8, Box<dyn Error>> {
        if fail {
            Err(Box::new(std::fmt::Error))
        } else {
            Ok(1)
        }
    }
    #[memoize]
    fn opaque(n: u8) -> impl Display + Clone {
        n + 1
    }
    #[memoize]
    fn opaque_or_error(n: u8) -> Result<impl Display + Clone, String> {
        n.checked_add(1).ok_or_else(|| "too large".into())
    }
    for _ in 0..2 {
        let labels = ["", "7", "x"].map(|text| label(text).map(|label| label.to_string()));
        assert_eq!(labels, [Some("empty".into()), Some("7".into()), None]);
        assert_eq!(
            [0, 1].map(|n| block_on(label_later(n)).to_string()),
            ["zero", "1"]
        );
        assert!(boxed_error(true).is_err() && boxed_error(false).is_ok());
        assert_eq!(
            format!("{}{}", opaque(1), opaque_or_error(2).unwrap()),
            "23"
        );
    }
}

#[test]
fn arguments_drop_in_the_same_order() {
    static DROPS: Mutex<String> = Mutex::new(String::new());
    struct Noisy(char);
    impl Drop for Noisy {
        fn drop(&mut self) {
            DROPS.lock().unwrap().push(self.0);
        }
    }
    macro_rules! function {
        ($(#[$attribute:meta])? $($keyword:ident)? : $name:ident) => {
            $(#[$attribute])?
            $($keyword)? fn $name(a: Noisy, _b: Noisy, (c, _d): (Noisy, Noisy), _: Noisy, f: Noisy) -> char {
                let _local = Noisy('l');
                if c.0 == 'x' {
                    drop(a);
                }
                drop(f);
                Noisy('t').0
            }
        };
    }
    function!(: plain);
    function!(#[memoize(key = ())] : memoized);
    function!(async : plain_async);
    function!(#[memoize(key = ())] async : memoized_async);
    macro_rules! order {
        ($function:ident $(, $run:ident)?) => {{
            $($run)?($function(Noisy('a'), Noisy('b'), (Noisy('c'), Noisy('d')), Noisy('e'), Noisy('f')));
            std::mem::take(&mut *DROPS.lock().unwrap())
        }};
    }
    assert_eq!(order!(memoized), order!(plain));
    assert_eq!(order!(memoized), "fedcba");
    assert_eq!(
        order!(memoized_async, block_on),
        order!(plain_async, block_on)
    );
}

#[test]
fn no_name_collides() {
    #[expect(dead_code, non_upper_case_globals)]
    mod shadowed {
        pub struct Some;
        pub struct None;
        pub struct Ok;
        pub struct Option;
        pub struct Vec;
        mod std {}
        mod core {}
        const outcome: u8 = 0;
        #[derive(Clone, Debug, PartialEq)]
        pub struct Result<T, E>(pub T, pub E);

        #[memo_core::memoize(handle, ttl = "1h", bypass_if = key == 0)]
        pub fn sum(key: u8, cache: u8, result: u8, value: &[&str]) -> Result<u8, usize> {
            Result(key + cache + result, value.len())
        }
        #[memo_core::memoize]
        pub async fn later(query: u8, miss: u8) -> u8 {
            query + miss
        }
    }
    macro_rules! generate {
        ($name:ident($argument:ident: $type:ty) -> $output:ty $body:block, $capacity:expr) => {
            #[memoize(capacity = $capacity, skip(_own))]
            fn $name($argument: $type, _own: u8) -> $output $body
        };
    }
    generate!(length(text: &str) -> Result<usize, ()> { Ok(text.len()) }, 2 + 3);

    shadowed::sum::insert(1, 2, 3, &[], shadowed::Result(0, 0));
    assert_eq!(shadowed::sum(1, 2, 3, &[]), shadowed::Result(0, 0));
    assert_eq!(shadowed::sum(1, 2, 3, &["a"]), shadowed::Result(6, 1));
    assert_eq!(block_on(shadowed::later(1, 2)), 3);
    assert_eq!([length("ab", 0), length("abc", 0)], [Ok(2), Ok(3)]);
}

#[test]
fn the_runtime_may_have_another_path() {
    mod facade {
        pub use memo_core as memo;
    }
    #[memoize(crate = facade::memo, handle, policy = lru)]
    fn double(n: u8) -> u8 {
        n * 2
    }
    assert_eq!((double(2), double::peek(2)), (4, Some(4)));
}

#[test]
fn a_future_grows_by_a_constant() {
    macro_rules! function {
        ($(#[$attribute:meta])? $name:ident) => {
            $(#[$attribute])?
            async fn $name<const N: usize>(n: u8) -> u8 {
                let buffer = [n; N];
                yield_now().await;
                std::hint::black_box(&buffer)[0]
            }
        };
    }
    function!(plain);
    function!(
        #[memoize]
        memoized
    );
    function!(
        #[memoize(handle)]
        with_handle
    );
    let small = size_of_val(&plain::<1024>(1));
    let large = size_of_val(&plain::<65536>(1));
    assert_eq!(
        size_of_val(&memoized::<65536>(1)) - large,
        size_of_val(&memoized::<1024>(1)) - small
    );
    assert!(size_of_val(&with_handle::<65536>(1)) - large < 256);
}
