//! Tests that need an enforcing kernel and may change it. `make test-enforcing` runs them.

pub mod engines;
pub mod kernel;
pub mod nfs;
pub mod podman;

use std::fs;
use std::sync::Mutex;

use crate::support::{Ran, sh, wait_until};

const AUDIT_LOG: &str = "/var/log/audit/audit.log";

/// Whether the guest has Fedora's policy, and not Debian's.
fn is_fedoras() -> bool {
    fs::exists("/etc/selinux/targeted").unwrap()
}

/// The guest's policy after one of the make targets.
#[derive(Clone, Copy, PartialEq)]
enum Policy {
    WithoutModules,
    WithModule,
    WithBothModules,
}

impl Policy {
    fn path(self) -> String {
        let target = match self {
            Self::WithoutModules => "uninstall-policy",
            Self::WithModule => "install-policy",
            Self::WithBothModules => "install-policy-inherit",
        };
        format!("/opt/payload/policies/{target}")
    }

    fn load(self) {
        static LOADED: Mutex<Option<Policy>> = Mutex::new(None);
        if LOADED.lock().unwrap().replace(self) == Some(self) {
            return;
        }
        let path = self.path();

        sh(&format!(
            ". /etc/selinux/config; cd /etc/selinux/$SELINUXTYPE; cp {path} policy/policy.*; load_policy
             cd contexts/files; rm -f file_contexts.bin; cat {path}.contexts > file_contexts
             restorecon -Ri /usr/bin/relabel-helper /run/selinux-relabel"
        ))
        .exits(0);
    }
}

/// The binary that the package installed.
fn installed(arguments: &str) -> Ran {
    sh(&format!("relabel-helper {arguments}"))
}

/// Runs `action`, and returns the denials that the kernel logged meanwhile.
fn denials_during(action: impl FnOnce()) -> Vec<String> {
    let start = audit_log_so_far().len();
    action();
    audit_log_so_far()[start..]
        .lines()
        .filter(|line| line.contains(" denied "))
        .map(String::from)
        .collect()
}

/// Waits for a marker of its own, since auditd writes a moment after the event.
fn audit_log_so_far() -> String {
    let marker = format!("marker-{}", fastrand::u64(..));
    sh(&format!("auditctl -m {marker}")).exits(0);
    let read = || String::from_utf8_lossy(&fs::read(AUDIT_LOG).unwrap()).into_owned();
    wait_until("auditd has caught up", || read().contains(&marker));
    let log = read();
    log[..log.find(&marker).unwrap()].into()
}
