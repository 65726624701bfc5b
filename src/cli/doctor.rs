//! `doctor`: checks each thing that a mount needs, and prints the results.

use clap::Args;

use super::print;
use crate::api::Options;
use crate::error::{Error, Result};
use crate::mount::doctor::{check_cache, check_fuse, check_source};
use crate::text::printable;

#[derive(Args)]
pub(super) struct DoctorCommand {
    /// A source whose credentials and reach to check too
    source: Option<String>,
    #[command(flatten)]
    options: Options,
}

impl DoctorCommand {
    pub(super) fn run(self) -> Result<()> {
        let mut failures = 0;
        let mut show = |name: &str, outcome: Result<String>| {
            failures += usize::from(outcome.is_err());
            let (verdict, detail) =
                outcome.map_or_else(|error| ("FAIL", error.to_string()), |detail| ("ok", detail));
            print(format!("{verdict:<5} {name:<7} {}\n", printable(detail.as_bytes())).as_bytes())
        };
        show("fuse", check_fuse())?;
        show("cache", check_cache(&self.options))?;
        if let Some(source) = &self.source {
            show("source", check_source(source, self.options))?;
        }
        match failures {
            0 => Ok(()),
            _ => Err(Error::refused(
                "doctor",
                format!("{failures} of the checks failed"),
            )),
        }
    }
}
