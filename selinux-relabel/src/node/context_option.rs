//! The `context=` option that kubelet gave a CSI driver, and whether the driver passed it on.
//!
//! Kubelet never looks at the mount. It asks the engine for no relabel in any case, so if the
//! driver drops the option, nobody labels the volume.

use super::{PodInfo, Snapshot};
use crate::Label;
use crate::kubelet::Volume;

/// A `context=` mount option that kubelet gave a CSI driver for one volume.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ContextOption {
    /// The driver's name, not escaped.
    pub driver: String,
    /// The label that all files were to have.
    pub label: Label,
}

impl Snapshot {
    /// The option that the mount of `volume` should have, and lacks. A hook's snapshot knows of
    /// none.
    pub fn dropped_context<'a>(
        &self,
        pod: &'a PodInfo,
        volume: &Volume,
    ) -> Option<&'a ContextOption> {
        let option = pod.context_options.get(volume.part_of().unwrap_or(volume.path()))?;
        let found = self.mounts.fixed_label(volume.path());
        let is_kept = found.is_some_and(|found| found.is_equivalent(&option.label));
        (volume.is_visible() && !is_kept).then_some(option)
    }
}
