//! The fields of one denial.
//!
//! Wrapping may have swallowed the space between two fields, and `ausearch -i` leaves spaces inside
//! a name. So a value runs to the next known key, not to the next space.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use selinux_relabel::{Access, Label};

use super::scan::RawDenial;

const FILE_CLASSES: [&str; 7] =
    ["file", "dir", "lnk_file", "sock_file", "fifo_file", "chr_file", "blk_file"];
/// The permissions that change a file or a directory.
#[rustfmt::skip]
const WRITES: [&str; 11] = [
    "add_name", "append", "create", "link", "remove_name", "rename", "reparent", "rmdir", "setattr",
    "unlink", "write",
];

/// The keys of the fields that come before the contexts, in the order in which the kernel writes
/// them.
const KEYS: [&str; 8] =
    ["pid=", "comm=", "capability=", "path=", "name=", "dev=", "ino=", "ioctlcmd="];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Denial {
    pub source: Label,
    pub target: Label,
    /// Empty if the record has lost it.
    pub class: String,
    /// Whether the access was only logged, and not blocked. False on old kernels, which do not say.
    pub is_permissive: bool,
    pub permissions: String,
    pub program: Option<OsString>,
    /// The entry's name, without its directory.
    pub name: Option<OsString>,
    /// The path as the process saw it, so usually a path inside its container.
    pub path: Option<OsString>,
    pub device: Option<OsString>,
    pub inode: Option<u64>,
    pub lacks: Lacks,
}

/// What somebody has cut out of a record. An ordinary container's label stands in for the source,
/// `unlabeled_t` for the target, and `s0` for a level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lacks {
    pub source: bool,
    pub target: bool,
    pub level: bool,
}

/// The route by which a record reached the log. The journal can show one denial twice, once from
/// audit and once from the kernel's log, so the two routes are counted apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Journal,
    KernelLog,
    Other,
}

impl Origin {
    pub fn of(record: &RawDenial<'_>) -> Self {
        let lead = String::from_utf8_lossy(record.lead);
        let last = |needle| lead.rfind(needle);
        match [
            last("type=1400"),
            last("audit["),
            last("audit:AVC").max(last("audit: AVC")),
            last("type=AVC"),
        ] {
            [kernel @ Some(_), a, b, c] if kernel > a.max(b).max(c) => Self::KernelLog,
            [_, a, b, raw] if a.max(b) > raw => Self::Journal,
            _ => Self::Other,
        }
    }
}

impl Denial {
    /// `None` if both contexts are missing.
    pub fn parse(record: &RawDenial<'_>) -> Option<Self> {
        let mut body = String::from_utf8_lossy(record.body);
        // Undo what a web page, a word processor or a JSON log does to spaces and quotes.
        if !body.is_ascii() || body.contains('\\') {
            body =
                body.replace('\u{a0}', " ").replace(['“', '”'], "\"").replace("\\\"", "\"").into();
        }
        let (permissions, rest) = body.split_once('}')?;
        let at_class = unquoted(rest, "tclass=").next();
        let (rest, tail) = cut(rest, "tclass=", at_class);
        let (rest, target) = cut(rest, "tcontext=", unquoted(rest, "tcontext=").last());
        let (subject, source) = cut(rest, "scontext=", unquoted(rest, "scontext=").last());
        let (class, after_class) = class(tail);
        let (source, target) = (context(source, "system_r"), context(target, "object_r"));
        source.as_ref().or(target.as_ref())?;
        let level = [&source, &target].iter().any(|it| !matches!(it, Some((_, true))));
        let lacks = Lacks { source: source.is_none(), target: target.is_none(), level };

        let [_pid, comm, _capability, path, name, device, inode, _ioctlcmd] = fields(subject);
        // `ausearch -i` has already decoded hex values and dropped the quotes, so in its output
        // `name=CAFE` is a literal name.
        let is_raw = comm.is_none_or(|comm| comm.starts_with('"') || from_hex(comm).is_some())
            && !record.lead.windows(3).rev().take(12).any(|three| three == b") :");
        let text = |field: Option<&str>| Some(decode(field.filter(|it| !is_elided(it))?, is_raw));
        Some(Self {
            source: source.or_else(|| context("container_t", "system_r"))?.0,
            target: target.or_else(|| context("unlabeled_t", "object_r"))?.0,
            class: class.into(),
            is_permissive: after_class.trim_start().starts_with("permissive=1"),
            permissions: permissions.split_whitespace().collect::<Vec<_>>().join(" "),
            program: text(comm),
            name: text(name),
            path: text(path),
            device: text(device),
            inode: inode.and_then(|inode| inode.parse().ok()),
            lacks,
        })
    }

    /// The class alone does not tell: a pipe or an entry in `/proc` has a file's class too, but a
    /// process's label.
    pub fn is_about_a_file(&self) -> bool {
        let is_for_files = || {
            self.asks_for(&WRITES)
                || self.asks_for(&["read", "open", "getattr", "search", "execute"])
        };
        (FILE_CLASSES.contains(&self.class.as_str()) || (self.class.is_empty() && is_for_files()))
            && self.target.role() == "object_r"
    }

    /// Connecting to a socket takes `write` on its file, and then `connectto` on its server.
    pub fn is_a_connection(&self) -> bool {
        self.class == "sock_file" && self.asks_for(&["write"])
    }

    pub fn is_trimmed(&self) -> bool {
        self.lacks != Lacks::default() || self.class.is_empty()
    }

    pub fn is_by(&self, program: &str) -> bool {
        self.program.as_deref().is_some_and(|own| own == program)
    }

    pub fn asks_for(&self, any_of: &[&str]) -> bool {
        self.permissions.split(' ').any(|permission| any_of.contains(&permission))
    }

    pub fn needs(&self) -> Access {
        if self.asks_for(&WRITES) { Access::Write } else { Access::Read }
    }

    /// Whether the denied label is not the named entry's own, but its directory's or the one that a
    /// new entry would inherit.
    pub fn is_about_its_directory(&self) -> bool {
        self.asks_for(&["add_name", "create", "remove_name"])
    }

    pub fn is_on(&self, device: &str) -> bool {
        self.device.as_deref().is_some_and(|own| own == device)
    }

    /// The `path=`, if it is a path in a filesystem and not something like `pipe:[7]`.
    pub fn absolute_path(&self) -> Option<&Path> {
        let path = self.path.as_deref()?.as_bytes();
        let path = Path::new(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)));
        path.is_absolute().then_some(path)
    }

    /// The entry's name, from `name=` or the end of `path=`. `None` for a name like `#123`, which
    /// is how the kernel shows an inode that has no name.
    pub fn entry_name(&self) -> Option<&OsStr> {
        let name = self.name.as_deref().or_else(|| self.absolute_path()?.file_name());
        name.filter(|name| {
            !name.as_bytes().strip_prefix(b"#").is_some_and(|n| n.iter().all(u8::is_ascii_digit))
        })
    }
}

/// Where `key` occurs outside quotes. A quoted name may hold anything but a space or a quote.
fn unquoted(text: &str, key: &str) -> impl Iterator<Item = usize> {
    let is_quoted =
        |at: usize| text[..at].matches('"').count() % 2 == 1 && !text[..at].ends_with(' ');
    text.match_indices(key).map(|(at, _)| at).filter(move |&at| !is_quoted(at))
}

/// The text before the `key` that is `at` there, and after it.
fn cut<'a>(text: &'a str, key: &str, at: Option<usize>) -> (&'a str, &'a str) {
    at.map_or((text, ""), |at| (&text[..at], &text[at + key.len()..]))
}

/// The label that `text` starts with, and whether the text gives its level. Of a shortened one,
/// such as `...:user_home_t`, the type is enough, and `role` is assumed.
fn context(text: &str, role: &str) -> Option<(Label, bool)> {
    let text: String = text.split_whitespace().filter(|word| !is_elided(word)).collect();
    if let Ok(label) = text.parse() {
        return Some((label, true));
    }
    let is_of_a_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let ends_a_word = |&end: &usize| !text[end..].starts_with(is_of_a_name);
    let end = text.match_indices("_t").map(|(at, _)| at + 2).find(ends_a_word)?;
    let mut names = text[..end].rsplit(|c| !is_of_a_name(c));
    let (type_name, role) =
        (names.next()?, names.next().filter(|it| it.ends_with("_r")).unwrap_or(role));
    let at = |level: &str| format!("system_u:{role}:{type_name}:{level}").parse().ok();
    // Prose may follow with no space, so the level is the longest run that can be one.
    let level = text[end..].strip_prefix(':').unwrap_or_default();
    let level = level.split(|c| !"0123456789sc:,.-".contains(c)).next().unwrap_or_default();
    let whole = at(level.trim_end_matches(|c: char| !c.is_ascii_digit()));
    let is_cut = level.starts_with("s0:")
        && whole.as_ref().is_some_and(|it: &Label| !it.level().has_categories());
    whole.map(|label| (label, !is_cut)).or_else(|| Some((at("s0")?, false)))
}

/// People put an ellipsis after a value, or in its place.
fn is_elided(text: &str) -> bool {
    matches!(text.trim_matches(['"', '[', ']']), "..." | "…")
}

/// The class, and what follows it. The next line's first word may have been joined to it.
fn class(tail: &str) -> (&str, &str) {
    let end = tail.find(|c: char| !matches!(c, 'a'..='z' | '0'..='9' | '_')).unwrap_or(tail.len());
    let word = &tail[..end];
    let known =
        ["filesystem"].iter().chain(&FILE_CLASSES).copied().find(|class| word.starts_with(class));
    let joined = ["permissive", "type", "node"].iter().find_map(|next| word.strip_suffix(next));
    tail.split_at(known.or(joined).unwrap_or(word).len())
}

/// The value of each of the [`KEYS`].
fn fields(mut text: &str) -> [Option<&str>; KEYS.len()] {
    let next_key = |text: &str, from: usize| {
        let found =
            KEYS.iter().enumerate().skip(from).filter_map(|(i, key)| Some((text.find(key)?, i)));
        found.min()
    };
    let mut fields = [None; KEYS.len()];
    let mut next = next_key(text, 0);
    while let Some((at, index)) = next {
        text = &text[at + KEYS[index].len()..];
        let quoted =
            text.strip_prefix('"').and_then(|inner| inner.find('"')).map_or(0, |end| end + 2);
        next = next_key(&text[quoted..], index + 1).map(|(at, index)| (quoted + at, index));
        let end = if quoted > 0 { quoted } else { next.map_or(text.len(), |(at, _)| at) };
        fields[index] = Some(text[..end].trim().trim_end_matches(" ...").trim_end_matches(" …"));
    }
    fields
}

fn decode(value: &str, is_raw: bool) -> OsString {
    let quoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let hex = || if is_raw { from_hex(value).map(OsString::from_vec) } else { None };
    quoted.map(OsString::from).or_else(hex).unwrap_or_else(|| value.into())
}

/// Decodes a hex value. The kernel uses hex only for a value that it could not have quoted, so this
/// returns `None` if the result would not have needed hex.
fn from_hex(value: &str) -> Option<Vec<u8>> {
    let digit =
        |byte: u8| b"0123456789ABCDEF".iter().zip(0..).find(|(d, _)| **d == byte).map(|(_, n)| n);
    let byte = |pair: &[u8]| Some(digit(pair[0])? << 4_u8 | digit(*pair.get(1)?)?);
    let bytes: Vec<u8> = value.as_bytes().chunks(2).map(byte).collect::<Option<_>>()?;
    bytes.iter().any(|&byte| byte == b'"' || !byte.is_ascii_graphic()).then_some(bytes)
}
