//! What `verify` reports, with the status of each check.

use clap::ValueEnum;
use serde::Serialize;

use crate::shard::{Check, Finding, Findings, Tally};

/// The output of `verify --json`. Fields may be added, and none may change.
#[derive(Serialize)]
pub(crate) struct VerifyReport {
    pub(crate) source: String,
    pub(crate) objects: u64,
    pub(crate) bytes: u64,
    pub(crate) shards: u64,
    pub(crate) samples: u64,
    pub(crate) license: Option<String>,
    pub(crate) merkle_root: Option<String>,
    pub(crate) megabytes_per_second: Option<f64>,
    pub(crate) checks: Vec<Outcome>,
    /// What looks wrong, but breaks no declaration.
    pub(crate) warnings: Vec<Finding>,
}

#[derive(Serialize)]
pub(crate) struct Outcome {
    pub(crate) check: Check,
    pub(crate) status: &'static str,
    pub(crate) checked: u64,
    pub(crate) unchecked: u64,
    pub(crate) reason: Option<String>,
    pub(crate) found: u64,
    pub(crate) findings: Vec<Finding>,
}

impl Outcome {
    pub(super) fn of_each_check(mut findings: Findings, skipped: &[Check]) -> Vec<Self> {
        let outcome =
            |&check: &Check| Self::new(check, findings.take(check), skipped.contains(&check));
        Check::value_variants().iter().map(outcome).collect()
    }

    fn new(check: Check, tally: Tally, is_skipped: bool) -> Self {
        let Tally {
            checked,
            found,
            findings,
            unchecked,
            why_unchecked,
        } = tally;
        let status = match (found, checked, unchecked) {
            _ if is_skipped => "skipped",
            (1.., _, _) => "failed",
            (0, 0, _) => "not run",
            (0, _, 1..) => "partly run",
            (0, _, 0) => "passed",
        };
        let nothing = match check {
            Check::Files | Check::Sizes | Check::Digests => "none are declared",
            Check::Rate => "no --min-rate, or nothing to read",
            Check::Samples => "there are no archives",
            Check::Views => "there are no views",
            Check::Joins => "no view has a join",
            Check::Pointers => "no view has pointers",
            _ => "there are no such shards",
        };
        let reason = why_unchecked.or((status == "not run").then(|| nothing.to_owned()));
        Self {
            check,
            status,
            checked,
            unchecked,
            reason,
            found,
            findings,
        }
    }
}
