//! What this host's SELinux says.

use std::fs;

use super::{Label, Level, last_value, loaded};
use crate::{Error, ErrorKind, Result};

/// Where container-selinux puts its defaults. Runtimes prefer it to the policy's `lxc_contexts`.
const CONTAINER_CONTEXTS: &str = "/usr/share/containers/selinux/contexts";
const DEFAULT_FILE: &str = "system_u:object_r:container_file_t:s0";
const DEFAULT_PROCESS: &str = "system_u:system_r:container_t:s0";

/// Whether the kernel acts on labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Mode {
    /// No policy is loaded. Labels can be stored, but nothing reads them.
    Disabled,
    /// Denials are logged only.
    Permissive,
    /// Denials are enforced.
    Enforcing,
}

impl Mode {
    /// Asks the kernel.
    pub fn current() -> Self {
        // libselinux reports SELinux as off if selinuxfs is mounted read-only, which is the very
        // mistake that breaks kubelet. So the file is read directly before that is believed.
        loaded::mode().unwrap_or_else(|| match fs::read("/sys/fs/selinux/enforce").as_deref() {
            Ok(b"0") => Self::Permissive,
            Ok(_) => Self::Enforcing,
            Err(_) => Self::Disabled,
        })
    }
}

/// The host's container labels, and questions to its policy.
///
/// ```
/// use selinux_relabel::{Host, Level};
///
/// let host = Host::detect();
/// let level: Level = "s0:c1,c2".parse()?;
/// assert_eq!(host.file_label(&level).level(), host.process_label(&level).level());
/// # Ok::<(), selinux_relabel::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Host {
    file: Label,
    process: Label,
}

impl Host {
    /// Reads the host's defaults: `container_file_t` and `container_t` where it has none.
    pub fn detect() -> Self {
        let contexts = fs::read_to_string(CONTAINER_CONTEXTS)
            .ok()
            .or_else(|| fs::read_to_string(loaded::lxc_contexts()?).ok());
        Self::from_contexts(&contexts.unwrap_or_default())
    }

    /// Makes libselinux find the policy again, in a process that has entered the host's mount
    /// namespace.
    ///
    /// libselinux looks for `/sys/fs/selinux` only when a process starts, and a container has none.
    /// Call this before starting threads. It affects every use of libselinux in the process.
    pub fn after_entering_its_namespace() {
        loaded::find_selinuxfs();
    }

    fn from_contexts(text: &str) -> Self {
        let label = |key, default: &str| {
            last_value(text, key)
                .and_then(|value| value.parse().ok())
                .unwrap_or_else(|| default.parse().expect("the defaults are well formed"))
        };
        Self { file: label("file", DEFAULT_FILE), process: label("process", DEFAULT_PROCESS) }
    }

    /// The label for the volumes of a container at `level`.
    pub fn file_label(&self, level: &Level) -> Label {
        self.file.with_level(level.clone())
    }

    /// The label for the processes of a container at `level`.
    pub fn process_label(&self, level: &Level) -> Label {
        self.process.with_level(level.clone())
    }

    /// The label as the loaded policy spells it, with type aliases resolved.
    ///
    /// `None` when the policy cannot be asked: there is none, it denies the question, or the
    /// `selinux` feature is off.
    ///
    /// # Errors
    /// [`ErrorKind::RejectedByPolicy`] if the policy does not know the label.
    pub fn canonicalize(label: &Label) -> Result<Option<Label>> {
        match loaded::canonicalize(label) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Err(Error::new(
                ErrorKind::RejectedByPolicy,
                format!(
                    "the loaded policy rejects {label}: it has no such user, type or level; \
                     expected a form like {DEFAULT_FILE}:c1,c2"
                ),
            )),
            answer => Ok(answer.ok()),
        }
    }

    /// Whether a new file takes its directory's level, so that a rotated token keeps its pod's
    /// categories. `None` when the policy cannot be asked.
    pub fn new_files_inherit_level(&self) -> Option<bool> {
        let directory = self.file_label(&Level::with_categories([1, 2]));
        let created = loaded::new_file(&self.process_label(&Level::shared()), &directory)?;
        Some(created.level() == directory.level())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_setting_wins_and_a_missing_one_has_a_default() {
        let host = Host::from_contexts(
            "file = \"u:object_r:old_t:s0\"\nro_file = \"u:object_r:ro_t:s0\"\n\
             file=\"u:object_r:data_t:s0\" \n# file = \"u:object_r:comment_t:s0\"\n",
        );
        let level = "s0:c1,c2".parse().unwrap();
        assert_eq!(host.file_label(&level).to_string(), "u:object_r:data_t:s0:c1,c2");
        assert_eq!(host.process_label(&level).to_string(), format!("{DEFAULT_PROCESS}:c1,c2"));
    }
}
