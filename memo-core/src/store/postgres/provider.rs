//! Where a statement gets its connection.

use std::sync::Arc;
use std::time::Instant;

use super::connections::{Connections, OwnConnection};
use super::pool::{Pool, PooledConnection};
use super::{Schema, Session};
use crate::store::Error;

pub(super) enum Provider {
    Own(Box<Connections>),
    Pool(Arc<Pool>),
    /// The connection that is kept beside a user's pool.
    Reserve(Arc<Pool>),
}

pub(super) enum Checkout<'a> {
    Own(OwnConnection<'a>),
    Pool(PooledConnection),
}

impl Provider {
    /// For work that has been waiting `since` then.
    pub(super) async fn check_out(&self, since: Instant) -> Result<Checkout<'_>, Error> {
        match self {
            Provider::Own(own) => own.check_out().await.map(Checkout::Own),
            Provider::Pool(pool) => Box::pin(pool.check_out(since)).await.map(Checkout::Pool),
            Provider::Reserve(pool) => Box::pin(pool.check_out_reserve()).await.map(Checkout::Pool),
        }
    }
}

impl Checkout<'_> {
    pub(super) fn session<'a>(&'a mut self, schema: &'a Schema) -> Session<'a> {
        let (connection, protocol) = match self {
            Checkout::Own(own) => (&mut own.connection, own.protocol),
            Checkout::Pool((connection, protocol)) => (&mut **connection, *protocol),
        };
        Session {
            connection,
            protocol,
            schema,
        }
    }

    /// Gives the connection back, and passes on the statement's answer.
    pub(super) fn check_in<T>(self, answer: Result<T, Error>) -> Result<T, Error> {
        if let Checkout::Own(own) = self {
            own.check_in(answer.as_ref().err().map(Error::kind));
        }
        answer
    }
}
