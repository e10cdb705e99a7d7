//! All that a stored result depends on, to any depth: tokens of [markers](super::markers), and files.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::function::{Function, Leaves};
use super::identity::invalid_input;
use super::keyspace::Keyspace;
use super::log;
use super::markers::{self, MarkerKind, MarkerScope, MarkerToken};
use super::program;
use crate::cache::dependency::registry::ANY;
use crate::cache::dependency::{File, LeafKind, Node, Registry, Sources, tag};
use crate::store::background::unblock;
use crate::store::codec::{self, Blob};
use crate::store::{Error, Owner};

/// Past this many keys of other functions, a result depends on those functions whole.
const MAX_KEYS: usize = 2048;

#[derive(Default)]
pub(super) struct Manifest {
    /// That of the marker function, which tells one store from another.
    generation: u64,
    tags: Vec<MarkerToken>,
    keys: Vec<MarkerToken>,
    /// The versions of the functions that it read.
    functions: Vec<MarkerToken>,
    files: Vec<Arc<File>>,
}

type EncodedTokens = Vec<(u64, Blob<Vec<u8>>)>;
type EncodedFile = (Blob<Vec<u8>>, u64, Option<u64>);

#[cfg(unix)]
fn path_of(bytes: Vec<u8>) -> PathBuf {
    <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(bytes).into()
}

#[cfg(not(unix))]
fn path_of(bytes: Vec<u8>) -> PathBuf {
    String::from_utf8_lossy(&bytes).into_owned().into()
}

impl Manifest {
    pub fn encode(&self) -> Result<Vec<u8>, Error> {
        let tokens = |tokens: &[MarkerToken]| -> Vec<_> {
            tokens
                .iter()
                .map(|(number, token)| (*number, Blob(token.0)))
                .collect()
        };
        let files: Vec<_> = (self.files.iter())
            .map(|file| {
                (
                    Blob(file.path.as_os_str().as_encoded_bytes()),
                    file.stamp,
                    file.contents(),
                )
            })
            .collect();
        codec::encode(&(
            tokens(&self.tags),
            tokens(&self.keys),
            tokens(&self.functions),
            files,
        ))
    }

    fn decode(bytes: &[u8]) -> Result<Manifest, Error> {
        let (tags, keys, functions, files): (
            EncodedTokens,
            EncodedTokens,
            EncodedTokens,
            Vec<EncodedFile>,
        ) = codec::decode_own(bytes)?;
        let token = |(number, Blob(token)): (u64, Blob<Vec<u8>>)| {
            (number, Owner(token.try_into().unwrap_or_default()))
        };
        let file =
            |(Blob(path), stamp, contents)| Arc::new(File::new(path_of(path), stamp, contents));
        Ok(Manifest {
            generation: 0,
            tags: tags.into_iter().map(token).collect(),
            keys: keys.into_iter().map(token).collect(),
            functions: functions.into_iter().map(token).collect(),
            files: files.into_iter().map(file).collect(),
        })
    }

    /// The node for a result from the store, or `None` if something that it read has changed.
    pub async fn check(
        function: &'static Function,
        bytes: &[u8],
    ) -> Result<Option<Arc<Node>>, Error> {
        let mut manifest = Manifest::decode(bytes)?;
        if !manifest
            .functions
            .iter()
            .all(|token| program::has_version(token.0))
            || !manifest.files.iter().all(|file| file.is_unchanged())
        {
            return Ok(None);
        }
        // The links come first, so that a change is either seen below or heard of later.
        let node = Node::new(None);
        for (registry, tokens) in [
            (tag::registry(), &manifest.tags),
            (&*markers::KEYS, &manifest.keys),
        ] {
            tokens
                .iter()
                .for_each(|token| _ = node.link_leaf(registry, token.0));
        }
        node.set_files(manifest.files.clone());
        let tokens = [&manifest.tags[..], &manifest.keys].concat();
        if !tokens.is_empty() {
            let markers = function.marker_keyspace().await?;
            if !markers.has_tokens(MarkerKind::Dependency, &tokens).await?
                || !markers
                    .has_tokens(MarkerKind::Version, &manifest.functions)
                    .await?
            {
                return Ok(None);
            }
            manifest.generation = markers.position.generation;
        }
        node.set_stored(Arc::new(manifest));
        Ok(Some(node))
    }

    fn has_markers(&self) -> bool {
        !self.tags.is_empty() || !self.keys.is_empty()
    }
}

/// Why a result is not stored.
pub(super) enum NotStored {
    /// Something that it read has changed, or may have.
    Changed,
    /// It read a cache that the store knows nothing of.
    CannotFollow(Error),
    Failed(Error),
}

impl NotStored {
    /// What counts as a failure of the store.
    pub fn failure(self, function: &Function) -> Option<Error> {
        match self {
            NotStored::Changed => None,
            NotStored::CannotFollow(cause) => {
                function.report_read(&cause);
                None
            }
            NotStored::Failed(error) => Some(error),
        }
    }
}

impl From<Error> for NotStored {
    fn from(error: Error) -> Self {
        NotStored::Failed(error)
    }
}

/// What a run has read.
#[derive(Default)]
struct Reads {
    /// From results that have a manifest already. Their tokens hold, however old.
    manifest: Manifest,
    tags: BTreeSet<u64>,
    /// By the function's address: the markers of its keys, or `ANY`.
    functions: BTreeMap<usize, (&'static Function, BTreeSet<u64>)>,
}

impl Reads {
    fn gather(&mut self, node: &Arc<Node>, generation: u64) -> Result<(), NotStored> {
        let (mut unvisited, mut seen) = (vec![node.clone()], HashSet::new());
        while let Some(node) = unvisited.pop() {
            let stored = node.stored().and_then(|it| it.downcast::<Manifest>().ok());
            if let Some((registry, id)) = &node.leaf {
                self.add_leaf(registry, *id)?;
            } else if let Some(below) =
                stored.filter(|it| !it.has_markers() || it.generation == generation)
            {
                self.manifest.tags.extend(&below.tags);
                self.manifest.keys.extend(&below.keys);
                self.manifest.functions.extend(&below.functions);
                self.manifest.files.extend(below.files.iter().cloned());
            } else {
                let (sources, files) = node.reads();
                unvisited.extend(
                    sources
                        .into_iter()
                        .filter(|it| seen.insert(Arc::as_ptr(it).addr())),
                );
                self.manifest.files.extend(files);
            }
        }
        for tokens in [
            &mut self.manifest.tags,
            &mut self.manifest.keys,
            &mut self.manifest.functions,
        ] {
            tokens.sort_unstable_by_key(|(number, token)| (*number, token.0));
            tokens.dedup();
        }
        let mut seen = HashSet::new();
        self.manifest
            .files
            .retain(|file| seen.insert(file.digest()));
        Ok(())
    }

    fn add_leaf(&mut self, registry: &Registry, id: u64) -> Result<(), NotStored> {
        match registry.stored.get().and_then(|it| it.downcast_ref()) {
            _ if registry.kind == LeafKind::Tags => _ = self.tags.insert(id),
            // Each call has linked its key's marker too.
            Some(Leaves::InMemory(function)) if id != ANY && function.definition.has_handle => {}
            Some(Leaves::InMemory(function)) => self.add_key(function, ANY),
            Some(Leaves::Markers(function)) => self.add_key(function, id),
            None => return Err(cannot_follow(registry.name.get().map(|name| &**name))),
        }
        Ok(())
    }

    fn add_key(&mut self, function: &'static Function, number: u64) {
        let read = self.functions.entry(std::ptr::from_ref(function).addr());
        read.or_insert((function, BTreeSet::new())).1.insert(number);
    }

    /// Makes sure that each function is followed in this store, and lists the markers of their keys.
    async fn markers_of_keys(&mut self, markers: &Keyspace) -> Result<Vec<u64>, NotStored> {
        let count: usize = self.functions.values().map(|(_, keys)| keys.len()).sum();
        let mut numbers = Vec::new();
        for (function, keys) in self.functions.values() {
            let (identity, its_markers) = (function.identity()?, function.marker_keyspace().await?);
            if its_markers.position.generation != markers.position.generation {
                return Err(cannot_follow(Some(&identity.name)));
            }
            let version = markers::version_of(&identity.digest);
            for token in markers.tokens(MarkerKind::Version, &[version]).await? {
                if !self.manifest.functions.contains(&token) {
                    self.manifest.functions.push(token);
                }
            }
            if keys.contains(&ANY) || count > MAX_KEYS {
                numbers.push(markers::number(&identity.digest, &MarkerScope::AnyKey));
            } else {
                numbers.push(markers::number(&identity.digest, &MarkerScope::AllKeys));
                numbers.extend(keys);
            }
        }
        Ok(numbers)
    }
}

fn cannot_follow(name: Option<&str>) -> NotStored {
    let what = name.map_or("a cache".into(), |name| format!("`{name}`"));
    NotStored::CannotFollow(invalid_input(format_args!(
        "it read {what}, whose changes its store cannot follow, so such results stay in memory; \
         persist that in the same store, or mark it `untracked`"
    )))
}

/// The encoded manifest of a run, which is empty if its result depends on nothing.
pub(super) async fn of_run(
    function: &'static Function,
    sources: Sources,
) -> Result<Vec<u8>, NotStored> {
    // It has a group if it has called its own function.
    let reads_own_keys = sources.group.is_some() && function.definition.has_handle;
    if sources.node.is_none() && !reads_own_keys {
        return Ok(Vec::new());
    }
    Box::pin(follow(function, sources, reads_own_keys)).await
}

async fn follow(
    function: &'static Function,
    Sources { node, group, .. }: Sources,
    reads_own_keys: bool,
) -> Result<Vec<u8>, NotStored> {
    let (markers, mut reads) = (function.marker_keyspace().await?, Reads::default());
    reads.manifest.generation = markers.position.generation;
    if let Some(node) = &node {
        reads.gather(node, markers.position.generation)?;
    }
    if reads_own_keys {
        reads.add_key(function, ANY);
    }
    let (keys, tags) = (
        reads.markers_of_keys(&markers).await?,
        Vec::from_iter(reads.tags),
    );
    let mut manifest = reads.manifest;
    for (tokens, numbers) in [(&mut manifest.keys, &keys), (&mut manifest.tags, &tags)] {
        let mut new = markers.tokens(MarkerKind::Dependency, numbers).await?;
        new.retain(|token| !tokens.contains(token));
        tokens.extend(new);
    }
    // A change that came before a token was made has been published by now.
    let read = reads.functions.values().map(|(function, _)| *function);
    for origin in read.chain(
        function
            .marker_function
            .get()
            .copied()
            .filter(|_| !tags.is_empty()),
    ) {
        if !is_caught_up(origin).await? {
            return Err(NotStored::Changed);
        }
    }
    if node.iter().chain(&group).any(|node| node.is_changed()) {
        return Err(NotStored::Changed);
    }
    let bytes = manifest.encode()?;
    node.inspect(|node| node.set_stored(Arc::new(manifest)));
    Ok(bytes)
}

/// Whether memory has acted on all of a function's changes until now.
async fn is_caught_up(function: &'static Function) -> Result<bool, Error> {
    let keyspace = function.keyspace().await?;
    let record = keyspace.get(&keyspace.log_id).await?;
    if !record.is_some_and(|record| log::is_at(&keyspace.store, &record, keyspace.position)) {
        unblock(|| function.catch_up()).await?;
    }
    Ok(!function.subscription.is_changing())
}
