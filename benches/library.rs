//! The library on volumes of several shapes, in `$TMPDIR`. Run as root:
//! `cargo bench -p benches --bench library`.

mod shapes;

use std::path::Path;

use criterion::{Criterion, Throughput};
use selinux_relabel::kubelet::Pod;
use selinux_relabel::{MountTable, Outcome, Relabel};

const FILES: usize = 50_000;

fn deep(top: &Path, files: usize) {
    let mut directory = top.to_owned();
    for _ in 0..500 {
        directory.push("d");
        shapes::flat(&directory, files / 500);
    }
}

/// Measures `apply`, which returns the outcome of a run, with a new label and with the same one.
fn measure(
    criterion: &mut Criterion,
    name: &str,
    entries: u64,
    apply: impl Fn(&Relabel) -> Outcome,
) {
    let locks = tempfile::tempdir().unwrap();
    let relabels = shapes::LABELS.map(|label| {
        Relabel::new(&label.parse().unwrap()).unwrap().lock_directory(locks.path().join("locks"))
    });
    let mut turns = relabels.iter().cycle();
    let mut group = criterion.benchmark_group(name);
    group.sample_size(20).throughput(Throughput::Elements(entries));
    group.bench_function("new label", |bencher| {
        bencher.iter(|| assert_eq!(apply(turns.next().unwrap()), Outcome::Labelled));
    });
    group.bench_function("already right", |bencher| {
        assert!(apply(&relabels[0]).is_success());
        bencher.iter(|| assert_eq!(apply(&relabels[0]), Outcome::AlreadyRight));
    });
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let shapes: [(_, shapes::Shape); 3] =
        [("wide", shapes::wide), ("flat", shapes::flat), ("deep", deep)];
    for (name, build) in shapes {
        let top = tempfile::tempdir().unwrap();
        build(top.path(), FILES);
        measure(&mut criterion, name, FILES as u64, |relabel| {
            relabel.apply(top.path()).unwrap().outcome()
        });
    }

    let directory = tempfile::tempdir().unwrap();
    let volumes = shapes::typical_pod(directory.path(), |_| {}).len() as u64;
    measure(&mut criterion, "typical pod", volumes, |relabel| {
        let mounts = std::sync::Arc::new(MountTable::read().unwrap());
        let volumes = Pod::open(directory.path()).unwrap().volumes(&mounts).unwrap();
        let relabel = relabel.clone().mount_table(mounts);
        let outcomes: Vec<_> =
            volumes.iter().map(|volume| relabel.apply(volume).unwrap().outcome()).collect();
        assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]));
        outcomes[0]
    });
    criterion.final_summary();
}
