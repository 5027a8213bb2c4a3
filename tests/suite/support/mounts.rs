//! Real mounts, in the test's own namespace.

use std::fs::{self, File, OpenOptions};
use std::os::fd::AsRawFd;
use std::path::Path;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use selinux_relabel::Mode;

use super::sh;

const NONE: Option<&str> = None;

pub fn make_private() {
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
}

pub fn tmpfs(point: impl AsRef<Path>) {
    filesystem("tmpfs", point, "mode=755");
}

pub fn filesystem(kind: &str, point: impl AsRef<Path>, options: &str) {
    fs::create_dir_all(&point).unwrap();
    mount(Some(kind), point.as_ref(), Some(kind), MsFlags::empty(), Some(options)).unwrap();
}

pub fn without_exec(point: &str) {
    fs::create_dir_all(point).unwrap();
    mount(Some("tmpfs"), point, Some("tmpfs"), MsFlags::MS_NOEXEC, NONE).unwrap();
}

/// Under SELinux even a ramfs keeps labels, in memory.
pub fn without_labels(point: &str) {
    filesystem(if Mode::current() == Mode::Disabled { "ramfs" } else { "proc" }, point, "");
}

/// Creates the mount point if need be.
pub fn bind(source: impl AsRef<Path>, point: impl AsRef<Path>) {
    if source.as_ref().is_dir() {
        fs::create_dir_all(&point).unwrap();
    } else if !point.as_ref().exists() {
        super::file(&point);
    }
    mount(Some(source.as_ref()), point.as_ref(), NONE, MsFlags::MS_BIND, NONE).unwrap();
}

pub fn bind_descriptor(source: &File, point: &str) {
    bind(format!("/proc/thread-self/fd/{}", source.as_raw_fd()), point);
}

pub fn make_read_only(point: impl AsRef<Path>) {
    let flags = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
    mount(NONE, point.as_ref(), NONE, flags, NONE).unwrap();
}

pub fn unmount(point: impl AsRef<Path>) {
    umount2(point.as_ref(), MntFlags::MNT_DETACH).unwrap();
}

/// A small ext4 whose inodes have no room for a label, so that a new label needs a free block.
pub fn small_ext4(point: &str) {
    let image = "/srv/ext4.img";
    sh(&format!(
        "mkdir -p {point}; truncate -s 4M {image}; mkfs.ext4 -q -m 0 -I 128 -N 2048 {image}
         mount -n -o loop {image} {point}"
    ))
    .exits(0);
}

/// A FUSE mount whose server never answers. Whoever touches it waits until the file is dropped.
pub fn dead_server(point: impl AsRef<Path>) -> File {
    let device = OpenOptions::new().read(true).write(true).open("/dev/fuse").unwrap();
    let fd = device.as_raw_fd();
    // Without a context, SELinux would ask the server about labels while mounting.
    let context = match Mode::current() {
        Mode::Disabled => "",
        _ => ",context=system_u:object_r:nfs_t:s0",
    };
    filesystem("fuse", point, &format!("fd={fd},rootmode=40000,user_id=0,group_id=0{context}"));
    device
}

/// Shows the binary an edited mount table and no policy, since no test can mount NFS, CIFS or Ceph.
pub struct Pretence {
    real: String,
}

impl Pretence {
    /// Mounts that are made later are not shown.
    pub fn start() -> Self {
        if Mode::current() != Mode::Disabled {
            tmpfs("/sys/fs/selinux");
        }
        let real = fs::read_to_string("/proc/thread-self/mountinfo").unwrap();
        sh("mkdir /run/proc; mount -n --rbind /proc /run/proc").exits(0);
        tmpfs("/proc");
        sh("mkdir /proc/thread-self; cd /proc/thread-self
            ln -s /run/proc/thread-self/fd /run/proc/thread-self/fdinfo .")
        .exits(0);
        Self { real }
    }

    /// `mount` is the type, source and options for `point`. Every other mount holds labels.
    pub fn show(&self, point: &Path, mount: &str) {
        let lines = self.real.lines().map(|line| match line.split_once(" - ").unwrap() {
            (head, _) if head.split(' ').nth(4) == point.to_str() => format!("{head} - {mount}\n"),
            _ => format!("{line},seclabel\n"),
        });
        fs::write("/proc/thread-self/mountinfo", lines.collect::<Vec<_>>().concat()).unwrap();
    }
}
