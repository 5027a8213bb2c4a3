//! Files and mounts: the mount table, the walk, a file's label, and the locks between runs.

pub(crate) mod cache_file;
pub(crate) mod clock;
pub(crate) mod lock;
pub(crate) mod mount;
pub(crate) mod mutex;
pub(crate) mod sealed;
pub(crate) mod sys;
pub(crate) mod walk;
pub(crate) mod xattr;
