//! Questions to the loaded policy. The only user of the `selinux` crate.

use std::ffi::CString;
use std::io;
use std::path::PathBuf;

use selinux::{SELinuxMode, SecurityClass, SecurityContext};

use super::{Access, Label, Mode};

/// Labels as the kernel has them, not as mcstrans translates them.
const RAW: bool = true;

pub fn mode() -> Option<Mode> {
    match selinux::current_mode() {
        SELinuxMode::Enforcing => Some(Mode::Enforcing),
        SELinuxMode::Permissive => Some(Mode::Permissive),
        _ => None,
    }
}

/// Tells libselinux where selinuxfs is mounted.
#[expect(unsafe_code, reason = "the `selinux` crate has no such call")]
pub fn find_selinuxfs() {
    // SAFETY: the string ends in NUL. libselinux copies it, and does not free the old one.
    unsafe { selinux_sys::set_selinuxmnt(c"/sys/fs/selinux".as_ptr()) }
}

pub fn lxc_contexts() -> Option<PathBuf> {
    selinux::path::lxc_contexts().ok().map(PathBuf::from)
}

pub fn canonicalize(label: &Label) -> io::Result<Label> {
    let text = CString::new(label.to_string())?;
    match SecurityContext::from_c_str(&text, RAW).canonicalize() {
        Ok(canonical) => Label::from_bytes(canonical.as_bytes()).map_err(io::Error::other),
        Err(selinux::errors::Error::IO { source, .. }) => Err(source),
        Err(other) => Err(io::Error::other(other)),
    }
}

pub fn new_file(creator: &Label, directory: &Label) -> Option<Label> {
    let creator = CString::new(creator.to_string()).ok()?;
    let directory = CString::new(directory.to_string()).ok()?;
    let directory = SecurityContext::from_c_str(&directory, RAW);
    let created = SecurityContext::from_c_str(&creator, RAW)
        .of_labeling_decision(&directory, SecurityClass::from_name("file").ok()?, "token")
        .ok()?;
    Label::from_bytes(created.as_bytes()).ok()
}

/// Asks about a plain file. The answer takes in the booleans and the MCS constraints.
pub fn access(process: &Label, file: &Label) -> Option<Access> {
    let class = SecurityClass::from_name("file").ok()?;
    let bit = |permission| class.access_vector_bit(permission).ok();
    let (read, write) = (bit("open")? | bit("read")?, bit("write")?);
    let process = CString::new(process.to_string()).ok()?;
    let file = CString::new(file.to_string()).ok()?;
    let decision = SecurityContext::from_c_str(&process, RAW)
        .query_access_decision(&SecurityContext::from_c_str(&file, RAW), class, read | write)
        .ok()?;
    Some(match (decision.allowed & read == read, decision.allowed & write == write) {
        (false, _) => Access::None,
        (true, false) => Access::Read,
        (true, true) => Access::Write,
    })
}
