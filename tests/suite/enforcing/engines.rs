//! Real containers: denied, then served by the hook.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Once;

use serde_json::json;

use super::{Policy, denials_during, installed, is_fedoras};
use crate::support::node::{CRIO_BUNDLES, PODS, set_level, state, write_bundle};
use crate::support::*;

tests! {
    Guest: [
        only_the_reference_policy_needs_the_module,
        crio_enters_the_hooks_domain,
        a_long_walk_leaves_the_pods_cgroup,
        podman_with_crun,
        podman_with_runc,
        a_running_container_outlasts_a_killed_walk,
        confined_engines_start_a_broken_pod_through_the_hook,
        the_unit_repairs_with_and_without_the_module,
    ],
}

const LEVEL: &str = "s0:c10,c20";
const OTHER_LEVEL: &str = "s0:c30,c40";

/// A pod whose kubelet asked for no relabel.
struct BrokenPod {
    config: String,
    token: String,
}

impl BrokenPod {
    fn new(uid: &str) -> Self {
        let volume = |name| format!("{PODS}/{uid}/volumes/kubernetes.io~{name}");
        let pod = Self { config: volume("configmap/config"), token: volume("projected/token") };
        write_atomically(&pod.config, 1);
        set_labels(Path::new(PODS).join(uid), "unconfined_u:object_r:var_lib_t:s0");
        mounts::tmpfs(&pod.token);
        write_atomically(&pod.token, 1);
        pod
    }

    #[track_caller]
    fn assert_labelled(&self) {
        assert_all(&self.config, A);
        assert_all(&self.token, A);
    }

    /// The arguments that run `command` in a container with both volumes.
    fn podman_run(&self, runtime: &str, level: &str, options: &str, command: &str) -> String {
        static IMPORTED: Once = Once::new();
        IMPORTED.call_once(|| {
            sh("mkdir -p /srv/image/bin; cp /bin/busybox /srv/image/bin
                tar -cC /srv/image . | podman import - localhost/busybox
                restorecon -R /var/lib/containers /run/containers")
            .exits(0);
        });
        let Self { config, token } = self;
        // The policy lets a container write to a terminal, but not to an unconfined pipe.
        format!(
            "--runtime {runtime} --cgroup-manager cgroupfs --events-backend none run --rm --tty \
             --network none --security-opt label=level:{level} \
             -v {config}:/config:ro -v {token}:/token:ro {options} localhost/busybox /bin/busybox {command}"
        )
    }
}

/// Has systemd start `program` from a copy with this type, so that it runs in an engine's domain.
fn as_engine(executable_type: &str, program: &str, arguments: &str) -> Ran {
    let copy = format!("/usr/local/bin/{}", Path::new(program).file_name().unwrap().display());
    fs::copy(program, &copy).unwrap();
    // Fedora has one domain for all engines.
    let executable_type = if is_fedoras() { "container_runtime_exec_t" } else { executable_type };
    set_label(&copy, &format!("system_u:object_r:{executable_type}:s0"));
    let unit = format!(
        "[Service]\nType=oneshot\nKillMode=process\nDelegate=yes\nExecStart={copy} {arguments}\n"
    );
    fs::write("/etc/systemd/system/engine.service", unit).unwrap();
    let ran = sh(&format!(
        "systemctl daemon-reload; systemctl start engine 2> /dev/null || :; rm {copy}; journalctl --sync
         journalctl -o cat _SYSTEMD_INVOCATION_ID=$(journalctl -o cat -n 1 -u engine --output-fields INVOCATION_ID _PID=1)
         exit $(systemctl show --value -p ExecMainStatus engine)"
    ));
    sh("systemctl reset-failed").exits(0);
    ran
}

/// Runs a shell command in CRI-O's domain. Its input and output are pipes, as a runtime's hooks have.
pub fn as_crio(command: &str) -> Ran {
    as_engine(
        "crio_exec_t",
        "/bin/bash",
        &format!("-c 'out=$$(: | {command} 2>&1); code=$$?; echo \"$$out\"; exit $$code'"),
    )
}

/// CRI-O is not packaged, so this lays out its bundle.
fn crio_bundle(uid: &str, pod: &BrokenPod, more: &[&str]) -> String {
    let bundle = format!("{CRIO_BUNDLES}/{uid}/userdata");
    let sources = [&*pod.config, &*pod.token].into_iter().chain(more.iter().copied());
    let mounts: Vec<_> = sources.map(|source| json!({ "source": source })).collect();
    let mut spec = json!({ "annotations": { "io.kubernetes.pod.uid": uid }, "mounts": mounts });
    set_level(&mut spec, LEVEL);
    write_bundle(&bundle, &spec);
    fs::write(format!("{bundle}/state"), state(&bundle)).unwrap();
    sh("restorecon -R /run/containers").exits(0);
    bundle
}

/// Calls the hook as crun would.
fn crio_hook(uid: &str, pod: &BrokenPod, more: &[&str]) -> Ran {
    let bundle = crio_bundle(uid, pod, more);
    let ran =
        as_crio(&format!("echo \"$$(< {bundle}/state)\" | /usr/bin/relabel-helper hook --strict"));
    fs::remove_dir_all(bundle).unwrap();
    ran
}

#[track_caller]
fn assert_undenied(action: impl FnOnce()) {
    sh("rm -rf /run/selinux-relabel").exits(0);
    let mut denials = denials_during(action);
    denials.retain(|denial| denial.contains("relabel_helper") || denial.contains("relabel-helper"));
    assert!(denials.is_empty(), "{}", denials.join("\n"));
}

#[track_caller]
fn assert_hook_ran_confined_and_undenied(action: impl FnOnce()) {
    assert_undenied(action);
    let journal = sh("journalctl --sync; journalctl -t relabel-helper -n 1 -o verbose");
    journal.says(":relabel_helper_t:").says(" changed at s0:c10,c20");
    assert!(label("/run/selinux-relabel/last-hook.json").contains(":relabel_helper_runtime_t:"));
}

fn only_the_reference_policy_needs_the_module() {
    Policy::WithoutModules.load();
    let pod = BrokenPod::new("alone");
    if is_fedoras() {
        assert_undenied(|| _ = crio_hook("alone", &pod, &[]).exits(0));
        pod.assert_labelled();
        installed("status").says("not needed: the engines are unconfined");
        return;
    }
    without_writing(&[&pod.config, &pod.token], || crio_hook("alone", &pod, &[])).exits(4);
    installed("status")
        .exits(1)
        .says("is needed")
        .says("semodule -i /usr/share/selinux/packages/relabel_helper.pp");
}

fn crio_enters_the_hooks_domain() {
    Policy::WithModule.load();
    let pod = BrokenPod::new("crio");
    // A persistent volume that is large enough for threads, with every kind of file.
    let volume = format!("{PODS}/crio/volumes/kubernetes.io~local-volume/pv");
    tree("/mnt/pv", 2, 400, WRONG);
    sh("cd /mnt/pv; mkfifo fifo; mknod char c 1 3; mknod block b 7 0; chmod 0 d0; chown -R 1000 .")
        .exits(0);
    std::os::unix::net::UnixListener::bind("/mnt/pv/socket").unwrap();
    set_labels("/mnt/pv", "system_u:object_r:mnt_t:s0");
    set_labels("/mnt/pv/d1", B);
    mounts::bind("/mnt/pv", &volume);

    // In its own domain it can ask the policy about a volume that takes no label.
    let fixed = format!("{PODS}/crio/volumes/kubernetes.io~csi/fixed/mount");
    mounts::filesystem("tmpfs", &fixed, &format!("context={SHARED}"));

    assert_hook_ran_confined_and_undenied(|| {
        let ran = crio_hook("crio", &pod, &[&fixed, &volume]);
        ran.exits(0).says("fixed: usable as it is").never_says("assumed");
    });
    pod.assert_labelled();
    assert_all("/mnt/pv", A);
    installed("install").exits(0);
    installed("status").exits(0).says("module is loaded");
    // As after an `apply` from before the module was loaded.
    set_label("/run/selinux-relabel", "system_u:object_r:var_run_t:s0");
    installed("status").exits(1).says("may not write to /run/selinux-relabel, which is var_run_t");
    sh("restorecon -R /run/selinux-relabel").exits(0);
    installed("status").exits(0);
    installed("uninstall").exits(0);
}

fn a_long_walk_leaves_the_pods_cgroup() {
    const SLICE: &str = "/etc/systemd/system/engine.service.d";
    const STAYED: &str = "stayed in the pod's cgroup";
    Policy::WithModule.load();
    let pod = BrokenPod::new("a-1");
    let volume = format!("{PODS}/a-1/volumes/kubernetes.io~local-volume/pv");
    tree("/mnt/limited", 2, 400, WRONG);
    mounts::bind("/mnt/limited", &volume);
    let walks_in = |slice: &str| {
        fs::create_dir_all(SLICE).unwrap();
        fs::write(format!("{SLICE}/slice.conf"), format!("[Service]\nSlice={slice}\n")).unwrap();
        for top in [&volume, &pod.config, &pod.token] {
            set_labels(top, WRONG);
        }
        let ran = crio_hook("a-1", &pod, &[&volume]);
        fs::remove_dir_all(SLICE).unwrap();
        ran.exits(0);
        assert_all(&volume, A);
        ran
    };
    walks_in("kubepods-poda_1.slice").says(STAYED).says("has crio.service");

    // This stand-in has stopped itself, so any time that its cgroup uses is the hook's.
    let unit = "[Service]\nExecStart=/bin/sh -c 'kill -STOP $$$$'\n";
    fs::write("/run/systemd/system/crio.service", unit).unwrap();
    sh("systemctl daemon-reload; systemctl start crio").exits(0);
    let is_stopped = "ps -o state= $(systemctl show --value -p MainPID crio) | grep T";
    wait_until("the stand-in has stopped", || sh(is_stopped).code == Some(0));
    let used = || fs::read_to_string("/sys/fs/cgroup/system.slice/crio.service/cpu.stat").unwrap();
    let before = used();
    walks_in("elsewhere.slice").never_says(STAYED);
    assert_eq!(used(), before);
    assert_hook_ran_confined_and_undenied(|| {
        _ = walks_in("kubepods-poda_1.slice").never_says(STAYED);
    });
    assert_ne!(used(), before);
    sh("systemctl stop crio; rm /run/systemd/system/crio.service; systemctl daemon-reload")
        .exits(0);
}

fn podman_with(runtime: &str) {
    let pod = BrokenPod::new(runtime);
    let podman = |level, options, command| {
        sh(&format!("podman {}", pod.podman_run(runtime, level, options, command)))
    };
    let is_denied_both = |level| {
        let ran = podman(level, "", "cat /config/key /token/key");
        ran.exits(1)
            .says("'/config/key': Permission denied")
            .says("'/token/key': Permission denied");
    };
    installed("uninstall").exits(0);
    let denials = denials_during(|| is_denied_both(LEVEL)).join("\n");
    fs::write("/srv/denials", denials).unwrap();
    installed("explain /srv/denials").says("wrong type").says("apply --level s0:c10,c20");

    installed("install").exits(0);
    let ran = podman(LEVEL, "", "cat /proc/self/attr/current /config/key /token/key");
    ran.exits(0).says("container_t:s0:c10,c20").says("contents\r\ncontents\r\n");
    pod.assert_labelled();

    // While a container runs, even one without a /dev/shm, its volumes go to no other level.
    podman(LEVEL, "--detach --name holder --ipc none", "sleep 1000").exits(0);
    is_denied_both(OTHER_LEVEL);
    let take = || installed(&format!("apply --level {OTHER_LEVEL} {}", pod.config));
    take().exits(3).logs("would lock out container");
    pod.assert_labelled();
    sh(&format!("podman --runtime {runtime} --cgroup-manager cgroupfs rm --force --time 0 holder"))
        .exits(0);
    take().exits(0);
    installed("uninstall").exits(0);
}

fn podman_with_crun() {
    podman_with("crun");
}

fn podman_with_runc() {
    podman_with("runc");
}

fn a_running_container_outlasts_a_killed_walk() {
    const BUSY: &str = "sh -ec 'while :; do ls /v /v/d0 >/dev/null; cat /v/d0/f0 /v/d0/f199; \
        touch /v/new; rm /v/new; echo >>/v/d0/rounds; sleep 0.1; done'";
    Policy::WithBothModules.load();
    let pod = BrokenPod::new("busy");
    let podman = |level, options: &str, command| {
        let options = format!("-v /srv/busy:/v {options}");
        sh(&format!("podman {}", pod.podman_run("crun", level, &options, command)))
    };
    let rounds = || fs::metadata("/srv/busy/d0/rounds").unwrap().len();
    let goes_on = || {
        let before = rounds();
        wait_until("the container has made more rounds", || rounds() > before + 2);
    };
    file("/srv/busy/d0/rounds");
    tree("/srv/busy", 2, 200, SHARED);
    podman(LEVEL, "--detach --name busy", BUSY).exits(0);

    // The last run is from `s0` to `s0`, for a directory that the container does not use.
    for (run, (wanted, mark)) in
        [(A, MARKED), (SHARED, MARKED_AT_S0), (SHARED, MARKED_AT_S0)].into_iter().enumerate()
    {
        if run == 2 {
            set_labels("/srv/busy/d1", WRONG);
        }
        goes_on();
        let apply = ["apply", "--context", wanted, "/srv/busy"];
        let mut slow = Command::new("relabel-helper");
        let mut run = slow.args(apply).args(["--max-rate", "10"]).spawn().unwrap();
        wait_until("it has marked the top", || label("/srv/busy") == mark);
        goes_on();
        run.kill().unwrap();
        run.wait().unwrap();
        goes_on();
        assert_eq!(label("/srv/busy"), mark);
        installed(&format!("check --quick --context {wanted} /srv/busy")).exits(1);
        podman(OTHER_LEVEL, "", "ls /v").exits((mark == MARKED).into());
        podman(LEVEL, "", "sh -c 'mkdir /v/made && echo secret >/v/made/file'").exits(0);
        assert_all("/srv/busy/made", wanted);
        fs::remove_dir_all("/srv/busy/made").unwrap();
        installed(&apply.join(" ")).exits(0);
        assert_eq!(label("/srv/busy"), wanted);
    }

    // A single denial ends the container, so it has had none.
    goes_on();
    set_label("/srv/busy", PARKED);
    wait_until("the container has ended", || !sh("podman ps").stdout.contains("busy"));
}

fn confined_engines_start_a_broken_pod_through_the_hook() {
    Policy::WithModule.load();
    installed("install --strict").exits(0);
    // Under CRI-O's type, Podman, conmon and the runtime take the domains that they have there.
    for (engine, runtime) in
        [("podman_exec_t", "crun"), ("podman_exec_t", "runc"), ("crio_exec_t", "crun")]
    {
        let pod = BrokenPod::new(&format!("{engine}-{runtime}"));
        let arguments = pod.podman_run(runtime, LEVEL, "", "cat /config/key /token/key");
        // What Podman left there in another domain is out of this one's reach.
        sh("rm -rf /run/lock/netavark.lock /run/libpod /run/crun /run/runc /dev/shm/libpod_lock
            restorecon -R /run/containers /var/lib/containers")
        .exits(0);
        assert_hook_ran_confined_and_undenied(|| {
            _ = as_engine(engine, "/usr/bin/podman", &arguments).exits(0);
        });
        pod.assert_labelled();
    }
    installed("uninstall").exits(0);
}

fn the_unit_repairs_with_and_without_the_module() {
    for (uid, policy) in [("bare", Policy::WithoutModules), ("module", Policy::WithModule)] {
        policy.load();
        let pod = BrokenPod::new(uid);
        let bundle = crio_bundle(uid, &pod, &[]);
        assert_undenied(|| {
            sh("systemctl daemon-reload; systemctl start relabel-helper-watch").exits(0);
            wait_until("it has repaired the pod", || {
                label(&pod.config) == A && label(&pod.token) == A
            });
            sh("systemctl stop relabel-helper-watch; ! systemctl is-failed relabel-helper-watch")
                .exits(0);
        });
        pod.assert_labelled();
        fs::remove_dir_all(bundle).unwrap();
    }
}
