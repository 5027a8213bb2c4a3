//! Runs each test in its own mount namespace, and says so when it cannot.
//!
//! Another user than root gets the namespaces through a user namespace. A test that lacks its
//! privilege is counted as ignored, with the reason; with `CI` set it fails.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, fs, thread};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::geteuid;
use selinux_relabel::Mode;

use super::{command, mounts};

const IN_USER_NAMESPACE: &str = "RELABEL_TEST_USER_NAMESPACE";

pub struct Test {
    pub name: &'static str,
    pub need: Need,
    pub run: fn(),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Mounts,
    /// Loop devices, FUSE, device nodes or the immutable flag.
    Root,
    /// Root, and FUSE or btrfs with labels. Under SELinux FUSE has none, so the guest does not list it.
    Storage,
    /// Changes the policy and runs containers, so only the throwaway guest lists it.
    Guest,
}

pub fn run(modules: &[&'static [Test]]) -> ExitCode {
    let arguments = Arguments::from_args();
    if !geteuid().is_root()
        && Command::new("unshare").args(["-Urm", "true"]).status().is_ok_and(|s| s.success())
    {
        let mut again = Command::new("unshare");
        again.arg("-Urm").arg(env::current_exe().unwrap()).args(env::args_os().skip(1));
        panic!("cannot run unshare: {}", again.env(IN_USER_NAMESPACE, "1").exec());
    }
    let in_guest =
        fs::read_to_string("/proc/cmdline").is_ok_and(|line| line.contains("relabel.guest"));
    let tests = modules
        .iter()
        .copied()
        .flatten()
        .filter(|test| test.need != if in_guest { Need::Storage } else { Need::Guest });
    let trials = tests
        .map(|test| Trial::ignorable_test(test.name.trim_start_matches("suite::"), || trial(test)));
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}

fn trial(test: &'static Test) -> Result<Completion, Failed> {
    let on_its_own_thread = thread::Builder::new().name(test.name.into()).spawn(|| {
        if test.need == Need::Storage && Mode::current() != Mode::Disabled {
            return Err("needs a kernel without SELinux");
        }
        if matches!(test.need, Need::Root | Need::Storage)
            && env::var_os(IN_USER_NAMESPACE).is_some()
        {
            return Err("needs real root");
        }
        if test.need != Need::Guest {
            unshare(CloneFlags::CLONE_NEWNS).map_err(|_| "needs root or a user namespace")?;
            isolate();
        }
        (test.run)();
        Ok(())
    });
    match on_its_own_thread?.join() {
        Ok(Ok(())) => Ok(Completion::Completed),
        Ok(Err(lack)) if env::var_os("CI").is_none() => Ok(Completion::ignored_with(lack)),
        Ok(Err(lack)) => Err(lack.into()),
        Err(panic) => Err(panic.downcast_ref::<String>().map_or("panicked", String::as_str).into()),
    }
}

fn isolate() {
    mounts::make_private();
    // The checkout may be in a directory that is about to be covered.
    let binary = fs::File::open(command::built_binary()).unwrap();
    mounts::tmpfs("/run");
    fs::write(command::BINARY, "").unwrap();
    mounts::bind_descriptor(&binary, command::BINARY);
    for directory in ["/mnt", "/srv", "/var/lib"] {
        mounts::tmpfs(directory);
    }
    // `uninstall` removes files from the directories of CRI-O, systemd and the DaemonSet, and from where Podman's files
    // say. The machine's systemd is out of reach already, since its socket is in `/run`.
    let homes = [
        env::var_os("XDG_CONFIG_HOME").map(Into::into),
        env::home_dir().map(|h| h.join(".config")),
    ];
    let podmans = homes.into_iter().flatten().map(|home: PathBuf| home.join("containers"));
    ["/etc/crio", "/etc/systemd", "/usr/local/libexec"]
        .map(PathBuf::from)
        .into_iter()
        .chain(podmans)
        .filter(|d| d.is_dir())
        .for_each(mounts::tmpfs);
    env::set_current_dir("/mnt").unwrap();
}
