//! `stats`: a mount's report, for people or as JSON.

use std::fmt::Write;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;

use super::print;
use crate::error::Result;
use crate::fuse::{LastRestart, MountReport};
use crate::stats::Progress;
use crate::text::{grouped, printable, size};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(Args)]
pub(super) struct StatsCommand {
    /// The mount point
    dir: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Show it again every second, with rates; with --json, print a line each time
    #[arg(long)]
    watch: bool,
}

impl StatsCommand {
    pub(super) fn run(self) -> Result<()> {
        let mut earlier = None;
        loop {
            let report = MountReport::of_mount(&self.dir)?;
            let now = Instant::now();
            let encoded =
                |json: serde_json::Result<String>| json.expect("a report is plain data") + "\n";
            let text = match (self.json, self.watch) {
                (true, true) => encoded(serde_json::to_string(&report)),
                (true, false) => encoded(serde_json::to_string_pretty(&report)),
                (false, true) => frame(&report, earlier.as_ref()),
                (false, false) => for_people(&report),
            };
            if !print(text.as_bytes())? || !self.watch {
                return Ok(());
            }
            earlier = Some((report, now));
            std::thread::sleep(WATCH_INTERVAL);
        }
    }
}

fn frame(report: &MountReport, earlier: Option<&(MountReport, Instant)>) -> String {
    let rates = earlier.map_or("measuring".to_owned(), |(earlier, then)| {
        let rate = |count: fn(&MountReport) -> u64| {
            (count(report).saturating_sub(count(earlier)) as f64 / then.elapsed().as_secs_f64())
                as u64
        };
        let [fetched, served] = [
            rate(|report| report.bytes_fetched),
            rate(|report| report.bytes_served),
        ]
        .map(size);
        format!(
            "{fetched}/s fetched, {served}/s served, {} GET/s",
            grouped(rate(|report| report.get_requests))
        )
    });
    let start = if io::stdout().is_terminal() {
        CLEAR_SCREEN
    } else {
        "\n"
    };
    format!("{start}{:<10}{rates}\n{}", "now", for_people(report))
}

fn for_people(report: &MountReport) -> String {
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
    write_restarts(&mut text, report);
    write_progress(&mut text, report);
    write_problems(&mut text, report);
    text
}

fn write_restarts(text: &mut String, report: &MountReport) {
    if let Some(LastRestart { time, cause }) = &report.last_restart {
        let restarts = report.restarts;
        let crashes = report.crashes;
        let _ = writeln!(
            text,
            "{:<10}{restarts} ({crashes} after a crash)",
            "restarts"
        );
        let _ = writeln!(text, "  {time} {cause}");
    }
}

fn write_progress(text: &mut String, report: &MountReport) {
    for Progress {
        path,
        step,
        done,
        total,
    } in &report.in_progress
    {
        let [done, total] = [*done, *total].map(grouped);
        let _ = writeln!(text, "{:<10}{path}: {step}, {done} of {total}", "computing");
    }
}

fn write_problems(text: &mut String, report: &MountReport) {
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
}
