//! The one answer to "can this container use that file?".

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::{Access, Accessor, Host, Label, loaded};

/// The most answers to cache. There is a limit because a pod can give each file another label.
const MOST_ANSWERS: usize = 4096;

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
        let answer = self.0.as_ref().and_then(|asked| asked.access(accessor, file));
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
}

impl Asked {
    fn access(&self, accessor: &Accessor, file: &Label) -> Option<Access> {
        let process = accessor
            .process_label()
            .cloned()
            .unwrap_or_else(|| self.host.get_or_init(Host::detect).process_label(accessor.level()));
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        if answers.len() >= MOST_ANSWERS {
            answers.clear();
        }
        let answer = answers.entry((process, file.clone()));
        *answer.or_insert_with_key(|(process, file)| loaded::access(process, file))
    }
}
