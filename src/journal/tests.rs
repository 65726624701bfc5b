use std::collections::BTreeMap;

use super::*;

const TOPIC: Topic = Topic::Inode;

fn key(number: u64) -> ContentId {
    ContentId::of("test").nth(number)
}

fn open(files: &[File; 2]) -> Journal {
    Journal::open(files.each_ref().map(|file| file.try_clone().unwrap())).unwrap()
}

fn bytes_of(file: &File) -> Vec<u8> {
    read_at(file, 0, file.metadata().unwrap().len()).unwrap()
}

fn files_with(contents: [&[u8]; 2]) -> [File; 2] {
    let files = Journal::create_files().unwrap();
    for (file, bytes) in files.iter().zip(contents) {
        file.write_all_at(bytes, 0).unwrap();
    }
    files
}

fn records(journal: &Journal) -> Vec<(u64, String)> {
    let mut all = journal.all(TOPIC);
    all.sort();
    all
}

#[test]
fn it_matches_a_map_through_compactions_and_successors_and_stays_small() {
    let files = Journal::create_files().unwrap();
    let mut chance = fastrand::Rng::with_seed(1);
    let mut journal = open(&files);
    let mut model = BTreeMap::new();
    for step in 0..40_000 {
        let name = chance.u64(..200);
        match chance.u8(..4) {
            0 => {
                journal.remove(TOPIC, key(name));
                model.remove(&name);
            }
            1 if model.contains_key(&name) => {
                journal.set_number(TOPIC, key(name), step);
                model.entry(name).and_modify(|(number, _)| *number = step);
            }
            _ => {
                let value = "x".repeat(chance.usize(..500));
                journal.put_numbered(TOPIC, key(name), step, &value);
                model.insert(name, (step, value));
            }
        }
        if step % 997 == 0 {
            journal = open(&files);
            let mut expected = Vec::from_iter(model.values().cloned());
            expected.sort();
            assert_eq!(records(&journal), expected);
            let size: usize = files.iter().map(|file| bytes_of(file).len()).sum();
            assert!(size as u64 <= MIN_GARBAGE + 201 * (RECORD_HEADER + 504));
        }
    }
    assert!(files.iter().any(|file| sequence(file).unwrap() > 3));
}

#[test]
fn a_replacement_that_is_cut_at_any_byte_leaves_the_old_value_or_the_new() {
    let files = Journal::create_files().unwrap();
    let journal = open(&files);
    journal.put_numbered(TOPIC, key(0), 1, &"old");
    let before = bytes_of(&files[0]);
    let new = encode((TOPIC as u8, key(0)), 2, &"a new value");
    for written in 0..=new.len() {
        let cut = files_with([&[&before, &new[..written]].concat(), &[]]);
        let expected = match written == new.len() {
            true => (2, "a new value".to_owned()),
            false => (1, "old".to_owned()),
        };
        open(&cut).put_numbered(TOPIC, key(1), 3, &"");
        assert_eq!(records(&open(&cut)), [expected, (3, String::new())]);
        open(&cut).remove(TOPIC, key(0));
        assert_eq!(records(&open(&cut)), [(3, String::new())]);
    }
}

#[test]
fn a_compaction_counts_only_once_its_header_is_written() {
    let log = |sequence: u64, magic: [u8; 8], value: &str| {
        let record = encode((TOPIC as u8, key(0)), 0, &value);
        [&magic, &sequence.to_le_bytes(), &record[..]].concat()
    };
    let value = |other: &[u8]| records(&open(&files_with([&log(5, MAGIC, "old"), other])));
    assert_eq!(value(&log(0, [0; 8], "copy"))[0].1, "old");
    assert_eq!(value(&log(6, MAGIC, "copy"))[0].1, "copy");
}

#[test]
fn the_first_value_holds_and_topics_are_apart() {
    let journal = open(&Journal::create_files().unwrap());
    assert_eq!(journal.get_or_put(TOPIC, key(0), 1), 1);
    assert_eq!(journal.get_or_put(TOPIC, key(0), 2), 1);
    assert_eq!(journal.get_or_put(Topic::Series, key(0), 3), 3);
}

#[test]
fn another_format_is_refused() {
    let files = files_with([b"shardj2\n\x01\0\0\0\0\0\0\0", &[]]);
    assert!(Journal::check_format(&files).is_err());
}
