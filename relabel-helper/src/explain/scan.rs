//! Finds denial records in a stream of any size and layout.
//!
//! Tickets and terminals wrap a record anywhere, at a space or inside a word, and mail quotes each
//! piece. So line ends mean nothing here: lines are stripped of their quoting and joined without a
//! separator, and a record runs from one `denied {` to the next.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memmem;

/// The kernel's own limit for an audit record is just under this.
const LONGEST_RECORD: usize = 9 << 10;
/// How much of the text before a record tells what wrote it.
const LEAD: usize = 96;
const WINDOW: usize = 256 << 10;
/// Records that repeat what a process chose, such as its arguments, which may imitate a denial.
const ECHOES: [&[u8]; 4] = [b"type=PROCTITLE", b"type=EXECVE", b"type=PATH", b"type=CWD"];
const COMPRESSED: [&[u8]; 4] = [b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"LPKSHHRH"];

pub struct Record<'a> {
    /// The text up to `denied`.
    pub lead: &'a [u8],
    /// From after the `{`, and on into whatever follows the record.
    pub body: &'a [u8],
}

/// Calls `found` for each record. Returns the number of `SELINUX_ERR` lines, which are not denials.
pub fn scan(input: impl Read, mut found: impl FnMut(Record<'_>)) -> io::Result<u64> {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut input = BufReader::with_capacity(WINDOW, decoded);
    if COMPRESSED.iter().any(|magic| input.fill_buf().is_ok_and(|start| start.starts_with(magic))) {
        return Err(io::Error::other("it is not text; pipe it through zcat, xzcat or journalctl"));
    }
    let (mut line, mut text, mut done, mut errors) = (Vec::new(), Vec::new(), 0, 0);
    let (error_finder, avc_finder) =
        (memmem::Finder::new("SELINUX_ERR"), memmem::Finder::new("type=AVC"));
    loop {
        line.clear();
        let has_ended = input.by_ref().take(WINDOW as u64).read_until(b'\n', &mut line)? == 0;
        for piece in line.split(|&byte| byte == b'\r').map(unquote) {
            errors += u64::from(error_finder.find(piece).is_some());
            if !ECHOES.iter().any(|echo| piece.starts_with(echo))
                || avc_finder.find(piece).is_some()
            {
                text.extend_from_slice(piece);
            }
        }
        if has_ended {
            records(&text, done, text.len(), &mut found);
            return Ok(errors);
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

/// A space that ends a line is kept: it may be part of a name.
fn unquote(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let start = line.iter().position(|byte| !b">|# \t".contains(byte)).unwrap_or(line.len());
    &line[start..]
}

/// The records whose `denied` starts between `from` and `until`.
fn records(text: &[u8], from: usize, until: usize, found: &mut impl FnMut(Record<'_>)) {
    let mut starts = memmem::find_iter(&text[from..], "denied")
        .map(|offset| from + offset)
        .filter_map(|start| Some((start, opening_brace(text, start + "denied".len())?)))
        .peekable();
    while let Some((start, brace)) = starts.next_if(|&(start, _)| start < until) {
        let next = starts.peek().map_or(text.len(), |&(next, _)| next);
        let end = next.min(start + LONGEST_RECORD);
        found(Record {
            lead: &text[start.saturating_sub(LEAD)..start],
            body: &text[brace + 1..end],
        });
    }
}

/// Only white space, which may be the no-break kind, stands between `denied` and its brace.
fn opening_brace(text: &[u8], from: usize) -> Option<usize> {
    let gap = text[from..].iter().take(16).position(|byte| !b" \t\xc2\xa0".contains(byte))?;
    (text[from + gap] == b'{').then_some(from + gap)
}
