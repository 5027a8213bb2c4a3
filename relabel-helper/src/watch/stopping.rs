//! Which pods are being taken down. `watch` leaves those alone: a walk would keep kubelet from
//! unmounting their volumes, and a repair could take a shared volume back from the pod that
//! follows.

use std::collections::HashMap;
use std::path::PathBuf;

use selinux_relabel::internal::{Life, PodInfo, Snapshot};
use selinux_relabel::kubelet::Area;

/// By uid, the bundle of the sandbox that was last seen running.
#[derive(Default)]
pub struct StoppingPods(HashMap<String, PathBuf>);

impl StoppingPods {
    pub fn observe(&mut self, snapshot: &Snapshot) {
        self.0.retain(|uid, _| snapshot.pod(uid).is_some());
        for pod in snapshot.pods() {
            if let Some(sandbox) = pod.sandbox.as_ref().filter(|s| s.life == Life::Running) {
                self.0.insert(pod.id.uid.clone(), sandbox.bundle.clone());
            }
        }
    }

    /// Whether the pod is being taken down: its sandbox is not running, and either that sandbox was
    /// seen running earlier or kubelet has begun to remove the pod's volumes.
    pub fn include(&self, pod: &PodInfo, snapshot: &Snapshot) -> bool {
        let was_its_volume = |(source, _)| {
            (snapshot.kubelet.pod_path(source))
                .is_some_and(|found| *found.uid() == *pod.id.uid && found.area() == Area::Volume)
        };
        pod.sandbox.as_ref().is_some_and(|sandbox| {
            sandbox.life != Life::Running
                && (self.0.get(&pod.id.uid) == Some(&sandbox.bundle)
                    || pod.other_sources().any(was_its_volume))
        })
    }
}
