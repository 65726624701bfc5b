//! What `verify` checks, and what it has found and left unchecked.

use std::collections::BTreeMap;

use icu_normalizer::ComposingNormalizerBorrowed;
use serde::Serialize;

use crate::text::printable;

/// The findings kept per object and check. More would bury other objects' findings. The rest are
/// still counted.
const KEPT_PER_OBJECT: u64 = 10;
const KEPT_PER_CHECK: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Check {
    /// Declared files exist, and every object can be read
    Files,
    /// Declared sizes hold
    Sizes,
    /// Declared digests hold
    Digests,
    /// Every shard parses to its end, and its sidecar is right
    Shards,
    /// No sample is split or has a member twice
    Samples,
    /// The shards of a series agree
    Schemas,
    /// Keys are unique within a series
    Keys,
    /// Text is UTF-8 in NFC
    Text,
    /// Floats hold no NaN or infinity
    Floats,
    /// Reading sustains 1.25 times --min-rate
    Rate,
    /// Every view opens
    Views,
    /// In a view's join, every sample has a row and every row has a sample
    Joins,
    /// A view's pointers lie within their objects, and in a tar on a member
    Pointers,
}

/// The location of a finding within an object.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Place {
    pub(crate) member: Option<String>,
    pub(crate) row: Option<u64>,
    pub(crate) column: Option<String>,
}

impl Place {
    pub(crate) fn of_member(path: &[u8]) -> Self {
        Self {
            member: Some(printable(path)),
            ..Self::default()
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Finding {
    pub(crate) object: String,
    #[serde(flatten)]
    pub(crate) place: Place,
    pub(crate) cause: String,
}

#[derive(Default)]
pub(crate) struct Tally {
    /// In the check's own unit: files, shards or series.
    pub(crate) checked: u64,
    pub(crate) found: u64,
    pub(crate) findings: Vec<Finding>,
    pub(crate) unchecked: u64,
    /// Why the first unchecked item was not checked.
    pub(crate) why_unchecked: Option<String>,
}

/// The results of each check, for one object or merged from many.
#[derive(Default)]
pub(crate) struct Findings {
    object: String,
    skipped: Vec<Check>,
    tallies: BTreeMap<Check, Tally>,
}

impl Findings {
    pub(crate) fn new(object: &str, skipped: &[Check]) -> Self {
        Self {
            object: object.to_owned(),
            skipped: skipped.to_vec(),
            tallies: BTreeMap::new(),
        }
    }

    /// Empty results for the same object and the same checks.
    pub(crate) fn blank(&self) -> Self {
        Self::new(&self.object, &self.skipped)
    }

    /// Empty results for another object and the same checks.
    pub(crate) fn about(&self, object: &str) -> Self {
        Self::new(object, &self.skipped)
    }

    /// Counts findings that are not listed.
    pub(crate) fn count_more(&mut self, check: Check, found: u64) {
        if let Some(tally) = self.tally(check) {
            tally.found += found;
        }
    }

    pub(crate) fn wants(&self, check: Check) -> bool {
        !self.skipped.contains(&check)
    }

    fn tally(&mut self, check: Check) -> Option<&mut Tally> {
        self.wants(check)
            .then(|| self.tallies.entry(check).or_default())
    }

    pub(crate) fn checked(&mut self, check: Check) {
        if let Some(tally) = self.tally(check) {
            tally.checked += 1;
        }
    }

    pub(crate) fn unchecked(&mut self, check: Check, why: &str) {
        let why = format!("{}: {why}", self.object);
        if let Some(tally) = self.tally(check) {
            tally.unchecked += 1;
            tally.why_unchecked.get_or_insert(why);
        }
    }

    pub(crate) fn found(&mut self, check: Check, place: Place, cause: impl ToString) {
        let object = self.object.clone();
        let Some(tally) = self.tally(check) else {
            return;
        };
        tally.found += 1;
        if tally.found <= KEPT_PER_OBJECT {
            let cause = cause.to_string();
            tally.findings.push(Finding {
                object,
                place,
                cause,
            });
        }
    }

    /// Counts the object as checked, with `fault` as its finding if there is one.
    pub(crate) fn conclude(&mut self, check: Check, fault: Option<impl ToString>) {
        self.checked(check);
        if let Some(cause) = fault {
            self.found(check, Place::default(), cause);
        }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        for (check, more) in other.tallies {
            let tally = self.tallies.entry(check).or_default();
            tally.checked += more.checked;
            tally.found += more.found;
            tally.unchecked += more.unchecked;
            tally.why_unchecked = tally.why_unchecked.take().or(more.why_unchecked);
            for finding in more.findings {
                let of_object = tally
                    .findings
                    .iter()
                    .filter(|earlier| earlier.object == finding.object);
                if tally.findings.len() < KEPT_PER_CHECK
                    && (of_object.count() as u64) < KEPT_PER_OBJECT
                {
                    tally.findings.push(finding);
                }
            }
        }
    }

    pub(crate) fn take(&mut self, check: Check) -> Tally {
        self.tallies.remove(&check).unwrap_or_default()
    }
}

pub(crate) fn text_fault(bytes: &[u8]) -> Option<&'static str> {
    match str::from_utf8(bytes) {
        Err(_) => Some("is not valid UTF-8"),
        Ok(text)
            if text.is_ascii() || ComposingNormalizerBorrowed::new_nfc().is_normalized(text) =>
        {
            None
        }
        Ok(_) => Some("is not in Unicode's NFC"),
    }
}

pub(crate) const NOT_FINITE: &str = "holds a NaN or an infinity";
