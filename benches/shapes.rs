//! The trees that both benchmarks label.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

/// Two labels of one length. Alternating them keeps every run from finding its work done.
pub const LABELS: [&str; 2] = [
    "system_u:object_r:container_file_t:s0:c100,c200",
    "system_u:object_r:container_file_t:s0:c300,c400",
];

/// Fills a directory with so many files.
pub type Shape = fn(&Path, usize);

pub fn flat(top: &Path, files: usize) {
    fs::create_dir_all(top).unwrap();
    for number in 0..files {
        File::create(top.join(format!("file-{number:07}.dat"))).unwrap();
    }
}

/// Directories of 100 files, 50 of them to a parent.
pub fn wide(top: &Path, files: usize) {
    for number in 0..files / 100 {
        flat(&top.join(format!("group-{:03}/directory-{:02}", number / 50, number % 50)), 100);
    }
}

/// A configMap, a token, an emptyDir, `etc-hosts` and a termination log. Returns them in `pod`.
///
/// `mount_token` may put a filesystem on the token's directory before it is filled.
pub fn typical_pod(pod: &Path, mount_token: impl Fn(&Path)) -> [PathBuf; 5] {
    let sources = [
        "volumes/kubernetes.io~configmap/config",
        "volumes/kubernetes.io~projected/kube-api-access",
        "volumes/kubernetes.io~empty-dir/scratch",
        "containers/app/0a1b2c3d",
        "etc-hosts",
    ]
    .map(|source| pod.join(source));
    let [config, token, scratch, log, hosts] = &sources;
    fs::create_dir_all(token).unwrap();
    mount_token(token);
    for (volume, keys) in [(config, &["app.conf"][..]), (token, &["token", "ca.crt", "namespace"])]
    {
        fs::create_dir_all(volume.join("..2026_01_02")).unwrap();
        symlink("..2026_01_02", volume.join("..data")).unwrap();
        for key in keys {
            File::create(volume.join("..data").join(key)).unwrap();
            symlink(Path::new("..data").join(key), volume.join(key)).unwrap();
        }
    }
    flat(scratch, 10);
    fs::create_dir_all(log.parent().unwrap()).unwrap();
    for file in [log, hosts] {
        File::create(file).unwrap();
    }
    sources
}
