//! A queue delivers each message up to three times, to four consumers: each order is cooked once.
//!
//! `cargo run --example order_queue --features sqlite [-- --store URL]`

mod support;

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clap::Parser;
use memo_core::{idempotent, store::Store};
use support::Failure;

#[derive(Clone, serde::Serialize)]
struct Message {
    id: String,
    meal: &'static str,
}

struct Kitchen {
    store: Store,
    queue: Mutex<Vec<Message>>,
    cooked: AtomicU32,
}

impl Kitchen {
    // Keep records for longer than the queue keeps messages.
    #[idempotent(name = "cook", store = self.store, key = message.id, retain = "14d",
                 retry_if = |_| false)]
    async fn cook(&self, message: &Message) -> Result<u32, Failure> {
        tokio::time::sleep(Duration::from_millis(20)).await;
        println!("cooked {} for {}", message.meal, message.id);
        Ok(self.cooked.fetch_add(1, Ordering::Relaxed) + 1)
    }

    fn receive(&self) -> Option<Message> {
        self.queue.lock().ok()?.pop()
    }

    async fn consume(self: Arc<Self>) -> Result<(), Failure> {
        while let Some(message) = self.receive() {
            let plate = self.cook(&message).await?;
            println!("  acknowledged {}: plate {plate}", message.id);
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let setting = support::StoreOption::parse().open();
    let meals = ["ramen", "curry", "ramen", "salad", "udon"];
    let mut queue = Vec::new();
    for (index, meal) in meals.into_iter().enumerate() {
        let id = support::new_id("message");
        queue.extend(vec![Message { id, meal }; 3 - index % 3]);
    }
    fastrand::shuffle(&mut queue);
    let deliveries = queue.len();

    let kitchen = Arc::new(Kitchen {
        store: setting.store.clone(),
        queue: Mutex::new(queue),
        cooked: AtomicU32::new(0),
    });
    for consumer in [(); 4].map(|()| tokio::spawn(Arc::clone(&kitchen).consume())) {
        consumer.await??;
    }
    let cooked = kitchen.cooked.load(Ordering::Relaxed);
    println!("{deliveries} deliveries, {cooked} meals cooked");
    assert_eq!(cooked as usize, meals.len());
    Ok(())
}
