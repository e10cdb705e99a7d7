//! All that a stored result depends on, to any depth: tokens of [markers](super::markers), and files.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::bulletin;
use super::function::Function;
use super::identity::unnameable;
use super::markers::{self, Numbers, Reach, Token};
use super::program;
use super::shelf::Shelf;
use crate::cache::dependency::registry::ANY;
use crate::cache::dependency::{File, Kind, Node, Registry, Sources, tag};
use crate::store::background::unblock;
use crate::store::codec::{self, Blob};
use crate::store::{Error, Owner};

/// Past this many keys of other functions, a result depends on those functions whole.
const MAX_KEYS: usize = 2048;

/// What the leaves of a persisted function's registries stand for.
#[derive(Clone, Copy)]
pub(super) enum Leaves {
    /// Its keys, as memory numbers them.
    InMemory(&'static Function),
    /// The markers of those keys.
    Markers(&'static Function),
}

#[derive(Default)]
pub(super) struct Manifest {
    /// That of the marker log, which tells one store from another.
    generation: u64,
    tags: Vec<Token>,
    keys: Vec<Token>,
    /// The versions of the functions that it read.
    functions: Vec<Token>,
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
        let tokens = |tokens: &[Token]| -> Vec<_> {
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
            let log = function.log_shelf().await?;
            if !log.has_tokens(Numbers::Markers, &tokens).await?
                || !log
                    .has_tokens(Numbers::Versions, &manifest.functions)
                    .await?
            {
                return Ok(None);
            }
            manifest.generation = log.position.generation;
        }
        node.set_stored(Arc::new(manifest));
        Ok(Some(node))
    }

    fn has_markers(&self) -> bool {
        !self.tags.is_empty() || !self.keys.is_empty()
    }
}

/// Why a result is not stored.
pub(super) enum Refusal {
    /// Something that it read has changed, or may have.
    Changed,
    /// It read a cache that the store knows nothing of.
    CannotFollow(Error),
    Failed(Error),
}

impl Refusal {
    /// What counts as a failure of the store.
    pub fn failure(self, function: &Function) -> Option<Error> {
        match self {
            Refusal::Changed => None,
            Refusal::CannotFollow(cause) => {
                function.report_read(&cause);
                None
            }
            Refusal::Failed(error) => Some(error),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Refusal::Failed(error)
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
    fn gather(&mut self, node: &Arc<Node>, generation: u64) -> Result<(), Refusal> {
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

    fn add_leaf(&mut self, registry: &Registry, id: u64) -> Result<(), Refusal> {
        match registry.stored.get().and_then(|it| it.downcast_ref()) {
            _ if registry.kind == Kind::Tags => _ = self.tags.insert(id),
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
    async fn markers_of_keys(&mut self, log: &Shelf) -> Result<Vec<u64>, Refusal> {
        let count: usize = self.functions.values().map(|(_, keys)| keys.len()).sum();
        let mut numbers = Vec::new();
        for (function, keys) in self.functions.values() {
            let (identity, its_log) = (function.identity()?, function.log_shelf().await?);
            if its_log.position.generation != log.position.generation {
                return Err(cannot_follow(Some(&identity.name)));
            }
            let version = markers::version_of(&identity.digest);
            for token in log.tokens(Numbers::Versions, &[version]).await? {
                if !self.manifest.functions.contains(&token) {
                    self.manifest.functions.push(token);
                }
            }
            if keys.contains(&ANY) || count > MAX_KEYS {
                numbers.push(markers::number(&identity.digest, &Reach::AnyKey));
            } else {
                numbers.push(markers::number(&identity.digest, &Reach::AllKeys));
                numbers.extend(keys);
            }
        }
        Ok(numbers)
    }
}

fn cannot_follow(name: Option<&str>) -> Refusal {
    let what = name.map_or("a cache".into(), |name| format!("`{name}`"));
    Refusal::CannotFollow(unnameable(format_args!(
        "it read {what}, whose changes its store cannot follow, so such results stay in memory; \
         persist that in the same store, or mark it `untracked`"
    )))
}

/// What a run leaves for its manifest.
pub(super) struct Run {
    node: Option<Arc<Node>>,
    /// It has one if it has called its own function.
    group: Option<Arc<Node>>,
}

impl From<Sources> for Run {
    fn from(Sources { node, group, .. }: Sources) -> Run {
        Run { node, group }
    }
}

impl Run {
    /// The encoded manifest, which is empty if the result depends on nothing.
    pub async fn manifest(self, function: &'static Function) -> Result<Vec<u8>, Refusal> {
        let reads_own_keys = self.group.is_some() && function.definition.has_handle;
        if self.node.is_none() && !reads_own_keys {
            return Ok(Vec::new());
        }
        Box::pin(self.follow(function, reads_own_keys)).await
    }

    async fn follow(
        self,
        function: &'static Function,
        reads_own_keys: bool,
    ) -> Result<Vec<u8>, Refusal> {
        let (log, mut reads) = (function.log_shelf().await?, Reads::default());
        reads.manifest.generation = log.position.generation;
        if let Some(node) = &self.node {
            reads.gather(node, log.position.generation)?;
        }
        if reads_own_keys {
            reads.add_key(function, ANY);
        }
        let (keys, tags) = (
            reads.markers_of_keys(&log).await?,
            Vec::from_iter(reads.tags),
        );
        let mut manifest = reads.manifest;
        for (tokens, numbers) in [(&mut manifest.keys, &keys), (&mut manifest.tags, &tags)] {
            let mut new = log.tokens(Numbers::Markers, numbers).await?;
            new.retain(|token| !tokens.contains(token));
            tokens.extend(new);
        }
        // A change that came before a token was made has been posted by now.
        let read = reads.functions.values().map(|(function, _)| *function);
        for source in read.chain(function.log.get().copied().filter(|_| !tags.is_empty())) {
            if !is_in_step(source).await? {
                return Err(Refusal::Changed);
            }
        }
        if self
            .node
            .iter()
            .chain(&self.group)
            .any(|node| node.is_changed())
        {
            return Err(Refusal::Changed);
        }
        let bytes = manifest.encode()?;
        self.node
            .inspect(|node| node.set_stored(Arc::new(manifest)));
        Ok(bytes)
    }
}

/// Whether memory has acted on all of a function's changes until now.
async fn is_in_step(function: &'static Function) -> Result<bool, Error> {
    let shelf = function.shelf().await?;
    let record = shelf.get(&shelf.bulletin).await?;
    if !record.is_some_and(|record| bulletin::is_at(&shelf.store, &record, shelf.position)) {
        unblock(|| function.catch_up()).await?;
    }
    Ok(!function.contact.is_changing())
}
