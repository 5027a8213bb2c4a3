//! Whether a place lies inside a tree whose relabel is unfinished.

use std::path::Path;

use crate::fs::mount::{Mount, join};
use crate::{Label, Location, MountTable};

impl MountTable {
    /// Whether a directory above `location`, in its filesystem, has the
    /// [mark](Label::is_unfinished) of an unfinished relabel or cannot be asked.
    ///
    /// A walk labels a directory before its contents, so beneath a mark no directory's label tells
    /// anything of what it holds. A subPath's own mount does not show those directories, so they
    /// are read through the mount that shows the most of the filesystem.
    pub(crate) fn is_marked_above(&self, location: &Location, wanted: &Label) -> bool {
        let through = |mount: &Mount| {
            let inside = location.path.strip_prefix(&mount.root).ok()?;
            let path = join(&mount.point, inside);
            let leads_there = self.locate(&path).as_ref() == Some(location);
            (leads_there && self.holds_labels(mount)).then(|| (path, inside.iter().count()))
        };
        let may_be_marked = |directory: &Path| match Label::of_path(directory) {
            Ok(label) => label.is_some_and(|label| label.is_marked_for(wanted)),
            Err(error) => error.errno() != Some(libc::EOPNOTSUPP),
        };
        (self.showing(location).find_map(through))
            .is_some_and(|(path, depth)| path.ancestors().skip(1).take(depth).any(may_be_marked))
    }
}
