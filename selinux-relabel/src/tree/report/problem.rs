//! Failures and wrong labels, grouped so that a million of them take no more room than five.

use std::fmt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use crate::Label;

/// How many examples a group keeps, which is enough to see a pattern.
const MOST_EXAMPLES: usize = 5;

/// All entries with one problem: their number, and the first few of them.
#[derive(Clone, Debug)]
pub struct Group<K> {
    kind: K,
    count: u64,
    examples: Vec<Example>,
}

/// One entry of a [`Group`].
#[derive(Clone, Debug)]
pub struct Example {
    pub(crate) path: PathBuf,
    pub(crate) found: Option<Label>,
}

/// A system call that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub(crate) operation: Operation,
    pub(crate) errno: Errno,
    /// The cause, if a closer look has told more than the error number does.
    pub(crate) diagnosis: Option<Cause>,
}

/// What was being done to an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Operation {
    /// Opening it.
    Open,
    /// Listing a directory.
    List,
    /// Reading its label.
    Read,
    /// Writing its label.
    Write,
    /// Storing its old label in a [record](crate::Relabel::record_in).
    Record,
}

/// The likely reason for a [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// The entry is immutable or append-only.
    Immutable,
    /// The caller neither owns the entry nor has the capability to label it.
    NotPermitted,
    /// The policy, a directory's mode or a file server said no.
    Denied,
    /// The filesystem turned read-only.
    ReadOnly,
    /// The filesystem or a quota is full.
    NoSpace,
    /// The kernel does not know the label.
    InvalidLabel,
    /// The filesystem holds no label for this entry.
    Unsupported,
    /// The process is out of descriptors.
    TooManyOpenFiles,
    /// See the error number.
    Other,
    /// The entry is in a read-only btrfs snapshot, on a filesystem that is writable.
    ReadOnlySnapshot,
    /// The directory was gone before each visit, as if renamed, and so may have kept its labels.
    KeptMoving,
}

/// How a label differs from the wanted one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Mismatch {
    /// Another type, or no label at all.
    WrongType,
    /// The right type with other categories.
    OtherLevel,
    /// The right type without categories: usable, but open to every container.
    NoCategories,
    /// The top has the [mark](Label::is_unfinished) of a relabel that has not finished.
    Unfinished,
}

impl<K: Copy> Group<K> {
    /// What the entries have in common.
    pub fn kind(&self) -> K {
        self.kind
    }

    /// How many entries there are.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Up to five of them.
    pub fn examples(&self) -> &[Example] {
        &self.examples
    }
}

/// Counts one more entry. `example` is called only if there is room for it.
pub(crate) fn add_to_group<K: PartialEq>(
    groups: &mut Vec<Group<K>>,
    kind: K,
    example: impl FnOnce() -> Example,
) {
    match groups.iter_mut().find(|group| group.kind == kind) {
        None => groups.push(Group { kind, count: 1, examples: vec![example()] }),
        Some(group) => {
            group.count += 1;
            if group.examples.len() < MOST_EXAMPLES {
                group.examples.push(example());
            }
        }
    }
}

impl Example {
    /// Where the entry was. A pod chose its name, so escape the path before showing it, and do not
    /// open the entry by it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The label that it had, if it had a well-formed one that could be read.
    pub fn found(&self) -> Option<&Label> {
        self.found.as_ref()
    }
}

impl Failure {
    /// What was being done.
    pub fn operation(self) -> Operation {
        self.operation
    }

    /// The kernel's error number.
    pub fn errno(self) -> i32 {
        self.errno as i32
    }

    /// The likely reason.
    pub fn cause(self) -> Cause {
        self.diagnosis.unwrap_or(match self.errno {
            Errno::EPERM => Cause::NotPermitted,
            Errno::EACCES => Cause::Denied,
            Errno::EROFS => Cause::ReadOnly,
            Errno::ENOSPC | Errno::EDQUOT => Cause::NoSpace,
            Errno::EINVAL if self.operation == Operation::Write => Cause::InvalidLabel,
            Errno::EOPNOTSUPP => Cause::Unsupported,
            Errno::EMFILE | Errno::ENFILE => Cause::TooManyOpenFiles,
            _ => Cause::Other,
        })
    }

    /// The likely reason in words, with what an operator can do.
    pub fn remedy(self) -> &'static str {
        match self.cause() {
            Cause::Immutable => "immutable or append-only; clear the flag with chattr -i or -a",
            Cause::NotPermitted => "labelling takes root, or under SELinux the file's owner",
            Cause::Denied => {
                "denied by the SELinux policy, a directory's mode or the file server; \
                 see ausearch -m AVC"
            }
            Cause::ReadOnly => "the filesystem is read-only; look for disk errors in dmesg",
            Cause::NoSpace => "the filesystem or a quota is full; free some space",
            Cause::InvalidLabel => "the loaded policy does not know the label",
            Cause::Unsupported => "the filesystem holds no label here; use a context= mount",
            Cause::TooManyOpenFiles => "out of descriptors; raise ulimit -n",
            Cause::ReadOnlySnapshot => {
                "in a read-only btrfs snapshot; move the snapshot out of the volume, exclude it, \
                 or make it writable with btrfs property set SNAPSHOT ro false"
            }
            Cause::KeptMoving => {
                "gone before each visit, as if renamed, so it and its contents may have been missed; \
                 stop what changes the volume and run again"
            }
            Cause::Other => "look for storage errors in dmesg",
        }
    }
}

impl Operation {
    /// A name that stays the same in every release: `open`, `list`, `read`, `write` or `record`.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Cause {
    /// A name that stays the same in every release, such as `no_space`.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Mismatch {
    /// A name that stays the same in every release, such as `wrong_type`.
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub(crate) fn between(found: Option<&Label>, wanted: &Label) -> Option<Self> {
        match found.filter(|found| found.type_name() == wanted.type_name()) {
            None => Some(Self::WrongType),
            Some(found) if found.is_equivalent(wanted) => None,
            Some(found) if *found.level() == crate::Level::shared() => Some(Self::NoCategories),
            Some(_) => Some(Self::OtherLevel),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operation = match self.operation {
            Operation::Open => "open",
            Operation::List => "list",
            Operation::Read => "read the label",
            Operation::Write => "write the label",
            Operation::Record => "record the old label",
        };
        write!(f, "cannot {operation} ({}): {}", self.errno, self.remedy())
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::WrongType => "wrong type",
            Self::OtherLevel => "another level",
            Self::Unfinished => "marked by a relabel that has not finished",
            Self::NoCategories => "no categories (usable, but open to every container)",
        })
    }
}

/// One line, with the first example's path escaped.
impl<K: fmt::Display> fmt::Display for Group<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.examples[0].path)?;
        if self.count > 1 {
            write!(f, " and {} more", self.count - 1)?;
        }
        write!(f, ": {}", self.kind)
    }
}
