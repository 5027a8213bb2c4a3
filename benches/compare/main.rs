//! Whole processes side by side: `make bench`, or `make bench CASES="ext4 slow"`.
//!
//! The tools take turns within each round, so that drift in the machine hits all alike, and every
//! label is verified after every timed run. It needs root, and works in a private mount namespace.

mod chart;
mod disk;
mod growth;
mod hook;
#[path = "../../tests/suite/support/kernel.rs"]
#[expect(dead_code, reason = "the tests use more kernels than the benchmark")]
mod kernel;
mod node;
#[path = "../../tests/suite/support/process.rs"]
mod process;
#[path = "../../tests/suite/support/server.rs"]
mod server;
#[path = "../shapes.rs"]
mod shapes;
mod storage;
mod tools;
mod watch;

use std::path::Path;
use std::time::Duration;

use self::chart::Chart;
use self::server::Latency;
use self::storage::Volume;
use self::tools::{Programs, Tool};

const FILES: usize = 200_000;
const RECORDS: &str = "/var/lib/selinux-relabel";
const EVERY_TOOL: [Tool; 7] = [
    Tool::Ours,
    Tool::WithoutXattrat,
    Tool::WithoutOpenat2,
    Tool::Floor,
    Tool::Go,
    Tool::Chcon,
    Tool::Setfiles,
];
const PROCESSES: [Tool; 4] = [Tool::Ours, Tool::Go, Tool::Chcon, Tool::Setfiles];
const FIXED_THREADS: [Tool; 6] = [
    Tool::Threads(8),
    Tool::Threads(16),
    Tool::Threads(32),
    Tool::Threads(64),
    Tool::Threads(128),
    Tool::Threads(256),
];

/// What a tree is like before each timed run.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    NewLabel,
    AlreadyRight,
    Cold,
}

struct Bench {
    programs: Programs,
    chart: Chart,
}

fn main() {
    let arguments: Vec<_> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [helper, go, cases @ ..] = &arguments[..] else {
        return eprintln!("the comparison needs its peers built; run `make bench`");
    };
    let wants = |case: &str| {
        cases.iter().any(|name| name == case) || (cases.is_empty() && case != "emulated")
    };
    let programs = Programs::in_private_namespace(helper.as_ref(), go.as_ref());
    let mut bench = Bench { programs, chart: Chart::default() };

    for filesystem in ["ext4", "xfs", "tmpfs"].into_iter().filter(|name| wants(name)) {
        let volume = Volume::on(filesystem, shapes::wide, FILES);
        bench.race(&format!("{filesystem}, new label"), &volume, Start::NewLabel, &EVERY_TOOL, 9);
        bench.race(
            &format!("{filesystem}, already right"),
            &volume,
            Start::AlreadyRight,
            &PROCESSES,
            9,
        );
        if filesystem != "tmpfs" {
            bench.race(&format!("{filesystem}, cold cache"), &volume, Start::Cold, &PROCESSES, 5);
        }
    }
    if wants("host") {
        bench.hosts_directory();
    }
    if wants("flat") {
        let volume = Volume::on("ext4", shapes::flat, 1_000_000);
        bench.race(
            "ext4, one directory",
            &volume,
            Start::NewLabel,
            &[Tool::Ours, Tool::Floor, Tool::Go, Tool::Chcon],
            5,
        );
    }
    if wants("slow") {
        bench.slow_labels();
    }
    if wants("disk") {
        let volume = Volume::on_a_slow_disk(shapes::wide, FILES, Duration::from_millis(1));
        let tools = [&[Tool::Ours, Tool::Go][..], &FIXED_THREADS].concat();
        bench.race("ext4, just mounted, 1 ms a read", &volume, Start::Cold, &tools, 9);
    }
    if wants("remote") {
        bench.slow_and_cold();
    }
    if wants("memory") {
        bench.memory();
    }
    if wants("node") {
        growth::measure(&bench.programs);
    }
    if wants("churn") {
        growth::while_mounts_change(&bench.programs);
    }
    if wants("hook") {
        hook::measure(&bench.programs);
    }
    if wants("repair") {
        watch::measure_repairs(&bench.programs);
    }
    if wants("watch") {
        watch::measure(&bench.programs);
    }
    if wants("emulated") {
        let volume = Volume::on("ext4", shapes::wide, 20_000);
        let tools = [Tool::Ours, Tool::Floor, Tool::Go, Tool::Chcon, Tool::Setfiles];
        bench.race("ext4, new label", &volume, Start::NewLabel, &tools, 5);
        bench.race("ext4, already right", &volume, Start::AlreadyRight, &PROCESSES, 5);
    }
    if cases.is_empty() {
        let path = Path::new(go).with_file_name("performance.svg");
        std::fs::write(&path, bench.chart.to_svg()).unwrap();
        println!("\nThe chart is in {}", path.display());
    }
}

impl Bench {
    /// The first tool is the one that the others are compared with.
    fn race(&mut self, title: &str, volume: &Volume, start: Start, tools: &[Tool], rounds: usize) {
        let mut times = vec![Vec::new(); tools.len()];
        self.programs.run(Tool::Ours, volume, volume.next_label());
        volume.verify(volume.label());
        for round in 0..rounds {
            for turn in (0..tools.len()).map(|turn| (turn + round) % tools.len()) {
                // These two are so far behind that fewer runs will do.
                if matches!(tools[turn], Tool::Chcon | Tool::Setfiles) && round % 4 != 0 {
                    continue;
                }
                let label =
                    if start == Start::AlreadyRight { volume.label() } else { volume.next_label() };
                let must_not_write = start == Start::AlreadyRight && tools[turn] == Tool::Ours;
                let newest_change = must_not_write.then(|| volume.newest_change());
                volume.settle(start == Start::Cold);
                times[turn].push(self.programs.run(tools[turn], volume, label));
                volume.verify(label);
                assert!(
                    newest_change.is_none_or(|before| before == volume.newest_change()),
                    "it wrote"
                );
            }
        }

        println!("\n{title}: {} files; median, ratio to the first, range", volume.files);
        let ours = median(&mut times[0]);
        for (tool, times) in tools.iter().zip(&mut times) {
            let (middle, name) = (median(times), tool.name());
            let (least, most) = (times[0].as_secs_f64(), times[times.len() - 1].as_secs_f64());
            let ratio = middle.div_duration_f64(ours);
            println!(
                "  {name:32} {:8.3} s  {ratio:6.2}x  ({least:.3} to {most:.3} in {} runs)",
                middle.as_secs_f64(),
                times.len()
            );
            if *tool == Tool::Go && volume.top.starts_with(storage::POD) {
                self.chart.add(title, ratio);
            }
        }
    }

    /// Outside kubelet's directory the default run keeps a record, here on a real disk.
    fn hosts_directory(&mut self) {
        let _records = Volume::at(RECORDS.into(), "ext4", |_, _| (), 0);
        for filesystem in ["ext4", "xfs", "tmpfs"] {
            let volume = Volume::at("/var/lib/data".into(), filesystem, shapes::wide, FILES);
            let tools = [Tool::Ours, Tool::WithoutRecord, Tool::Go, Tool::Chcon];
            self.race(&format!("{filesystem}, recorded"), &volume, Start::NewLabel, &tools, 9);
        }
    }

    fn slow_labels(&mut self) {
        let latency = Latency { delay: Duration::from_millis(2), ..Latency::default() };
        let volume = Volume::slow(shapes::wide, 10_000, latency);
        let tools = [Tool::Ours, Tool::WithoutXattrat, Tool::Go];
        self.race("2 ms a call", &volume, Start::NewLabel, &tools, 5);
        let tools = [&[Tool::Ours][..], &FIXED_THREADS].concat();
        self.race("2 ms a call, fixed threads", &volume, Start::NewLabel, &tools, 9);
        let tools = [Tool::Ours, Tool::Chcon, Tool::Setfiles];
        self.race("2 ms a call, others", &volume, Start::NewLabel, &tools, 1);
    }

    fn slow_and_cold(&mut self) {
        let cases: [(_, shapes::Shape, _, _); 4] = [
            ("nested, lookups in turn", shapes::wide, 3000, false),
            ("nested", shapes::wide, 3000, true),
            ("flat, lookups in turn", shapes::flat, 600, false),
            ("flat", shapes::flat, 3000, true),
        ];
        for (name, build, files, has_parallel_lookups) in cases {
            let delay = Duration::from_millis(10);
            let latency = Latency { delay, delays_names: true, has_parallel_lookups };
            let volume = Volume::slow(build, files, latency);
            let tools = [Tool::Ours, Tool::Xargs, Tool::Go];
            self.race(&format!("10 ms, cold, {name}"), &volume, Start::Cold, &tools, 3);
        }
    }

    fn memory(&self) {
        println!("\ntmpfs, new label: median time and peak memory of 3");
        let shapes: [(_, shapes::Shape); 2] = [("flat", shapes::flat), ("nested", shapes::wide)];
        for (name, build) in shapes {
            for files in [FILES, 10 * FILES] {
                let volume = Volume::on("tmpfs", build, files);
                let top = volume.top.to_str().unwrap();
                let mut runs = [const { Vec::new() }; 3];
                let mut record_bytes = 0;
                for _ in 0..3 {
                    let (label, other) = (volume.next_label(), node::WRONG);
                    runs[0].push(self.programs.peak_memory(&["apply", "--context", label, top]));
                    let forced = ["apply", "--force", "--context", other, top];
                    runs[1].push(self.programs.peak_memory(&forced));
                    volume.verify(other);
                    record_bytes = storage::size_of(RECORDS);
                    runs[2].push(self.programs.peak_memory(&["undo"]));
                    volume.verify(label);
                    std::fs::remove_dir_all(RECORDS).unwrap();
                }
                print!("  {name:6} {files:9} files");
                for (command, mut runs) in ["apply", "recorded", "undo"].into_iter().zip(runs) {
                    let peak = runs.iter().map(|(_, kibibytes)| *kibibytes).max().unwrap();
                    runs.sort();
                    let (seconds, peak) = (runs[1].0.as_secs_f64(), peak as f64 / 1024.0);
                    print!("  {command} {seconds:6.2} s {peak:4.1} MiB");
                }
                println!("  record {:.1} bytes a file", record_bytes as f64 / files as f64);
            }
        }
    }
}

/// Leaves `times` sorted.
fn median(times: &mut [Duration]) -> Duration {
    times.sort();
    (times[times.len() / 2] + times[(times.len() - 1) / 2]) / 2
}
