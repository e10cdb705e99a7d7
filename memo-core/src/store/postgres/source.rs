//! Where a statement gets its connection.

use std::sync::Arc;
use std::time::Instant;

use super::connections::{self, Connections};
use super::pool::{self, Pool};
use super::{Schema, Session};
use crate::store::Error;

pub(super) enum Source {
    Own(Box<Connections>),
    Pool(Arc<Pool>),
    /// The connection that is kept beside a user's pool.
    Reserve(Arc<Pool>),
}

pub(super) enum Borrowed<'a> {
    Own(connections::Borrowed<'a>),
    Pool(pool::Borrowed),
}

impl Source {
    /// For work that has been waiting `since` then.
    pub(super) async fn borrow(&self, since: Instant) -> Result<Borrowed<'_>, Error> {
        match self {
            Source::Own(own) => own.borrow().await.map(Borrowed::Own),
            Source::Pool(pool) => Box::pin(pool.borrow(since)).await.map(Borrowed::Pool),
            Source::Reserve(pool) => Box::pin(pool.borrow_reserve()).await.map(Borrowed::Pool),
        }
    }
}

impl Borrowed<'_> {
    pub(super) fn session<'a>(&'a mut self, schema: &'a Schema) -> Session<'a> {
        let (connection, protocol) = match self {
            Borrowed::Own(own) => (&mut own.connection, own.protocol),
            Borrowed::Pool((connection, protocol)) => (&mut **connection, *protocol),
        };
        Session {
            connection,
            protocol,
            schema,
        }
    }

    /// Gives the connection back, and passes on the statement's answer.
    pub(super) fn give_back<T>(self, answer: Result<T, Error>) -> Result<T, Error> {
        if let Borrowed::Own(own) = self {
            own.give_back(answer.as_ref().err().map(Error::kind));
        }
        answer
    }
}
