//! What the tests share.

pub mod command;
pub mod files;
pub mod harness;
pub mod host;
pub mod kernel;
pub mod mounts;
pub mod node;
pub mod nri;
pub mod process;
pub mod scene;
pub mod server;
pub mod watcher;

use std::time::{Duration, Instant};

use selinux_relabel::Relabel;

pub use self::command::{Ran, assert_has, helper, sh};
pub use self::files::*;

pub const A: &str = "system_u:object_r:container_file_t:s0:c10,c20";
pub const B: &str = "system_u:object_r:container_file_t:s0:c30,c40";
pub const SHARED: &str = "system_u:object_r:container_file_t:s0";
/// The mark of a top on its way to [`A`].
pub const MARKED: &str = "root:object_r:container_file_t:s0:c10,c20";
/// The same in release 0.3.0.
pub const MARKED_BY_A_RANGE: &str = "system_u:object_r:container_file_t:s0-s0:c10,c20";
/// The mark of a top on its way to [`SHARED`].
pub const MARKED_AT_S0: &str = "root:object_r:container_file_t:s0";
/// The mark that releases up to 0.2.0 wrote.
pub const PARKED: &str = "system_u:object_r:container_file_t:s0:c0.c1023";
pub const WRONG: &str = "system_u:object_r:var_lib_t:s0";

pub fn relabel(label: &str) -> Relabel {
    Relabel::new(&label.parse().unwrap()).unwrap()
}

pub fn at(level: &str) -> String {
    format!("system_u:object_r:container_file_t:{level}")
}

/// The mark of a top on its way to `level`.
pub fn marked(level: &str) -> String {
    format!("root:object_r:container_file_t:{level}")
}

/// Waits for another process to get somewhere. The limit only keeps a failure from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
