//! Resolving symlinks without waiting for a server.

use std::fs;
use std::path::{Component, Path, PathBuf};

use super::MountTable;

/// The most symlinks to follow in one path, which is the kernel's own limit.
const MOST_LINKS: usize = 40;

impl MountTable {
    /// Resolves the symlinks in an absolute path, as far as they are on [local](Self::is_local)
    /// mounts. The rest, and whatever does not exist, stays as it is spelled.
    ///
    /// Unlike the table's other methods, this reads the filesystem.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        let (mut done, mut left) = (PathBuf::new(), path.as_ref().to_owned());
        let mut links = 0;
        loop {
            let mut components = left.components();
            match components.next() {
                None => return done,
                Some(Component::ParentDir) => _ = done.pop(),
                Some(Component::CurDir) => {}
                Some(component) => done.push(component),
            }
            left = components.as_path().into();
            if links < MOST_LINKS
                && self.is_local(&done)
                && let Ok(target) = fs::read_link(&done)
            {
                done.pop();
                left = target.join(left);
                links += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_on_local_mounts_only() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        fs::create_dir(top.join("nfs")).unwrap();
        symlink(top.join("nfs/../real"), top.join("absolute")).unwrap();
        for (link, target) in [("relative", "absolute/d"), ("nfs/link", "/"), ("loop", "loop")] {
            symlink(target, top.join(link)).unwrap();
        }
        let table =
            format!("1 0 8:0 / / rw - xfs x rw\n2 1 0:9 / {}/nfs rw - nfs s:/ rw\n", top.display());
        let table = MountTable::from_mountinfo(table).unwrap();
        for (path, resolved) in
            [("relative/x", "real/d/x"), ("nfs/link", "nfs/link"), ("loop", "loop")]
        {
            assert_eq!(table.resolve(top.join(path)), top.join(resolved));
        }
    }
}
