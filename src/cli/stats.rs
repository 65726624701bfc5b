//! `stats`: a mount's report, for people or as JSON.

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::print;
use crate::error::Result;
use crate::fuse::Report;
use crate::text::{grouped, printable, size};

#[derive(Args)]
pub(super) struct StatsCommand {
    /// The mount point
    dir: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl StatsCommand {
    pub(super) fn run(self) -> Result<()> {
        let report = Report::of_mount(&self.dir)?;
        let text = match self.json {
            true => serde_json::to_string_pretty(&report).expect("a report is plain data") + "\n",
            false => for_people(&report),
        };
        print(text.as_bytes()).map(drop)
    }
}

fn for_people(report: &Report) -> String {
    let requests = [
        report.get_requests,
        report.list_requests,
        report.retried_requests,
        report.hedged_requests,
    ];
    let [gets, lists, retried, hedged] = requests.map(grouped);
    let hit_rate = report
        .hit_rate
        .map(|rate| format!("{:.1}% of {} reads", 100.0 * rate, grouped(report.reads)));
    let latency = (report.latency_p50_ms.zip(report.latency_p99_ms)).map(|(median, tail)| {
        format!("{median:.1} ms to first byte, {tail:.1} ms at the 99th percentile")
    });
    let uptime = humantime::format_duration(Duration::from_secs(report.uptime_seconds));
    let rows = [
        ("source", printable(report.source.as_bytes())),
        ("process", format!("{}, up for {uptime}", report.pid)),
        (
            "requests",
            format!("{gets} GET, {lists} list ({retried} retried, {hedged} hedged)"),
        ),
        ("fetched", size(report.bytes_fetched)),
        ("served", size(report.bytes_served)),
        ("hit rate", hit_rate.unwrap_or("no reads yet".into())),
        ("latency", latency.unwrap_or("no GET yet".into())),
        (
            "memory",
            format!(
                "{} of {}",
                size(report.memory_bytes),
                size(report.memory_limit_bytes)
            ),
        ),
        (
            "cache",
            format!(
                "{} of {}",
                size(report.cache_bytes),
                size(report.cache_limit_bytes)
            ),
        ),
    ];
    let mut text = String::new();
    for (label, value) in rows {
        let _ = writeln!(text, "{label:<10}{value}");
    }
    for (label, total, latest) in [
        ("errors", report.errors, &report.last_errors),
        ("warnings", report.warnings, &report.last_warnings),
    ] {
        let _ = writeln!(text, "{label:<10}{}", grouped(total));
        for problem in latest {
            let _ = writeln!(
                text,
                "  {} ({}x) {}: {}",
                problem.time, problem.count, problem.path, problem.cause
            );
        }
    }
    text
}
