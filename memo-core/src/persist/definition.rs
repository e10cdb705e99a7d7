//! A persisted function as its attribute and its place in the program define it.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::any::{TypeId, type_name};
use std::collections::BTreeMap;

use findshlibs::{IterationControl, Segment, SharedLibrary, TargetSharedLibrary};
use parking_lot::Mutex;

use super::identity::{Identity, digest, invalid_input};
use super::origin::StoreOrigin;
use crate::function::site::path_of;
use crate::store::Error;

/// The name of the static that the macro declares.
const STATIC: &str = "::__MEMO_PERSISTED";
/// The family of all results that are bound to a build.
const BUILDS: &str = "build";

/// The attribute's options.
pub struct Definition {
    pub location: fn() -> CodeLocation,
    pub name: Option<&'static str>,
    pub version: Option<&'static str>,
    pub origin: StoreOrigin,
    pub has_handle: bool,
}

/// A place in the program, known by the type of a closure there.
#[derive(Clone, Copy)]
pub struct CodeLocation {
    pub(super) id: TypeId,
    name: &'static str,
    /// An address in the code of the executable or library that the closure was compiled into.
    code: usize,
}

impl CodeLocation {
    pub fn of<Marker>(_: Marker) -> CodeLocation {
        CodeLocation {
            id: typeid::of::<Marker>(),
            name: type_name::<Marker>(),
            code: (CodeLocation::of::<Marker> as *const ()).addr(),
        }
    }

    /// Tells this place from every other, in this build and in all others.
    fn in_this_build(self) -> Result<[String; 2], Error> {
        let build = build_holding(self.code).ok_or_else(|| {
            invalid_input(
                "this build has no identity; link it with --build-id, or give a `version`",
            )
        })?;
        Ok([build, format!("{:?}", self.id)])
    }
}

/// Read from the headers in memory, so it is quick, and right though the file has been replaced.
/// Only code is searched, because on Windows nothing else counts as loaded.
fn build_holding(address: usize) -> Option<String> {
    let mut build = None;
    TargetSharedLibrary::each(|library| {
        let mut code = library.segments().filter(Segment::is_code);
        if !code.any(|segment| segment.contains_avma(library, address.into())) {
            return IterationControl::Continue;
        }
        build = library.debug_id().map(|id| id.to_string());
        IterationControl::Break
    });
    build
}

impl Definition {
    /// The `name` option, or else the function's path.
    pub(super) fn name(&self) -> String {
        let path = || path_of(&(self.location)().name.replace(STATIC, ""));
        self.name.map_or_else(path, String::from)
    }

    pub(super) fn identity(&self) -> Result<Identity, Error> {
        let identity = self.unreserved_identity()?;
        // A path leaves out blocks and crate versions. A `name` is shared on purpose.
        if self.version.is_some() && self.name.is_none() {
            reserve(
                identity.digest.clone(),
                (self.location)().id,
                "give one of them a `name`",
            )?;
        }
        Ok(identity)
    }

    pub(super) fn unreserved_identity(&self) -> Result<Identity, Error> {
        if let Some(version) = self.version {
            return Ok(Identity::of_version(self.name(), version));
        }
        let parts = (self.location)().in_this_build()?;
        Ok(Identity {
            name: self.name(),
            digest: digest(&[BUILDS, &parts[0], &parts[1]], 32),
            family: BUILDS.into(),
            revision: digest(&parts[..1], 8),
        })
    }

    /// What the keys of the instantiation that holds `marker` begin with.
    pub(super) fn instantiation(&self, marker: CodeLocation) -> Result<String, Error> {
        let Some((start, end)) = marker.name.find('<').zip(marker.name.rfind('>')) else {
            return Ok(String::new());
        };
        let types = &marker.name[start..=end];
        if types.contains("{{") {
            let cause = "has a closure in it, and closures have no names";
            return Err(invalid_input(format_args!(
                "the instantiation {types} {cause}"
            )));
        }
        if self.version.is_none() {
            return Ok(digest(&marker.in_this_build()?, 32));
        }
        let here = format!("{:?}{types}", (self.location)().id);
        reserve(here, marker.id, "rename one of the types")?;
        Ok(digest(&[types], 32))
    }
}

/// Refuses a name that something else in this program has taken.
fn reserve(name: String, id: TypeId, advice: &str) -> Result<(), Error> {
    static TAKEN: Mutex<BTreeMap<String, TypeId>> = Mutex::new(BTreeMap::new());
    match *TAKEN.lock().entry(name).or_insert(id) == id {
        true => Ok(()),
        false => Err(invalid_input(format_args!(
            "two functions in this program have this path; {advice}"
        ))),
    }
}
