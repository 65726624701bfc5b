use ::tar::{Archive, Builder, Header};

use super::fields::TAR_BLOCK;
use super::scan::{Chain, ScanPlan, follow_chain};
use super::walker::{SCAN_BUFFER, SEEK_REQUEST};
use crate::fetch::{BLOCK, Source};
use crate::range::{KIB, MIB};
use crate::testing::{Fixture, noise};

/// Members of all sizes, some with long names and some that are archives themselves.
fn random_archive(random: &mut fastrand::Rng, depth: u32) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for number in 0..random.usize(1..20) {
        let content = match random.u8(..6) {
            0 if depth > 0 => random_archive(random, depth - 1),
            1 => vec![0; random.usize(..5000)],
            2 => noise(random.u64(..), random.usize(..100_000)),
            _ => noise(random.u64(..), random.usize(..1500)),
        };
        let name = format!("{number}{}", "n".repeat(random.usize(..200)));
        let mut header = Header::new_gnu();
        header.set_size(content.len() as u64);
        builder
            .append_data(&mut header, name, &content[..])
            .unwrap();
    }
    builder.into_inner().unwrap()
}

async fn scanned(fixture: &Fixture, archive: &[u8], segment_len: u64) -> Chain {
    let source = Source::Object(fixture.store.put("a.tar", archive.to_vec()));
    follow_chain(
        &fixture.fetcher,
        &source,
        ScanPlan::even(source.whole(), segment_len),
    )
    .await
    .unwrap()
}

#[tokio::test(start_paused = true)]
async fn segments_of_any_length_find_what_a_plain_reader_finds() {
    let fixture = Fixture::new();
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let archive = random_archive(&mut random, 2);
        let mut reader = Archive::new(&archive[..]);
        let expected: Vec<_> = (reader.entries().unwrap().map(Result::unwrap))
            .map(|entry| {
                (
                    entry.path_bytes().into_owned(),
                    entry.raw_file_position(),
                    entry.size(),
                )
            })
            .collect();
        for segment_len in [random.u64(4..64) * TAR_BLOCK, 64 * KIB, 64 * MIB] {
            let chain = scanned(&fixture, &archive, segment_len).await;
            let found: Vec<_> = (chain.members.into_iter())
                .map(|member| (member.path, member.data.start, member.data.len()))
                .collect();
            assert_eq!((&found, chain.fault), (&expected, None), "seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn damage_ends_the_chain_there_whatever_the_segments_find_beyond_it() {
    let fixture = Fixture::new();
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut archive = [
            random_archive(&mut random, 1),
            random_archive(&mut random, 1),
        ]
        .concat();
        let mut members = scanned(&fixture, &archive, 64 * MIB).await.members;
        let spoiled = members.split_off(random.usize(1..members.len())).remove(0);
        archive[spoiled.start as usize + 3] ^= 1;

        let chain = scanned(&fixture, &archive, 8 * KIB).await;
        assert_eq!(chain.members, members, "seed {seed}");
        assert!(chain.fault.unwrap().contains("checksum is wrong"));
    }
}

#[tokio::test(start_paused = true)]
async fn large_members_are_hopped_over() {
    let fixture = Fixture::new();
    let mut builder = Builder::new(Vec::new());
    for number in 0..4 {
        let mut header = Header::new_gnu();
        header.set_size(20 * MIB);
        let content = vec![0xAA; 20 * MIB as usize];
        builder
            .append_data(&mut header, number.to_string(), &content[..])
            .unwrap();
    }
    let chain = scanned(&fixture, &builder.into_inner().unwrap(), 128 * MIB).await;
    assert_eq!(chain.members.len(), 4);
    // The segment's search for its first header costs one request. That header shows that the
    // members are large, so the scan skips all four. After each it reads one buffer, rounded to
    // cache blocks.
    let bound = SEEK_REQUEST + 4 * (SCAN_BUFFER + BLOCK);
    let fetched = fixture.stats.bytes_fetched.get();
    assert!(fetched <= bound, "{fetched} bytes, over {bound}");
}
