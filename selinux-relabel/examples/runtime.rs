//! A runtime's whole job: give each pod a level, label each container's volumes, and free the level
//! when the pod is removed.
//!
//! ```sh
//! cargo run --example runtime -- /var/lib/kubelet/pods/UID [SOURCE...]
//! ```
//!
//! It gives the pod new categories, so do not point it at a pod that is running.

use std::collections::HashMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;

use selinux_relabel::kubelet::Pod;
use selinux_relabel::{Accessor, Holder, Host, Label, McsAllocator, PodRelabel, Relabel};

fn main() -> Result<(), Box<dyn Error>> {
    let mut paths = std::env::args_os().skip(1).map(PathBuf::from);
    let directory = paths.next().ok_or("usage: runtime POD_DIRECTORY [SOURCE...]")?;
    let sources: Vec<_> = paths.collect();

    let mut runtime = Runtime::default();
    let label = runtime.create_pod(&directory)?;
    runtime.create_container(&directory, Some(&*sources).filter(|given| !given.is_empty()))?;
    println!("process label: {}", Host::detect().process_label(label.level()));
    println!("mount option:  {}", label.mount_option());
    // The container would run here.
    runtime.remove_pod(&directory);
    Ok(())
}

/// What must last for as long as any pod runs.
#[derive(Debug, Default)]
pub struct Runtime {
    levels: McsAllocator,
    /// Each pod's file label and the mounts of its containers, by the pod's directory.
    pods: HashMap<PathBuf, (Label, Vec<Holder>)>,
    /// A real runtime sets this when it starts, once it has reserved the levels and listed the
    /// mounts of the pods that already run. This program never does, so the library has to guess.
    pub knows_every_pod: bool,
}

impl Runtime {
    /// Gives a pod its label. It keeps that through failed containers, so that a retry continues.
    ///
    /// # Errors
    /// If no level is free.
    pub fn create_pod(&mut self, directory: &Path) -> selinux_relabel::Result<Label> {
        let label = Host::detect().file_label(&self.levels.allocate()?);
        self.pods.insert(directory.into(), (label.clone(), Vec::new()));
        Ok(label)
    }

    /// Labels the `sources` that kubelet asks to have relabelled, or else all of the pod's volumes.
    ///
    /// # Errors
    /// If the container could not use one of them. Kubelet then tries again.
    pub fn create_container(
        &mut self,
        directory: &Path,
        sources: Option<&[PathBuf]>,
    ) -> Result<(), Box<dyn Error>> {
        let (label, _) = self.pods.get(directory).ok_or("no such pod")?;
        let relabel = Relabel::new(label)?.timeout(Duration::from_secs(90));
        let mut relabel = PodRelabel::new(relabel).on_progress(|volume, activity| {
            if let so_far @ 1.. = activity.counts.total() {
                eprintln!("{:?}: {so_far} entries so far", volume.name());
            }
        });
        if let Some(sources) = sources {
            relabel = relabel.only(sources);
        }
        if self.knows_every_pod {
            relabel = relabel.only_named_holders();
        }
        let pod = Pod::open(directory)?;
        let holders = || self.pods.values().flat_map(|(_, mounts)| mounts.iter().cloned());
        let report = relabel.apply(&pod, |_| holders())?;

        // Even after a failure: a volume that is half labelled must not be taken by another pod.
        let (label, mounts) = self.pods.get_mut(directory).ok_or("no such pod")?;
        for source in report.volumes().iter().map(|done| done.volume().path()) {
            if mounts.iter().all(|known| known.source() != source) {
                let accessor = Accessor::with_mount_label(label.clone());
                mounts.push(Holder::new(pod.uid().to_string_lossy(), accessor, source));
            }
        }
        let problems: Vec<_> = report.problems().map(ToString::to_string).collect();
        if problems.is_empty() { Ok(()) } else { Err(problems.join("; ").into()) }
    }

    /// Frees the pod's level and its volumes.
    pub fn remove_pod(&mut self, directory: &Path) {
        if let Some((label, _)) = self.pods.remove(directory) {
            self.levels.release(label.level());
        }
    }
}
