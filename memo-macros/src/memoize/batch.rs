//! `batch`: the argument that lists the items, and the map that the function returns.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::{Error, GenericArgument, Result, Type};

use super::argument::ArgumentPlan;
use super::key::{KeyPlan, borrows};
use crate::options::GivenOptions;
use crate::syntax::{
    bare, name_and_arguments, plain_name, shared_reference, type_name, wrapped_in,
};
use crate::tokens::locals;

pub struct BatchPlan {
    /// The argument that lists the items.
    pub name: Ident,
    pub item: Type,
    /// That argument's type, and the collection that it is or borrows.
    written: Type,
    list: TokenStream,
    /// The key without the item, if calls may gather.
    pub others: Option<KeyPlan>,
}

impl BatchPlan {
    /// Tells the argument that it is the list.
    pub fn new(
        options: &GivenOptions,
        arguments: &mut [ArgumentPlan],
        private: &TokenStream,
    ) -> Result<Option<Self>> {
        let Some(given) = options.expr("batch") else {
            return Ok(None);
        };
        let is_named = |argument: &&mut ArgumentPlan| plain_name(given) == Some(&argument.name);
        let Some(argument) = arguments.iter_mut().find(is_named) else {
            let message =
                "write the name of the argument that lists the items, as in `batch = ids`";
            return Err(Error::new_spanned(given, message));
        };
        if argument.skipped || !argument.cfg.is_empty() {
            let message =
                "each item is part of its key, so the list cannot be in `skip` or under `#[cfg]`";
            return Err(Error::new_spanned(given, message));
        }
        let Some((item, list)) = item_and_list(&argument.ty, private) else {
            let message = "`batch` needs a list that it can make a shorter one of: a slice, or a `Vec`, `VecDeque`, `HashSet` or `BTreeSet`, owned or behind `&`";
            return Err(Error::new_spanned(&argument.written, message));
        };
        for option in ["gather", "background"] {
            if options.has(option) && borrows(&item) {
                let message = format!(
                    "`{option}` passes items to another call, so they cannot borrow; use an owned type, such as `String`"
                );
                return Err(Error::new_spanned(&item, message));
            }
        }
        argument.item = Some(item.clone());
        let (name, written, others) = (argument.name.clone(), argument.ty.clone(), None);
        Ok(Some(Self {
            name,
            item,
            written,
            list,
            others,
        }))
    }

    /// A `Cache` of the user's may have been told to.
    pub fn may_gather(&self, options: &GivenOptions) -> bool {
        (options.has("gather") || options.has("cache")) && !borrows(&self.item)
    }

    /// Declares the argument as the function takes it, from `items`, which collects into any list.
    pub fn bind(&self, items: impl ToTokens, is_mut: bool) -> TokenStream {
        let Self { name, list, .. } = self;
        let ([owned], mutability) = (locals(["list"]), is_mut.then(|| quote!(mut)));
        let argument = match bare(&self.written) {
            Type::Reference(reference) if matches!(bare(&reference.elem), Type::Slice(_)) => {
                quote!(&#owned[..])
            }
            Type::Reference(_) => quote!(&#owned),
            _ => quote!(#owned),
        };
        quote!(let #owned: #list = #items; let #mutability #name = #argument;)
    }

    /// The same for a list of one item.
    pub fn bind_one(&self, item: impl ToTokens) -> TokenStream {
        self.bind(
            quote!(::core::iter::Iterator::collect(::core::iter::once(#item))),
            false,
        )
    }
}

fn item_and_list(ty: &Type, private: &TokenStream) -> Option<(Type, TokenStream)> {
    let list = shared_reference(ty).map_or(ty, |reference| &reference.elem);
    match bare(list) {
        Type::Slice(slice) => {
            let item = &slice.elem;
            Some(((**item).clone(), quote!(#private::Vec<#item>)))
        }
        Type::Path(path) => match name_and_arguments(&path.path) {
            (name, arguments) if name.starts_with("Vec") || name.ends_with("Set") => {
                match arguments.first()? {
                    GenericArgument::Type(item) => Some((item.clone(), list.to_token_stream())),
                    _ => None,
                }
            }
            _ => None,
        },
        _ => None,
    }
}

/// Refuses what is surely no map, of which the compiler would complain at each step of the loop.
pub fn check_output(output: &Type) -> Result<()> {
    if let Some(map) = wrapped_in(output, &["Result"]) {
        return check_output(map);
    }
    if type_name(output).is_some_and(|name| !["Vec", "Option", "Arc"].contains(&&*name)) {
        return Ok(());
    }
    let message = "a function with `batch` returns a `HashMap` or `BTreeMap` from each item to its value, or a `Result` of one";
    Err(Error::new_spanned(output, message))
}
