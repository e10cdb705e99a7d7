//! Reading a store's URL. No message here repeats the URL, which may hold a password.

use std::fmt::Display;

use url::Url;

use super::{Error, ErrorKind};

const EXPECTED: &str = "expected memory://, sqlite://PATH, postgres://... or redis://...";

#[derive(Debug, PartialEq)]
pub(super) enum Endpoint {
    Memory,
    Sqlite(String),
    Postgres(Url),
    Redis(Url),
}

/// An endpoint, and the settings that were taken out of its URL.
#[derive(Debug, PartialEq)]
pub(super) struct Location {
    pub endpoint: Endpoint,
    pub namespace: Option<String>,
    pub assume_durable: bool,
}

impl Location {
    pub(super) fn parse(text: &str) -> Result<Location, Error> {
        let text = unquote(text.trim()).trim();
        // sqlx also takes a file's path straight after the colon.
        let short_form = || {
            text.split_once(':')
                .filter(|split| split.0.eq_ignore_ascii_case("sqlite"))
        };
        let Some((scheme, rest)) = text.split_once("://").or_else(short_form) else {
            return Err(invalid(format_args!("it has no scheme; {EXPECTED}")));
        };
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let endpoint = match scheme.to_ascii_lowercase().as_str() {
            "memory" if path.is_empty() => Endpoint::Memory,
            "memory" => {
                return Err(invalid(
                    "memory:// takes no name; clone a store to share it",
                ));
            }
            "sqlite" if path.is_empty() => return Err(invalid("sqlite:// needs a file's path")),
            "sqlite" if path == ":memory:" => {
                return Err(invalid("SQLite needs a file; for no file, use memory://"));
            }
            "sqlite" => Endpoint::Sqlite(path.to_owned()),
            "postgres" | "postgresql" => Endpoint::Postgres(server_url(text)?),
            "redis" | "rediss" => Endpoint::Redis(server_url(text)?),
            other if other.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
                return Err(invalid(format_args!(
                    "unknown scheme {other:?}; {EXPECTED}"
                )));
            }
            _ => return Err(invalid(format_args!("its scheme is malformed; {EXPECTED}"))),
        };
        let mut location = Location {
            endpoint,
            namespace: None,
            assume_durable: false,
        };
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            location.set(&name, &value, mentions_a_password(query))?;
        }
        Ok(location)
    }

    fn set(&mut self, name: &str, value: &str, has_password: bool) -> Result<(), Error> {
        let name_in_lowercase = name.trim().to_ascii_lowercase();
        match (name_in_lowercase.as_str(), &mut self.endpoint) {
            ("namespace", _) => {
                if self.namespace.get_or_insert_with(|| value.into()) != value {
                    return Err(invalid("the namespace is given twice"));
                }
            }
            ("assume_durable", _) => {
                self.assume_durable = match value.to_ascii_lowercase().as_str() {
                    "" | "true" | "yes" | "1" => true,
                    "false" | "no" | "0" => false,
                    _ => return Err(invalid("assume_durable is either true or false")),
                };
            }
            // What sqlx needs in order to create the file, so that one URL can serve both.
            ("mode", Endpoint::Sqlite(_)) if value == "rwc" => {}
            (name, Endpoint::Redis(url)) if is_redis_parameter(name) => {
                url.query_pairs_mut().append_pair(name, value);
            }
            (name, Endpoint::Postgres(url)) if is_postgres_parameter(name) => {
                url.query_pairs_mut().append_pair(name, value);
            }
            // The name may be the rest of the password.
            _ if has_password => {
                return Err(invalid(
                    "a parameter is unknown; in a password, write & as %26",
                ));
            }
            _ => return Err(invalid(format_args!("unknown parameter {name:?}"))),
        }
        Ok(())
    }
}

impl Endpoint {
    /// A name for messages, without the user and password.
    pub(super) fn label(&self) -> String {
        match self {
            Endpoint::Memory => "memory://".into(),
            Endpoint::Sqlite(path) => format!("sqlite://{path}"),
            Endpoint::Postgres(url) | Endpoint::Redis(url) => {
                let address = &url[url::Position::BeforeHost..url::Position::AfterPath];
                format!("{}://{address}", url.scheme())
            }
        }
    }
}

/// The URL without its query, to which the driver's parameters are added back.
fn server_url(text: &str) -> Result<Url, Error> {
    let mut url = Url::parse(text).map_err(invalid)?;
    // An unescaped character has cut the password short, and its rest would pass for a path.
    if url.fragment().is_some() || url[url::Position::BeforePath..].contains('@') {
        return Err(invalid(
            "in a user name, password or parameter, write / ? # @ as %2F %3F %23 %40",
        ));
    }
    if mentions_a_password(url.path()) && url.path().contains(['&', '=', ';']) {
        return Err(invalid("its parameters must begin with ?"));
    }
    url.set_query(None);
    Ok(url)
}

fn mentions_a_password(part: &str) -> bool {
    part.to_ascii_lowercase().contains("password")
}

/// sqlx passes over a name that it does not know, so a misspelt `sslmode` or `namespace` would go
/// unnoticed.
fn is_postgres_parameter(name: &str) -> bool {
    const USED: &str = "application_name dbname host hostaddr options password port ssl-ca \
        ssl-cert ssl-key ssl-mode ssl-root-cert sslcert sslkey sslmode sslrootcert \
        statement-cache-capacity user";
    // Those of libpq that hosting services put in their URLs.
    const PASSED_OVER: &str = "channel_binding client_encoding connect_timeout gssencmode \
        keepalives keepalives_count keepalives_idle keepalives_interval target_session_attrs";
    let mut known = USED.split(' ').chain(PASSED_OVER.split(' '));
    known.any(|known| known == name) || name.starts_with("options[")
}

fn is_redis_parameter(name: &str) -> bool {
    const KNOWN: &str =
        "node prefix primary protocol replicas sentinel_password sentinel_user sslrootcert";
    KNOWN.split(' ').any(|known| known == name)
}

/// Quotes come along from `.env` files and pasted commands.
fn unquote(text: &str) -> &str {
    ['"', '\'']
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
        .unwrap_or(text)
}

pub(super) fn invalid(cause: impl Display) -> Error {
    Error::new(ErrorKind::InvalidUrl, cause).context("invalid store URL")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_as_typed_equal_their_clean_form() {
        for (typed, clean) in [
            (" MEMORY://\r\n", "memory://"),
            ("\"SQLite://My Data/a.db\"\n", "sqlite://My Data/a.db"),
            ("sqlite://a.db?mode=rwc", "sqlite://a.db"),
            ("sqlite:a.db", "sqlite://a.db"),
            ("'Postgres://u:p@h/db' ", "postgres://u:p@h/db"),
            (
                "postgres://h?SSLMode=require",
                "postgres://h?sslmode=require",
            ),
            ("REDIS://h?Assume_Durable=TRUE", "redis://h?assume_durable"),
        ] {
            assert_eq!(Location::parse(typed), Ok(Location::parse(clean).unwrap()));
        }
    }

    #[test]
    fn a_mistyped_parameter_does_not_show_a_password() {
        for url in [
            "postgres://h/db&password=SECRET",
            "redis://h/0&sentinel_password=SECRET",
            "redis://h?sentinel_password=ab&SECRET",
            "redis://h?sentinel_password:SECRET",
        ] {
            let error = Location::parse(url).unwrap_err().to_string();
            assert!(!error.to_uppercase().contains("SECRET"), "{error}");
        }
    }

    #[test]
    fn the_driver_gets_only_its_own_parameters() {
        let location = Location::parse("postgres://h/db?namespace=a%20b&port=6").unwrap();
        assert_eq!(location.namespace.as_deref(), Some("a b"));
        let expected = Url::parse("postgres://h/db?port=6").unwrap();
        assert_eq!(location.endpoint, Endpoint::Postgres(expected));
    }
}
