//! What the hook adds to a container's start, on a full node.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::node::tmpfs;
use crate::shapes::{self, LABELS};
use crate::storage::{POD, Volume};
use crate::tools::{Programs, time_with_input};

const PODS: usize = 250;
const ROUNDS: usize = 501;
const STATE: &str = "/run/state.json";

/// A pod with four mounts, as under CRI-O: its token, `/dev/shm`, a root and a network namespace.
fn add_pod(directory: &Path, label: &str, more: &[&Path]) -> PathBuf {
    let uid = directory.file_name().unwrap().to_str().unwrap();
    let bundle =
        PathBuf::from(format!("/run/containers/storage/overlay-containers/{uid:0>64}/userdata"));
    let root = format!("/var/lib/containers/storage/overlay/{uid:0>64}/merged");
    for point in [bundle.join("shm"), root.into(), format!("/run/netns/{uid}").into()] {
        tmpfs(&point);
    }
    let sources = shapes::typical_pod(directory, |token| _ = tmpfs(token));
    write_spec(
        &bundle,
        uid,
        label,
        sources.iter().map(|source| &**source).chain(more.iter().copied()),
    );
    bundle
}

fn write_spec<'a>(bundle: &Path, uid: &str, label: &str, sources: impl Iterator<Item = &'a Path>) {
    let spec = json!({
        "annotations": { "io.kubernetes.pod.uid": uid, "as long as a real spec": "x".repeat(9000) },
        "mounts": sources.map(|source| json!({ "source": source })).collect::<Vec<_>>(),
        "linux": { "mountLabel": label },
    });
    fs::write(bundle.join("config.json"), spec.to_string()).unwrap();
}

pub fn measure(programs: &Programs) {
    // Through a shell, as the installed entry starts it.
    let shell = r#"[ -x "$0" ] && exec "$0" "$@""#;
    let hook = ["/bin/sh", "-c", shell, programs.helper, "hook", "--strict"];
    let volume = Volume::on("tmpfs", shapes::flat, 10);
    let bundle = add_pod(POD.as_ref(), LABELS[0], &[&volume.top]);
    fs::write(STATE, json!({ "bundle": bundle }).to_string()).unwrap();
    let compare = |title: &str, commands: &[(&str, &[&str])]| {
        time_with_input(&hook, File::open(STATE).unwrap());
        let mut times = vec![Vec::new(); commands.len()];
        for turn in (0..commands.len()).cycle().take(ROUNDS * commands.len()) {
            times[turn].push(time_with_input(commands[turn].1, File::open(STATE).unwrap()));
        }
        println!("\n{title}, median of {ROUNDS}");
        let medians: Vec<_> = times.iter_mut().map(|times| crate::median(times)).collect();
        for ((name, _), time) in commands.iter().zip(&medians) {
            println!(
                "  {name:32} {:8.3} ms {:6.2}x",
                time.as_secs_f64() * 1e3,
                time.div_duration_f64(medians[0])
            );
        }
    };
    let commands: [(_, &[_]); 4] = [
        ("/bin/true", &["/bin/true"]),
        ("relabel-helper --version", &[programs.helper, "--version"]),
        ("cat /proc/self/mountinfo", &["/bin/cat", "/proc/self/mountinfo"]),
        ("relabel-helper hook", &hook),
    ];
    compare("the hook, one pod on the node", &commands);

    for number in 1..PODS {
        add_pod(&Path::new(POD).with_file_name(format!("{number:036}")), LABELS[1], &[]);
    }
    compare("the hook, 250 pods, a volume of 10 files", &commands);
    volume.verify(LABELS[0]);
    drop(volume);
    let volume = Volume::on("tmpfs", shapes::wide, 1_000_000);
    compare("the hook, 250 pods, a volume of 1,000,000 files", &commands);
    volume.verify(LABELS[0]);
}
