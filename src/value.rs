//! Recorded results as JSON, and back.

use std::collections::BTreeMap;
use std::fmt;

use http::Response;
use memo_core::http::Recorded;
use memo_core::store::{Error, Kind, Record};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

pub fn of(record: &Record) -> Result<Option<Value>, Error> {
    Ok(match record.id().kind() {
        Some(Kind::Request) => record.value()?.map(response_as_json),
        _ => record.value()?.map(|Any(value)| value),
    })
}

fn response_as_json(recorded: Recorded) -> Value {
    let (head, body) = Response::from(recorded).into_parts();
    let header = |name: &http::HeaderName| {
        let values = head.headers.get_all(name).iter();
        let values: Vec<_> = values
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
            .collect();
        (name.to_string(), values.join(", ").into())
    };
    json!({
        "status": head.status.as_u16(),
        "headers": head.headers.keys().map(header).collect::<Map<_, _>>(),
        "body": str::from_utf8(&body).map_or_else(|_| json!(*body), Value::from),
    })
}

/// What an operator gives as a result. `Value` alone would round an integer past 64 bits.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Given {
    Unsigned(u128),
    Signed(i128),
    Float(f64),
    Scalar(Value),
    Array(Vec<Given>),
    Object(BTreeMap<String, Given>),
    Response(Box<Recorded>),
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an object with a status, and perhaps headers and a body"
)]
struct GivenResponse<'a> {
    status: u16,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(borrow, default)]
    body: Option<&'a RawValue>,
}

pub fn parse(json: &str, is_response: bool) -> crate::Result<Given> {
    // This also bounds its depth.
    serde_json::from_str::<Value>(json).map_err(|error| {
        format!(r#"--done takes JSON, in which text needs quotes, as in '"paid"': {error}"#)
    })?;
    if !is_response {
        return exact(serde_json::from_str(json)?);
    }
    let response = response(json).map_err(|error| format!("--done is not a response: {error}"))?;
    Ok(Given::Response(Box::new(response)))
}

fn exact(json: &RawValue) -> crate::Result<Given> {
    let text = json.get();
    let too_large = |_| format!("--done has the integer {text}, which does not fit in 128 bits");
    Ok(match text.as_bytes()[0] {
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text)?;
            Given::Array(items.into_iter().map(exact).collect::<Result<_, _>>()?)
        }
        b'{' => {
            let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
            let field = |(name, value)| exact(value).map(|value| (name, value));
            Given::Object(fields.into_iter().map(field).collect::<Result<_, _>>()?)
        }
        b'-' | b'0'..=b'9' if text.contains(['.', 'e', 'E']) => Given::Float(text.parse()?),
        b'-' => Given::Signed(text.parse().map_err(too_large)?),
        b'0'..=b'9' => Given::Unsigned(text.parse().map_err(too_large)?),
        _ => Given::Scalar(serde_json::from_str(text)?),
    })
}

fn response(json: &str) -> crate::Result<Recorded> {
    let given: GivenResponse = serde_json::from_str(json)?;
    let mut head = Response::builder().status(given.status);
    for (name, value) in given.headers {
        // One that was copied from another response would cut this one short.
        if !name.eq_ignore_ascii_case("content-length") {
            head = head.header(name, value);
        }
    }
    let body = match given.body.map(RawValue::get) {
        None => String::new(),
        Some(text) if text.starts_with('"') => serde_json::from_str(text)?,
        Some(json) => {
            if head
                .headers_ref()
                .is_some_and(|given| !given.contains_key("content-type"))
            {
                head = head.header("content-type", "application/json");
            }
            json.into()
        }
    };
    Ok(head.body(body)?.into())
}

/// Any stored value. `Value` alone refuses or loses what JSON lacks, which is shown as text here.
struct Any(Value);

impl<'de> Deserialize<'de> for Any {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Any, D::Error> {
        deserializer.deserialize_any(AnyVisitor).map(Any)
    }
}

struct AnyVisitor;

macro_rules! visit {
    ($($method:ident($value:ident: $type:ty) => $json:expr;)*) => {$(
        fn $method<E: de::Error>(self, $value: $type) -> Result<Value, E> {
            Ok($json.into())
        }
    )*};
}

impl<'de> Visitor<'de> for AnyVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    visit! {
        visit_bool(value: bool) => value;
        visit_u64(value: u64) => value;
        visit_i64(value: i64) => value;
        visit_u128(value: u128) => value.to_string();
        visit_i128(value: i128) => value.to_string();
        visit_f64(value: f64) => if value.is_finite() { json!(value) } else { json!(value.to_string()) };
        visit_str(value: &str) => value;
        visit_bytes(value: &[u8]) => value;
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut array = Vec::new();
        while let Some(Any(item)) = items.next_element()? {
            array.push(item);
        }
        Ok(array.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some((Any(key), Any(value))) = entries.next_entry()? {
            object.insert(
                key.as_str().map_or_else(|| key.to_string(), String::from),
                value,
            );
        }
        Ok(object.into())
    }
}
