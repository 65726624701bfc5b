//! `verify`: runs the acceptance checks, and reports them for people or as JSON.

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, ValueEnum};
use indicatif::ProgressBar;
use serde::Serialize;

use super::options::Options;
use super::stack::{Stack, cache_folder};
use super::{bytes_style, log_to_stderr, print, signals};
use crate::error::{Error, Result};
use crate::format::{Check, Finding, Tally};
use crate::range::GIB;
use crate::text::{grouped, printable, size};
use crate::tree::{Verdict, VerifyOptions, verify};

/// Holds the shards that are under way. Any more would only be written and never read.
const LARGEST_DEFAULT_CACHE: u64 = 16 * GIB;

#[derive(Args)]
pub(super) struct VerifyCommand {
    /// s3://BUCKET/PREFIX, gs://…, az://… or a local folder
    source: String,
    /// A Croissant descriptor [default: croissant.json or metadata.json at the source's root]
    #[arg(long, value_name = "FILE")]
    croissant: Option<PathBuf>,
    /// A list from sha256sum or md5sum [default: SHA256SUMS at the source's root]
    #[arg(long, value_name = "FILE")]
    checksums: Option<PathBuf>,
    /// Check that reading sustains 1.25 times this
    #[arg(long, value_name = "MB/s", value_parser = megabytes_a_second)]
    min_rate: Option<f64>,
    /// Leave out a check; may be repeated
    #[arg(long, value_name = "CHECK", value_delimiter = ',')]
    skip: Vec<Check>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
}

fn megabytes_a_second(text: &str) -> Result<f64, &'static str> {
    let rate = text
        .trim_end_matches("MB/s")
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|rate| rate.is_finite() && *rate > 0.0);
    Ok(1e6 * rate.ok_or("write a number of megabytes a second, such as 500")?)
}

/// The output of `verify --json`. Fields may be added, and none may change.
#[derive(Serialize)]
struct Report {
    source: String,
    objects: u64,
    bytes: u64,
    shards: u64,
    samples: u64,
    license: Option<String>,
    merkle_root: Option<String>,
    megabytes_per_second: Option<f64>,
    checks: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    check: Check,
    status: &'static str,
    checked: u64,
    unchecked: u64,
    reason: Option<String>,
    found: u64,
    findings: Vec<Finding>,
}

impl VerifyCommand {
    pub(super) fn run(mut self) -> Result<()> {
        log_to_stderr();
        let read = |path: PathBuf| {
            let bytes =
                std::fs::read(&path).map_err(|error| Error::usage(path.display(), error))?;
            Ok((path.display().to_string(), bytes))
        };
        let options = VerifyOptions {
            croissant: self.croissant.map(read).transpose()?,
            checksums: self.checksums.map(read).transpose()?,
            min_rate: self.min_rate,
            skipped: self.skip,
        };
        // A cache of its own, so that every byte comes from the store and no mount loses its data.
        let parent = cache_folder(self.options.cache_dir.take())?;
        let scratch = std::fs::create_dir_all(&parent)
            .and_then(|()| tempfile::TempDir::with_prefix_in("verify-", &parent));
        let scratch = scratch.map_err(|error| {
            Error::refused(parent.display(), format!("{error}; see --cache-dir"))
        })?;
        self.options.cache_dir = Some(scratch.path().to_owned());
        let room = crate::cache::free_space(scratch.path()).map_or(0, |free| free / 2);
        self.options
            .cache_size
            .get_or_insert(room.min(LARGEST_DEFAULT_CACHE));

        let stack = Stack::open(&self.source, self.options)?;
        let progress = ProgressBar::no_length().with_style(bytes_style());
        let start = |bytes| {
            let progress = progress.clone();
            progress.set_length(bytes);
            Arc::new(move |read| progress.inc(read)) as _
        };
        let verdict = stack.handle.block_on(async {
            let stop_requested = signals::stop_requested()?;
            tokio::select! {
                verdict = verify(&stack.root, &options, start) => verdict,
                () = stop_requested => {
                    Err(Error::refused(&self.source, "its checks were stopped by a signal"))
                }
            }
        });
        progress.finish_and_clear();
        drop(stack);

        let report = Report::new(self.source.clone(), verdict?, &options.skipped);
        let text = match self.json {
            true => serde_json::to_string_pretty(&report).expect("a report is plain data") + "\n",
            false => report.for_people(),
        };
        print(text.as_bytes())?;
        match report.checks.iter().map(|outcome| outcome.found).sum() {
            0 => Ok(()),
            count => Err(Error::damaged(
                &self.source,
                format!("has {} findings", grouped(count)),
            )),
        }
    }
}

impl Report {
    fn new(source: String, mut verdict: Verdict, skipped: &[Check]) -> Self {
        let outcome = |&check: &Check| {
            Outcome::new(
                check,
                verdict.findings.take(check),
                skipped.contains(&check),
            )
        };
        Self {
            checks: Check::value_variants().iter().map(outcome).collect(),
            source,
            objects: verdict.objects,
            bytes: verdict.bytes,
            shards: verdict.shards,
            samples: verdict.samples,
            license: verdict.licence,
            merkle_root: verdict.merkle_root,
            megabytes_per_second: verdict.rate.map(|rate| rate / 1e6),
        }
    }

    fn for_people(&self) -> String {
        let [objects, shards, samples] = [self.objects, self.shards, self.samples].map(grouped);
        let mut lines = vec![
            format!(
                "{}: {objects} objects, {}, {shards} shards, {samples} samples",
                self.source,
                size(self.bytes)
            ),
            format!(
                "licence      {}",
                self.license.as_deref().unwrap_or("none declared")
            ),
            format!(
                "Merkle root  {}",
                self.merkle_root
                    .as_deref()
                    .unwrap_or("unknown, since an object could not be read")
            ),
        ];
        lines.extend(
            self.megabytes_per_second
                .map(|rate| format!("rate         {rate:.1} MB/s")),
        );
        lines.push(String::new());
        for outcome in &self.checks {
            let name = outcome
                .check
                .to_possible_value()
                .map(|value| value.get_name().to_owned())
                .unwrap_or_default();
            let reason = outcome
                .reason
                .as_ref()
                .map(|reason| match outcome.found {
                    0 => format!(" ({reason})"),
                    _ => format!(" (and not run on {reason})"),
                })
                .unwrap_or_default();
            lines.push(format!("{name:<9}{}{reason}", outcome.status));
            lines.extend(outcome.findings.iter().map(describe));
            let more = outcome.found - outcome.findings.len() as u64;
            lines.extend((more > 0).then(|| format!("  and {} more", grouped(more))));
        }
        lines
            .iter()
            .map(|line| printable(line.as_bytes()) + "\n")
            .collect()
    }
}

fn describe(
    Finding {
        object,
        place,
        cause,
    }: &Finding,
) -> String {
    let mut line = format!("  {object}");
    let row = place.row.map(|row| row.to_string());
    for (label, value) in [
        ("member", &place.member),
        ("row", &row),
        ("column", &place.column),
    ] {
        if let Some(value) = value {
            let _ = write!(line, ", {label} {value}");
        }
    }
    format!("{line}: {cause}")
}

impl Outcome {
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
