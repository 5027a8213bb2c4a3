//! Kubelet's `pods` directory, which a bundle may name with or without its symlinks resolved.

use std::path::{Component, Path, PathBuf};

use selinux_relabel::kubelet::DEFAULT_ROOT;

use crate::escape;

#[derive(Clone, Debug)]
pub struct PodsDir {
    root: PathBuf,
    resolved_root: PathBuf,
    as_given: PathBuf,
    resolved: PathBuf,
}

impl PodsDir {
    pub fn in_root(root: &Path) -> Self {
        let root = std::path::absolute(root).unwrap_or_else(|_| root.into());
        let as_given = root.join("pods");
        let resolve = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        Self { resolved: resolve(&as_given), resolved_root: resolve(&root), as_given, root }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn resolved(&self) -> &Path {
        &self.resolved
    }

    pub fn resolved_root(&self) -> &Path {
        &self.resolved_root
    }

    pub fn directory(&self, uid: &str) -> PathBuf {
        self.resolved.join(uid)
    }

    /// A mount source in the spelling of [`Self::directory`]. The source itself is not touched.
    pub fn respell(&self, source: &Path) -> PathBuf {
        let rest = source.strip_prefix(&self.as_given).map(|rest| self.resolved.join(rest));
        rest.as_deref().unwrap_or(source).components().collect()
    }

    /// The uid of the pod whose directory a respelled source is in.
    pub fn uid_of<'a>(&self, source: &'a Path) -> Option<&'a str> {
        match source.strip_prefix(&self.resolved).ok()?.components().next()? {
            Component::Normal(uid) => uid.to_str(),
            _ => None,
        }
    }

    /// The command that repairs the pod with this name or uid.
    pub fn apply_command(&self, pod: &str) -> String {
        let command = format!("relabel-helper apply --pod {}", escape::shell(pod));
        if self.root == Path::new(DEFAULT_ROOT) {
            return command;
        }
        format!("{command} --kubelet-root {}", escape::shell(&self.root))
    }
}
