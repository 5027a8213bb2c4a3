//! Real NFS, from the guest's own server on loopback.

use std::fs;

use super::installed;
use crate::support::*;

tests! {
    Guest: [a_share_with_labels_is_labelled_and_restored, a_share_without_labels_gets_its_option],
}

/// Exports the tree `/srv/exports/NAME`, and mounts it at `/mnt/NAME` for as long as `test` runs.
fn with_share(name: &str, export_option: &str, test: impl FnOnce(&str, &str)) {
    let (stored, point) = (format!("/srv/exports/{name}"), format!("/mnt/{name}"));
    tree(&stored, 2, 200, WRONG);
    let export = format!("{stored} 127.0.0.1(rw,no_root_squash,no_subtree_check{export_option})\n");
    fs::write("/etc/exports", export).unwrap();
    // Without `runcon`, Debian's policy would give the servers a type that our role may not have.
    sh(&format!(
        "mountpoint -q /proc/fs/nfsd || {{ modprobe nfsd; mount -t nfsd nfsd /proc/fs/nfsd; }}
         exportfs -ra
         pgrep rpc.mountd || runcon -t unconfined_t rpc.mountd --no-nfs-version 3 >/dev/null 2>&1
         runcon -t unconfined_t rpc.nfsd --host 127.0.0.1 --no-nfs-version 3 --grace-time 10 --lease-time 10
         mkdir -p {point}; mount -t nfs -o vers=4.2 127.0.0.1:{stored} {point}"
    ))
    .exits(0);
    test(&stored, &point);
    sh(&format!("umount {point}; runcon -t unconfined_t rpc.nfsd 0")).exits(0);
}

fn a_share_with_labels_is_labelled_and_restored() {
    with_share("labelled", ",security_label", |stored, point| {
        installed(&format!("check --context {A} {point}")).exits(1).says("403 wrong");
        installed(&format!("apply --context {A} {point}")).exits(0).says("403 changed");
        assert_all(stored, A);
        without_writing(&[stored], || installed(&format!("apply --context {A} {point}"))).exits(0);
        installed(&format!("check --context {A} {point}")).exits(0);
        installed("undo").exits(0).says("403 restored");
        assert_all(stored, WRONG);
    });
}

fn a_share_without_labels_gets_its_option() {
    with_share("plain", "", |stored, point| {
        for (command, code) in [("apply", 4), ("check", 1)] {
            let run = || installed(&format!("{command} --context {A} {point}"));
            without_writing(&[stored], run).exits(code).logs(&format!("context=\"{A}\""));
        }
        sh(&format!(
            "umount {point}; mount -t nfs -o 'vers=4.2,context=\"{A}\"' 127.0.0.1:{stored} {point}"
        ))
        .exits(0);
        installed(&format!("check --context {A} {point}")).exits(0).says("context= mount");
    });
}
