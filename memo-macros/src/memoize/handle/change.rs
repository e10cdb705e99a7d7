//! The form of a handle's operations that change the cache.

use proc_macro2::TokenStream;
use quote::quote;

use crate::memoize::persist::Persist;
use crate::memoize::plan::Plan;
use crate::tokens::hidden;

/// Under `persist` they reach the store, so they can fail, and wait as the function does.
pub struct Change<'a> {
    plan: &'a Plan<'a>,
    pub waits: Option<TokenStream>,
    pub errors: Option<TokenStream>,
}

impl<'a> Change<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let persist = plan.persist.as_ref();
        let errors = quote! {
            ///
            /// # Errors
            ///
            /// The store failed. This process's memory has changed all the same.
        };
        Self {
            plan,
            waits: persist
                .and(plan.function.sig.asyncness)
                .map(|_| quote!(async)),
            errors: persist.map(|_| errors),
        }
    }

    pub fn returns(&self, ty: TokenStream) -> TokenStream {
        let runtime = &self.plan.runtime;
        match self.plan.persist {
            Some(_) => quote!(::core::result::Result<#ty, #runtime::store::Error>),
            None => ty,
        }
    }

    /// Under `persist` the operation is a future, which no longer borrows the key.
    pub fn finish(&self, operation: TokenStream) -> TokenStream {
        let Some(Persist { path, .. }) = &self.plan.persist else {
            return operation;
        };
        let future = hidden("__memo_future");
        match self.waits {
            Some(_) => quote!(let #future = #operation; #future.await),
            None => quote!(#path::block(#operation)),
        }
    }
}
