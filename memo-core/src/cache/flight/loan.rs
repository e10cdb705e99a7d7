//! A recursion's right to room outside its cache's bound. `engine/loan.rs` has the lender's side.

use std::sync::Weak;

pub(crate) trait Repay {
    /// Ends the loan with this number.
    fn repay(&self, loan: u32);
}

/// Ends when dropped.
pub struct Loan {
    pub cache: usize,
    pub number: u32,
    pub(crate) lender: Weak<dyn Repay + Send + Sync>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(lender) = self.lender.upgrade() {
            lender.repay(self.number);
        }
    }
}
