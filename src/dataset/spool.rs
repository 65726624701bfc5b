//! Bytes that are written once and read in ranges. Beyond a limit they go to a temporary file.
//!
//! The file is not mapped, so its pages never count as the process's memory. It is not in the cache
//! either, which could evict it while it is needed.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::cache::{CacheFolder, read_exact_at};
use crate::error::{Error, Result};
use crate::fetch::may_block;
use crate::range::ObjectRange;

pub(crate) struct Spool {
    folder: Arc<CacheFolder>,
    /// Completes "has no room to" in an error.
    purpose: &'static str,
    memory_limit: u64,
    len: u64,
    /// Empty once there is a file.
    in_memory: Vec<u8>,
    file: Option<File>,
}

impl Spool {
    pub(crate) fn new(folder: &Arc<CacheFolder>, purpose: &'static str, memory_limit: u64) -> Self {
        Self {
            folder: folder.clone(),
            purpose,
            memory_limit,
            len: 0,
            in_memory: Vec::new(),
            file: None,
        }
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// Returns where `bytes` now lie.
    pub(crate) fn append(&mut self, bytes: &[u8]) -> Result<ObjectRange> {
        let range = ObjectRange::at(self.len, bytes.len() as u64);
        if range.end <= self.memory_limit {
            self.in_memory.extend_from_slice(bytes);
        } else {
            may_block(|| self.append_to_file(bytes)).map_err(|error| self.failed(&error))?;
        }
        self.len = range.end;
        Ok(range)
    }

    fn append_to_file(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            no_file => {
                let file = self.folder.temporary_file()?;
                file.write_all_at(&self.in_memory, 0)?;
                self.in_memory = Vec::new();
                no_file.insert(file)
            }
        };
        file.write_all_at(bytes, self.len)
    }

    /// Those bytes of `range` that have been written.
    pub(crate) fn read(&self, range: ObjectRange) -> Result<Cow<'_, [u8]>> {
        let range = ObjectRange::new(range.start.min(self.len), range.end.min(self.len));
        let Some(file) = &self.file else {
            return Ok(self.in_memory[range.start as usize..range.end as usize].into());
        };
        let mut bytes = vec![0; range.len() as usize];
        read_exact_at(file, &mut bytes, range.start).map_err(|error| self.failed(&error))?;
        Ok(bytes.into())
    }

    fn failed(&self, error: &io::Error) -> Error {
        let cause = format!(
            "has no room to {} in ({error}); see --cache-dir",
            self.purpose
        );
        Error::refused(self.folder.path().display(), cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_read_the_same_before_and_after_the_move_to_a_file() {
        let root = tempfile::tempdir().unwrap();
        let mut spool = Spool::new(&Arc::new(CacheFolder::in_root(root.path())), "test", 5);
        let first = spool.append(b"abc").unwrap();
        assert_eq!(*spool.read(ObjectRange::at(1, 9)).unwrap(), *b"bc");
        assert!(spool.file.is_none());
        let second = spool.append(b"defg").unwrap();
        assert!(spool.file.is_some());
        assert_eq!(*spool.read(first).unwrap(), *b"abc");
        assert_eq!(*spool.read(second).unwrap(), *b"defg");
        assert_eq!(*spool.read(ObjectRange::at(2, 9)).unwrap(), *b"cdefg");
    }
}
