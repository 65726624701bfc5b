//! `verify`'s checks of the text and floats in a sample's files. The extension selects the checks.

use std::sync::Arc;

use super::findings::{Check, Findings, NOT_FINITE, Place, text_fault};
use super::names::extension;
use crate::encoding::json_text;
use crate::encoding::npy::NpyHeader;
use crate::error::Result;
use crate::fetch::{Content, Fetcher};
use crate::range::{FileRange, MIB};
use crate::text::printable;

const TEXT: [&str; 8] = [
    "txt",
    "text",
    "transcript",
    "caption",
    "cls",
    "csv",
    "tsv",
    "md",
];
/// A file is read into memory to be checked, so larger files are reported as unchecked.
const LARGEST_CHECKED: u64 = 256 * MIB;

#[derive(Clone, Copy)]
enum CheckedKind {
    Text,
    Json,
    Array,
}

/// Checks the file `name` at `place`, if its extension indicates text or floats.
pub(crate) async fn file(
    fetcher: &Arc<Fetcher>,
    name: &[u8],
    content: &Content,
    place: &Place,
    findings: &mut Findings,
) -> Result<()> {
    let name = printable(name);
    let Some(kind) = CheckedKind::of(&name) else {
        return Ok(());
    };
    for &check in kind.checks() {
        let fault = match content.len() {
            _ if !findings.wants(check) => continue,
            len @ ..=LARGEST_CHECKED => {
                kind.fault(check, &fetcher.read(content, FileRange::at(0, len)).await?)
            }
            _ => Err("is too large to check"),
        };
        match fault {
            Ok(None) => {}
            Ok(Some(fault)) => findings.found(check, place.clone(), fault),
            Err(why) => findings.unchecked(check, &format!("{name} {why}")),
        }
    }
    Ok(())
}

impl CheckedKind {
    fn of(name: &str) -> Option<Self> {
        match &*extension(name)?.to_ascii_lowercase() {
            "json" | "jsonl" => Some(Self::Json),
            "npy" => Some(Self::Array),
            other => TEXT.contains(&other).then_some(Self::Text),
        }
    }

    fn checks(self) -> &'static [Check] {
        match self {
            Self::Text => &[Check::Text],
            Self::Json => &[Check::Text, Check::Floats],
            Self::Array => &[Check::Floats],
        }
    }

    /// The fault that `check` finds in `bytes`, if any. `Err` says why the check could not run.
    fn fault(self, check: Check, bytes: &[u8]) -> Result<Option<&'static str>, &'static str> {
        Ok(match (self, check) {
            (Self::Text, _) => text_fault(bytes),
            (Self::Json, Check::Text) => text_fault(bytes).or_else(|| {
                // Escapes can hide invalid text from the byte check, so decode those strings.
                let mut escaped = json_text::parts(bytes)
                    .filter(|part| part.starts_with(b"\"") && part.contains(&b'\\'));
                escaped.find_map(|string| match serde_json::from_slice::<String>(string) {
                    Ok(text) => text_fault(text.as_bytes()),
                    Err(_) => Some("has a string with an escape that is no character"),
                })
            }),
            (Self::Json, _) => json_text::has_non_finite(bytes).then_some(NOT_FINITE),
            (Self::Array, _) => {
                let described = NpyHeader::read(bytes).map_err(|_| "has no NumPy header")?;
                let numbers = bytes.get(described.start as usize..).unwrap_or_default();
                described
                    .floats()?
                    .filter(|floats| !floats.are_finite(numbers))
                    .map(|_| NOT_FINITE)
            }
        })
    }
}
