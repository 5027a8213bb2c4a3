//! Names that a pod chose, made safe for a terminal, a log, a shell and JSON.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

/// One printable line: control and invisible characters, backslashes and stray bytes are escaped.
pub fn text(value: impl AsRef<OsStr>) -> String {
    convert(value.as_ref(), |out, c| match c {
        '"' | '\'' => out.push(c),
        _ => out.extend(c.escape_debug()),
    })
}

/// The name itself, which JSON escapes in its own way. Bytes that are not UTF-8 become `\xNN`.
pub fn json(value: impl AsRef<OsStr>) -> String {
    convert(value.as_ref(), String::push)
}

/// One word of a command that an operator will paste.
pub fn shell(value: impl AsRef<OsStr>) -> String {
    let value = value.as_ref();
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-:,=@+".contains(byte);
    let bytes = value.as_bytes();
    // A tilde is special only at the start of a word.
    if bytes.first().is_some_and(is_plain) && bytes.iter().all(|b| is_plain(b) || *b == b'~') {
        return text(value);
    }
    if bytes.iter().all(|byte| matches!(byte, b' '..=b'~')) {
        return format!("'{}'", json(value).replace('\'', r"'\''"));
    }
    let spell =
        |byte| if is_plain(byte) { char::from(*byte).into() } else { format!("\\{byte:03o}") };
    format!("$'{}'", bytes.iter().map(spell).collect::<String>())
}

pub fn list(values: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    values.into_iter().map(text).collect::<Vec<_>>().join(", ")
}

/// A command line, as it would be typed.
pub fn words(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    arguments.into_iter().map(shell).collect::<Vec<_>>().join(" ")
}

/// Text that a run escaped before it stored it. The file may have been edited since.
pub fn stored(text: &str) -> String {
    text.replace(char::is_control, "?")
}

fn convert(value: &OsStr, push: impl Fn(&mut String, char)) -> String {
    let mut out = String::new();
    for chunk in value.as_bytes().utf8_chunks() {
        chunk.valid().chars().for_each(|c| push(&mut out, c));
        chunk.invalid().iter().for_each(|byte| _ = write!(out, "\\x{byte:02x}"));
    }
    out
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn nothing_reaches_the_terminal_raw() {
        let name = OsStr::from_bytes(b"a\n\x1b[2J\xff\\\xe2\x80\xae \xc3\xa9");
        assert_eq!(text(name), r"a\n\u{1b}[2J\xff\\\u{202e} é");
    }

    #[test]
    fn a_shell_reads_back_the_same_bytes() {
        let names: [&[u8]; 7] =
            [b"/a/kubernetes.io~csi", b"~root", b"", b"a b", b"it's $(x)", b"\n1\xff'", b"*"];
        for name in names {
            let script = format!("printf %s {}", shell(OsStr::from_bytes(name)));
            assert!(script.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{script}");
            assert_eq!(Command::new("bash").args(["-c", &script]).output().unwrap().stdout, name);
        }
    }
}
