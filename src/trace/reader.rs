//! Reads a trace a line at a time, and names the line of any damage.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::Result;
use flate2::bufread::MultiGzDecoder;
use strum::VariantArray;

use super::{COLUMNS, END_LINE, FORMAT_VERSION, ORIGIN_LINE, Origin, VERSION_LINE};
use crate::base::text::{decode_path, show};
use crate::plan::{Kind, Op, path};

/// Two paths of the longest kind, each byte encoded, with room to spare.
const LONGEST_LINE: u64 = 64 * 1024;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// How a trace that has been read to its end says that it ends.
pub enum Ending<'a> {
    Digest(&'a str),
    /// fsage wrote its head, but no last line.
    CutShort,
    /// Written by hand or by another tool.
    Unmarked,
}

pub struct Reader<'a> {
    input: Box<dyn BufRead + 'a>,
    name: String,
    line: Vec<u8>,
    line_number: u64,
    splitter: csv_core::Reader,
    cells: Vec<u8>,
    origin: Option<Origin>,
    end_digest: Option<String>,
    next_seq: Option<u64>,
    path: Vec<u8>,
    to: Vec<u8>,
}

impl<'a> Reader<'a> {
    pub fn open(path: &Path) -> Result<Self> {
        let unreadable = |error: std::io::Error| bad_input!("cannot read the trace {}: {error}", show(path));
        if !path.metadata().map_err(unreadable)?.is_file() {
            refuse!("the trace {} is not a regular file: it is read twice, first to check it", show(path));
        }
        Self::new(BufReader::with_capacity(1 << 16, File::open(path).map_err(unreadable)?), show(path))
    }

    /// Reads up to the line that names the columns.
    pub fn new(mut input: impl BufRead + 'a, name: String) -> Result<Self> {
        let is_gzip = input.fill_buf().is_ok_and(|start| start.starts_with(&GZIP_MAGIC));
        let mut reader = Self {
            input: if is_gzip { Box::new(BufReader::new(MultiGzDecoder::new(input))) } else { Box::new(input) },
            name,
            line: Vec::new(),
            line_number: 0,
            splitter: csv_core::Reader::new(),
            cells: vec![0; LONGEST_LINE as usize],
            origin: None,
            end_digest: None,
            next_seq: None,
            path: Vec::new(),
            to: Vec::new(),
        };
        let is_header = |cells: [&[u8]; 6]| {
            cells.iter().zip(COLUMNS).all(|(cell, name)| cell.eq_ignore_ascii_case(name.as_bytes()))
        };
        let has_row = reader.next_row()?;
        // A spreadsheet may have saved it with another separator.
        let separator = reader.line.iter().find(|byte| b",;\t".contains(byte));
        reader.splitter = csv_core::ReaderBuilder::new().delimiter(separator.copied().unwrap_or(b',')).build();
        if !has_row || !split(&mut reader.splitter, &reader.line, &mut reader.cells).is_some_and(is_header) {
            return Err(reader.fault(&format!("a trace starts with the columns {}", COLUMNS.join(","))));
        }
        Ok(reader)
    }

    pub fn origin(&self) -> Origin {
        self.origin.clone().unwrap_or_default()
    }

    pub fn ending(&self) -> Ending<'_> {
        match (&self.end_digest, &self.origin) {
            (Some(digest), _) => Ending::Digest(digest),
            (None, Some(_)) => Ending::CutShort,
            (None, None) => Ending::Unmarked,
        }
    }

    /// An error at the line last read.
    pub fn fault(&self, message: &str) -> anyhow::Error {
        bad_input!("{} line {}: {message}", self.name, self.line_number)
    }

    /// Moves to the next line that is neither blank nor a comment.
    fn next_row(&mut self) -> Result<bool> {
        loop {
            self.line.clear();
            self.line_number += 1;
            match self.input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut self.line) {
                Ok(0) => return Ok(false),
                Ok(length) if length as u64 == LONGEST_LINE => return Err(self.fault("the line is longer than 64 KiB")),
                Ok(_) => {}
                Err(error) => return Err(self.fault(&format!("the file is damaged or cut short ({error})"))),
            }
            if self.line_number == 1 && self.line.starts_with("\u{feff}".as_bytes()) {
                self.line.drain(..3);
            }
            if self.line.trim_ascii_end().contains(&b'\r') {
                return Err(
                    self.fault("a line ends in a bare carriage return: save the file with LF or CRLF line ends")
                );
            }
            match self.line.iter().find(|byte| !byte.is_ascii_whitespace() && !b",;".contains(byte)) {
                None => {}
                Some(b'#') => self.read_comment().map_err(|message| self.fault(&message))?,
                Some(_) => return Ok(true),
            }
        }
    }

    fn read_comment(&mut self) -> Result<(), String> {
        let comment = String::from_utf8_lossy(&self.line);
        let comment = comment.trim().trim_end_matches(',');
        if let Some(version) = comment.strip_prefix(VERSION_LINE) {
            if !matches!(version.trim().parse(), Ok(1..=FORMAT_VERSION)) {
                return Err(format!(
                    "the trace has format version{version}, and this fsage reads up to {FORMAT_VERSION}: use a newer fsage"
                ));
            }
        } else if let Some(json) = comment.strip_prefix(ORIGIN_LINE).filter(|rest| rest.starts_with(" {")) {
            let origin: Origin =
                serde_json::from_str(json).map_err(|error| format!("the origin is damaged: {error}"))?;
            if origin.budget.is_some_and(|budget| !budget.is_sound()) {
                return Err("the origin's budget is impossible".to_owned());
            }
            self.origin = Some(origin);
        } else if let Some(digest) = comment.strip_prefix(END_LINE) {
            self.end_digest = Some(digest.trim().to_owned());
        }
        Ok(())
    }

    /// Hands the next operation to `visit`, whose complaint is tied to its line. `None` at the end.
    pub fn next<T>(&mut self, visit: impl FnOnce(&Op<'_>) -> Result<T, String>) -> Result<Option<T>> {
        if !self.next_row()? {
            return Ok(None);
        }
        self.parse_row().and_then(|op| visit(&op)).map(Some).map_err(|message| self.fault(&message))
    }

    fn parse_row(&mut self) -> Result<Op<'_>, String> {
        let [seq, kind, path, offset, length, to] = split(&mut self.splitter, &self.line, &mut self.cells)
            .ok_or_else(|| format!("a row has the six cells {}", COLUMNS.join(",")))?;
        let seq = number("seq", seq)?;
        if let Some(expected) = self.next_seq.filter(|&expected| expected != seq) {
            return Err(format!("seq is {seq} where {expected} is due, so a line is missing or repeated"));
        }
        self.next_seq = Some(seq.wrapping_add(1));
        let kind = *Kind::VARIANTS
            .iter()
            .find(|known| kind.eq_ignore_ascii_case(known.name().as_bytes()))
            .ok_or_else(|| format!("'{}' is not an operation", path::shown(kind)))?;
        decode(path, &mut self.path)?;
        decode(to, &mut self.to)?;
        Ok(Op::new(kind, &self.path).range(number("offset", offset)?, number("length", length)?).to(&self.to))
    }
}

/// The first six cells of a line, without the spaces around them. Later ones are left for later versions.
fn split<'c>(splitter: &mut csv_core::Reader, line: &[u8], cells: &'c mut [u8]) -> Option<[&'c [u8]; 6]> {
    let mut ends = [0_usize; 32];
    splitter.reset();
    let (mut state, _, written, mut count) = splitter.read_record(line, cells, &mut ends);
    if state == csv_core::ReadRecordResult::InputEmpty {
        // The last line of a file may lack its newline.
        let (last_state, _, _, more) = splitter.read_record(b"\n", &mut cells[written..], &mut ends[count..]);
        (state, count) = (last_state, count + more);
    }
    let cells = &*cells;
    (state == csv_core::ReadRecordResult::Record && count >= COLUMNS.len()).then(|| {
        std::array::from_fn(|index| {
            cells[index.checked_sub(1).map_or(0, |before| ends[before])..ends[index]].trim_ascii()
        })
    })
}

/// An empty cell is zero.
fn number(column: &str, cell: &[u8]) -> Result<u64, String> {
    match cell {
        b"" => Ok(0),
        digits => str::from_utf8(digits)
            .ok()
            .and_then(|digits| digits.parse().ok())
            .ok_or_else(|| format!("{column} '{}' is not a whole number", path::shown(cell))),
    }
}

fn decode(cell: &[u8], path: &mut Vec<u8>) -> Result<(), String> {
    if cell.contains(&b'%') {
        *path = decode_path(cell).ok_or("a % in a path must be followed by two hex digits")?;
    } else {
        cell.clone_into(path);
    }
    if path.is_empty() {
        Ok(())
    } else {
        path::check(path).map_err(|fault| format!("the path '{}' {fault}", path::shown(path)))
    }
}
