//! What only a real policy can show: validity, `context=` mounts, denials and inheritance.

use std::fs::{self, OpenOptions};
use std::io::{Read, Write};

use selinux_relabel::{Access, Accessor, Host, Label, Level};

use super::{Policy, installed, is_fedoras};
use crate::support::*;

tests! {
    Guest: [
        levels_are_judged_and_spelled_as_the_kernel_does,
        the_policy_resolves_aliases_and_rejects_what_it_lacks,
        mounts_that_hold_no_labels_get_their_own_outcomes,
        a_denied_relabel_is_blamed_on_the_policy,
        the_policy_tells_who_can_use_a_file,
        only_the_reference_policy_needs_the_second_module,
        with_the_second_module_a_rotated_token_keeps_its_categories,
        the_module_grants_no_more_than_it_says,
    ],
}

fn kernels_spelling(context: &str) -> Option<String> {
    let mut file =
        OpenOptions::new().read(true).write(true).open("/sys/fs/selinux/context").unwrap();
    let mut answer = String::new();
    match file.write_all(context.as_bytes()) {
        Err(error) => assert_eq!(error.raw_os_error(), Some(libc::EINVAL)),
        Ok(()) => _ = file.read_to_string(&mut answer).unwrap(),
    }
    answer.strip_suffix('\0').map(String::from)
}

fn random_level(random: &mut fastrand::Rng) -> String {
    let category = |random: &mut fastrand::Rng| match random.u8(..40) {
        0 => ["c1024", "c01", "c", "", "c+1", "C1", "1"][random.usize(..7)].into(),
        1..8 => format!("c{}", random.u16(..1024)),
        8..12 => format!("c{}", random.u16(1020..1024)),
        _ => format!("c{}", random.u16(60..68)),
    };
    let item = |random: &mut fastrand::Rng| match random.u8(..8) {
        0 => format!("{}.{}", category(random), category(random)),
        _ => category(random),
    };
    let items: Vec<_> = (0..random.usize(..6)).map(|_| item(random)).collect();
    let sensitivity =
        if random.u8(..20) == 0 { ["s1", "s16", "s00"][random.usize(..3)] } else { "s0" };
    if items.is_empty() { sensitivity.into() } else { format!("{sensitivity}:{}", items.join(",")) }
}

fn levels_are_judged_and_spelled_as_the_kernel_does() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut valid = 0;
    for _ in 0..5000 {
        let mut text = random_level(&mut random);
        if random.u8(..4) == 0 {
            text = format!(
                "{}-{text}",
                if random.bool() { "s0".into() } else { random_level(&mut random) }
            );
        }
        let kernels = kernels_spelling(&at(&text));
        let parsed = text.parse::<Level>().ok().map(|level| at(&level.to_string()));
        // Only the policy knows that it has no s1. All else the parser must get right alone.
        if !text.contains("s1") {
            assert_eq!(parsed, kernels, "{text}");
        }
        let asked = parsed.and_then(|own| Host::canonicalize(&own.parse().unwrap()).ok());
        assert_eq!(asked.map(|label| label.unwrap().to_string()), kernels, "{text}");
        valid += usize::from(kernels.is_some());
    }
    assert!((1000..4000).contains(&valid), "{valid} valid levels make a one-sided sample");
}

fn the_policy_resolves_aliases_and_rejects_what_it_lacks() {
    tree("/srv/alias", 1, 1, WRONG);
    without_writing(&["/srv/alias"], || {
        for flags in
            ["--level s1:c1", "--shared --type no_such_t", "--context nobody:object_r:tmp_t:s0"]
        {
            installed(&format!("apply {flags} /srv/alias"))
                .exits(2)
                .logs("the loaded policy rejects");
        }
    });
    let by_alias = || installed("apply --level s0:c20,c10 --type svirt_lxc_file_t /srv/alias");
    by_alias().exits(0).never_says("not active");
    assert_all("/srv/alias", A);
    without_writing(&["/srv/alias"], by_alias).exits(0);
}

fn mounts_that_hold_no_labels_get_their_own_outcomes() {
    mounts::filesystem("tmpfs", "/srv/fixed", &A.parse::<Label>().unwrap().mount_option());
    file("/srv/fixed/file");
    for command in ["apply", "check"] {
        installed(&format!("{command} --context {A} /srv/fixed"))
            .exits(0)
            .says("right by its context= mount");
    }
    installed(&format!("apply --context {B} /srv/fixed"))
        .exits(4)
        .logs(&format!("fixes the label at {A}"));
    installed(&format!("check --context {B} /srv/fixed"))
        .exits(1)
        .logs(&format!("context=\"{B}\""));

    mounts::without_labels("/srv/plain");
    let ran = installed(&format!("apply --context {A} /srv/plain"));
    ran.exits(4).says("filesystem without labels").logs(&format!("mount it with context=\"{A}\""));
}

/// In its own domain the binary may not relabel the system's types.
fn a_denied_relabel_is_blamed_on_the_policy() {
    Policy::WithModule.load();
    tree("/srv/denied", 1, 3, WRONG);
    set_label("/srv/denied/d0/f1", "system_u:object_r:etc_t:s0");
    let command = format!("/usr/bin/relabel-helper apply --context {A} /srv/denied");
    super::engines::as_crio(&command).exits(4).says("cannot record the old labels");
    assert_eq!(count_with("/srv/denied", A), 0);
    super::engines::as_crio(&format!("{command} --no-undo"))
        .exits(4)
        .says("1 cannot write the label (EACCES")
        .says("denied by the SELinux policy")
        .says("d0/f1");
    assert_eq!((count_with("/srv/denied", A), label("/srv/denied")), (3, MARKED.into()));
}

fn check_after_rotation(top: &str) -> Ran {
    mounts::tmpfs(top);
    write_atomically(top, 1);
    installed(&format!("apply --context {A} {top}")).exits(0);
    write_atomically(top, 2);
    installed(&format!("check --context {A} {top}"))
}

fn only_the_reference_policy_needs_the_second_module() {
    Policy::WithModule.load();
    let check = check_after_rotation("/srv/dropped");
    if is_fedoras() {
        check.exits(0);
        installed("status").says("new files take their directory's level");
        return;
    }
    check.exits(1).says("3 no categories");
    installed("status")
        .says("rotated tokens lose their categories")
        .says("relabel_helper_inherit.cil");
}

fn with_the_second_module_a_rotated_token_keeps_its_categories() {
    Policy::WithBothModules.load();
    check_after_rotation("/srv/kept").exits(0);
    installed("status").says("new files take their directory's level");
}

/// Asks the kernel's own access computation, so rules that come through attributes count too.
fn is_allowed(source: &str, target: &str, class: &str, permission: &str) -> bool {
    let number = |file: String| -> u32 {
        let text = fs::read_to_string(format!("/sys/fs/selinux/class/{class}/{file}")).unwrap();
        text.trim_end_matches(['\n', '\0']).parse().unwrap()
    };
    let mut file =
        OpenOptions::new().read(true).write(true).open("/sys/fs/selinux/access").unwrap();
    file.write_all(format!("{source} {target} {}", number("index".into())).as_bytes()).unwrap();
    let mut answer = String::new();
    file.read_to_string(&mut answer).unwrap();
    let allowed = u32::from_str_radix(answer.split(' ').next().unwrap(), 16).unwrap();
    allowed & (1 << (number(format!("perms/{permission}")) - 1)) != 0
}

fn the_module_grants_no_more_than_it_says() {
    Policy::WithModule.load();
    let (ours, container) =
        ("system_u:system_r:relabel_helper_t:s0", "system_u:system_r:container_t:s0:c10,c20");
    let object = |name: &str| format!("system_u:object_r:{name}:s0");
    assert!(
        is_allowed(ours, WRONG, "file", "relabelfrom") && is_allowed(ours, A, "file", "relabelto")
    );

    for target in [A, WRONG, &object("tmpfs_t"), &object("user_tmpfs_t"), &object("unlabeled_t")] {
        // Fedora lets every domain read a temporary file that it is handed open.
        let read = if is_fedoras() { "open" } else { "read" };
        for permission in [read, "write", "execute", "unlink"] {
            assert!(!is_allowed(ours, target, "file", permission), "{permission} on {target}");
        }
    }
    for (source, target, class, permission) in [
        (ours, ours.into(), "capability2", "mac_admin"),
        (ours, ours.into(), "capability", "dac_override"),
        (ours, ours.into(), "tcp_socket", "create"),
        (ours, ours.into(), "udp_socket", "create"),
        (ours, ours.into(), "rawip_socket", "create"),
        (ours, object("shadow_t"), "file", "relabelfrom"),
        (ours, object("bin_t"), "file", "relabelfrom"),
        (ours, object("bin_t"), "file", "relabelto"),
        (container, WRONG.into(), "lnk_file", "read"),
        (container, ours.into(), "process", "transition"),
        (container, object("relabel_helper_runtime_t"), "file", "open"),
    ] {
        assert!(
            !is_allowed(source, &target, class, permission),
            "{source} has {permission} on {target}"
        );
    }
}

fn the_policy_tells_who_can_use_a_file() {
    let pod = Accessor::with_mount_label(A.parse().unwrap());
    let ask = |file: &str| {
        let permission = selinux_relabel::Policy::loaded().permission(&pod, &file.parse().unwrap());
        (permission.access, permission.is_assumed)
    };
    for (file, access) in [
        (A, Access::Write),
        (SHARED, Access::Write),
        ("system_u:object_r:container_ro_file_t:s0", Access::Read),
        (B, Access::None),
        (PARKED, Access::None),
        (WRONG, Access::None),
    ] {
        assert_eq!(ask(file), (access, false), "{file}");
    }
    assert_eq!(ask("system_u:object_r:no_such_t:s0"), (Access::None, true));

    // The table says yes to NFS, but both policies have it behind a boolean. Fedora's lets a
    // container read any file that could be a program, and so those on NFS.
    let (boolean, without) = if is_fedoras() {
        ("virt_use_nfs", Access::Read)
    } else {
        ("container_use_nfs", Access::None)
    };
    for (value, access) in [(1, Access::Write), (0, without)] {
        sh(&format!("setsebool {boolean} {value}")).exits(0);
        assert_eq!(ask("system_u:object_r:nfs_t:s0"), (access, false));
    }
}
