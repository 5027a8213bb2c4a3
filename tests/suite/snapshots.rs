//! Btrfs snapshots inside a volume.

use crate::support::*;

tests! {
    Storage: [a_read_only_snapshot_is_named_as_such, a_snapshots_placeholder_needs_no_label],
}

/// A volume with the subvolume `sub`, which holds the subvolume `inner`.
fn btrfs() {
    sh("truncate -s 200M /srv/image; mkfs.btrfs -q /srv/image; mkdir /mnt/v
        mount -n -o loop /srv/image /mnt/v
        btrfs -q subvolume create /mnt/v/sub; btrfs -q subvolume create /mnt/v/sub/inner")
    .exits(0);
    tree("/mnt/v/sub", 2, 3, B);
}

fn a_read_only_snapshot_is_named_as_such() {
    btrfs();
    sh("btrfs -q subvolume snapshot -r /mnt/v/sub /mnt/v/snap").exits(0);
    let apply = |flags: &str| helper(&format!("apply --context {A} {flags} /mnt/v"));
    let failures = &apply("--json").exits(4).json()["volumes"][0]["failures"];
    assert_eq!(
        (&failures[0]["cause"], &failures[0]["count"]),
        (&"read_only_snapshot".into(), &9.into())
    );
    apply("").logs("btrfs property set SNAPSHOT ro false").never_says("dmesg");

    apply("--exclude snap").exits(0);
    sh("btrfs property set /mnt/v/snap ro false").exits(0);
    apply("").exits(0);
}

fn a_snapshots_placeholder_needs_no_label() {
    btrfs();
    sh("btrfs -q subvolume snapshot /mnt/v/sub /mnt/v/snap").exits(0);
    for command in ["apply", "check"] {
        let ran = helper(&format!("{command} --json --context {A} /mnt/v"));
        assert_eq!(ran.exits(0).json()["counts"]["excluded"], 1);
    }
    assert_all("/mnt/v/snap/d0", A);
}
