//! What is left of the questions to the policy when the `selinux` feature is off.

use std::path::PathBuf;
use std::{fs, io};

use super::{Access, Label, Mode, last_value};

pub fn mode() -> Option<Mode> {
    None
}

pub fn find_selinuxfs() {}

pub fn lxc_contexts() -> Option<PathBuf> {
    let config = fs::read_to_string("/etc/selinux/config").ok()?;
    let policy = last_value(&config, "SELINUXTYPE")?;
    Some(format!("/etc/selinux/{policy}/contexts/lxc_contexts").into())
}

pub fn canonicalize(_: &Label) -> io::Result<Label> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn new_file(_: &Label, _: &Label) -> Option<Label> {
    None
}

pub fn access(_: &Label, _: &Label) -> Option<Access> {
    None
}
