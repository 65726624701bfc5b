//! The S3 operations, over one bucket of objects in memory or mapped from files.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::ops::Bound;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::TryStreamExt;
use parking_lot::RwLock;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use s3s::dto::*;
use s3s::{S3, S3Request, S3Response, S3Result, s3_error};
use twox_hash::XxHash3_128;

use crate::link::{Link, Misreading};

pub(crate) struct Bucket {
    name: String,
    objects: RwLock<BTreeMap<String, Stored>>,
    link: Arc<Link>,
}

#[derive(Clone)]
struct Stored {
    bytes: Bytes,
    etag: ETag,
    modified: Timestamp,
}

impl Bucket {
    pub(crate) fn new(name: String, link: Arc<Link>) -> Self {
        let objects = RwLock::default();
        Self {
            name,
            objects,
            link,
        }
    }

    pub(crate) fn load(&self, root: &Path) -> std::io::Result<()> {
        // A process can have only so many mappings, so hard links share one and empty files get none.
        let mut by_inode = HashMap::new();
        let mut folders = vec![(root.to_owned(), String::new())];
        while let Some((folder, prefix)) = folders.pop() {
            for entry in fs::read_dir(folder)? {
                let path = entry?.path();
                let key = format!("{prefix}{}", path.file_name().unwrap_or_default().display());
                let found = path.metadata()?;
                if found.is_dir() {
                    folders.push((path, key + "/"));
                } else if found.len() == 0 {
                    self.insert(key, Bytes::new(), 0);
                } else {
                    let bytes = match by_inode.entry((found.dev(), found.ino())) {
                        Entry::Occupied(known) => known.into_mut(),
                        Entry::Vacant(new) => {
                            // SAFETY: whoever starts the server leaves these files alone while it runs.
                            let mapped = unsafe { memmap2::Mmap::map(&File::open(&path)?)? };
                            new.insert(Bytes::from_owner(mapped))
                        }
                    };
                    // Hashing the bytes would take long for a corpus of hard links.
                    let modified = format!("{:?}", found.modified()?);
                    self.insert(
                        key,
                        bytes.clone(),
                        XxHash3_128::oneshot(modified.as_bytes()),
                    );
                }
            }
        }
        Ok(())
    }

    fn insert(&self, key: String, bytes: Bytes, version: u128) -> ETag {
        // As in a multipart upload's, the suffix tells clients that this is no MD5.
        let etag = ETag::Strong(format!("{version:032x}-1"));
        let stored = Stored {
            bytes,
            etag: etag.clone(),
            modified: SystemTime::now().into(),
        };
        self.objects.write().insert(key, stored);
        etag
    }

    fn check(&self, bucket: &str) -> S3Result<()> {
        (bucket == self.name)
            .then_some(())
            .ok_or_else(|| s3_error!(NoSuchBucket))
    }

    fn find(&self, bucket: &str, key: &str) -> S3Result<Stored> {
        self.check(bucket)?;
        self.objects
            .read()
            .get(key)
            .cloned()
            .ok_or_else(|| s3_error!(NoSuchKey))
    }

    fn list(&self, input: ListObjectsV2Input) -> S3Result<ListObjectsV2Output> {
        self.check(&input.bucket)?;
        let prefix = input.prefix.clone().unwrap_or_default();
        let delimiter = input
            .delimiter
            .as_deref()
            .filter(|delimiter| !delimiter.is_empty());
        let page_size = self
            .link
            .page_size()
            .min(input.max_keys.unwrap_or(i32::MAX) as usize);
        let escape = |key: &str| utf8_percent_encode(key, NON_ALPHANUMERIC).to_string();
        let shown = |key: &str| match input.encoding_type {
            Some(_) => escape(key).replace("%20", "+").replace("%2F", "/"),
            None => key.to_owned(),
        };
        let token = input.continuation_token.as_deref();
        let mut after = token
            .map(|token| percent_decode_str(token).decode_utf8_lossy().into_owned())
            .or(input.start_after.clone());

        let mut contents = Vec::new();
        let mut folders = Vec::new();
        let objects = self.objects.read();
        let is_truncated = loop {
            let start = after
                .as_deref()
                .filter(|after| **after >= *prefix)
                .map_or(Bound::Included(&*prefix), Bound::Excluded);
            let next = objects.range::<str, _>((start, Bound::Unbounded)).next();
            let Some((key, stored)) = next.filter(|(key, _)| key.starts_with(&prefix)) else {
                break false;
            };
            if contents.len() + folders.len() == page_size {
                // S3 never calls the answer to `max-keys=0` truncated.
                break page_size > 0;
            }
            after = Some(
                match delimiter.and_then(|delimiter| {
                    key[prefix.len()..]
                        .split_inclusive(delimiter)
                        .next()
                        .filter(|part| part.ends_with(delimiter))
                }) {
                    Some(folder) => {
                        let prefix = format!("{prefix}{folder}");
                        folders.push(CommonPrefix {
                            prefix: Some(shown(&prefix)),
                        });
                        format!("{prefix}{}", char::MAX)
                    }
                    None => {
                        contents.push(Object {
                            key: Some(shown(key)),
                            size: Some(stored.bytes.len() as i64),
                            e_tag: Some(stored.etag.clone()),
                            last_modified: Some(stored.modified.clone()),
                            ..Object::default()
                        });
                        key.clone()
                    }
                },
            );
        };
        Ok(ListObjectsV2Output {
            name: Some(input.bucket),
            prefix: Some(shown(&prefix)),
            key_count: Some((contents.len() + folders.len()) as i32),
            contents: Some(contents),
            common_prefixes: Some(folders),
            is_truncated: Some(is_truncated),
            next_continuation_token: after.filter(|_| is_truncated).map(|after| escape(&after)),
            encoding_type: input.encoding_type,
            ..ListObjectsV2Output::default()
        })
    }
}

#[async_trait::async_trait]
impl S3 for Bucket {
    async fn list_objects_v2(
        &self,
        request: S3Request<ListObjectsV2Input>,
    ) -> S3Result<S3Response<ListObjectsV2Output>> {
        self.list(request.input).map(S3Response::new)
    }

    async fn head_bucket(
        &self,
        request: S3Request<HeadBucketInput>,
    ) -> S3Result<S3Response<HeadBucketOutput>> {
        self.check(&request.input.bucket)?;
        Ok(S3Response::new(HeadBucketOutput::default()))
    }

    async fn head_object(
        &self,
        request: S3Request<HeadObjectInput>,
    ) -> S3Result<S3Response<HeadObjectOutput>> {
        let stored = self.find(&request.input.bucket, &request.input.key)?;
        Ok(S3Response::new(HeadObjectOutput {
            content_length: Some(stored.bytes.len() as i64),
            e_tag: Some(stored.etag),
            last_modified: Some(stored.modified),
            ..HeadObjectOutput::default()
        }))
    }

    async fn get_object(
        &self,
        request: S3Request<GetObjectInput>,
    ) -> S3Result<S3Response<GetObjectOutput>> {
        let mut input = request.input;
        match (request.extensions.get(), &mut input.range) {
            (Some(Misreading::NoRange), range) => *range = None,
            (Some(Misreading::RangeFromStart), Some(Range::Int { first, last })) => {
                (*first, *last) = (0, last.map(|last| last - *first))
            }
            (Some(Misreading::NoIfMatch), _) => input.if_match = None,
            _ => {}
        }
        let stored = self.find(&input.bucket, &input.key)?;
        let wanted = input.if_match.as_ref().and_then(ETagCondition::as_etag);
        if wanted.is_some_and(|etag| !etag.strong_cmp(&stored.etag)) {
            return Err(s3_error!(PreconditionFailed));
        }
        let size = stored.bytes.len() as u64;
        let range = input.range.map(|range| range.check(size)).transpose()?;
        let bytes = match &range {
            Some(range) => stored.bytes.slice(range.start as usize..range.end as usize),
            None => stored.bytes,
        };
        Ok(S3Response::new(GetObjectOutput {
            content_length: Some(bytes.len() as i64),
            content_range: range
                .map(|range| format!("bytes {}-{}/{size}", range.start, range.end - 1)),
            accept_ranges: Some("bytes".into()),
            e_tag: Some(stored.etag),
            last_modified: Some(stored.modified),
            body: Some(s3s::Body::from(bytes).into()),
            ..GetObjectOutput::default()
        }))
    }

    async fn put_object(
        &self,
        request: S3Request<PutObjectInput>,
    ) -> S3Result<S3Response<PutObjectOutput>> {
        let input = request.input;
        self.check(&input.bucket)?;
        let parts: Vec<Bytes> = match input.body {
            Some(body) => body
                .try_collect()
                .await
                .map_err(|_| s3_error!(IncompleteBody))?,
            None => Vec::new(),
        };
        let bytes = Bytes::from(parts.concat());
        let version = XxHash3_128::oneshot(&bytes);
        Ok(S3Response::new(PutObjectOutput {
            e_tag: Some(self.insert(input.key, bytes, version)),
            ..PutObjectOutput::default()
        }))
    }

    async fn delete_object(
        &self,
        request: S3Request<DeleteObjectInput>,
    ) -> S3Result<S3Response<DeleteObjectOutput>> {
        self.check(&request.input.bucket)?;
        self.objects.write().remove(&request.input.key);
        Ok(S3Response::new(DeleteObjectOutput::default()))
    }
}
