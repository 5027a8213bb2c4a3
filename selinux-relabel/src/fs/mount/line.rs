//! One line of `mountinfo`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::location::beneath;
use super::{Location, join};
use crate::Label;
use crate::fs::sealed::stable_hash;

/// The type that the policies give every file of a filesystem that holds no labels.
const FILESYSTEM_TYPES: [(&[&str], &str); 6] = [
    (&["nfs", "nfs4"], "nfs_t"),
    (&["cifs", "smb3"], "cifs_t"),
    (&["fuse", "fuseblk"], "fusefs_t"),
    (&["ceph"], "cephfs_t"),
    (&["virtiofs"], "virtiofs_t"),
    (&["vfat", "exfat"], "dosfs_t"),
];
/// The major number for the device numbers that are made up for CephFS. No real device has it.
const MADE_UP: u32 = u32::MAX;

#[derive(Debug)]
pub(crate) struct Mount {
    pub id: u64,
    pub(super) parent: u64,
    pub(super) device: (u32, u32),
    /// The directory of the filesystem that appears at `point`.
    pub root: Box<Path>,
    pub point: Box<Path>,
    pub read_only: bool,
    /// Without a subtype, so `fuse` for `fuse.s3fs`.
    pub(super) filesystem: Box<str>,
    pub(super) seclabel: bool,
    /// The value of `context=`.
    pub context: Option<Box<Label>>,
}

impl Mount {
    pub(super) fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ');
        let (id, parent) = (number(fields.next()?)?, number(fields.next()?)?);
        let (major, minor) = str::from_utf8(fields.next()?).ok()?.split_once(':')?;
        let mut device = (major.parse().ok()?, minor.parse().ok()?);
        let root = fields.next()?;
        let mut root = unescape(root.strip_suffix(b"//deleted").unwrap_or(root));
        let point = unescape(fields.next()?);
        let own_options = fields.next()?;
        let mut fields = fields.skip_while(|&field| field != b"-").skip(1);
        let filesystem = fields.next()?.split(|&byte| byte == b'.').next()?;
        let (source, shared_options) = (fields.next()?, fields.next()?);

        // These filesystems show `/` as the root of every mount, and have the path on the server in
        // the source field.
        let is_remote = matches!(filesystem, b"nfs" | b"nfs4" | b"ceph");
        match is_remote.then(|| split_source(source)).flatten() {
            Some((server, path)) if filesystem == b"ceph" => {
                root = join(&path, beneath(&root, Path::new("/"))?);
                device = ceph_filesystem(server, shared_options);
            }
            Some((_, path)) => root = path,
            None => {}
        }
        // The kernel puts `ro` or `rw` first in both lists.
        let read_only =
            [own_options, shared_options].iter().any(|list| options(list).next() == Some(b"ro"));
        let (mut seclabel, mut context) = (false, None);
        for option in options(shared_options) {
            seclabel |= option == b"seclabel";
            if let Some(value) = option.strip_prefix(b"context=") {
                context = str::from_utf8(value).ok().and_then(|v| v.trim_matches('"').parse().ok());
            }
        }
        Some(Self {
            id,
            parent,
            device,
            root: root.into(),
            point: point.into(),
            read_only,
            filesystem: String::from_utf8_lossy(filesystem).into(),
            seclabel,
            context: context.map(Box::new),
        })
    }

    pub fn locate(&self, path: &Path) -> Option<Location> {
        let path = join(&self.root, beneath(path, &self.point)?);
        Some(Location { device: self.device, path, tmpfs: &*self.filesystem == "tmpfs" })
    }

    pub(super) fn fixed_label(&self) -> Option<Label> {
        self.context.as_deref().cloned().or_else(|| {
            let (_, type_name) =
                FILESYSTEM_TYPES.iter().find(|(names, _)| names.contains(&&*self.filesystem))?;
            format!("system_u:object_r:{type_name}:s0").parse().ok()
        })
    }
}

/// Splits a source into server and path. It is `server:/path`, or in Ceph's newer syntax
/// `user@cluster.filesystem=/path`.
fn split_source(source: &[u8]) -> Option<(&[u8], PathBuf)> {
    let end = source.windows(2).position(|pair| pair == b":/" || pair == b"=/")?;
    Some((&source[..end], unescape(&source[end + 1..]).components().collect()))
}

/// A made-up device number that is the same for all mounts of one CephFS. The real numbers differ
/// for each mounted path, and so would hide that two mounts share files.
fn ceph_filesystem(server: &[u8], shared_options: &[u8]) -> (u32, u32) {
    let (monitors, name) = match option(shared_options, b"mon_addr=") {
        Some(monitors) => (monitors, server.splitn(2, |&byte| byte == b'.').nth(1)),
        None => (server, option(shared_options, b"mds_namespace=")),
    };
    let mut monitors: Vec<_> = monitors.split(|byte| b",/".contains(byte)).collect();
    monitors.sort_unstable();
    monitors.extend(name);
    let [a, b, c, d, ..] = stable_hash(&monitors.join(&b' ')).to_le_bytes();
    (MADE_UP, u32::from_le_bytes([a, b, c, d]))
}

fn option<'a>(list: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    options(list).find_map(|option| option.strip_prefix(key))
}

fn number(field: &[u8]) -> Option<u64> {
    str::from_utf8(field).ok()?.parse().ok()
}

/// Splits at commas, but not at those of a quoted context.
fn options(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut quoted = false;
    list.split(move |&byte| {
        quoted ^= byte == b'"';
        byte == b',' && !quoted
    })
}

/// The kernel writes white space and backslashes in paths as `\ooo`.
fn unescape(mut field: &[u8]) -> PathBuf {
    if !field.contains(&b'\\') {
        return OsStr::from_bytes(field).into();
    }
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        field = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                bytes.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return OsString::from_vec(bytes).into(),
        };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_mount_point_survives_escaping(
            name in prop::collection::vec(prop_oneof![1..=255_u8, Just(b'\\'), b'0'..b'8'], 1..30),
        ) {
            let mut line = b"5 1 0:1 / /".to_vec();
            for &byte in &name {
                match byte {
                    b' ' | b'\t' | b'\n' | b'\\' => line.extend(format!("\\{byte:03o}").bytes()),
                    _ => line.push(byte),
                }
            }
            line.extend(b" rw - tmpfs tmpfs rw");
            let mount = Mount::parse(&line).unwrap();
            prop_assert_eq!(&mount.point.as_os_str().as_bytes()[1..], name);
        }
    }
}
