//! Labels a pod's volumes from async code, with progress, and stops if the future is dropped.
//!
//! ```sh
//! cargo run --example async_runtime -- /var/lib/kubelet/pods/UID s0:c1,c2
//! ```

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io};

use selinux_relabel::kubelet::Pod;
use selinux_relabel::{Holder, Host, Level, PodRelabel, PodReport, Relabel};
use tokio::sync::watch;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, directory, level] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: async_runtime POD_DIRECTORY LEVEL".into());
    };
    let (progress, mut latest) = watch::channel(String::new());
    tokio::spawn(async move {
        while latest.changed().await.is_ok() {
            eprintln!("{}", *latest.borrow_and_update());
        }
    });
    // `examples/runtime.rs` shows how to keep a list of the holders.
    let report = label(directory.into(), level.parse()?, Vec::new, progress).await?;
    for volume in report.volumes() {
        println!("{volume}");
    }
    if report.is_success() { Ok(()) } else { Err("the pod cannot use its volumes".into()) }
}

/// Every call of the library blocks, so all of them run on a thread for blocking work.
///
/// # Errors
/// If no volume could be tried.
pub async fn label(
    directory: PathBuf,
    level: Level,
    holders: impl Fn() -> Vec<Holder> + Send + 'static,
    progress: watch::Sender<String>,
) -> io::Result<PodReport> {
    let cancel = CancelOnDrop::default();
    let flag = Arc::clone(&cancel.0);
    let work = move || {
        let relabel = Relabel::new(&Host::detect().file_label(&level))?.cancel_on(flag);
        let relabel = PodRelabel::new(relabel).on_progress(move |volume, activity| {
            progress.send_replace(format!("{:?}: {}", volume.name(), activity.counts.total()));
        });
        relabel.apply(&Pod::open(directory)?, |_| holders())
    };
    Ok(tokio::task::spawn_blocking(work).await??)
}

/// Dropping a future, as `tokio::time::timeout` does, would not stop its blocking thread.
#[derive(Default)]
struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
