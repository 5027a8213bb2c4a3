//! Which container engines this node has.

use std::env;
use std::path::Path;

use super::crio_config;

pub fn has_crio() -> bool {
    let signs = [crio_config::MAIN_FILE, crio_config::DROP_INS, crio_config::SOCKET];
    signs.iter().any(|path| Path::new(path).exists()) || is_on_path("crio")
}

pub fn is_on_path(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|directory| directory.join(program).is_file())
}
