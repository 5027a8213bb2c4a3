//! Finding the process that does a command's work. The benchmarks use it too.

use std::fs;

pub fn child_of(parent: u32) -> Option<u32> {
    let line = format!("\nPPid:\t{parent}\n");
    let is_its_child = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|text| text.contains(&line))
    };
    // Not every kernel has this file, but it spares a search of all processes.
    if let Ok(children) = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")) {
        return children.split(' ').next()?.parse().ok();
    }
    let names = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.parse().ok()).find(is_its_child)
}
