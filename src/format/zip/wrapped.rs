//! Archives over 4 GiB with no zip64, as macOS writes them: offsets keep only their low 32 bits.
//! Does no I/O.

const WRAP: u64 = 1 << 32;

/// Corrects the members' `offsets`, which are in the directory's order. `None` if they cannot be
/// told, because a member itself has over 4 GiB or the directory is in another order.
///
/// `rawzip` finds the directory from the end. It takes the missing multiple of 4 GiB for data before
/// the archive, and adds that to every offset.
pub(super) fn unwrapped(offsets: &[u64], directory: u64) -> Option<Vec<u64>> {
    let mut last = 0;
    let mut unwrap = |offset: u64| {
        last += offset.wrapping_sub(last) % WRAP;
        last
    };
    let all = Vec::from_iter(offsets.iter().copied().map(&mut unwrap));
    (unwrap(directory) == directory).then_some(all)
}

/// Whether the first member's offset shows that `rawzip` has done so.
pub(super) fn is_wrapped(first_offset: u64) -> bool {
    first_offset > 0 && first_offset.is_multiple_of(WRAP)
}
