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
const WRITES: [&str; 11] = [
    "add_name",
    "append",
    "create",
    "link",
    "remove_name",
    "rename",
    "reparent",
    "rmdir",
    "setattr",
    "unlink",
    "write",
];

/// The keys of the fields that come before the contexts, in the order in which the kernel writes
/// them.
const KEYS: [&str; 8] =
    ["pid=", "comm=", "capability=", "path=", "name=", "dev=", "ino=", "ioctlcmd="];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Denial {
    pub source: Label,
    pub target: Label,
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
    /// `None` if the contexts or the class are missing or cut short.
    pub fn parse(record: &RawDenial<'_>) -> Option<Self> {
        let mut body = String::from_utf8_lossy(record.body);
        // Undo what a web page, a word processor or a JSON log does to spaces and quotes.
        if !body.is_ascii() || body.contains('\\') {
            body =
                body.replace('\u{a0}', " ").replace(['“', '”'], "\"").replace("\\\"", "\"").into();
        }
        let (permissions, rest) = body.split_once('}')?;
        let (subject, contexts, tail) = split(rest)?;
        let (source, target) = contexts.split_once("tcontext=")?;
        let (class, after_class) = class(tail)?;

        let fields = fields(subject);
        let field = |key| fields.iter().find(|(name, _)| *name == key).map(|(_, value)| *value);
        // `ausearch -i` has already decoded hex values and dropped the quotes, so in its output
        // `name=CAFE` is a literal name.
        let is_raw = field("comm=")
            .is_none_or(|comm| comm.starts_with('"') || from_hex(comm).is_some())
            && !record.lead.windows(3).rev().take(12).any(|three| three == b") :");
        let text =
            |key| field(key).filter(|value| !is_elided(value)).map(|value| decode(value, is_raw));
        Some(Self {
            source: context(source)?,
            target: context(target)?,
            class: class.into(),
            is_permissive: after_class.trim_start().starts_with("permissive=1"),
            permissions: permissions.split_whitespace().collect::<Vec<_>>().join(" "),
            program: text("comm="),
            name: text("name="),
            path: text("path="),
            device: text("dev="),
            inode: field("ino=").and_then(|inode| inode.parse().ok()),
        })
    }

    /// The class alone does not tell: a pipe or an entry in `/proc` has a file's class too, but a
    /// process's label.
    pub fn is_about_a_file(&self) -> bool {
        FILE_CLASSES.contains(&self.class.as_str()) && self.target.role() == "object_r"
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

/// Splits a record into the text before `scontext=`, from there to `tclass=`, and after that.
fn split(text: &str) -> Option<(&str, &str, &str)> {
    // A quoted name may hold anything but a space or a quote, so it may even hold `tclass=`.
    let is_quoted =
        |at: usize| text[..at].matches('"').count() % 2 == 1 && !text[..at].ends_with(' ');
    let (class_at, _) = text.match_indices("tclass=").find(|&(at, _)| !is_quoted(at))?;
    let (subject, contexts) = text[..class_at].rsplit_once("scontext=")?;
    Some((subject, contexts, &text[class_at + "tclass=".len()..]))
}

/// The class, and what follows it. The next line's first word may have been joined to it.
fn class(tail: &str) -> Option<(&str, &str)> {
    let end = tail.find(|c: char| !matches!(c, 'a'..='z' | '0'..='9' | '_')).unwrap_or(tail.len());
    let word = &tail[..end];
    let known =
        ["filesystem"].iter().chain(&FILE_CLASSES).copied().find(|class| word.starts_with(class));
    let joined = ["permissive", "type", "node"].iter().find_map(|next| word.strip_suffix(next));
    let class = known.or(joined).unwrap_or(word);
    (!class.is_empty()).then(|| tail.split_at(class.len()))
}

fn fields(mut text: &str) -> Vec<(&'static str, &str)> {
    let next_key = |text: &str, from: usize| {
        let found =
            KEYS.iter().enumerate().skip(from).filter_map(|(i, key)| Some((text.find(key)?, i)));
        found.min()
    };
    let mut fields = Vec::new();
    let mut next = next_key(text, 0);
    while let Some((at, index)) = next {
        text = &text[at + KEYS[index].len()..];
        let quoted =
            text.strip_prefix('"').and_then(|inner| inner.find('"')).map_or(0, |end| end + 2);
        next = next_key(&text[quoted..], index + 1).map(|(at, index)| (quoted + at, index));
        let end = if quoted > 0 { quoted } else { next.map_or(text.len(), |(at, _)| at) };
        fields.push((KEYS[index], text[..end].trim()));
    }
    fields
}

/// People shorten a record with an ellipsis, after a context or in place of a value.
fn context(text: &str) -> Option<Label> {
    let words = text.split_whitespace().filter(|word| !is_elided(word));
    words.collect::<String>().parse().ok()
}

fn is_elided(text: &str) -> bool {
    matches!(text.trim_matches(['"', '[', ']']), "..." | "…")
}

fn decode(value: &str, is_raw: bool) -> OsString {
    let quoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let hex = || from_hex(value).filter(|_| is_raw).map(OsString::from_vec);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explain::input::scan::{Scanned, scan};

    const RAW: &str = "type=AVC msg=audit(1700000000.123:456): avc:  denied  { read } for  pid=42 \
        comm=\"app\" name=\"..data\" dev=\"tmpfs\" ino=7 scontext=system_u:system_r:container_t:s0:c10,c20 \
        tcontext=system_u:object_r:tmpfs_t:s0 tclass=lnk_file permissive=1";

    fn parse(text: impl AsRef<[u8]>) -> Vec<Option<Denial>> {
        let mut denials = Vec::new();
        let keep = |found: Scanned<'_>| {
            if let Scanned::RawDenial(record) = found {
                denials.push(Denial::parse(&record));
            }
        };
        scan(text.as_ref(), keep).unwrap();
        denials
    }

    fn name_in(text: &str) -> OsString {
        parse(text).remove(0).unwrap().name.unwrap()
    }

    #[test]
    fn reads_every_field() {
        let denial = parse(RAW).remove(0).unwrap();
        assert_eq!(denial.source.level().to_string(), "s0:c10,c20");
        assert_eq!((denial.target.type_name(), &*denial.class), ("tmpfs_t", "lnk_file"));
        assert_eq!((denial.name, denial.inode), (Some("..data".into()), Some(7)));
        assert_eq!((&*denial.permissions, denial.is_permissive), ("read", true));
    }

    #[test]
    fn every_form_gives_the_same_denial() {
        let avc = &RAW[RAW.find("avc:").unwrap()..];
        let forms = [
            format!("node=n1 {RAW}\x1dAUID=\"unset\"\n"),
            format!(
                "type=AVC msg=audit(11/14/2023 22:13:20.123:456) : {} \n",
                avc.replace('"', "")
            ),
            format!("[  12.5] audit: type=1400 audit(1700000000.123:456): {avc}\r\n"),
            format!("\u{feff}Nov 14 22:13:20 n1 audit[42]: AVC {avc}"),
            format!("Access is denied, see:\n\n> > {}\nthanks", RAW.replace(' ', "\r\n> > ")),
            format!("{{\"MESSAGE\":\"AVC {}\"}}", avc.replace('"', "\\\"")),
            RAW.replace(" scontext", " \\\n  scontext").replace(" tclass", " \\ \r\n  tclass"),
            RAW.replace("denied", "\x1b[01;31mdenied\x1b[m"),
            RAW.replace("  ", " \u{a0}").replace("=\"", "=“").replace('"', "”"),
        ];
        for form in forms {
            assert_eq!(parse(&form), parse(RAW), "{form}");
        }
        let utf16: Vec<_> =
            format!("\u{feff}{RAW}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(parse(utf16), parse(RAW));
    }

    #[test]
    fn a_record_may_be_wrapped_at_any_column() {
        for width in 1..RAW.len() {
            let lines: Vec<_> = RAW.as_bytes().chunks(width).collect();
            assert_eq!(parse(lines.join(&b"\n> "[..])), parse(RAW), "at column {width}");
        }
    }

    #[test]
    fn no_record_is_lost_or_doubled_between_windows() {
        assert_eq!(parse(format!("{RAW}\n").repeat(5000)), vec![parse(RAW).remove(0); 5000]);
        assert_eq!(parse(format!("{RAW} ").repeat(5000)).into_iter().flatten().count(), 5000);
    }

    #[test]
    fn hex_is_decoded_only_where_the_kernel_wrote_it() {
        assert_eq!(name_in(&RAW.replace("\"..data\"", "6120620A")), "a b\n");
        assert_eq!(name_in(&RAW.replace("..data", "6120620A")), "6120620A");
        let interpreted = RAW.replace('"', "");
        assert_eq!(name_in(&interpreted.replace("..data", "CAFE")), "CAFE");
        assert_eq!(name_in(&interpreted.replace("..data", "my file")), "my file");
    }

    #[test]
    fn a_name_cannot_stand_in_for_the_contexts() {
        let forged = "scontext=u:r:t:s0tcontext=u:r:t:s0tclass=dir";
        let denial = parse(RAW.replace("..data", forged)).remove(0).unwrap();
        assert_eq!((denial.name, denial.target.type_name()), (Some(forged.into()), "tmpfs_t"));
    }

    #[test]
    fn a_grant_is_no_denial_and_half_a_record_is_unreadable() {
        assert_eq!(parse(RAW.replace("denied", "granted")), []);
        assert_eq!(parse(&RAW[..RAW.find("tcontext").unwrap()]), [None]);
    }
}
