//! Checks each sample of a view: that its pointers lead to media, and that its media have the digests
//! that its row gives.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use md5::Md5;
use sha2::{Digest as _, Sha256};

use super::declared::Digest;
use crate::catalog::Catalog;
use crate::catalog::croissant::DigestColumn;
use crate::catalog::views::Pointer;
use crate::dataset::{RowJson, SampleList, WithPointers};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::{Content, Weigh};
use crate::range::{FileRange, MIB, ObjectRange};
use crate::shard::Wanted;
use crate::shard::{Check, Findings, Place};
use crate::store::Object;
use crate::text::{grouped, hex};
use crate::view::View;

/// `of_view` takes what concerns the view, and `all` what concerns single shards.
pub(super) async fn check(
    catalog: &Catalog,
    view: &View,
    of_view: &mut Findings,
    all: &mut Findings,
) -> Result<()> {
    let dataset = view.dataset().await?;
    let checker = Checker {
        catalog,
        samples: &*dataset.with_all_columns,
        pointers: dataset.pointers.as_deref(),
        digests: match of_view.wants(Check::Digests) {
            true => digest_columns(catalog, view).await?,
            false => Vec::new(),
        },
        like: of_view,
    };
    let checks_pointers = checker.pointers.is_some() && of_view.wants(Check::Pointers);
    if !checks_pointers && checker.digests.is_empty() {
        return Ok(());
    }
    let mut results = stream::iter(0..checker.samples.count().await?)
        .map(|index| checker.sample(index))
        .buffered(catalog.concurrency().decodes());
    while let Some(findings) = results.try_next().await? {
        findings
            .into_iter()
            .for_each(|of_sample| all.merge(of_sample));
    }
    Ok(())
}

/// Those that the descriptor declares for the table of a view that has media.
async fn digest_columns(catalog: &Catalog, view: &View) -> Result<Vec<DigestColumn>> {
    let has_media = view.table.is_some() || !view.definition.pointers.is_empty();
    let Some(descriptor) = catalog.descriptor().await?.filter(|_| has_media) else {
        return Ok(Vec::new());
    };
    let series = view.series();
    Ok((series.iter())
        .flat_map(|series| descriptor.digest_columns(&series.first_shard().key))
        .collect())
}

struct Checker<'a> {
    catalog: &'a Catalog,
    samples: &'a dyn SampleList,
    pointers: Option<&'a WithPointers>,
    digests: Vec<DigestColumn>,
    like: &'a Findings,
}

impl Checker<'_> {
    async fn sample(&self, index: u64) -> Result<Vec<Findings>> {
        let Some(row) = RowJson::of_sample(self.samples, index).await? else {
            return Ok(Vec::new());
        };
        let mut findings = Vec::new();
        for step in self
            .pointers
            .iter()
            .filter(|_| self.like.wants(Check::Pointers))
        {
            for pointer in &step.pointers {
                let fault = self.pointer_fault(step, index, &row, pointer).await;
                findings.push(
                    self.conclude(Check::Pointers, index, &pointer.path, fault)
                        .await?,
                );
            }
        }
        for column in &self.digests {
            let fault = self.digest_fault(index, &row, column).await;
            findings.push(
                self.conclude(Check::Digests, index, &column.name, fault)
                    .await?,
            );
        }
        Ok(findings)
    }

    /// Damage is a fault too.
    async fn conclude(
        &self,
        check: Check,
        index: u64,
        column: &str,
        fault: Result<SampleFault>,
    ) -> Result<Findings> {
        let fault = match fault {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                SampleFault::Found(error.cause().to_owned())
            }
            fault => fault?,
        };
        let origins = match fault {
            SampleFault::None => Vec::new(),
            _ => self.samples.origins(vec![index], Some(column)).await?,
        };
        let (object, row) = match origins.first() {
            Some(origin) => origin.stored_in().await?,
            None => Default::default(),
        };
        let mut findings = self.like.about(&object);
        match fault {
            SampleFault::None => findings.checked(check),
            SampleFault::Unchecked(why) => findings.unchecked(check, &why),
            SampleFault::Found(cause) => {
                let column = Some(column.to_owned());
                findings.checked(check);
                findings.found(
                    check,
                    Place {
                        member: None,
                        row,
                        column,
                    },
                    cause,
                );
            }
        }
        Ok(findings)
    }

    async fn pointer_fault(
        &self,
        step: &WithPointers,
        index: u64,
        row: &RowJson,
        pointer: &Pointer,
    ) -> Result<SampleFault> {
        let target = step.target(index, row, pointer).await?;
        let Some((object, range)) = target.and_then(|target| Some(target.object).zip(target.range))
        else {
            return Ok(SampleFault::None);
        };
        let is_member =
            |members: Arc<MemberRanges>| members.0.binary_search(&(range.start, range.end)).is_ok();
        if self.members_of(&object).await?.is_none_or(is_member) {
            return Ok(SampleFault::None);
        }
        let [offset, length] = [range.start, range.len()].map(grouped);
        Ok(SampleFault::Found(format!(
            "{} points to {length} bytes at {offset} of {}, which are not exactly a member",
            pointer.name, object.key
        )))
    }

    /// `None` unless the object is a tar.
    async fn members_of(&self, object: &Arc<Object>) -> Result<Option<Arc<MemberRanges>>> {
        let Some(find) = self
            .catalog
            .format_of(&object.key)
            .and_then(|format| format.member_ranges)
        else {
            return Ok(None);
        };
        let sorted = || async {
            let ranges = find(self.catalog.shard(object.clone())).await?.into_iter();
            let mut ranges: Vec<_> = ranges
                .map(|ObjectRange { start, end, .. }| (start, end))
                .collect();
            ranges.sort_unstable();
            Ok::<_, Error>(MemberRanges(ranges))
        };
        (self.catalog.fetcher)
            .memoize(object.id.child("member ranges"), sorted)
            .await
            .map(Some)
    }

    async fn digest_fault(
        &self,
        index: u64,
        row: &RowJson,
        column: &DigestColumn,
    ) -> Result<SampleFault> {
        let Some(wanted) = row.value(&column.name).as_str().and_then(Digest::parse) else {
            return Ok(SampleFault::Unchecked(format!(
                "no usable digest in {}",
                column.name
            )));
        };
        let pointers = self.pointers.iter().flat_map(|step| &step.pointers);
        let is_pointer = |name: &[u8]| {
            pointers
                .clone()
                .any(|pointer| pointer.name.as_bytes() == name)
        };
        let is_meant = |name: &[u8]| {
            (name.starts_with(b"sample.") || is_pointer(name))
                && (column.extension.iter()).all(|extension| {
                    name.ends_with(format!(".{}", extension.to_lowercase()).as_bytes())
                })
        };
        let files = self.samples.files(index, Wanted::Names).await?.found;
        let mut found = Vec::new();
        for file in files
            .iter()
            .map(|file| &file.name)
            .filter(|name| is_meant(&name.listed))
        {
            let Some(content) = self.samples.open(index, &file.listed).await? else {
                continue;
            };
            let (digest, declared) = match &wanted {
                Digest::Sha256(bytes) => (self.hash(Sha256::new(), &content).await?, &bytes[..]),
                Digest::Md5(bytes) => (self.hash(Md5::new(), &content).await?, &bytes[..]),
            };
            if digest == declared {
                return Ok(SampleFault::None);
            }
            found.push(format!(
                "{} has {}",
                String::from_utf8_lossy(&file.listed),
                hex(&digest)
            ));
        }
        let found = if found.is_empty() {
            "it has no such file".to_owned()
        } else {
            found.join(", and ")
        };
        Ok(SampleFault::Found(format!(
            "is not the digest of the row's media: {found}"
        )))
    }

    async fn hash(&self, mut hasher: impl sha2::Digest, content: &Content) -> Result<Vec<u8>> {
        for piece in FileRange::at(0, content.len()).pieces(MIB) {
            hasher.update(self.catalog.fetcher.read(content, piece).await?);
            tokio::task::coop::consume_budget().await;
        }
        Ok(hasher.finalize().to_vec())
    }
}

enum SampleFault {
    None,
    Found(String),
    Unchecked(String),
}

/// Where each member's data starts and ends, sorted.
struct MemberRanges(Vec<(u64, u64)>);

impl Weigh for MemberRanges {
    fn weight(&self) -> u64 {
        size_of_val(&self.0[..]) as u64
    }
}
