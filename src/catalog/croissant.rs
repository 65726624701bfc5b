//! A Croissant descriptor: the files that it declares, its tables' keys, and the licence.
//!
//! It is read as the plain JSON that tools write, with or without prefixes on its terms, and not as
//! JSON-LD in general, which could mean fetching contexts.

use globset::{Glob, GlobMatcher, GlobSet};
use serde_json::Value;

use super::{Catalog, braces};
use crate::error::{Error, ErrorKind, Result};
use crate::range::MIB;
use crate::text::as_utf8;

/// The descriptor's possible names. Many unrelated files are also called `metadata.json`.
const NAMES: [&str; 2] = ["croissant.json", "metadata.json"];
/// The start of a JSON-LD keyword. Tells a malformed descriptor from an unrelated `metadata.json`.
const JSON_LD_MARKER: &[u8] = b"\"@";
/// The size limit: enough for a few hundred thousand files. Parsing takes several times this much
/// memory.
const MAX_SIZE: u64 = 64 * MIB;

pub(crate) struct Descriptor {
    /// The descriptor's own path, for messages.
    pub(crate) name: String,
    pub(crate) licence: Option<String>,
    pub(crate) files: Vec<FileObject>,
    pub(crate) sets: Vec<FileSet>,
    /// Pairs of a file's or file set's id and the key column of its records.
    keys: Vec<(String, String)>,
}

pub(crate) struct FileObject {
    id: String,
    pub(crate) name: String,
    /// A path, or a URL outside the source.
    pub(crate) place: String,
    pub(crate) container: Option<String>,
    pub(crate) size: Option<String>,
    pub(crate) digests: Vec<String>,
    /// Whether this is a repository or a folder, and so only a container for other entries.
    pub(crate) is_folder: bool,
}

pub(crate) struct FileSet {
    id: String,
    pub(crate) name: String,
    pub(crate) container: Option<String>,
    /// The `includes` patterns as written, which may have ranges in braces.
    pub(crate) patterns: Vec<String>,
    includes: Vec<GlobMatcher>,
    excludes: GlobSet,
}

impl FileSet {
    pub(crate) fn has(&self, key: &str) -> bool {
        self.includes.iter().any(|glob| glob.is_match(key)) && !self.excludes(key)
    }

    pub(crate) fn excludes(&self, key: &str) -> bool {
        self.excludes.is_match(key)
    }
}

/// The values of `term`, which may be one or a list, and may have a prefix or be a whole IRI.
fn all<'a>(node: &'a Value, term: &str) -> &'a [Value] {
    let mut members = node.as_object().into_iter().flatten();
    match members.find(|(name, _)| name.rsplit([':', '/']).next() == Some(term)) {
        Some((_, Value::Array(values))) => values,
        Some((_, value)) => std::slice::from_ref(value),
        None => &[],
    }
}

/// A string or a number as text. For a JSON-LD node, its value, id, URL or name.
fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => ["@value", "@id", "url", "name"]
            .into_iter()
            .find_map(|term| text(value, term)),
    }
}

fn texts(node: &Value, term: &str) -> Vec<String> {
    all(node, term).iter().filter_map(as_text).collect()
}

fn text(node: &Value, term: &str) -> Option<String> {
    all(node, term).iter().find_map(as_text)
}

fn id(node: &Value) -> String {
    text(node, "@id").or(text(node, "name")).unwrap_or_default()
}

impl Descriptor {
    /// Returns `None` for valid JSON that is not a Croissant descriptor.
    pub(crate) fn parse(name: &str, bytes: &[u8], source_url: &str) -> Result<Option<Self>> {
        let root: Value = serde_json::from_slice(&as_utf8(bytes))
            .map_err(|error| Error::damaged(name, format!("is not JSON ({error})")))?;
        if !texts(&root, "@type")
            .iter()
            .any(|kind| kind.ends_with("Dataset"))
        {
            return Ok(None);
        }
        let (mut files, mut sets) = (Vec::new(), Vec::new());
        for entry in all(&root, "distribution") {
            let (id, container) = (id(entry), text(entry, "containedIn"));
            let own_name = text(entry, "name").unwrap_or(id.clone());
            let globs = |patterns: Vec<String>| {
                let globs = patterns
                    .iter()
                    .map(|pattern| Glob::new(&braces::as_glob(pattern.trim_start_matches("./"))));
                globs
                    .collect::<Result<Vec<_>, _>>()
                    .map_err(|error| Error::damaged(name, error))
            };
            if texts(entry, "@type")
                .iter()
                .any(|kind| kind.ends_with("FileSet"))
            {
                let includes = globs(texts(entry, "includes"))?
                    .iter()
                    .map(Glob::compile_matcher)
                    .collect();
                let excluded = texts(entry, "excludes")
                    .into_iter()
                    .flat_map(|pattern| braces::expand(&pattern).unwrap_or(vec![pattern]));
                let excludes = GlobSet::new(globs(excluded.collect())?)
                    .map_err(|error| Error::damaged(name, error))?;
                sets.push(FileSet {
                    id,
                    name: own_name,
                    container,
                    patterns: texts(entry, "includes"),
                    includes,
                    excludes,
                });
                continue;
            }
            let place = text(entry, "contentUrl").unwrap_or(own_name.clone());
            let is_folder_format =
                |format: &String| format.starts_with("git+") || format.contains("directory");
            files.push(FileObject {
                id,
                name: own_name,
                is_folder: place.ends_with('/')
                    || texts(entry, "encodingFormat").iter().any(is_folder_format),
                place: place
                    .trim_start_matches(source_url)
                    .trim_start_matches("./")
                    .to_owned(),
                container,
                size: text(entry, "contentSize"),
                digests: [texts(entry, "sha256"), texts(entry, "md5")].concat(),
            });
        }
        let licences = texts(&root, "license");
        Ok(Some(Self {
            name: name.to_owned(),
            licence: (!licences.is_empty()).then(|| licences.join(", ")),
            files,
            sets,
            keys: all(&root, "recordSet").iter().filter_map(key_of).collect(),
        }))
    }

    fn file(&self, id: &str) -> Option<&FileObject> {
        self.files
            .iter()
            .find(|file| file.id == id || file.name == id)
    }

    /// The folder that a container stands for, or `None` for an archive.
    pub(crate) fn folder_of(&self, container: Option<&str>) -> Option<String> {
        let Some(container) = container else {
            return Some(String::new());
        };
        let place = self
            .file(container)
            .filter(|container| container.is_folder)?
            .place
            .trim_end_matches(['/', '.']);
        // A remote repository's files are assumed to be at the source's root.
        Some(if place.is_empty() || place.contains("://") {
            String::new()
        } else {
            format!("{place}/")
        })
    }

    pub(crate) fn key_column(&self, table: &str) -> Option<&str> {
        let within =
            |container: &Option<String>| table.strip_prefix(&self.folder_of(container.as_deref())?);
        let is_meant = |id: &str| {
            let is_file = |file: &FileObject| {
                within(&file.container).is_some_and(|name| file.places().any(|place| place == name))
            };
            let is_set = |set: &FileSet| {
                (set.id == id || set.name == id)
                    && within(&set.container).is_some_and(|name| set.has(name))
            };
            self.file(id).is_some_and(is_file) || self.sets.iter().any(is_set)
        };
        self.keys
            .iter()
            .find(|(id, _)| is_meant(id))
            .map(|(_, column)| &**column)
    }
}

impl FileObject {
    /// The paths, relative to its container, at which this file may be found.
    pub(crate) fn places(&self) -> impl Iterator<Item = &str> {
        let places = match self.place.contains("://") {
            true => vec![&*self.name, super::file_name(&self.place)],
            false => vec![&*self.place],
        };
        places.into_iter()
    }
}

/// A record set's source file (or file set) and key column. A composite key gives `None`, since it
/// cannot name a sample's folder.
fn key_of(records: &Value) -> Option<(String, String)> {
    let [key] = &texts(records, "key")[..] else {
        return None;
    };
    let is_key = |field: &&Value| id(field) == *key || text(field, "name").as_ref() == Some(key);
    let source = all(all(records, "field").iter().find(is_key)?, "source").first()?;
    let file = ["fileSet", "fileObject", "distribution"]
        .into_iter()
        .find_map(|term| text(source, term))?;
    Some((file, text(all(source, "extract").first()?, "column")?))
}

impl Catalog {
    /// The descriptor at the source's root.
    pub(crate) async fn find_descriptor(&self) -> Result<Option<Descriptor>> {
        for name in NAMES {
            // A `metadata.json` may be an unrelated file.
            let is_certain = name == NAMES[0];
            let bytes = match self.root_file(name, MAX_SIZE).await {
                Ok(Some(bytes))
                    if is_certain
                        || memchr::memmem::find(&as_utf8(&bytes), JSON_LD_MARKER).is_some() =>
                {
                    bytes
                }
                Err(error) if is_certain || error.kind() != ErrorKind::Damaged => {
                    return Err(error);
                }
                _ => continue,
            };
            match Descriptor::parse(name, &bytes, &self.listings.store().url("")) {
                Ok(None) if is_certain => return Err(Error::damaged(name, "describes no Dataset")),
                Ok(None) => {}
                outcome => return outcome,
            }
        }
        Ok(None)
    }

    /// The descriptor, loaded on first use and never refreshed. A malformed descriptor gives a
    /// warning and `None`.
    pub(crate) async fn descriptor(&self) -> Result<Option<&Descriptor>> {
        let find = || async {
            self.find_descriptor()
                .await
                .or_else(|error| match error.kind() {
                    ErrorKind::Damaged => {
                        self.fetcher.stats().warn(&error);
                        Ok(None)
                    }
                    _ => Err(error),
                })
        };
        Ok(self.descriptor.get_or_try_init(find).await?.as_ref())
    }

    /// The key column of `table`, from `--key-column` or else from the descriptor.
    pub(crate) async fn key_column(&self, table: &str) -> Result<Option<&str>> {
        if let Some(column) = crate::format::names::chosen(&self.options.key_columns, table) {
            return Ok(Some(column));
        }
        Ok(self
            .descriptor()
            .await?
            .and_then(|descriptor| descriptor.key_column(table)))
    }
}
