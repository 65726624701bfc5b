//! The Merkle tree hash of RFC 6962.

use sha2::{Digest, Sha256};

pub(super) type Hash = [u8; 32];

pub(super) fn leaf(name: &str, digest: &Hash) -> Hash {
    Sha256::digest([&[0], name.as_bytes(), digest].concat()).into()
}

pub(super) fn root(leaves: &[Hash]) -> Hash {
    match leaves {
        [] => Sha256::digest([]).into(),
        [only] => *only,
        _ => {
            let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
            Sha256::digest([&[1], &root(left)[..], &root(right)].concat()).into()
        }
    }
}
