//! Making trees and reading them back, by path and with none of the product's code.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub const ATTRIBUTE: &str = "security.selinux";

/// Each entry's label and ctime.
pub type Snapshot = BTreeMap<PathBuf, (String, i64, i64)>;

/// Empty if there is none.
pub fn label(path: impl AsRef<Path>) -> String {
    let value = xattr::get(path, ATTRIBUTE).unwrap().unwrap_or_default();
    String::from_utf8_lossy(&value).trim_end_matches('\0').into()
}

pub fn set_label(path: impl AsRef<Path>, label: &str) {
    xattr::set(path, ATTRIBUTE, format!("{label}\0").as_bytes()).unwrap();
}

/// `top` and all beneath it, across mounts.
pub fn entries(top: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut found = vec![top.as_ref().to_owned()];
    let mut next = 0;
    while let Some(path) = found.get(next) {
        if path.symlink_metadata().unwrap().is_dir() {
            found.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        }
        next += 1;
    }
    found
}

pub fn set_labels(top: impl AsRef<Path>, label: &str) {
    for path in entries(top) {
        set_label(path, label);
    }
}

pub fn count_with(top: impl AsRef<Path>, wanted: &str) -> usize {
    entries(top).iter().filter(|path| label(path) == wanted).count()
}

#[track_caller]
pub fn assert_all(top: impl AsRef<Path>, wanted: &str) {
    for path in entries(top) {
        assert_eq!(label(&path), wanted, "{path:?}");
    }
}

/// Returns once the clock has moved on, so that any later write gives a later ctime.
pub fn snapshot(tops: &[impl AsRef<Path>]) -> Snapshot {
    let state = |path: PathBuf| {
        let metadata = path.symlink_metadata().unwrap();
        let state = (label(&path), metadata.ctime(), metadata.ctime_nsec());
        (path, state)
    };
    let snapshot = tops.iter().flat_map(entries).map(state).collect();
    std::thread::sleep(Duration::from_millis(12));
    snapshot
}

/// The entries whose label or ctime differs.
pub fn written(before: &Snapshot, after: &Snapshot) -> BTreeSet<PathBuf> {
    after
        .iter()
        .filter(|(path, state)| before.get(*path) != Some(state))
        .map(|(p, _)| p.clone())
        .collect()
}

/// Runs `action`, and asserts that it wrote to nothing in `tops`.
#[track_caller]
pub fn without_writing<T>(tops: &[impl AsRef<Path>], action: impl FnOnce() -> T) -> T {
    let before = snapshot(tops);
    let result = action();
    assert_eq!(written(&before, &snapshot(tops)), BTreeSet::new());
    result
}

/// Creates a file, with the directories above it.
pub fn file(path: impl AsRef<Path>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, "contents\n").unwrap();
}

/// `directories` directories of `files` empty files each, all with `label`.
pub fn tree(top: impl AsRef<Path>, directories: usize, files: usize, label: &str) {
    for directory in (0..directories).map(|d| top.as_ref().join(format!("d{d}"))) {
        fs::create_dir_all(&directory).unwrap();
        for name in 0..files {
            fs::File::create(directory.join(format!("f{name}"))).unwrap();
        }
    }
    set_labels(top, label);
}

/// Writes or updates a configMap or token as kubelet does, with the one key `key`.
pub fn write_atomically(top: impl AsRef<Path>, generation: usize) {
    let (top, name) = (top.as_ref(), format!("..2025_01_02.{generation}"));
    let old = fs::read_link(top.join("..data"));
    file(top.join(&name).join("key"));
    symlink(name, top.join("..data_tmp")).unwrap();
    fs::rename(top.join("..data_tmp"), top.join("..data")).unwrap();
    match old {
        Ok(old) => fs::remove_dir_all(top.join(old)).unwrap(),
        Err(_) => symlink("..data/key", top.join("key")).unwrap(),
    }
}
