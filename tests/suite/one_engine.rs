//! The hook and `PodRelabel` on the same random nodes.

use std::path::{Path, PathBuf};

use fastrand::Rng;
use selinux_relabel::{Accessor, ErrorKind, Holder, PodRelabel, kubelet};

use crate::support::node::hook;
use crate::support::scene::{LEVEL, OTHER_LEVEL, Pod};
use crate::support::*;

tests! {
    Mounts: [the_hook_and_a_runtime_decide_alike],
}

const DISK: &str = "/mnt/disk";
const PV: &str = "/mnt/disk/pv";
const LEVELS: [&str; 3] = [LEVEL, OTHER_LEVEL, "s0:c50,c60"];

/// A pod that starts with a claim on `PV`, among neighbours that mount it in any way.
struct Scene {
    starting: Pod,
    bundle: PathBuf,
    sources: Vec<PathBuf>,
    neighbours: Vec<Pod>,
    holders: Vec<Holder>,
    /// Trees with their labels, to be applied in this order.
    labels: Vec<(PathBuf, String)>,
}

/// Whether any volume was refused for a neighbour's sake, and every label afterwards.
type Decision = (bool, Vec<(PathBuf, String)>);

impl Scene {
    fn new(random: &mut Rng) -> Self {
        let starting = Pod::new("web", LEVEL);
        let config = starting.volume("configmap/config", "var_lib_t:s0");
        let whole = starting.claim(PV);
        let claim = if random.u8(..4) == 0 { sub_path(&starting, &whole, "d0") } else { whole };
        let bundle = starting.run(&[(&claim, "/data"), (&config, "/config")]);

        let (mut neighbours, mut holders) = (Vec::new(), Vec::new());
        for name in ["one", "two", "three"].into_iter().take(random.usize(..=3)) {
            let level = random.choice(LEVELS).unwrap();
            let pod = Pod::new(name, level);
            let source = match random.u8(..6) {
                0 | 1 => pod.claim(PV),
                2 => sub_path(&pod, &pod.claim(PV), random.choice(["d0", "d1"]).unwrap()),
                _ => random
                    .choice([PV, DISK, "/mnt/disk/pv/d1", "/mnt/other", "/var/lib"])
                    .unwrap()
                    .into(),
            };
            let has_started = random.u8(..5) > 0;
            if has_started {
                pod.run(&[(&source, "/data")]);
            }
            // A pod that is being started holds what kubelet has mounted for it.
            if has_started || source.starts_with(&pod.directory) {
                holders.push(Holder::new(
                    name,
                    Accessor::with_mount_label(at(level).parse().unwrap()),
                    source,
                ));
            }
            neighbours.push(pod);
        }

        let mut any_label = || match (random.u8(..7), random.choice(LEVELS).unwrap()) {
            (0 | 1, _) => WRONG.into(),
            (2, _) => SHARED.into(),
            (3, level) => marked(level),
            (_, level) => at(level),
        };
        let trees = [DISK.into(), PV.into(), Path::new(PV).join("d1"), config.clone()];
        let mut labels: Vec<_> = trees.map(|tree| (tree, any_label())).into();
        labels.retain(|(tree, _)| !tree.ends_with("d1") || random.bool());
        Self { starting, bundle, sources: vec![claim, config], neighbours, holders, labels }
    }

    fn decide(&self, is_refused: impl FnOnce() -> bool) -> Decision {
        self.labels.iter().for_each(|(tree, label)| set_labels(tree, label));
        let is_refused = is_refused();
        let all = entries(DISK).into_iter().chain(entries(&self.sources[1]));
        (is_refused, all.map(|path| (path.clone(), label(path))).collect())
    }
}

fn sub_path(pod: &Pod, volume: &Path, part: &str) -> PathBuf {
    let point = pod.directory.join("volume-subpaths/pv/app/0");
    mounts::bind(volume.join(part), &point);
    point
}

fn the_hook_and_a_runtime_decide_alike() {
    tree(PV, 2, 2, WRONG);
    tree("/mnt/other", 1, 1, B);
    let (mut refusals, mut changes) = (0, 0);
    for seed in 0..400 {
        let scene = Scene::new(&mut Rng::with_seed(seed));
        let before = scene.decide(|| false);
        let is_open = label(&scene.sources[0]) == SHARED;
        let by_the_hook = scene.decide(|| hook(&scene.bundle, "--strict").code == Some(3));
        let by_a_runtime = scene.decide(|| {
            // To name a volume at `s0` is to take it, which the hook never does by itself.
            let sources = &scene.sources[usize::from(is_open)..];
            let relabel = if seed % 2 == 0 { relabel(A) } else { relabel(A).without_threads() };
            let relabel = PodRelabel::new(relabel).only(sources).only_named_holders();
            let pod = kubelet::Pod::open(&scene.starting.directory).unwrap();
            let report = relabel.apply(&pod, |_| scene.holders.clone()).unwrap();
            report
                .problems()
                .any(|it| it.result().is_err_and(|error| error.kind() == ErrorKind::InUse))
        });
        assert_eq!(
            by_the_hook, by_a_runtime,
            "seed {seed}: {:?} {:?}",
            scene.labels, scene.holders
        );
        refusals += u32::from(by_the_hook.0);
        changes += u32::from(by_the_hook.1[1] != before.1[1]);
        scene.neighbours.into_iter().chain([scene.starting]).for_each(Pod::delete);
    }
    assert!(refusals > 20 && changes > 20, "{refusals} refusals, {changes} changes");
}
