//! Checks the binary that the hook's entry names, and installs a copy of the running binary.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use nix::sys::statfs::{FsType, TMPFS_MAGIC, statfs};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use selinux_relabel::Mode;
use xattr::FileExt;

use super::hooks_dir;
use crate::format::{Fatal, escape};
use crate::state::whole_file;

/// When an engine runs a file of this type, the process enters our policy module's domain.
pub const EXECUTABLE_TYPE: &str = "relabel_helper_exec_t";
/// The type to use without our module. Every policy has it, and lets the engines run such files.
const ORDINARY_TYPE: &str = "bin_t";
/// This path leads to the running binary from any mount namespace.
const RUNNING: &str = "/proc/self/exe";
const ATTRIBUTE: &str = "security.selinux";
const MODE: u32 = 0o755;
const RAMFS_MAGIC: FsType = FsType(0x8584_58f6);
/// A node that keeps these in memory, as a diskless one does, fills them again as it boots.
const SYSTEM_DIRECTORIES: [&str; 5] = ["/etc", "/opt", "/srv", "/usr", "/var"];
/// Debian may let this group write in `/usr/local`, and trusts its members as it does root.
const STAFF: u32 = 50;

const COPY_IT: &str = "give --copy-to a lasting place that only root can change, such as \
                       /usr/local/bin/relabel-helper, along with any flags that the hook is to have";

/// A copy of the running binary that is yet to be made.
pub struct BinaryCopy {
    pub path: PathBuf,
    contents: Vec<u8>,
    is_there: bool,
}

impl BinaryCopy {
    /// Plans a copy at the absolute `path`. Refuses a place from which no engine could run the
    /// copy.
    pub fn plan(path: &Path) -> Result<Self, Fatal> {
        let found = path.symlink_metadata().ok();
        let is_named = !path.as_os_str().as_encoded_bytes().ends_with(b"/")
            && path.file_name().is_some()
            && found.as_ref().is_none_or(|found| found.is_file() || found.is_symlink());
        let (Some(directory), true) = (path.parent(), is_named) else {
            return Err(not_a_file(path));
        };
        if is_noexec(whole_file::existing_part(directory)) {
            return Err(on_noexec(path));
        }
        let contents = fs::read(RUNNING).map_err(|e| Fatal::io("read", RUNNING.as_ref(), e))?;
        // Root will run this file, so an identical one is reused only if we own it.
        let is_there = found.is_some_and(|f| f.is_file() && f.uid() == geteuid().as_raw())
            && fs::read(path).is_ok_and(|old| old == contents);
        if !is_there {
            let remedy = "give --copy-to a writable place that survives a reboot, as under /usr/local or /opt";
            hooks_dir::require_writable(directory, remedy)?;
        }
        Ok(Self { path: path.into(), contents, is_there })
    }

    /// Returns false if the content was there already. Its mode and label are mended even so.
    pub fn write(&self) -> Result<bool, Fatal> {
        let result = if self.is_there {
            File::open(&self.path).and_then(|file| make_runnable(&file))
        } else {
            whole_file::replace(&self.path, |mut draft| {
                draft.write_all(&self.contents)?;
                make_runnable(draft)
            })
        };
        result.map_err(|error| Fatal::io("copy this binary to", &self.path, error))?;
        // In a sticky directory, another user may have made a missing directory before we did.
        check_place(&self.path)?;
        Ok(!self.is_there)
    }
}

pub fn own_path() -> Result<PathBuf, Fatal> {
    (std::env::current_exe().and_then(fs::canonicalize))
        .map_err(|error| Fatal::io("find this binary through", RUNNING.as_ref(), error))
}

pub fn check_runnable(path: &Path) -> Result<(), Fatal> {
    match fs::metadata(path) {
        Err(_) => Err(refusal(
            path,
            "does not exist, so nothing would be labelled; put the binary there first, as \
             --copy-to does, or use --print for another machine",
        )),
        Ok(found) if !found.is_file() || found.mode() & 0o111 == 0 => Err(refusal(
            path,
            "is not an executable file, so nothing would be labelled; name the binary, with mode 755",
        )),
        Ok(_) if is_noexec(path) => Err(on_noexec(path)),
        Ok(_) => Ok(()),
    }
}

/// Checks that what is at the absolute `path` survives a reboot, and that no other user can replace
/// it. The path need not exist yet.
pub fn check_place(path: &Path) -> Result<(), Fatal> {
    let mut real = PathBuf::new();
    check_each_step(path, &mut real)?;
    let existing = whole_file::existing_part(&real);
    let device = |path: &Path| path.metadata().ok().map(|found| found.dev());
    let is_ram_disk = statfs(existing)
        .is_ok_and(|found| [TMPFS_MAGIC, RAMFS_MAGIC].contains(&found.filesystem_type()))
        && device(existing) != device("/".as_ref())
        && !SYSTEM_DIRECTORIES.iter().any(|top| real.starts_with(top));
    if is_ram_disk { Err(fleeting(&real)) } else { Ok(()) }
}

/// Follows `path` from the directory `real`, and leaves `real` where it leads. Resolving the path
/// first would miss a symlink on the way that is itself fleeting or replaceable.
fn check_each_step(path: &Path, real: &mut PathBuf) -> Result<(), Fatal> {
    for step in path.components() {
        match step {
            Component::CurDir => {}
            Component::ParentDir => _ = real.pop(),
            _ => real.push(step),
        }
        if hooks_dir::is_fleeting(real) {
            return Err(fleeting(real));
        }
        if real.symlink_metadata().is_ok_and(|found| others_can_change(real, &found)) {
            return Err(Fatal::bad_input(format!(
                "another user owns or can write to {}, and so could replace the hook's binary, which \
                 the engine runs as root; {COPY_IT}",
                escape::text(&real)
            )));
        }
        // A loop of symlinks does not exist, so this ends.
        if let (Ok(target), true) = (real.read_link(), real.exists()) {
            real.pop();
            check_each_step(&target, real)?;
        }
    }
    Ok(())
}

fn others_can_change(path: &Path, found: &Metadata) -> bool {
    // In a user namespace, root's files show another owner.
    let root = fs::metadata("/").map_or(0, |top| top.uid());
    if ![0, root, geteuid().as_raw()].contains(&found.uid()) {
        return true;
    }
    // A symlink's mode means nothing, and in a sticky directory users can replace only their own.
    if found.is_symlink() || found.is_dir() && found.mode() & libc::S_ISVTX != 0 {
        return false;
    }
    // With an ACL, the group's bits stand for every user and group that it names.
    let group_is_trusted = (found.gid() == 0
        || found.gid() == STAFF && path.starts_with("/usr/local"))
        && !matches!(xattr::get(path, "system.posix_acl_access"), Ok(Some(_)));
    found.mode() & if group_is_trusted { 0o002 } else { 0o022 } != 0
}

pub fn context_of(type_name: &str) -> String {
    format!("system_u:object_r:{type_name}:s0")
}

/// Whether the loaded policy has this context, or `None` if it cannot be asked.
///
/// This asks the kernel directly, because a build may lack libselinux.
pub fn policy_knows(context: &str) -> Option<bool> {
    let mut question = OpenOptions::new().write(true).open("/sys/fs/selinux/context").ok()?;
    match question.write_all(format!("{context}\0").as_bytes()) {
        Ok(()) => Some(true),
        Err(error) => (error.raw_os_error() == Some(libc::EINVAL)).then_some(false),
    }
}

fn make_runnable(file: &File) -> io::Result<()> {
    if file.metadata()?.mode() & 0o7777 != MODE {
        file.set_permissions(Permissions::from_mode(MODE))?;
    }
    if Mode::current() == Mode::Disabled {
        return Ok(());
    }
    let present = file.get_xattr(ATTRIBUTE)?.unwrap_or_default();
    let has = |context: &str| present.strip_suffix(b"\0").unwrap_or(&present) == context.as_bytes();
    let ours = context_of(EXECUTABLE_TYPE);
    // Ask the policy first: a privileged process can write a type that the policy lacks, and
    // nothing could then run the file.
    let is_loaded = policy_knows(&ours).unwrap_or_else(|| has(&ours));
    let wanted = if is_loaded { ours } else { context_of(ORDINARY_TYPE) };
    if has(&wanted) { Ok(()) } else { file.set_xattr(ATTRIBUTE, format!("{wanted}\0").as_bytes()) }
}

fn is_noexec(path: &Path) -> bool {
    statvfs(path).is_ok_and(|mount| mount.flags().contains(FsFlags::ST_NOEXEC))
}

fn refusal(path: &Path, why: &str) -> Fatal {
    Fatal::bad_input(format!("{} {why}", escape::text(path)))
}

fn on_noexec(path: &Path) -> Fatal {
    refusal(path, "is on a noexec mount, so nothing would be labelled; choose another place")
}

pub fn not_a_file(path: &Path) -> Fatal {
    let path = escape::text(path);
    Fatal::bad_input(format!(
        "a file is to be written as {path}, but that names a directory or a special file"
    ))
}

fn fleeting(place: &Path) -> Fatal {
    Fatal::bad_input(format!(
        "the hook's binary depends on {}, which is temporary, so it may be gone after a reboot; {COPY_IT}",
        escape::text(place)
    ))
}
