//! Digests of what a body says, whatever its spelling. They are part of the stored format.
//!
//! A body that does not parse, is nested too deep or is ambiguous has none, and counts by its bytes.

use std::borrow::Cow;
use std::convert::Infallible;

use axum::body::Bytes;
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use futures_lite::{future, stream};
use jiter::{Jiter, Peek};
use mime::Mime;
use twox_hash::XxHash3_64;

use crate::store::background::block_on;

const MAX_DEPTH: usize = 128;

/// The kinds of body that compare by value.
pub(super) enum Content {
    Json,
    Form,
    Multipart { boundary: String },
}

impl Content {
    pub(super) fn of(headers: &HeaderMap) -> Option<Content> {
        let declared = headers.get(CONTENT_TYPE)?.to_str().ok()?;
        if headers.contains_key(CONTENT_ENCODING) {
            return None;
        }
        let declared: Mime = declared.parse().ok()?;
        match (declared.type_(), declared.subtype()) {
            (mime::MULTIPART, _) => {
                let boundary = declared.get_param(mime::BOUNDARY)?.as_str().into();
                Some(Content::Multipart { boundary })
            }
            (_, mime::WWW_FORM_URLENCODED) => Some(Content::Form),
            (_, mime::JSON) => Some(Content::Json),
            _ => (declared.suffix() == Some(mime::JSON)).then_some(Content::Json),
        }
    }

    pub(super) fn digest(&self, body: &[u8]) -> Option<u64> {
        match self {
            Content::Json => json(body),
            Content::Form => Some(pair(b'f'.into(), form(body)?)),
            Content::Multipart { boundary } => {
                // The whole body is there, so a parser that waits for more has met a broken one.
                let parts = block_on(future::poll_once(multipart(body, boundary)));
                Some(pair(b'm'.into(), parts??))
            }
        }
    }
}

#[inline]
fn hash(bytes: impl AsRef<[u8]>) -> u64 {
    XxHash3_64::oneshot(bytes.as_ref())
}

#[inline]
pub(super) fn pair(first: u64, second: u64) -> u64 {
    hash((u128::from(first) << 64 | u128::from(second)).to_be_bytes())
}

fn json(body: &[u8]) -> Option<u64> {
    let mut reader = Json {
        parser: Jiter::new(body),
        keys: Vec::new(),
    };
    let next = reader.parser.peek().ok()?;
    let digest = reader.value(next, 0)?;
    reader.parser.finish().ok().map(|()| digest)
}

struct Json<'a> {
    parser: Jiter<'a>,
    /// Those of the objects that are open.
    keys: Vec<u64>,
}

impl Json<'_> {
    #[inline]
    fn value(&mut self, next: Peek, depth: usize) -> Option<u64> {
        let parser = &mut self.parser;
        match next {
            Peek::String => parser.known_str().ok().map(hash),
            Peek::Null => parser.known_null().ok().map(|()| 0),
            Peek::True | Peek::False => parser.known_bool(next).ok().map(|is| 1 + u64::from(is)),
            Peek::Array | Peek::Object if depth == MAX_DEPTH => None,
            Peek::Array => self.array(depth + 1),
            Peek::Object => self.object(depth + 1),
            // By its text, since a float cannot tell all numbers apart.
            _ => parser.known_number_bytes(next).ok().map(|text| !hash(text)),
        }
    }

    fn array(&mut self, depth: usize) -> Option<u64> {
        let (mut digest, mut item) = (b'['.into(), self.parser.known_array().ok()?);
        while let Some(next) = item {
            digest = pair(digest, self.value(next, depth)?);
            item = self.parser.array_step().ok()?;
        }
        Some(digest)
    }

    fn object(&mut self, depth: usize) -> Option<u64> {
        let (first_key, mut sum) = (self.keys.len(), 0_u64);
        let mut member = self.parser.known_object().ok()?.map(hash);
        while let Some(key) = member {
            self.keys.push(key);
            let next = self.parser.peek().ok()?;
            sum = sum.wrapping_add(pair(key, self.value(next, depth)?));
            member = self.parser.next_key().ok()?.map(hash);
        }
        // Parsers disagree on which of two values a repeated key has.
        let keys = &mut self.keys[first_key..];
        keys.sort_unstable();
        let is_clear = keys.is_sorted_by(|a, b| a < b);
        self.keys.truncate(first_key);
        is_clear.then(|| pair(b'{'.into(), sum))
    }
}

fn form(body: &[u8]) -> Option<u64> {
    let field = |(name, value): (Cow<'_, str>, Cow<'_, str>)| {
        // The parser puts this character for any bytes that are not UTF-8.
        let is_text = ![&name, &value]
            .iter()
            .any(|text| text.contains(char::REPLACEMENT_CHARACTER));
        is_text.then(|| (sort_key(&name), pair(hash(&*name), hash(&*value))))
    };
    // `curl -d` declares any body a form.
    body.contains(&b'=').then_some(())?;
    let fields = url::form_urlencoded::parse(body).map(field);
    Some(by_name(fields.collect::<Option<_>>()?))
}

/// The fields `lines[][sku]` and `lines[][count]` fill one list, so their order counts.
fn sort_key(name: &str) -> u64 {
    hash(name.split_once("[]").map_or(name, |(list, _)| list))
}

async fn multipart(body: &[u8], boundary: &str) -> Option<u64> {
    let body = stream::once(Ok::<_, Infallible>(Bytes::copy_from_slice(body)));
    let (mut parser, mut parts) = (multer::Multipart::new(body, boundary), Vec::new());
    while let Some(part) = parser.next_field().await.ok()? {
        let name = sort_key(part.name().unwrap_or_default());
        let headers = part.headers().iter();
        let headers = by_name(
            headers
                .map(|(name, value)| (hash(name), hash(value)))
                .collect(),
        );
        let is_json = matches!(Content::of(part.headers()), Some(Content::Json));
        let is_file = part.file_name().is_some();
        let bytes = part.bytes().await.ok()?;
        // A file is kept as it comes, so only a field's JSON has another spelling.
        let value = (is_json && !is_file).then(|| json(&bytes)).flatten();
        let content = value.map_or_else(|| hash(&bytes), |value| pair(b'j'.into(), value));
        parts.push((name, pair(headers, content)));
    }
    Some(by_name(parts))
}

/// Only the order of values with one name counts.
fn by_name(mut fields: Vec<(u64, u64)>) -> u64 {
    fields.sort_by_key(|&(name, _)| name);
    let add = |digest, (name, value)| pair(digest, pair(name, value));
    fields.into_iter().fold(0, add)
}
