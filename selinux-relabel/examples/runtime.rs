//! A runtime's whole job: allocate a level, label a pod's volumes, and release the level.
//!
//! ```sh
//! cargo run --example runtime -- /var/lib/kubelet/pods/UID
//! ```
//!
//! It gives the pod new categories, so do not point it at a pod that is running.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use selinux_relabel::kubelet::Pod;
use selinux_relabel::{Host, Label, McsAllocator, MountTable, Outcome, Relabel};

fn main() -> Result<(), Box<dyn Error>> {
    let directory = std::env::args_os().nth(1).ok_or("usage: runtime POD_DIRECTORY")?;
    let host = Host::detect();
    // A real runtime keeps one allocator, and reserves the levels of its pods when it restarts.
    let mut levels = McsAllocator::new();

    let level = levels.allocate()?;
    let file_label = host.file_label(&level);
    let labelled = label_volumes(directory.as_ref(), &file_label);
    if labelled.is_ok() {
        println!("process label: {}", host.process_label(&level));
        println!("mount option:  {}", file_label.mount_option());
        // The pod would run here.
    }
    levels.release(&level);
    labelled
}

fn label_volumes(directory: &Path, label: &Label) -> Result<(), Box<dyn Error>> {
    let mounts = Arc::new(MountTable::read()?);
    let relabel = Relabel::new(label)?
        .mount_table(Arc::clone(&mounts))
        .deadline(Instant::now() + Duration::from_secs(90))
        .on_progress(|counts| eprintln!("{} entries so far", counts.total()));

    let volumes = Pod::open(directory)?.volumes(&mounts)?;
    for volume in volumes.iter().filter(|volume| volume.kind().is_managed()) {
        let report = relabel.apply(volume)?;
        let (name, outcome) = (volume.name(), report.outcome());
        println!("{name:?}: {outcome}, {} changed", report.counts().changed);
        match outcome {
            _ if outcome.is_success() => {}
            // The policy may let containers use such a mount as it is, as it does for NFS.
            Outcome::Unsupported | Outcome::ReadOnly => {
                eprintln!("warning: {}", report.remedy().unwrap_or_default());
            }
            Outcome::TimedOut => return Err("out of time; the next attempt continues".into()),
            _ => {
                for group in report.failures() {
                    eprintln!("{group}");
                }
                return Err(format!("cannot label {name:?}: {outcome}").into());
            }
        }
    }
    Ok(())
}
