//! The one answer to "can this container use that file?".

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::{Host, loaded};
use crate::{Access, Accessor, Label};

/// Answers that are kept at most. A pod can give each of its files another label.
const MOST_ANSWERS: usize = 4096;

/// Tells what a container may do with a file.
///
/// The loaded policy is asked if it can be. Otherwise a small table stands in for it, which has
/// what container-selinux allows as it is installed, and the answer says so.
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
    /// Whether the table answered, because the policy could not be asked or lacks one of the labels.
    pub is_assumed: bool,
}

impl Policy {
    /// The kernel's policy. Answers are remembered, so make a new one to see a changed boolean.
    pub fn loaded() -> Self {
        Self(loaded::mode().map(|_| Arc::default()))
    }

    /// The table alone, for labels from another host and for tests.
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
