//! `completions` and `man-pages`: generates shell completions and man pages.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Arguments, print};
use crate::error::{Error, Result};

pub(super) fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "shardfs", &mut script);
    print(&script).map(drop)
}

pub(super) fn man_pages(folder: &Path) -> Result<()> {
    clap_mangen::generate_to(Arguments::command(), folder)
        .map_err(|error| Error::refused(folder.display(), error))
}
