//! Called as `mount.shardfs`, the program is the helper that `mount -t shardfs` and fstab need.

use std::ffi::OsString;
use std::path::Path;

use clap::Parser;

const HELPER_NAME: &str = "mount.shardfs";
/// Options to drop: `mount` handles them itself, or they hold for every shardfs mount.
const GENERIC_OPTIONS: &[&str] = &[
    "_netdev",
    "async",
    "atime",
    "auto",
    "comment",
    "defaults",
    "dev",
    "exec",
    "group",
    "noatime",
    "noauto",
    "nodev",
    "nodiratime",
    "noexec",
    "nofail",
    "nosuid",
    "nouser",
    "owner",
    "relatime",
    "ro",
    "rw",
    "suid",
    "user",
    "users",
];

/// The arguments that mount(8) gives its helpers.
#[derive(Parser)]
#[command(name = HELPER_NAME)]
struct Helper {
    source: OsString,
    dir: OsString,
    /// The options of `shardfs mount` without their dashes, between commas
    #[arg(short)]
    options: Vec<String>,
    /// Mount nothing
    #[arg(short = 'f')]
    is_fake: bool,
    #[arg(short = 'n', short_aliases = ['s', 'v'], action = clap::ArgAction::Count, hide = true)]
    _ignored: u8,
    #[arg(short = 't', hide = true)]
    _type: Option<String>,
}

/// This process's arguments as `shardfs` takes them, or `None` if there is nothing to do.
pub(super) fn arguments() -> Option<Vec<OsString>> {
    let given: Vec<_> = std::env::args_os().collect();
    if !given
        .first()
        .is_some_and(|program| Path::new(program).ends_with(HELPER_NAME))
    {
        return Some(given);
    }
    let helper = Helper::parse_from(given);
    let options = helper
        .options
        .iter()
        .flat_map(|list| long_options(list))
        .map(OsString::from);
    let start = ["shardfs", "mount"].map(OsString::from).into_iter();
    (!helper.is_fake).then(|| {
        start
            .chain(options)
            .chain(["--".into(), helper.source.clone(), helper.dir.clone()])
            .collect()
    })
}

fn long_options(list: &str) -> impl Iterator<Item = String> {
    let mut is_quoted = false;
    let splits = move |character| {
        is_quoted ^= character == '"';
        character == ',' && !is_quoted
    };
    list.split(splits).filter_map(|option| {
        let (name, value) = option.split_at(option.find('=').unwrap_or(option.len()));
        let is_generic = name.is_empty()
            || GENERIC_OPTIONS.contains(&name)
            || name.starts_with("x-")
            || name.starts_with("X-");
        (!is_generic).then(|| format!("--{}{}", name.replace('_', "-"), value.replace('"', "")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_lose_their_quotes_and_the_generic_ones_are_dropped() {
        let list = r#"rw,_netdev,allow_other,x-systemd.automount,cache-size=2G,series="a_b={x,y}/*",user=ann,"#;
        let translated: Vec<_> = long_options(list).collect();
        assert_eq!(
            translated,
            ["--allow-other", "--cache-size=2G", "--series=a_b={x,y}/*"]
        );
    }
}
