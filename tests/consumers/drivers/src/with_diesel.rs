//! The feature `diesel`.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use memo_core::{idempotency, idempotent, store::Store};

use crate::{Error, ORDERS};

diesel::table!(orders(meal) { meal -> Text });

#[idempotent(name = "diesel", store = store, transaction = tx, key = id, max_wait = "50ms")]
fn order(store: &Store, tx: &mut PgConnection, id: &str, meal: &str) -> Result<String, Error> {
    let insert = diesel::insert_into(orders::table).values(orders::meal.eq(meal));
    insert.execute(tx)?;
    match meal {
        "sold out" => Err("it is sold out".into()),
        "fugu" => resume_unwind(Box::new("the cook panicked")),
        _ => Ok(format!("one {meal}")),
    }
}

pub fn check(store: &Store, url: &str) -> Result<(), Error> {
    let (mut shop, mut rival) = (PgConnection::establish(url)?, PgConnection::establish(url)?);
    shop.batch_execute(ORDERS)?;
    shop.transaction(|tx| {
        order(store, tx, "a", "ramen")?;
        let duplicate = rival.transaction(|tx| order(store, tx, "a", "ramen"));
        let refusal = duplicate.unwrap_err().downcast::<idempotency::Error>()?;
        assert_eq!(*refusal, idempotency::Error::InProgress);
        order(store, tx, "b", "sold out").unwrap_err();
        catch_unwind(AssertUnwindSafe(|| order(store, tx, "c", "fugu"))).unwrap_err();
        Ok::<_, Error>(())
    })?;
    assert_eq!(
        rival.transaction(|tx| order(store, tx, "a", "ramen"))?,
        "one ramen"
    );
    let outside = order(store, &mut shop, "d", "soba").unwrap_err();
    assert!(outside.to_string().contains("transaction"), "{outside}");
    let meals: Vec<String> = orders::table.select(orders::meal).load(&mut shop)?;
    assert_eq!(meals, ["ramen"]);
    Ok(())
}
