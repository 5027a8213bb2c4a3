//! The walk on quiet trees, by every way of reaching a label.

use std::ffi::OsString;
use std::fs::{self, File};
use std::num::{NonZeroU64, NonZeroUsize};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, SFlag, makedev, mkdirat, mknod};
use selinux_relabel::{Activity, ErrorKind, Mismatch, Outcome, Top};
use xattr::FileExt;

use crate::support::kernel::Kernel;
use crate::support::*;

tests! {
    Mounts: [
        random_trees_are_labelled_whole_by_every_way,
        each_kernel_takes_its_own_way,
        threads_start_only_for_a_backlog,
        mounts_beneath_are_listed_and_left_alone,
        depth_is_not_limited_by_paths_stack_or_descriptors,
        nested_huge_directories_fit_few_descriptors,
        a_top_may_be_a_descriptor_or_a_single_file,
        only_the_top_needs_the_whole_context,
        a_right_top_hides_nothing_unless_it_is_trusted,
        check_tells_three_kinds_of_wrong_apart,
        excludes_leave_entries_out_but_not_the_top,
        a_stopped_run_marks_the_top_and_the_next_continues,

        a_path_without_symlinks_refuses_one,
    ],
    Root: [devices_are_labelled_without_being_opened],
}

fn random_tree(top: &Path, random: &mut fastrand::Rng) {
    fs::create_dir(top).unwrap();
    let (mut directories, mut files) = (vec![top.to_owned()], Vec::<PathBuf>::new());
    for number in 0..random.usize(..900) {
        let mut name: Vec<u8> =
            (0..random.usize(..12)).map(|_| random.u8(1..)).filter(|&b| b != b'/').collect();
        name.extend(number.to_string().bytes().chain([b'.']));
        // Squaring favours the first directories, so that some grow large.
        let parent = &directories[random.usize(..directories.len()).pow(2) / directories.len()];
        let path = parent.join(OsString::from_vec(name));
        match random.u8(..20) {
            0..3 => directories.push(fs::create_dir(&path).map(|()| path).unwrap()),
            3 => symlink(["/mnt/outside", "/mnt/outside/file", "missing", ".."][number % 4], path)
                .unwrap(),
            4 => nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap(),
            5 if !files.is_empty() => fs::hard_link(&files[number % files.len()], path).unwrap(),
            _ => files.push(File::create(&path).map(|_| path).unwrap()),
        }
    }
    UnixListener::bind(top.join("socket")).unwrap();
    let old_labels = [&[WRONG][..], &[B, SHARED], &[A, B, WRONG]][random.usize(..3)];
    for path in entries(top) {
        set_label(path, old_labels[random.usize(..old_labels.len())]);
    }
}

fn random_trees_are_labelled_whole_by_every_way() {
    file("/mnt/outside/file");
    set_labels("/mnt/outside", WRONG);
    let mut random = fastrand::Rng::with_seed(7);
    for (case, kernel) in Kernel::ALL.into_iter().cycle().take(24).enumerate() {
        let top = PathBuf::from(format!("/mnt/{case}"));
        random_tree(&top, &mut random);
        let size = entries(&top).len() as u64;
        let relabel = match case / 4 % 3 {
            0 => relabel(A),
            1 => relabel(A).without_threads(),
            _ => relabel(A).threads(NonZeroUsize::new(5).unwrap()),
        };
        // A mount beneath the top has every entry pinned.
        let nested = (case >= 12).then(|| top.join("nested")).inspect(|point| mounts::tmpfs(point));
        kernel.run(|| {
            let wrong = entries(&top)
                .iter()
                .filter(|p| label(p) != A && Some(*p) != nested.as_ref())
                .count();
            assert_eq!(relabel.check(&top).unwrap().counts().wrong, wrong as u64, "case {case}");
            let counts = relabel.apply(&top).unwrap().counts();
            assert_eq!(counts.changed + counts.already_right, size, "case {case}");
            assert_eq!(count_with(&top, A) as u64, size, "case {case}");
            let again = without_writing(&[&top], || relabel.apply(&top).unwrap());
            assert_eq!(
                (again.outcome(), again.counts().already_right),
                (Outcome::AlreadyRight, size)
            );
        });
        assert_eq!(std::env::current_dir().unwrap(), Path::new("/mnt"));
    }
    assert_all("/mnt/outside", WRONG);
}

fn each_kernel_takes_its_own_way() {
    tree("/mnt/v", 2, 500, WRONG);
    let apply = || helper(&format!("apply -v --threads 2 --context {A} /mnt/v"));
    Kernel::WithoutXattrat
        .run(apply)
        .exits(0)
        .logs("the calling thread reaches labels through /proc")
        .logs("a started thread reaches labels in its own working directory");
    Kernel::WithoutUnshare
        .run(apply)
        .exits(0)
        .logs("a started thread reaches labels through /proc")
        .never_says("its own working directory");
}

fn threads_start_only_for_a_backlog() {
    // Empty, because on a slow machine even one waiting file looks like slow storage.
    fs::create_dir("/mnt/empty").unwrap();
    helper("apply -v --shared --threads 8 /mnt/empty").exits(0).never_says("a started thread");
    tree("/mnt/flat", 1, 2000, WRONG);
    helper("apply -v --shared --threads 1 /mnt/flat/d0").exits(0).never_says("a started thread");
    helper("apply -v --shared --threads 2 /mnt/flat/d0").exits(0).logs("a started thread");
}

fn mounts_beneath_are_listed_and_left_alone() {
    tree("/mnt/outside", 1, 1, WRONG);
    for kernel in Kernel::ALL {
        let top = PathBuf::from(format!("/mnt/{kernel:?}"));
        tree(&top, 1, 400, WRONG);
        let nested = ["d0/bound file", "directory", "tmpfs"].map(|name| top.join(name));
        mounts::bind("/mnt/outside/d0/f0", &nested[0]);
        mounts::bind("/mnt/outside", &nested[1]);
        mounts::tmpfs(&nested[2]);

        let report = without_writing(&nested, || kernel.run(|| relabel(A).apply(&top).unwrap()));
        let expected = nested.iter().map(|point| (&**point, Outcome::NestedMount));
        assert!(report.mounts().eq([(&*top, Outcome::Labelled)].into_iter().chain(expected)));
        assert_eq!(count_with(&top, A), 402);
    }
}

fn open_directory(parent: &OwnedFd, name: &str) -> OwnedFd {
    openat(parent, name, OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty()).unwrap()
}

fn depth_is_not_limited_by_paths_stack_or_descriptors() {
    const DEPTH: usize = 3000;
    fs::create_dir("/mnt/v").unwrap();
    let top = || OwnedFd::from(File::open("/mnt/v").unwrap());
    // In whichever order they are listed, a sibling waits at each level for the way back up.
    let names = ["before", "deeper", "after"];
    (0..DEPTH).fold(top(), |parent, _| {
        for name in names {
            mkdirat(&parent, name, Mode::S_IRWXU).unwrap();
        }
        open_directory(&parent, "deeper")
    });

    for (kernel, limit, wanted) in [(Kernel::This, 16, A), (Kernel::WithoutOpenat2, 40, B)] {
        let script = format!(
            "ulimit -n {limit}; ulimit -s 512; $HELPER apply --json --context {wanted} /mnt/v"
        );
        kernel.run(|| sh(&script)).exits(0).counts(&[("changed", 9001)]);
        (0..DEPTH).fold(top(), |parent, depth| {
            for name in names {
                let value = File::from(open_directory(&parent, name)).get_xattr(ATTRIBUTE).unwrap();
                assert_eq!(value.unwrap(), format!("{wanted}\0").as_bytes(), "{name} at {depth}");
            }
            open_directory(&parent, "deeper")
        });
    }
}

fn nested_huge_directories_fit_few_descriptors() {
    let mut directory = PathBuf::from("/mnt/v");
    for _ in 0..4 {
        for name in 0..1100 {
            fs::create_dir_all(directory.join(name.to_string())).unwrap();
        }
        directory = fs::read_dir(&directory).unwrap().next().unwrap().unwrap().path();
    }
    sh(&format!("ulimit -n 16; $HELPER apply --json --context {A} /mnt/v"))
        .exits(0)
        .counts(&[("changed", 4401)]);
    assert_all("/mnt/v", A);
}

fn a_top_may_be_a_descriptor_or_a_single_file() {
    tree("/mnt/v", 1, 2, WRONG);
    assert_eq!(relabel(B).apply("/mnt/v/d0/f0").unwrap().counts().changed, 1);
    assert_eq!((label("/mnt/v/d0/f0"), count_with("/mnt/v", WRONG)), (B.into(), 3));

    let top = File::open("/mnt/v").unwrap();
    fs::rename("/mnt/v", "/mnt/moved").unwrap();
    assert_eq!(relabel(A).apply(top.as_fd()).unwrap().outcome(), Outcome::Labelled);
    assert_all("/mnt/moved", A);
    assert_eq!(relabel(A).apply("/mnt/v").unwrap_err().errno(), Some(libc::ENOENT));
}

fn only_the_top_needs_the_whole_context() {
    let other_user = A.replace("system_u", "unconfined_u");
    tree("/mnt/v", 1, 3, &other_user);
    // As Go writes it: without a NUL, and in the order that it was given.
    xattr::set("/mnt/v/d0/f0", ATTRIBUTE, at("s0:c20,c10").as_bytes()).unwrap();
    assert_eq!(relabel(A).check("/mnt/v").unwrap().outcome(), Outcome::AlreadyRight);
    let report = without_writing(&["/mnt/v/d0"], || relabel(A).apply("/mnt/v").unwrap());
    assert_eq!((report.counts().changed, label("/mnt/v")), (1, A.into()));
}

fn a_right_top_hides_nothing_unless_it_is_trusted() {
    tree("/mnt/v", 2, 300, A);
    set_label("/mnt/v/d1/f7", WRONG);
    let trusting = without_writing(&["/mnt/v"], || relabel(A).trust_top().apply("/mnt/v").unwrap());
    assert_eq!(trusting.outcome(), Outcome::NotChecked);

    let before = snapshot(&["/mnt/v"]);
    assert_eq!(relabel(A).apply("/mnt/v").unwrap().counts().changed, 1);
    assert_eq!(written(&before, &snapshot(&["/mnt/v"])), ["/mnt/v/d1/f7".into()].into());
}

fn check_tells_three_kinds_of_wrong_apart() {
    tree("/mnt/v", 3, 9, A);
    set_labels("/mnt/v/d0", WRONG);
    set_label("/mnt/v/d1/f0", B);
    set_label("/mnt/v/d2", SHARED);
    let report = without_writing(&["/mnt/v"], || relabel(A).check("/mnt/v").unwrap());
    for (kind, count, examples, found) in [
        (Mismatch::WrongType, 10, 5, WRONG),
        (Mismatch::OtherLevel, 1, 1, B),
        (Mismatch::NoCategories, 1, 1, SHARED),
    ] {
        let group = report.mismatches().iter().find(|group| group.kind() == kind).unwrap();
        assert_eq!((group.count(), group.examples().len()), (count, examples));
        assert_eq!(group.examples()[0].found().unwrap().to_string(), found);
    }
    helper(&format!("check --context {A} /mnt/v"))
        .exits(1)
        .says("10 wrong type")
        .says("1 another level: d1/f0 (container_file_t:s0:c30,c40)")
        .says("1 no categories (usable, but open to every container): d2");
}

fn excludes_leave_entries_out_but_not_the_top() {
    for path in [".snapshot/old", "a/.snapshot/old", "a/x.log", "x.log", "b/a/x.log"] {
        file(Path::new("/mnt/v").join(path));
    }
    set_labels("/mnt/v", WRONG);
    let relabel = relabel(A).exclude(".snap*/").unwrap().exclude("a/*.log").unwrap();
    let left_out = ["/mnt/v/.snapshot", "/mnt/v/a/.snapshot", "/mnt/v/a/x.log"];
    let counts = without_writing(&left_out, || relabel.apply("/mnt/v").unwrap().counts());
    assert_eq!((counts.excluded, counts.changed, label("/mnt/v")), (3, 6, A.into()));
}

fn a_stopped_run_marks_the_top_and_the_next_continues() {
    tree("/mnt/v", 4, 500, B);
    let late = without_writing(&["/mnt/v"], || relabel(A).timeout(Duration::ZERO).apply("/mnt/v"));
    assert_eq!(late.unwrap().outcome(), Outcome::TimedOut);

    let (stop, seen) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(0)));
    let slow = relabel(A).max_rate(NonZeroU64::new(200).unwrap()).cancel_on(Arc::clone(&stop));
    let shown = Arc::clone(&seen);
    let slow = slow.on_activity(move |Activity { counts, .. }| {
        *shown.lock().unwrap() = counts.changed;
        stop.store(counts.changed > 0, Relaxed);
    });
    let first = slow.apply("/mnt/v").unwrap();
    assert_eq!((first.outcome(), label("/mnt/v")), (Outcome::Cancelled, MARKED.into()));
    let done: Vec<_> =
        entries("/mnt/v").into_iter().filter(|p| p.is_file() && label(p) == A).collect();
    assert!((1..=first.counts().changed).contains(&seen.lock().unwrap()));

    let second = without_writing(&done, || relabel(A).apply("/mnt/v").unwrap());
    assert_eq!(first.counts().changed + second.counts().changed, 2005);
    assert_all("/mnt/v", A);
}

fn a_path_without_symlinks_refuses_one() {
    tree("/mnt/v", 1, 1, WRONG);
    symlink("v", "/mnt/link").unwrap();
    for kernel in [Kernel::This, Kernel::WithoutOpenat2] {
        let apply =
            |path: &str| kernel.run(|| relabel(A).apply(Top::without_symlinks(path.as_ref())));
        for path in ["/mnt/link", "/mnt/link/d0"] {
            assert_eq!(apply(path).unwrap_err().errno(), Some(libc::ELOOP));
        }
        assert_eq!(apply("/mnt/v/d0/..").unwrap_err().kind(), ErrorKind::InvalidInput);
        assert!(apply("/mnt/v/d0").unwrap().outcome().is_success());
    }
    assert_eq!(label("/mnt/v"), WRONG);
}

fn devices_are_labelled_without_being_opened() {
    fs::create_dir("/mnt/v").unwrap();
    // No driver has this number, so an open would fail.
    for (path, kind) in [("/mnt/v/char", SFlag::S_IFCHR), ("/mnt/v/block", SFlag::S_IFBLK)] {
        mknod(path, kind, Mode::S_IRWXU, makedev(511, 511)).unwrap();
    }
    assert_eq!(relabel(A).apply("/mnt/v").unwrap().counts().changed, 3);
    assert_all("/mnt/v", A);
}
