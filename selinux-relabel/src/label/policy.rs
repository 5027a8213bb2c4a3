//! The one answer to "can this container use that file?", and what is assumed where no policy can
//! be asked.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::{Host, Label, Level, loaded};

/// The most answers to cache. There is a limit because a pod can give each file another label.
const MOST_ANSWERS: usize = 4096;
/// The types of a labelled volume: today's, its older names, Bottlerocket's and Talos's.
const CONTAINER_FILES: [&str; 5] =
    ["container_file_t", "svirt_sandbox_file_t", "svirt_lxc_file_t", "data_t", "ephemeral_t"];
/// What else container-selinux lets containers write. Its package turns `virt_use_nfs` on.
const WRITABLE: [&str; 2] = ["fusefs_t", "nfs_t"];
/// The types that container-selinux lets containers read: that of images, under each of its names,
/// and those of the host's public files.
const READABLE: [&str; 7] = [
    "container_ro_file_t",
    "container_share_t",
    "docker_share_t",
    "cert_t",
    "etc_t",
    "locale_t",
    "usr_t",
];
/// The "super-privileged container", which the policies do not confine.
const UNCONFINED: &str = "spc_t";

/// What SELinux lets a process do with a file. Each variant allows all that the earlier ones do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Access {
    /// It cannot read the file.
    None,
    /// It can read the file, but not change it.
    Read,
    /// It can read and change the file.
    Write,
}

/// A container, as far as SELinux is concerned. [`Policy`] tells what it can use.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Accessor {
    process: Option<Label>,
    mount: Option<Label>,
}

impl Accessor {
    /// A container whose processes have `process_label`. `mount_label` is the label that its engine
    /// gives its files, if that is known.
    pub fn new(process_label: Label, mount_label: Option<Label>) -> Self {
        Self { process: Some(process_label), mount: mount_label }
    }

    /// A confined container of the host's usual type, known only by the label of its files.
    pub fn with_mount_label(mount_label: Label) -> Self {
        Self { process: None, mount: Some(mount_label) }
    }

    /// The level that the container runs at.
    #[expect(clippy::missing_panics_doc, reason = "it cannot panic")]
    pub fn level(&self) -> &Level {
        self.process_label().or(self.mount_label()).expect("each constructor takes one").level()
    }

    /// Whether labels limit the container at all. They do not if its type is `spc_t`.
    pub(crate) fn is_confined(&self) -> bool {
        self.process_label().is_none_or(|process| process.type_name() != UNCONFINED)
    }

    pub(crate) fn process_label(&self) -> Option<&Label> {
        self.process.as_ref()
    }

    /// Whether the container can pass through a directory with this label to what lies beneath.
    ///
    /// The policies let containers search most of the host's directories, so only the level counts:
    /// a category that the container lacks stops it.
    pub(crate) fn can_pass(&self, directory: &Label) -> bool {
        self.level().dominates(directory.level())
    }

    pub(crate) fn mount_label(&self) -> Option<&Label> {
        self.mount.as_ref()
    }

    /// The access to `file` that container-selinux allows with its default settings.
    fn assumed_access(&self, file: &Label) -> Access {
        let is_own_type = self.mount_label().is_some_and(|own| own.type_name() == file.type_name());
        if !self.is_confined() {
            Access::Write
        } else if !self.level().dominates(file.level()) {
            Access::None
        } else if READABLE.contains(&file.type_name()) {
            Access::Read
        } else if is_own_type || file.is_container_file() || WRITABLE.contains(&file.type_name()) {
            Access::Write
        } else {
            Access::None
        }
    }
}

impl Label {
    /// Whether this has a type that some policy gives to the volumes of containers.
    pub fn is_container_file(&self) -> bool {
        CONTAINER_FILES.contains(&self.type_name())
    }

    /// Whether this label's type is meant for containers, read-only types included. A type of the
    /// host's that containers happen to be allowed to read, such as `usr_t`, does not count.
    pub(crate) fn is_for_containers(&self) -> bool {
        self.is_container_file() || self.type_name().starts_with("container_")
    }
}

/// Tells what a container may do with a file.
///
/// The loaded policy is asked where possible. Otherwise the answer comes from a small built-in
/// table of what container-selinux allows by default, and [`Permission::is_assumed`] is set.
///
/// ```
/// use selinux_relabel::{Access, Accessor, Policy};
///
/// let pod = Accessor::with_mount_label("system_u:object_r:container_file_t:s0:c1,c2".parse()?);
/// let image = "system_u:object_r:container_ro_file_t:s0".parse()?;
/// assert_eq!(Policy::loaded().permission(&pod, &image).access, Access::Read);
/// # Ok::<(), selinux_relabel::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Policy(Option<Arc<Asked>>);

#[derive(Debug, Default)]
struct Asked {
    host: OnceLock<Host>,
    answers: Mutex<HashMap<(Label, Label), Option<Access>>>,
}

/// An answer of a [`Policy`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Permission {
    /// What the container may do.
    pub access: Access,
    /// Whether the answer came from the built-in table, because the policy could not be asked or
    /// lacks one of the labels.
    pub is_assumed: bool,
}

impl Policy {
    /// The kernel's policy. Answers are cached, so make a new `Policy` to see the effect of a
    /// changed SELinux boolean.
    pub fn loaded() -> Self {
        Self(loaded::mode().map(|_| Arc::default()))
    }

    /// A `Policy` that uses only the built-in table, for labels from another host and for tests.
    pub fn assumed() -> Self {
        Self(None)
    }

    /// What `accessor` may do with a file that has the label `file`.
    pub fn permission(&self, accessor: &Accessor, file: &Label) -> Permission {
        let answer = self.ask(accessor, file);
        Permission {
            access: answer.unwrap_or_else(|| accessor.assumed_access(file)),
            is_assumed: answer.is_none(),
        }
    }

    /// Whether `accessor` would lose access that it `needs`, if a file went from `old` to `new`.
    pub(crate) fn would_lose(
        &self,
        accessor: &Accessor,
        needs: Access,
        old: &Label,
        new: &Label,
    ) -> bool {
        let access = |file| self.permission(accessor, file).access;
        access(new) < access(old).min(needs)
    }

    fn ask(&self, accessor: &Accessor, file: &Label) -> Option<Access> {
        let Asked { host, answers } = self.0.as_deref()?;
        let usual = || host.get_or_init(Host::detect).process_label(accessor.level());
        let process = accessor.process.clone().unwrap_or_else(usual);
        let mut answers = answers.lock().unwrap_or_else(PoisonError::into_inner);
        if answers.len() >= MOST_ANSWERS {
            answers.clear();
        }
        let answer = answers.entry((process, file.clone()));
        *answer.or_insert_with_key(|(process, file)| loaded::access(process, file))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn access_takes_both_the_type_and_the_level() {
        let label = |text: &str| format!("u:r:{text}").parse::<Label>().unwrap();
        let container = Accessor::new(label("container_t:s0:c1,c2"), Some(label("own_t:s0:c1,c2")));
        for (file, access) in [
            ("container_file_t:s0:c1,c2", Access::Write),
            ("container_file_t:s0", Access::Write),
            ("container_file_t:s0:c1,c3", Access::None),
            ("own_t:s0:c2", Access::Write),
            ("container_ro_file_t:s0", Access::Read),
            ("container_ro_file_t:s0:c3", Access::None),
            ("nfs_t:s0", Access::Write),
            ("cifs_t:s0", Access::None),
            ("var_lib_t:s0", Access::None),
        ] {
            assert_eq!(container.assumed_access(&label(file)), access, "{file}");
        }
        let unconfined = Accessor::new(label("spc_t:s0"), None);
        assert_eq!(unconfined.assumed_access(&label("var_lib_t:s0:c9")), Access::Write);
    }
}
