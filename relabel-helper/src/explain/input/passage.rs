//! Joins the lines of one log entry or event, which a terminal or a ticket may have wrapped.

use memchr::memmem::Finder;

use super::message::WORDS;
use super::scan::unquote;
use super::time;

/// Nothing marks the end of an entry in prose, so a passage is cut once it exceeds this many bytes.
const LONGEST: usize = 16 << 10;
/// A log entry has its time, and an event its type, within this many bytes of the line's start.
const HEAD: usize = 48;
const OPENINGS: [&[u8]; 5] = [b"type=", b"node=", b"time=", b"{", b"["];
const EVENT_TYPES: [&[u8]; 2] = [b"Warning", b"Normal"];

/// An entry that may hold a message, on one line and with single spaces.
pub struct Passage {
    pub text: String,
    /// The `NAMESPACE/NAME` at the head of `kubectl describe`, if this is its output.
    pub described: Option<String>,
}

pub struct Passages {
    current: Vec<u8>,
    words: [Finder<'static>; WORDS.len()],
    name: Option<String>,
    described: Option<String>,
}

impl Passages {
    pub fn new() -> Self {
        Self { current: Vec::new(), words: WORDS.map(Finder::new), name: None, described: None }
    }

    /// Returns the passage that this line ends, if any.
    pub fn add(&mut self, line: &[u8]) -> Option<Passage> {
        let bare = unquote(line);
        if is_an_audit_record(bare) {
            return self.finish();
        }
        let field = |key: &str| {
            Some(String::from_utf8_lossy(line.strip_prefix(key.as_bytes())?.trim_ascii()))
        };
        let name = field("Name:");
        let is_over = name.is_some() || self.current.len() > LONGEST || begins_an_entry(bare);
        let ended = is_over.then(|| self.finish()).flatten();
        if let Some(name) = name {
            (self.name, self.described) = (Some(name.into()), None);
        } else if let Some(namespace) = field("Namespace:") {
            self.described = self.name.take().map(|name| format!("{namespace}/{name}"));
        }
        self.current.extend_from_slice(bare.trim_ascii_end());
        self.current.push(b' ');
        ended
    }

    pub fn finish(&mut self) -> Option<Passage> {
        let matters = !self.current.is_empty()
            && self.words.iter().any(|word| word.find(&self.current).is_some());
        let passage = matters.then(|| {
            // Each log that passes a message on escapes its quotes once more.
            let text = String::from_utf8_lossy(&self.current).replace(['“', '”'], "\"");
            let text = text.replace("\\\\", "").replace("\\\"", "\"");
            let words: Vec<_> = text.split_whitespace().collect();
            Passage { text: words.join(" "), described: self.described.clone() }
        });
        self.current.clear();
        passage
    }
}

fn begins_an_entry(line: &[u8]) -> bool {
    let head = &line[..line.len().min(HEAD)];
    head.is_empty()
        || OPENINGS.iter().any(|opening| head.starts_with(opening))
        || time::clocks(head).next().is_some()
        || head.split(|byte| !byte.is_ascii_graphic()).any(|word| EVENT_TYPES.contains(&word))
}

/// Whether this is a line of the audit log that can hold no message. There may be millions, so they
/// are skipped early. An AVC record without braces is kept, since AppArmor's denials have none.
fn is_an_audit_record(line: &[u8]) -> bool {
    let head = &line[..line.len().min(HEAD)];
    line.starts_with(b"type=")
        && head.split(|&byte| byte == b' ').any(|word| word.starts_with(b"msg=audit("))
        && (!line.starts_with(b"type=AVC") || line.contains(&b'{'))
}
