//! What a Redis URL says.

use std::str::FromStr;

use redis::{ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo, TlsCertificates};
use url::Url;

use crate::store::Error;
use crate::store::location::invalid;

#[derive(Default)]
pub(super) struct UrlSettings {
    /// The URL's host, then each `node`.
    pub seeds: Vec<ConnectionInfo>,
    pub certificates: Option<TlsCertificates>,
    pub prefix: String,
    pub replicas: Option<usize>,
    /// The name that Sentinel knows the primary by.
    pub primary: Option<String>,
    pub sentinel_login: Option<RedisConnectionInfo>,
    pub assume_durable: bool,
}

impl UrlSettings {
    pub(super) fn read(url: &Url, assume_durable: bool) -> Result<UrlSettings, Error> {
        let mut seeds = vec![url.clone()];
        for (_, node) in url.query_pairs().filter(|(name, _)| name == "node") {
            for address in node.split(',') {
                seeds.push(with_address(url, address.trim())?);
            }
        }
        let seeds = seeds.into_iter().map(Url::into_connection_info);
        let prefix: String = parameter(url, "prefix")?.unwrap_or_default();
        if prefix.contains(['{', '}']) {
            return Err(invalid(
                "a prefix may not hold { or }, which Redis Cluster reads as a hash tag",
            ));
        }
        Ok(UrlSettings {
            seeds: seeds.collect::<Result<_, _>>().map_err(invalid)?,
            certificates: parameter(url, "sslrootcert")?.map(authority).transpose()?,
            prefix,
            replicas: parameter(url, "replicas")?,
            primary: parameter(url, "primary")?,
            sentinel_login: sentinel_login(url)?,
            assume_durable,
        })
    }
}

fn parameter<T: FromStr<Err: std::fmt::Display>>(
    url: &Url,
    name: &str,
) -> Result<Option<T>, Error> {
    let mut values = url.query_pairs().filter(|pair| pair.0 == name);
    let Some((_, value)) = values.next() else {
        return Ok(None);
    };
    if values.any(|(_, other)| other != value) {
        return Err(invalid(format_args!("{name} is given twice")));
    }
    let parsed = value.parse().map(Some);
    parsed.map_err(|error| invalid(format_args!("{name} is malformed: {error}")))
}

fn with_address(url: &Url, address: &str) -> Result<Url, Error> {
    let replace = || {
        let (mut url, (host, port)) = (url.clone(), address.rsplit_once(':')?);
        url.set_host(Some(host).filter(|host| !host.is_empty()))
            .ok()?;
        url.set_port(Some(port.parse().ok()?)).ok()?;
        Some(url)
    };
    replace().ok_or_else(|| invalid("a node is written HOST:PORT"))
}

fn authority(path: String) -> Result<TlsCertificates, Error> {
    let root_cert = std::fs::read(&path)
        .map_err(|error| invalid(format_args!("cannot read sslrootcert {path:?}: {error}")))?;
    Ok(TlsCertificates {
        client_tls: None,
        root_cert: Some(root_cert),
    })
}

fn sentinel_login(url: &Url) -> Result<Option<RedisConnectionInfo>, Error> {
    let password = parameter::<String>(url, "sentinel_password")?;
    let login = password.map(|password| RedisConnectionInfo::default().set_password(password));
    match (parameter::<String>(url, "sentinel_user")?, login) {
        (None, login) => Ok(login),
        (Some(user), Some(login)) => Ok(Some(login.set_username(user))),
        (Some(_), None) => Err(invalid("sentinel_user needs sentinel_password")),
    }
}
