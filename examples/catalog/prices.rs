//! A stand-in for another team's price service: slow, and sometimes down.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use crate::Failure;

#[derive(Clone, Default)]
pub struct PriceSource {
    is_down: Arc<AtomicBool>,
    /// Each answer is a cent dearer than the last, which shows when a price was refreshed.
    answers: Arc<AtomicI64>,
}

impl PriceSource {
    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Relaxed);
    }

    pub async fn cents(&self, products: &[i64]) -> Result<HashMap<i64, i64>, Failure> {
        tokio::time::sleep(Duration::from_millis(200)).await;
        if self.is_down.load(Relaxed) {
            return Err("the price source is down".into());
        }
        let rise = self.answers.fetch_add(1, Relaxed);
        Ok(products.iter().map(|&id| (id, id * 100 + rise)).collect())
    }
}
