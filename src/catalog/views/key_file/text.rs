//! Reads keys from text, a line at a time: one key a line, or a CSV table of one column.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{KeyVisitor, unreadable};

const BUFFER: usize = 64 << 10;

pub(super) fn read_lines(file: &File, visit: KeyVisitor) -> io::Result<()> {
    let mut text = BufReader::new(LineByLine::open(file)?);
    let mut line = Vec::new();
    while skip_white_space(&mut text)? {
        line.clear();
        text.read_until(b'\n', &mut line)?;
        visit(text.get_ref().last_line_with_text, line.trim_ascii_end());
    }
    Ok(())
}

/// Returns whether anything follows it.
fn skip_white_space(text: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let buffered = text.fill_buf()?;
        let rest = buffered.trim_ascii_start().len();
        let blank = buffered.len() - rest;
        text.consume(blank);
        if rest > 0 || blank == 0 {
            return Ok(rest > 0);
        }
    }
}

/// Returns whether it found a header and left that out.
pub(super) fn read_csv(file: &File, delimiter: u8, visit: KeyVisitor) -> Result<bool, String> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(LineByLine::open(file).map_err(unreadable)?);
    let mut record = csv::ByteRecord::new();
    let mut has_index_column = false;
    // Keys that only a CR parts are on one line, and still need numbers of their own.
    let mut next_number = 0;
    while reader.read_byte_record(&mut record).map_err(unreadable)? {
        // pandas and R write the frame's index first, under an empty header.
        let is_index_header =
            record[0].is_empty() && record.get(1).is_some_and(|name| !name.is_empty());
        if next_number == 0 && !has_index_column && is_index_header {
            has_index_column = true;
            continue;
        }
        let line = reader.get_ref().last_line_with_text;
        let mut fields = record
            .iter()
            .skip(has_index_column.into())
            .map(<[u8]>::trim_ascii);
        let key = fields.next().unwrap_or_default();
        if fields.any(|other| !other.is_empty()) {
            return Err(format!("has more than one column in line {}", line + 1));
        }
        if !key.is_empty() {
            let number = line.max(next_number);
            visit(number, key);
            next_number = number + 1;
        }
    }
    Ok(has_index_column)
}

/// A file as [`crate::text::as_utf8`] would convert it. No read goes past the end of a line that has
/// text, so a parser that buffers its input is always on `last_line_with_text`.
struct LineByLine<'a> {
    text: Box<dyn BufRead + 'a>,
    /// CR if the file has no LF, as classic Mac tools write it. It is passed on as LF.
    line_end: u8,
    line: u64,
    last_line_with_text: u64,
    is_within_text: bool,
}

impl<'a> LineByLine<'a> {
    fn open(file: &'a File) -> io::Result<Self> {
        let has_line_feed = has_line_feed(as_utf8(file)?)?;
        Ok(Self {
            text: Box::new(as_utf8(file)?),
            line_end: if has_line_feed { b'\n' } else { b'\r' },
            line: 0,
            last_line_with_text: 0,
            is_within_text: false,
        })
    }
}

impl Read for LineByLine<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let buffered = self.text.fill_buf()?;
        let buffered = &buffered[..buffered.len().min(out.len())];
        // Blank lines are passed on together, since there may be a hundred million.
        let blank = match self.is_within_text {
            true => 0,
            false => buffered.len() - buffered.trim_ascii_start().len(),
        };
        self.line += memchr::memchr_iter(self.line_end, &buffered[..blank]).count() as u64;
        let mut len = buffered.len();
        if blank < len {
            self.last_line_with_text = self.line;
            self.is_within_text = true;
            if let Some(end) = memchr::memchr(self.line_end, &buffered[blank..]) {
                len = blank + end + 1;
                self.line += 1;
                self.is_within_text = false;
            }
        }
        out[..len].copy_from_slice(&buffered[..len]);
        if self.line_end == b'\r' {
            memchr::memchr_iter(b'\r', &buffered[..len]).for_each(|position| out[position] = b'\n');
        }
        self.text.consume(len);
        Ok(len)
    }
}

/// All of `file`, without a byte order mark. Invalid UTF-8 is kept, since keys may be file names.
fn as_utf8(mut file: &File) -> io::Result<impl BufRead> {
    file.rewind()?;
    let decoded = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(file);
    Ok(BufReader::with_capacity(BUFFER, decoded))
}

fn has_line_feed(mut text: impl BufRead) -> io::Result<bool> {
    loop {
        match text.fill_buf()? {
            [] => return Ok(false),
            buffered if buffered.contains(&b'\n') => return Ok(true),
            buffered => {
                let len = buffered.len();
                text.consume(len);
            }
        }
    }
}
