//! Reads one label, that of the outermost directory, of something that is never labelled, such as a
//! hostPath.

use std::path::Path;

use selinux_relabel::Found;

use crate::model::Use;
use crate::node::{Disk, RealDisk, Snapshot};
use crate::plan::need_of;

/// What the label of `path` means for the user that is worst off.
pub fn glance(snapshot: &Snapshot, path: &Path, uses: &[Use]) -> Option<Found> {
    let label = if snapshot.mounts.is_local(path) {
        // The policy has other rules for devices and sockets.
        path.symlink_metadata().ok().filter(|found| found.is_dir() || found.is_file())?;
        RealDisk.label(path)
    } else {
        Some(snapshot.mounts.fixed_label(path).filter(|_| !snapshot.mounts.can_hold_labels(path))?)
    };
    let needs = uses.iter().map(|user| need_of(user, path, snapshot));
    let confined = needs.filter(|need| !need.is_met_by_any_label());
    confined.map(|need| need.judge(label.clone())).min_by_key(|found| found.is_enough)
}
