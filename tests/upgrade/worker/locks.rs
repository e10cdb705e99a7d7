//! Locks, held by a guard or by a token.

use std::sync::Mutex;
use std::time::Duration;

use memo_core::store::{Error, Lock, LockToken};

use crate::STORE;

const LEASE: Duration = Duration::from_secs(3600);

static GUARDS: Mutex<Vec<Lock>> = Mutex::new(Vec::new());

pub fn obey(order: &[&str]) -> String {
    carry_out(order).unwrap_or_else(|error| format!("{:?}", error.kind()))
}

fn carry_out(order: &[&str]) -> Result<String, Error> {
    let mut guards = GUARDS.lock().unwrap();
    Ok(match *order {
        ["take", name] => STORE.try_lock(name, LEASE)?.map_or("held".into(), |lock| {
            let fence = lock.fence().to_string();
            guards.push(lock);
            fence
        }),
        ["release"] => guards.pop().unwrap().release().map(|()| "released")?.into(),
        ["into-token"] => guards.pop().unwrap().into_token()?.to_string(),
        ["extend", token] => {
            let token: LockToken = token.parse()?;
            token.extend(&STORE, LEASE)?;
            format!("{} {}", token.name(), token.fence())
        }
        ["release", token] => token
            .parse::<LockToken>()?
            .release(&STORE)
            .map(|()| "released")?
            .into(),
        _ => panic!("no such order: {order:?}"),
    })
}
