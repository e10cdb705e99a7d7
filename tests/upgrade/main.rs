//! What the released code stored keeps its meaning, and the two can share a store.
//!
//! `scripts/released` builds the released side.

#[path = "../idempotency/support/mod.rs"]
mod support;

/// Makes a test of each function on an empty database of each kind.
macro_rules! on_every_database {
    ($($(#[$attribute:meta])* $test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test] $(#[$attribute])* fn $test() { super::$test($crate::database::Kind::Sqlite) })*
        }
        mod postgres {
            $(#[test] $(#[$attribute])* fn $test() { super::$test($crate::database::Kind::Postgres) })*
        }
        mod own_server {
            mod redis {
                $(#[test] $(#[$attribute])* fn $test() { super::super::$test($crate::database::Kind::Redis) })*
            }
        }
    };
}

mod cases;
mod database;
mod dump;
mod fixture;
mod program;
mod rolling;
mod stock;
