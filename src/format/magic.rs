//! The extension for a blob that has no name.

use infer::MatcherType;

use super::npy;

pub(super) fn extension(bytes: &[u8]) -> &'static str {
    match infer::get(bytes).map(|found| (found.matcher_type(), found.extension())) {
        // The other kinds have magic numbers so short that hashes and noise would match them.
        Some(
            (MatcherType::Image | MatcherType::Audio | MatcherType::Video, extension)
            | (_, extension @ "pdf"),
        ) => extension,
        _ if bytes.starts_with(npy::MAGIC) => "npy",
        _ => "bin",
    }
}
