//! How much a mix takes of each source. Does no I/O.
//!
//! A view's samples follow from these rules, so they never change. docs/view-reference.md states them.

use serde_json::{Value, json};

use crate::catalog::views::Located;
use crate::error::Result;

/// A source's name and share.
type MixShare = Located<(String, f64)>;

/// Shares become integers of this many digits, so that the decimals that people write are exact.
const DIGITS: i32 = 15;
/// Each repeat of a source takes time and memory for all its blocks.
const MAX_REPEATS: u64 = 1000;

/// How many samples or tokens to take of sources that have `lens`. They add up to `size`, or without
/// one to the most that repeats nothing.
pub(crate) fn of_mix(
    parts: &[MixShare],
    lens: &[u64],
    size: Option<u64>,
    unit: &str,
) -> Result<Vec<u64>> {
    if let Some((empty, _)) = parts.iter().zip(lens).find(|(_, len)| **len == 0) {
        return Err(empty
            .location
            .mistake(format!("{} has no {unit} to mix", empty.value.0)));
    }
    let amounts = amounts(
        &Vec::from_iter(parts.iter().map(|part| part.value.1)),
        lens,
        size,
    );
    match (0..parts.len()).find(|&source| amounts[source] / lens[source] > MAX_REPEATS) {
        Some(source) => {
            let Located {
                value: (name, _),
                location,
            } = &parts[source];
            Err(location.mistake(format!(
                "{name} would repeat over the limit of {MAX_REPEATS} times"
            )))
        }
        None => Ok(amounts),
    }
}

fn amounts(shares: &[f64], lens: &[u64], size: Option<u64>) -> Vec<u64> {
    let largest = shares.iter().copied().fold(0.0, f64::max);
    let unit = 10_f64.powi(largest.log10().floor() as i32);
    let weight =
        |share: &f64| ((share / unit * 10_f64.powi(DIGITS - 1)).round() as u128).clamp(1, 1 << 60);
    let weights: Vec<_> = shares.iter().map(weight).collect();
    let total: u128 = weights.iter().sum();
    let most = |(&len, weight): (&u64, &u128)| u128::from(len).saturating_mul(total) / weight;
    let size = size.map_or_else(
        || lens.iter().zip(&weights).map(most).min().unwrap_or(0),
        u128::from,
    );
    // Each gets its quota rounded down, and the largest remainders get one more.
    let mut amounts: Vec<_> = weights
        .iter()
        .map(|weight| (size * weight / total) as u64)
        .collect();
    let mut by_remainder: Vec<_> = (0..weights.len()).collect();
    by_remainder.sort_by_key(|&source| std::cmp::Reverse(size * weights[source] % total));
    let left = size
        - amounts
            .iter()
            .map(|&amount| u128::from(amount))
            .sum::<u128>();
    for &source in &by_remainder[..left as usize] {
        amounts[source] += 1;
    }
    amounts
}

/// The `sources` of a mix's `info.json`. `unit` names what is counted.
pub(crate) fn describe(parts: &[MixShare], amounts: &[u64], lens: &[u64], unit: &str) -> Value {
    let total = amounts.iter().sum::<u64>().max(1) as f64;
    let describe = |(name, (&amount, &len)): (_, (&u64, &u64))| {
        let share = amount as f64 / total;
        let repeats = amount as f64 / len as f64;
        json!({"name": name, unit: amount, "share": share, "repeats": repeats})
    };
    let names = parts.iter().map(|part| &part.value.0);
    names.zip(amounts.iter().zip(lens)).map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_size_the_scarcest_source_is_used_up() {
        assert_eq!(
            amounts(&[0.6, 0.3, 0.1], &[600, 900, 900], None),
            [600, 300, 100]
        );
        assert_eq!(amounts(&[2.0, 1.0], &[1000, 7], None), [14, 7]);
        assert_eq!(amounts(&[1e-300, 1e300], &[1, 5], None), [0, 5]);
    }

    #[test]
    fn amounts_add_up_to_the_size_and_repeat_nothing_without_one() {
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..2000 {
            let shares: Vec<_> = (0..random.usize(1..6))
                .map(|_| random.f64() + 1e-3)
                .collect();
            let lens: Vec<_> = shares
                .iter()
                .map(|_| random.u64(1..1 << 40) >> random.u32(..30) | 1)
                .collect();
            let size = random.u64(1..1 << 50);
            assert_eq!(
                amounts(&shares, &lens, Some(size)).iter().sum::<u64>(),
                size
            );
            let pairs: Vec<_> = amounts(&shares, &lens, None)
                .into_iter()
                .zip(lens)
                .collect();
            assert!(pairs.iter().all(|(amount, len)| amount <= len), "{pairs:?}");
            assert!(
                pairs.iter().any(|(amount, len)| amount + 1 >= *len),
                "{pairs:?}"
            );
        }
    }
}
