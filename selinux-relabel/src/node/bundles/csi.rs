//! Whether a CSI volume is a persistent one, or an inline one that a pod's manifest spells out.
//!
//! Inline volumes are mostly sockets and secrets that a driver shows to many pods at once.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::Deserialize;

use super::read_limited;
use crate::MountTable;
use crate::kubelet::{Root, Volume};
use crate::node::Lifecycle;

/// Kubelet writes this file beside the volume's `mount`, before it asks the driver for the volume.
const RECORD: &str = "vol_data.json";
const STAGED: &str = "globalmount";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VolumeData {
    volume_lifecycle_mode: String,
}

/// `None` if neither kubelet's record nor the mount table shows the lifecycle.
pub fn lifecycle(volume: &Volume, kubelet: &Root, mounts: &MountTable) -> Option<Lifecycle> {
    let record = volume.link().unwrap_or(volume.path()).with_file_name(RECORD);
    // The record has the same SELinux type as the contents of volumes, so a confined hook may not
    // be allowed to read it.
    (recorded(&record))
        .or_else(|| is_staged(volume, kubelet, mounts).then_some(Lifecycle::Persistent))
}

fn recorded(path: &Path) -> Option<Lifecycle> {
    let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
    let file = OpenOptions::new().read(true).custom_flags(flags).open(path).ok()?;
    let data: VolumeData = serde_json::from_slice(&read_limited(file).ok()?).ok()?;
    match &*data.volume_lifecycle_mode {
        "Persistent" => Some(Lifecycle::Persistent),
        "Ephemeral" => Some(Lifecycle::Inline),
        _ => None,
    }
}

/// Whether the volume is *staged*: mounted once for the whole node, at a `globalmount`. Kubelet has
/// a driver do that only for persistent volumes.
fn is_staged(volume: &Volume, kubelet: &Root, mounts: &MountTable) -> bool {
    let Some(location) = volume.location() else { return false };
    mounts.overlapping(location).any(|point| {
        point.ends_with(STAGED)
            && kubelet.contains(point)
            && kubelet.pod_path(point).is_none()
            && mounts.locate(point).as_ref() == Some(location)
    })
}
