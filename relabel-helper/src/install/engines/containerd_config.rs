//! What containerd's configuration says of base specs, under k3s and RKE2 too.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use selinux_relabel::internal::Engine;

use super::config_file::ConfigFile;
use crate::format::Fatal;

const MAIN_FILE: &str = "/etc/containerd/config.toml";
/// The configuration files that k3s and RKE2 write anew at every start.
const GENERATED: [(Distribution, &str); 2] = [
    (Distribution::Rke2, "/var/lib/rancher/rke2/agent/etc/containerd/config.toml"),
    (Distribution::K3s, "/var/lib/rancher/k3s/agent/etc/containerd/config.toml"),
];
/// The name of the CRI plugin's table in versions 1, 2 and 3 of the file.
const PLUGINS: [&str; 3] = ["cri", "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Distribution {
    Plain,
    K3s,
    Rke2,
}

/// The file that containerd is started with. It need not exist.
#[derive(Clone)]
pub struct MainFile {
    pub path: PathBuf,
    pub distribution: Distribution,
}

pub struct ContainerdConfig {
    pub has_selinux: bool,
    pub default_runtime: String,
    /// The path of each runtime's base spec, by the runtime's name.
    pub base_specs: BTreeMap<String, PathBuf>,
}

impl MainFile {
    pub fn find() -> Self {
        let mut running = named_by_processes();
        // Docker runs a containerd of its own, which has no pods.
        running.retain(|path| !path.iter().any(|name| name == "docker"));
        let generated = GENERATED.iter().map(|(_, path)| PathBuf::from(path));
        let mut paths = running.into_iter().chain(generated);
        let path = paths.find(|path| path.exists()).unwrap_or(MAIN_FILE.into());
        let distribution = GENERATED.iter().find(|(_, generated)| path == Path::new(generated));
        Self { distribution: distribution.map_or(Distribution::Plain, |found| found.0), path }
    }

    pub fn is_generated(&self) -> bool {
        self.distribution != Distribution::Plain
    }

    /// Reads this file and its imports, and merges them setting by setting as containerd 2 does.
    pub fn read(&self) -> Result<ContainerdConfig, Fatal> {
        let (has_selinux, default_runtime) = (false, "runc".into());
        let mut config =
            ContainerdConfig { has_selinux, default_runtime, base_specs: BTreeMap::new() };
        let (mut pending, mut seen) = (VecDeque::from([self.path.clone()]), Vec::new());
        while let Some(path) = pending.pop_front() {
            let real = path.canonicalize().ok();
            if !seen.contains(&real)
                && let Some(file) = ConfigFile::read(Engine::Containerd, path)?
            {
                config.merge(&file)?;
                pending.extend(imports(&file)?);
            }
            seen.push(real);
        }
        config.base_specs.retain(|_, path| !path.as_os_str().is_empty());
        Ok(config)
    }
}

impl ContainerdConfig {
    fn merge(&mut self, file: &ConfigFile) -> Result<(), Fatal> {
        // containerd honours the plugin's older table names only in a file older than version 3.
        let is_migrated = file.setting::<i64>(&["version"])?.is_none_or(|version| version < 3);
        for plugin in if is_migrated { &PLUGINS[..] } else { &PLUGINS[2..] } {
            let keys = |rest: &[&'static str]| [&["plugins", plugin], rest].concat();
            if let Some(is_on) = file.setting(&keys(&["enable_selinux"]))? {
                self.has_selinux = is_on;
            }
            if let Some(name) = file.setting(&keys(&["containerd", "default_runtime_name"]))? {
                self.default_runtime = name;
            }
            let runtimes = keys(&["containerd", "runtimes"]);
            for name in file.tables(&runtimes)?.into_keys() {
                let spec =
                    file.setting(&[&runtimes[..], &[&name, "base_runtime_spec"]].concat())?;
                self.base_specs.extend(spec.map(|path| (name, path)));
            }
        }
        Ok(())
    }
}

fn imports(file: &ConfigFile) -> Result<Vec<PathBuf>, Fatal> {
    let patterns: Vec<PathBuf> = file.setting(&["imports"])?.unwrap_or_default();
    let matches = patterns.iter().flat_map(|pattern| {
        glob::glob(&file.path.with_file_name("").join(pattern).to_string_lossy())
    });
    Ok(matches.flatten().flatten().collect())
}

/// The `--config` of each containerd in our mount namespace, and so not in a container.
fn named_by_processes() -> Vec<PathBuf> {
    let namespace = |process: &Path| fs::read_link(process.join("ns/mnt")).ok();
    let own = namespace("/proc/self".as_ref());
    let named_by = |process: PathBuf| {
        let is_containerd = fs::read(process.join("comm")).ok()? == b"containerd\n";
        (is_containerd && namespace(&process) == own).then_some(())?;
        let words = fs::read(process.join("cmdline")).ok()?;
        let mut words = words.split(|byte| *byte == 0);
        let named = loop {
            match words.next()? {
                b"--config" | b"-config" | b"-c" => break words.next()?,
                word if word.starts_with(b"--config=") => break &word[b"--config=".len()..],
                _ => {}
            }
        };
        Some(fs::read_link(process.join("cwd")).ok()?.join(OsStr::from_bytes(named)))
    };
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    processes.filter_map(|process| named_by(process.path())).collect()
}
