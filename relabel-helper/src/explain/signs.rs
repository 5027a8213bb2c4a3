//! What a denial's own fields suggest about its file and its container.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::input::{Denial, Platform};
use super::types::{self, System};

/// Where an image keeps its programs, in `/` or `/usr`. Pods hardly ever mount a volume there.
const PROGRAMS: [&str; 5] = ["bin", "lib", "lib64", "libexec", "sbin"];

pub fn looks_like_the_image(denial: &Denial) -> bool {
    // A small image has its one program at the top, as with `/pause`.
    let is_a_program = |path: &Path| {
        let inside = path.strip_prefix("/usr").or(path.strip_prefix("/")).unwrap_or(path);
        PROGRAMS.iter().any(|top| inside.starts_with(top))
            || (path.iter().count() == 2 && denial.asks_for(&["execute", "map"]))
    };
    let name = denial.entry_name().unwrap_or_default().to_string_lossy();
    // People often start a script from a bind mount of their own files, or mount one in /usr/local.
    let is_local = denial.absolute_path().is_some_and(|path| path.starts_with("/usr/local/bin"));
    ((is_local || denial.asks_for(&["entrypoint"])) && !types::is_a_persons(&denial.target))
        || denial.is_on("overlay")
        || denial.absolute_path().is_some_and(is_a_program)
        || ["libc.so", "libc-", "ld-linux", "ld-musl"].iter().any(|start| name.starts_with(start))
}

/// Whether the file looks like one that kubelet writes, as for a configMap or a secret.
pub fn looks_like_kubelets(denial: &Denial) -> bool {
    let name = denial.entry_name().unwrap_or_default().as_bytes();
    // Kubelet publishes each key of a configMap as a link through `..data`.
    let is_a_key = denial.class == "lnk_file" || name.starts_with(b"..");
    types::is_tmpfs_type(&denial.target) || (is_a_key && types::is_volume_type(&denial.target))
}

/// Whether a provisioner would give this name to a volume's directory.
pub fn is_a_claim(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b"pvc-")
}

pub fn platform(denial: &Denial) -> Option<Platform> {
    let Denial { source, target, .. } = denial;
    if System::of(source, target) != System::Usual
        || [source, target].iter().any(|label| label.type_name().starts_with("kube"))
        || looks_like_kubelets(denial)
        || denial.entry_name().is_some_and(is_a_claim)
    {
        return Some(Platform::Kubernetes);
    }
    let is_in_a_home = matches!(target.type_name(), "data_home_t" | "user_home_dir_t");
    (is_in_a_home || types::is_a_persons(target)).then_some(Platform::Standalone)
}
