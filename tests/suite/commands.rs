//! `apply` and `check` on paths: input, guards and output.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use selinux_relabel::Mode;
use serde_json::json;

use crate::support::command::BINARY;
use crate::support::*;

tests! {
    Mounts: [
        each_way_to_give_a_label_gives_it,
        bad_input_writes_nothing,
        protected_paths_are_refused_by_what_they_resolve_to,
        names_are_escaped,
        an_exclude_may_be_an_absolute_path,
        json_is_one_document,
        quiet_tells_only_what_is_wrong,
        a_dot_for_a_comma_gets_a_note,
        a_terminal_gets_progress_and_colour,
        a_closed_pipe_is_no_error_but_a_full_disk_is,
        every_command_has_examples_and_a_man_page,
    ],
}

fn run(arguments: &[&str]) -> Ran {
    Command::new(BINARY).args(arguments).output().unwrap().into()
}

fn each_way_to_give_a_label_gives_it() {
    tree("/mnt/v", 1, 1, WRONG);
    symlink("v", "/mnt/link").unwrap();
    let pasted = format!(" {B}\r\n");
    for (arguments, wanted) in [
        (&["--level", " s0:c20,c10\n"][..], A),
        (&["--context", &pasted], B),
        (&["--shared"], SHARED),
        (&["--level", "s0", "--type", "var_lib_t"], WRONG),
    ] {
        let ran = run(&[&["apply", "link"], arguments].concat());
        assert_eq!(ran.exits(0).stderr.contains("not active"), Mode::current() == Mode::Disabled);
        assert_all("/mnt/v", wanted);
        run(&[&["check", "--json", "/mnt/v"], arguments].concat())
            .exits(0)
            .counts(&[("already_right", 3)]);
    }
}

fn quiet_tells_only_what_is_wrong() {
    let quietly = |line: &str, code, told: &str| {
        let ran = helper(&format!("{line} --quiet"));
        assert_eq!(ran.exits(code).logs(told).stdout, "");
        assert_eq!(ran.stderr.is_empty(), told.is_empty(), "{}", ran.stderr);
    };
    tree("/mnt/v", 1, 1, WRONG);
    quietly("check --shared /mnt/v", 1, "/mnt/v: 3 wrong");
    quietly("apply --shared /mnt/v --dry-run", 0, "3 wrong type");
    quietly("apply --shared /mnt/v --timeout 0", 5, "stopped early");
    quietly("apply --shared /mnt/v", 0, "");
    assert_all("/mnt/v", SHARED);
    quietly("check --quick --shared /mnt/v", 0, "");
    quietly("undo", 0, "");
    assert_all("/mnt/v", WRONG);
    quietly("apply --shared /mnt/v /mnt/none", 2, "/mnt/none");
    quietly("apply --shared /mnt", 3, "refused");

    let ran = helper("apply --shared /mnt/v --json -q");
    assert_eq!((&ran.json()["counts"]["changed"], &*ran.stderr), (&json!(3), ""));

    sh("ln /mnt/v/d0/f0 /mnt/outside").exits(0);
    quietly(&format!("apply --context {A} /mnt/v"), 0, "hard link");
    set_label("/mnt/outside", B);
    quietly("undo", 0, "not wholly undone");
}

fn a_dot_for_a_comma_gets_a_note() {
    tree("/mnt/v", 1, 1, WRONG);
    let whole = format!("--context {}", at("s0:c200.c549"));
    for flags in ["--level s0:c200.c549", "--level s0:c200.c549 --quiet", &whole] {
        let ran = helper(&format!("apply {flags} /mnt/v"));
        ran.exits(0).logs("range of 350 categories").logs("write s0:c200,c549");
    }
    assert_all("/mnt/v", &at("s0:c200.c549"));
    for level in ["s0:c200,c549", "s0:c4.c5", "s0:c1,c2,c3", "s0:c1,c5.c9", "s0:c0.c1023"] {
        helper(&format!("check --level {level} /mnt/v")).exits(1).never_says("range of");
    }
}

fn bad_input_writes_nothing() {
    tree("/mnt/v", 1, 1, WRONG);
    let process = "system_u:system_r:container_t:s0:c1,c2";
    let cases: &[(&[&str], &str)] = &[
        (&["--level", "s0:c1024"], "like s0:c1,c2"),
        (&["--level", "s0:c9.c2"], "must ascend"),
        (&["--level", ""], "it is empty"),
        (&["--level", A], "like s0:c1,c2"),
        (&["--context", "container_file_t"], "like system_u:object_r:container_file_t:s0:c1,c2"),
        (&["--context", process], "a process label"),
        (&["--shared", "--type", "container_t"], "a process label"),
        (&["--shared", "--type", "a:b"], "not a type"),
        (&["--shared", "--exclude", "[x"], "not a pattern"),
        (&["--shared", "--threads", "0"], "--threads"),
        (&["--shared", "--timeout", "nan"], "seconds"),
        (&["--shared", "/mnt/missing"], "/mnt/missing: No such file"),
        (&["--shared", "--level", "s0"], "cannot be used with"),
        (&["--all-pods"], "cannot be used with"),
        (&[], "--level"),
    ];
    without_writing(&["/mnt"], || {
        for (arguments, cause) in cases {
            run(&[&["apply", "/mnt/v"], *arguments].concat()).exits(2).logs(cause);
        }
    });
}

/// Every path that is applied to is this test's own tmpfs, in case the guard fails.
fn protected_paths_are_refused_by_what_they_resolve_to() {
    let own = ["/home", "/usr/src", "/etc", "/dev/shm", "/srv", "/var/lib"];
    own[..4].iter().for_each(mounts::tmpfs);
    for path in [
        "/etc/pki/key",
        "/usr/src/x",
        "/home/u/.ssh/key",
        "/home/u/work/x",
        "/dev/shm/v/x",
        "/srv/v/x",
    ] {
        file(path);
    }
    file("/var/lib/kubelet/pods/x");
    symlink("/etc", "/mnt/link").unwrap();
    mounts::bind("/etc/pki", "/mnt/bound");

    let refused = "/etc/. /etc/pki/key /mnt/link /mnt/link/pki /mnt/bound /srv/v/.. /usr/src /home /home/u/ \
                   /home/u/.ssh /dev/shm /var/lib /var/lib/kubelet /var/lib/kubelet/pods";
    without_writing(&own, || {
        for path in refused.split_whitespace() {
            helper(&format!("apply --json --shared {path}"))
                .exits(3)
                .each_volume_has(&json!({ "outcome": "refused" }));
        }
    });
    for path in ["/", "/usr/bin", "/proc/self", "/sys"] {
        helper(&format!("check --shared --timeout 5 {path}")).exits(3);
    }
    helper("apply --shared /home/u/work /dev/shm/v /srv/v").exits(0);
    helper("apply --shared --force /home/u").exits(0);
    assert_all("/home/u", SHARED);
}

fn names_are_escaped() {
    file(Path::new("/mnt/v").join(OsStr::from_bytes(b"a\n\x1b[2J\xc2\x9b\xff")));
    set_labels("/mnt/v", WRONG);
    helper("check --shared /mnt/v").exits(1).says(r"a\n\u{1b}[2J\u{9b}\xff").never_says("\x1b");
    let ran = helper("check --shared --json /mnt/v");
    let example = &ran.never_says("\u{9b}").json()["volumes"][0]["mismatches"][0]["examples"][1];
    assert_eq!(example["path"], "/mnt/v/a\n\x1b[2J\u{9b}\\xff");
}

fn json_is_one_document() {
    tree("/mnt/v", 1, 2, WRONG);
    let mut document = helper(&format!("apply --json --context {A} /mnt/v")).exits(0).json();
    let counts = json!({ "changed": 4, "already_right": 0, "wrong": 0, "failed": 0, "vanished": 0, "excluded": 0 });
    assert_eq!((&document["command"], &document["exit_code"]), (&json!("apply"), &json!(0)));
    assert_eq!(document["counts"], counts);
    assert!(document["volumes"][0]["seconds"].take().is_f64());
    let volume = json!({
        "pod": null, "volume": null, "kind": null, "sub_path": false, "path": "/mnt/v", "label": A,
        "outcome": "labelled", "reason": null, "note": null, "conflict": null, "counts": counts,
        "seconds": null, "nested_mounts": [], "mismatches": [], "failures": [], "lock_failure": null,
    });
    assert_eq!(document["volumes"], json!([volume]));
    assert_eq!(helper("check --json --level c1 /mnt/v").exits(2).json()["exit_code"], 2);
}

fn a_terminal_gets_progress_and_colour() {
    tree("/mnt/v", 1, 100, WRONG);
    let on_terminal = |setting: &str, flags: &str| {
        let command = format!("stty cols 100; $HELPER apply --shared {flags} /mnt/v");
        sh(&format!(
            "unset NO_COLOR; export TERM=xterm {setting}; script -qec '{command}' /dev/null"
        ))
    };
    on_terminal("", "--max-rate 100").exits(0).says(" entries, ").says("\x1b[32m");
    on_terminal("NO_COLOR=1", "").exits(0).never_says("\x1b[32m");
    helper("apply --shared --max-rate 100 /mnt/v")
        .exits(0)
        .never_says(" entries, ")
        .never_says("\x1b");
}

fn a_closed_pipe_is_no_error_but_a_full_disk_is() {
    tree("/mnt/v", 1, 1, WRONG);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut apply = Command::new(BINARY);
    apply.args(["apply", "--shared", "/mnt/v"]).stdout(writer.try_clone().unwrap()).stderr(writer);
    assert_eq!(apply.status().unwrap().code(), Some(0));
    sh("$HELPER check --shared --json /mnt/v > /dev/full").exits(4).logs("cannot write the output");
}

fn every_command_has_examples_and_a_man_page() {
    helper("generate /mnt/out").exits(0);
    for command in
        ["apply", "check", "explain", "hook", "install", "renew-drop-in", "uninstall", "status"]
    {
        helper(&format!("{command} --help"))
            .exits(0)
            .says(&format!("Examples:\n  relabel-helper {command}"));
        assert!(Path::new(&format!("/mnt/out/relabel-helper-{command}.1")).is_file());
    }
}

fn an_exclude_may_be_an_absolute_path() {
    symlink("v", "/mnt/link").unwrap();
    mounts::bind("/mnt", "/srv/alias");
    for pattern in
        ["/mnt/v/d1", "/mnt/link/d1/", "/srv/alias/v/d1", "/mnt/*/d[1]", "/**/v/d1", "/d1"]
    {
        tree("/mnt/v", 2, 1, WRONG);
        without_writing(&["/mnt/v/d1"], || {
            helper(&format!("apply --json --shared --exclude {pattern} /mnt/link"))
        })
        .exits(0)
        .counts(&[("changed", 3), ("excluded", 1)]);
    }
    without_writing(&["/mnt/v"], || {
        helper("apply --level s0:c1 --exclude /mnt/v /mnt/v/d0").exits(3).logs("leaves out all of");
        helper("apply --level s0:c1 --exclude ../v/d1 /mnt/v").exits(2).logs("not a pattern");
    });
}
