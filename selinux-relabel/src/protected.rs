//! Paths that no container label belongs on.
//!
//! A path is judged by what it resolves to: after symlinks, and under every name that a bind mount
//! gives it. The listed directories are resolved too, since ostree makes `/home` a link.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::mount::Location;
use crate::{Error, ErrorKind, MountTable, Result, kubelet};

/// Protected with everything in them. So is any `/lib*`.
const SYSTEM_TREES: [&str; 9] =
    ["/bin", "/boot", "/dev", "/etc", "/proc", "/sbin", "/sys", "/usr", "/usr/local"];
/// Protected themselves, but a volume may live inside.
const SYSTEM_DIRECTORIES: [&str; 11] = [
    "/", "/home", "/media", "/mnt", "/opt", "/run", "/srv", "/tmp", "/var", "/var/lib", "/var/log",
];
const SHARED_MEMORY: &str = "/dev/shm";
const HOME_PARENTS: [&str; 2] = ["/home", "/var/home"];
/// Accounts below this are services, whose "home" is often their data directory.
const FIRST_USER_ID: u32 = 1000;

pub(crate) struct ProtectedPaths {
    trees: Vec<PathBuf>,
    directories: Vec<PathBuf>,
    home_parents: Vec<PathBuf>,
    homes: Vec<PathBuf>,
    kubelet_root: PathBuf,
}

impl ProtectedPaths {
    pub fn of_host(kubelet_root: &Path, mounts: &MountTable) -> Self {
        let accounts = fs::read_to_string("/etc/passwd").unwrap_or_default();
        let own_home = env::home_dir().filter(|home| home.is_absolute());
        let homes = homes_in(&accounts).chain(["/root".into()]).chain(own_home).collect();
        Self::new(kubelet_root, homes, |path| {
            // A home on a dead server must not hang a run that has nothing to do with it.
            mounts.can_hold_labels(path).then(|| path.canonicalize().ok()).flatten()
        })
    }

    fn new(
        kubelet: &Path,
        homes: Vec<PathBuf>,
        resolve: impl Fn(&Path) -> Option<PathBuf>,
    ) -> Self {
        let resolved = |path: PathBuf| resolve(&path).unwrap_or(path);
        let all = |paths: &[&str]| paths.iter().map(|path| resolved(path.into())).collect();
        Self {
            trees: all(&SYSTEM_TREES),
            directories: all(&SYSTEM_DIRECTORIES),
            home_parents: all(&HOME_PARENTS),
            homes: homes.into_iter().map(resolved).collect(),
            kubelet_root: resolved(kubelet.into()),
        }
    }

    /// Refuses the resolved `path`, which lies at `location`, if any of its names is protected.
    pub fn refuse(
        &self,
        path: &Path,
        location: Option<&Location>,
        mounts: &MountTable,
    ) -> Result<()> {
        let pods = mounts.locate(self.kubelet_root.join("pods"));
        if location.zip(pods).is_some_and(|(location, pods)| location.contains(&pods))
            && self.reason(path).is_none()
        {
            return Err(Error::new(ErrorKind::Protected, format!("{path:?} {HOLDS_PODS}")));
        }
        let aliases = location.into_iter().flat_map(|location| mounts.aliases(location));
        for name in std::iter::once(path.to_owned()).chain(aliases) {
            if let Some(reason) = self.reason(&name).or_else(|| holds_pods(&name, mounts)) {
                let alias =
                    if name == path { String::new() } else { format!("is {name:?}, which ") };
                return Err(Error::new(ErrorKind::Protected, format!("{path:?} {alias}{reason}")));
            }
        }
        Ok(())
    }

    fn reason(&self, path: &Path) -> Option<&'static str> {
        let pods = self.kubelet_root.join("pods");
        let holds_any = |list: &[PathBuf]| list.iter().any(|other| other.starts_with(path));
        if holds_any(&self.directories) {
            Some("is a system directory")
        } else if pods.starts_with(path) {
            Some(HOLDS_PODS)
        } else if path.starts_with(&self.kubelet_root) {
            // Rootless kubelets live in a home's dot-directory.
            None
        } else if self.is_in_system_tree(path) || holds_any(&self.trees) {
            Some("belongs to the system")
        } else if holds_any(&self.home_parents) || holds_any(&self.homes) {
            Some("is or holds a home directory")
        } else {
            self.inside_homes(path).find_map(|inside| match inside.as_os_str().as_bytes() {
                [] => Some("is a home directory"),
                [b'.', ..] => Some("holds a user's settings"),
                _ => None,
            })
        }
    }

    fn is_in_system_tree(&self, path: &Path) -> bool {
        let is_in_shared_memory = path.parent().is_some_and(|up| up.starts_with(SHARED_MEMORY));
        path.as_os_str().as_bytes().starts_with(b"/lib")
            || (self.trees.iter().any(|tree| path.starts_with(tree)) && !is_in_shared_memory)
    }

    /// `path` relative to each home that it is in.
    fn inside_homes<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        let is_home = |candidate: &&Path| {
            self.homes.iter().any(|home| home == candidate)
                || self.home_parents.iter().any(|parent| Some(&**parent) == candidate.parent())
        };
        path.ancestors().filter(is_home).filter_map(move |home| path.strip_prefix(home).ok())
    }
}

const HOLDS_PODS: &str = "holds kubelet's pods, and one label must not cover several pods";

/// Finds a kubelet root that nobody named: by its pods' mounts, or by its layout.
fn holds_pods(path: &Path, mounts: &MountTable) -> Option<&'static str> {
    // What a pod creates in its own volume must not get that volume refused.
    if kubelet::enclosing_pod(path).is_some() || kubelet::is_volume_of_a_pod(path, mounts) {
        return None;
    }
    let has_pod_mounts =
        mounts.mount_points().filter(|point| point.starts_with(path)).any(|point| {
            kubelet::enclosing_pod(point).is_some_and(|pod| pod != path && pod.starts_with(path))
        });
    let has_pod_directories = [path.to_owned(), path.join("pods"), path.join("kubelet/pods")]
        .iter()
        .filter(|pods| pods.ends_with("pods") && mounts.can_hold_labels(pods))
        .filter_map(|pods| fs::read_dir(pods).ok())
        .flat_map(|pods| pods.flatten().take(16))
        .any(|pod| kubelet::has_plugin_directories(&pod.path()));
    (has_pod_mounts || has_pod_directories).then_some(HOLDS_PODS)
}

fn homes_in(passwd: &str) -> impl Iterator<Item = PathBuf> {
    passwd.lines().filter_map(|line| {
        let fields: Vec<_> = line.split(':').collect();
        let (id, home) = (fields.get(2)?.parse::<u32>().ok()?, fields.get(5)?);
        ((id == 0 || id >= FIRST_USER_ID) && home.starts_with('/')).then(|| home.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protects_the_system_and_nothing_that_can_be_a_volume() {
        let homes = homes_in("u:x:1000:1::/data/u:/bin/sh\ndb:x:70:1::/srv/db:/bin/sh").collect();
        let ostree = |path: &Path| (path == Path::new("/opt")).then(|| "/var/opt".into());
        let paths = ProtectedPaths::new(Path::new("/var/lib/k0s/kubelet"), homes, ostree);
        let protected = "/ /etc /etc/pki/x /usr/bin /lib64/x /dev /dev/null /dev/shm /var/lib \
                         /var/opt /home /home/u /home/u/.ssh/key /var/home/u /data /data/u/.config \
                         /var/lib/k0s /var/lib/k0s/kubelet /var/lib/k0s/kubelet/pods";
        for path in protected.split(' ') {
            assert!(paths.reason(Path::new(path)).is_some(), "{path} is open");
        }
        let open = "/dev/shm/x /etcd /mnt/pv /srv/db /var/lib/x /var/opt/x /home/u/project/.git \
                    /data/other /var/log/app /var/lib/k0s/kubelet/pods/uid/etc-hosts";
        for path in open.split(' ') {
            assert_eq!(paths.reason(Path::new(path)), None, "{path}");
        }
    }
}
