//! Finding a request's key and its caller.

use std::borrow::Cow;
use std::fmt::{self, Display};

use axum::http::HeaderName;
use axum::http::request::Parts;

use super::problem::Problem;

const MAX_KEY_CHARS: usize = 255;
/// Room for a quoted key with every character escaped, and for parameters after it.
const MAX_FIELD_BYTES: usize = 1024;

/// The key of a covered request, which its handler finds among the request's extensions, for
/// instance to pass it on to a gateway. With axum, take `Extension<IdempotencyKey>`.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct IdempotencyKey(pub(super) String);

impl IdempotencyKey {
    /// The key, without quotes or escapes.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Display for IdempotencyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

type FindKey = dyn Fn(&Parts, &[u8]) -> Option<String> + Send + Sync;
type Identify = dyn Fn(&Parts) -> Option<String> + Send + Sync;

pub(super) enum KeySource {
    Header(HeaderName),
    Query(String),
    Custom(Box<FindKey>),
}

pub(super) enum ScopeSource {
    None,
    Header(HeaderName),
    Query(String),
    Custom(Box<Identify>),
}

impl KeySource {
    pub(super) fn needs_body(&self) -> bool {
        matches!(self, KeySource::Custom(_))
    }

    pub(super) fn find(&self, request: &Parts, body: &[u8]) -> Result<Option<String>, Problem> {
        let invalid = |fault| Problem::InvalidKey(format!("{self} {fault}"));
        let key = match self {
            KeySource::Header(name) => {
                header(request, name).and_then(|field| field.map(unquote).transpose())
            }
            KeySource::Query(name) => parameter(request, name).map(|key| key.map(Cow::into_owned)),
            KeySource::Custom(find) => Ok(find(request, body)),
        };
        match key.map_err(invalid)? {
            Some(key) if key.is_empty() => Err(invalid("is empty")),
            Some(key) if key.len() > MAX_KEY_CHARS && key.chars().nth(MAX_KEY_CHARS).is_some() => {
                Err(invalid(TOO_LONG))
            }
            key => Ok(key),
        }
    }
}

const NOT_UTF8: &str = "is not UTF-8";
const TOO_LONG: &str = "is longer than 255 characters";

impl Display for KeySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            KeySource::Header(name) => write!(f, "the header {name}"),
            KeySource::Query(name) => write!(f, "the parameter {name}"),
            KeySource::Custom(_) => f.write_str("the idempotency key"),
        }
    }
}

impl ScopeSource {
    /// `None` only if the layer is unscoped.
    pub(super) fn find<'a>(&self, request: &'a Parts) -> Result<Option<Cow<'a, str>>, Problem> {
        let found = match self {
            ScopeSource::None => return Ok(None),
            ScopeSource::Header(name) => header(request, name).and_then(|scope| {
                let text = scope.map(|scope| str::from_utf8(scope).map(Cow::from));
                text.transpose().map_err(|_| NOT_UTF8)
            }),
            ScopeSource::Query(name) => parameter(request, name),
            ScopeSource::Custom(identify) => Ok(identify(request).map(Cow::from)),
        };
        let fault = match found {
            Ok(Some(scope)) if !scope.is_empty() => return Ok(Some(scope)),
            Ok(_) => "is missing",
            Err(fault) => fault,
        };
        Err(Problem::NoIdentity(match self {
            ScopeSource::Header(name) => format!("the header {name} {fault}"),
            ScopeSource::Query(name) => format!("the parameter {name} {fault}"),
            _ => "a request with an idempotency key must identify its caller".into(),
        }))
    }
}

/// How a value that is there is at fault, to follow its name.
type Extracted<T> = Result<Option<T>, &'static str>;

fn only<T>(mut values: impl Iterator<Item = T>) -> Extracted<T> {
    match (values.next(), values.next()) {
        (_, Some(_)) => Err("is given more than once"),
        (value, None) => Ok(value),
    }
}

fn header<'a>(request: &'a Parts, name: &HeaderName) -> Extracted<&'a [u8]> {
    let value = only(request.headers.get_all(name).iter())?;
    Ok(value.map(|value| value.as_bytes().trim_ascii()))
}

fn parameter<'a>(request: &'a Parts, name: &str) -> Extracted<Cow<'a, str>> {
    let pairs = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
    match only(pairs.filter(|pair| pair.0 == name))? {
        // The decoder gives this for any bad byte, which would make two keys one.
        Some((_, value)) if value.contains(char::REPLACEMENT_CHARACTER) => Err(NOT_UTF8),
        pair => Ok(pair.map(|(_, value)| value)),
    }
}

/// The draft has a structured field's string, and most clients send the key bare.
fn unquote(field: &[u8]) -> Result<String, &'static str> {
    if field.len() > MAX_FIELD_BYTES {
        return Err(TOO_LONG);
    }
    let field = str::from_utf8(field).ok().filter(|field| field.is_ascii());
    let field = field.ok_or("is not printable ASCII")?;
    if field.starts_with('"') {
        let item = sfv::Parser::new(field).parse::<sfv::Item>().ok();
        let key = item.and_then(|item| Some(item.bare_item.as_string()?.as_str().into()));
        return key.ok_or("is not one quoted string");
    }
    // A proxy may have joined two headers so.
    match field.contains(',') {
        true => Err("holds a comma; send one key, in double quotes if the comma is part of it"),
        false => Ok(field.into()),
    }
}
