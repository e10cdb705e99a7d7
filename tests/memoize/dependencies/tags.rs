//! `tags`, `depends_on` and `invalidate_tag`.

use futures_lite::future::block_on;
use memo_core::{Cache, depends_on, invalidate_tag, invalidate_tag_async, memoize};

pub fn invalidate(tag: &str) {
    invalidate_tag(tag).unwrap();
}

#[test]
fn tags_may_be_a_list_of_any_types_one_value_or_an_iterator() {
    #[memoize(handle, tags = [format!("list:{id}"), 7_000_000 + id])]
    fn listed(id: u32) -> u32 {
        id
    }
    #[memoize(handle, tags = format!("one:{a}"))]
    async fn one((a, _b): (u32, u32)) -> u32 {
        a
    }
    #[memoize(tags = ids.iter().map(|id| format!("many:{id}")))]
    fn many(ids: &[u32]) -> std::time::Instant {
        std::time::Instant::now()
    }
    let first = (
        (1..=3).map(listed).sum::<u32>(),
        block_on(one((1, 2))),
        many(&[1, 2]),
    );
    invalidate("list:1");
    invalidate("7000002");
    assert_eq!((listed::len(), listed::peek(3)), (1, Some(3)));
    block_on(invalidate_tag_async("one:1")).unwrap();
    assert_eq!(one::peek((1, 2)), None);
    invalidate("many:3");
    assert_eq!(many(&[1, 2]), first.2);
    invalidate("many:2");
    assert_ne!(many(&[1, 2]), first.2);
}

#[test]
fn an_inserted_value_has_its_tags() {
    #[memoize(handle, tags = [format!("inserted:{id}")])]
    fn fee(id: u32) -> u32 {
        id
    }
    fee::insert(1, 10);
    fee::insert(2, 20);
    assert_eq!(fee(1), 10);
    invalidate("inserted:1");
    assert_eq!((fee::peek(1), fee::peek(2)), (None, Some(20)));
}

#[test]
fn a_tag_may_be_any_text_of_any_length() {
    let cache = Cache::new(10);
    let tags = [
        String::new(),
        "\0\n'*".into(),
        "x".repeat(1 << 20),
        "x".repeat((1 << 20) + 1),
    ];
    for (key, tag) in tags.iter().enumerate() {
        cache.get_or_insert_with(&key, || depends_on(tag));
    }
    for (gone, tag) in (1..).zip(&tags) {
        invalidate(tag);
        assert_eq!(cache.len(), tags.len() - gone);
    }
}

#[cfg(feature = "test-util")]
#[test]
fn a_sandbox_has_its_own_tags() {
    #[memoize(handle, tags = ["sandboxed"])]
    fn fee() -> u32 {
        1
    }
    fee();
    let sandbox = memo_core::test_util::Sandbox::new();
    fee();
    invalidate("sandboxed");
    assert_eq!(fee::peek(), None);
    drop(sandbox);
    assert_eq!(fee::peek(), Some(1));
}
