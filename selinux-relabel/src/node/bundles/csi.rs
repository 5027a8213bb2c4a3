//! What kubelet has recorded of a CSI volume: its `context=` option, and its lifecycle.
//!
//! A volume is a persistent one, or an inline one that a pod's manifest spells out. Inline volumes
//! are mostly sockets and secrets that a driver shows to many pods at once.

use serde::Deserialize;

use super::bundle::read_json;
use crate::MountTable;
use crate::kubelet::{Root, Volume, VolumeKind};
use crate::node::{ContextOption, Lifecycle};

/// Kubelet writes this file beside the volume's `mount`, before it asks the driver for the volume.
const RECORD: &str = "vol_data.json";
const STAGED: &str = "globalmount";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeData {
    driver_name: String,
    se_linux_mount_context: String,
    volume_lifecycle_mode: String,
}

/// `None` if neither kubelet's record nor the mount table shows the lifecycle.
pub fn lifecycle(volume: &Volume, kubelet: &Root, mounts: &MountTable) -> Option<Lifecycle> {
    // The record has the same SELinux type as the contents of volumes, so a confined hook may not
    // be allowed to read it.
    match &*recorded(volume).unwrap_or_default().volume_lifecycle_mode {
        "Persistent" => Some(Lifecycle::Persistent),
        "Ephemeral" => Some(Lifecycle::Inline),
        _ => is_staged(volume, kubelet, mounts).then_some(Lifecycle::Persistent),
    }
}

/// `None` unless kubelet's record shows that it gave the driver one.
pub fn context_option(volume: &Volume) -> Option<ContextOption> {
    let data = recorded(volume)?;
    let label = data.se_linux_mount_context.parse().ok()?;
    Some(ContextOption { driver: data.driver_name, label })
}

/// Those of `volumes` that kubelet keeps a record of.
pub fn among(volumes: &[Volume]) -> impl Iterator<Item = &Volume> {
    volumes.iter().filter(|volume| volume.kind() == VolumeKind::Csi && !volume.is_sub_path())
}

fn recorded(volume: &Volume) -> Option<VolumeData> {
    read_json(&volume.link().unwrap_or(volume.path()).with_file_name(RECORD))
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
