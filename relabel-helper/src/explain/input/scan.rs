//! Finds denial records in a stream of any size and layout.
//!
//! Tickets and terminals wrap a record anywhere, at a space or inside a word, and mail quotes each
//! piece. So line ends mean nothing here: lines are stripped of their quoting and joined without a
//! separator, and a record runs from one `denied {` to the next.

use std::io::{BufRead, BufReader, Read};
use std::mem;
use std::path::Path;

use anstream::adapter::strip_bytes;
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memmem;

use crate::format::{Fatal, escape};

/// The kernel's own limit for an audit record is just under this.
const LONGEST_RECORD: usize = 9 << 10;
/// How many bytes before a record are kept, to tell what logged it and when.
const LEAD: usize = 160;
const WINDOW: usize = 256 << 10;
const ESCAPE: u8 = 0x1b;
/// Records that repeat what a process chose, such as its arguments, which may imitate a denial.
const ECHOES: [&[u8]; 4] = [b"type=PROCTITLE", b"type=EXECVE", b"type=PATH", b"type=CWD"];
/// For each binary format: its magic bytes, its name, and the command that turns it into text.
const NOT_TEXT: [(&[u8], &str, &str); 7] = [
    (b"\x1f\x8b", "gzip", "zcat"),
    (b"\xfd7zXZ", "xz", "xzcat"),
    (b"\x28\xb5\x2f\xfd", "zstd", "zstdcat"),
    (b"BZh", "bzip2", "bzcat"),
    (b"\x04\x22\x4d\x18", "lz4", "lz4cat"),
    (b"PK\x03\x04", "zip", "unzip -p"),
    (b"LPKSHHRH", "journal", "journalctl --file"),
];

/// A log's name and text.
pub type Log<'a> = (&'a Path, Box<dyn Read>);

pub struct RawDenial<'a> {
    /// The text up to `denied`.
    pub lead: &'a [u8],
    /// The text after the `{`. It may run on past the end of the record.
    pub body: &'a [u8],
}

pub enum Scanned<'a> {
    RawDenial(RawDenial<'a>),
    /// A line as it was written, without its line ending.
    Line(&'a [u8]),
}

/// Calls `found` for each line, and some time later for each record in those lines.
pub fn scan((name, input): Log<'_>, mut found: impl FnMut(Scanned<'_>)) -> Result<(), Fatal> {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut input = BufReader::with_capacity(WINDOW, decoded);
    let (mut line, mut text, mut done) = (Vec::new(), Vec::new(), 0);
    let (mut is_first, avc_finder) = (true, memmem::Finder::new("type=AVC"));
    loop {
        line.clear();
        let read = input.by_ref().take(WINDOW as u64).read_until(b'\n', &mut line);
        let has_ended = read.map_err(|error| Fatal::input("read", name, error))? == 0;
        if mem::take(&mut is_first)
            && let Some((_, format, reader)) = NOT_TEXT.iter().find(|(m, ..)| line.starts_with(m))
        {
            return Err(Fatal::bad_input(format!(
                "{} is not text but a compressed {format} file; read it with `{reader} FILE | \
                 relabel-helper explain`",
                escape::text(name)
            )));
        }
        // Strip the colour codes that `grep --color` or a recorded terminal leaves.
        if line.contains(&ESCAPE) {
            line = strip_bytes(&line).into_vec();
        }
        let whole = line.strip_suffix(b"\n").unwrap_or(&line);
        for piece in whole.strip_suffix(b"\r").unwrap_or(whole).split(|&byte| byte == b'\r') {
            let bare = unquote(piece);
            if !ECHOES.iter().any(|echo| bare.starts_with(echo)) || avc_finder.find(bare).is_some()
            {
                text.extend_from_slice(bare);
                found(Scanned::Line(piece));
            }
        }
        if has_ended {
            records(&text, done, text.len(), &mut found);
            return Ok(());
        }
        if text.len() >= WINDOW {
            // A record that starts further on may not be whole yet.
            let until = text.len() - LONGEST_RECORD;
            records(&text, done, until, &mut found);
            text.drain(..until - LEAD);
            done = LEAD;
        }
    }
}

/// Strips a line of leading quotation marks such as `> `, and of a trailing backslash that says
/// that the line goes on.
///
/// A space that ends a line is kept: it may be part of a name.
pub fn unquote(line: &[u8]) -> &[u8] {
    let line = line.trim_ascii_end().strip_suffix(b"\\").unwrap_or(line);
    let start = line.iter().position(|byte| !b">|# \t".contains(byte)).unwrap_or(line.len());
    &line[start..]
}

/// The records whose `denied` starts between `from` and `until`.
fn records(text: &[u8], from: usize, until: usize, found: &mut impl FnMut(Scanned<'_>)) {
    let mut starts = memmem::find_iter(&text[from..], "denied")
        .map(|offset| from + offset)
        .filter_map(|start| Some((start, opening_brace(text, start + "denied".len())?)))
        .peekable();
    while let Some((start, brace)) = starts.next_if(|&(start, _)| start < until) {
        let next = starts.peek().map_or(text.len(), |&(next, _)| next);
        let end = next.min(start + LONGEST_RECORD);
        let (lead, body) = (&text[start.saturating_sub(LEAD)..start], &text[brace + 1..end]);
        found(Scanned::RawDenial(RawDenial { lead, body }));
    }
}

/// Only white space, which may be the no-break kind, stands between `denied` and its brace.
fn opening_brace(text: &[u8], from: usize) -> Option<usize> {
    let gap = text[from..].iter().take(16).position(|byte| !b" \t\xc2\xa0".contains(byte))?;
    (text[from + gap] == b'{').then_some(from + gap)
}
