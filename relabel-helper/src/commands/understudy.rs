//! Has a child process do the work, so that the command ends on time even if the work cannot.
//!
//! A call that a file server or a FUSE daemon has accepted and never answers cannot be interrupted.
//! The process that made it cannot end either, and whoever waits for that process waits for ever.
//!
//! So the command forks, and only the child, the *understudy*, touches the storage. The child sends
//! its exit code through a pipe. The parent exits with that code, even if a stuck thread keeps the
//! child from ending.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::process;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use fork::Fork;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{Pid, dup2_stderr, dup2_stdout, getpid, getppid};

/// The signal by which the parent tells the child to stop. It is not SIGTERM: Ctrl-C reaches both
/// processes, and a child that then got SIGTERM as well would exit at once.
const STOP: Signal = Signal::SIGUSR1;
const POLL_MILLISECONDS: u8 = 20;
/// A child that has not ended this long after it gave its exit code is left behind.
const GRACE_MILLISECONDS: u8 = 200;

static TO_PARENT: Mutex<Option<PipeWriter>> = Mutex::new(None);

/// Forks, and returns in the child. If the fork fails, it returns in this process. No other thread
/// may be running.
///
/// The parent exits with the code that the child gives to [`finish`], or else with `if_killed`.
pub fn take_over(cancel: &Arc<AtomicBool>, if_killed: u8) {
    _ = signal_hook::flag::register(STOP as i32, Arc::clone(cancel));
    _ = split(if_killed, |child, from_child| {
        while !is_readable(from_child, POLL_MILLISECONDS) {
            if cancel.load(Relaxed) {
                _ = kill(child, STOP);
            }
        }
        if_killed
    });
}

/// Forks, and returns in the child, which may split again. The parent calls `wait`, and then exits.
///
/// `wait` must return once the pipe is readable. Its result is the exit code to use if the child
/// was killed and so gave none.
pub fn split(if_orphaned: u8, wait: impl FnOnce(Pid, &PipeReader) -> u8) -> io::Result<()> {
    let parent = getpid();
    let (from_child, to_parent) = io::pipe()?;
    if let Fork::Parent(child) = fork::fork()? {
        drop(to_parent);
        let child = Pid::from_raw(child);
        let if_killed = wait(child, &from_child);
        process::exit(code_of(child, &from_child).unwrap_or(if_killed.into()));
    }
    // Whoever kills the command means to kill the work too, so the child dies with its parent.
    _ = set_pdeathsig(Signal::SIGKILL);
    if getppid() != parent {
        process::exit(if_orphaned.into());
    }
    // This closes the pipe to a grandparent, which must not wait for us.
    *TO_PARENT.lock().unwrap_or_else(PoisonError::into_inner) = Some(to_parent);
    Ok(())
}

/// In a child, hands the exit code to the parent.
pub fn finish(code: u8) {
    if let Some(mut to_parent) = TO_PARENT.lock().unwrap_or_else(PoisonError::into_inner).as_ref() {
        _ = io::stdout().flush();
        // After the code is sent, stdout and stderr are replaced. runc waits for them to be closed,
        // and a stuck thread would keep them open.
        _ = to_parent.write_all(&[code]);
        _ = (dup2_stdout(to_parent), dup2_stderr(to_parent));
    }
}

fn is_readable(pipe: &PipeReader, milliseconds: u8) -> bool {
    poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], milliseconds) == Ok(1)
}

fn code_of(child: Pid, mut from_child: &PipeReader) -> Option<i32> {
    let mut code = [0];
    let code = from_child.read_exact(&mut code).ok().map(|()| code[0].into());
    // The pipe is closed once the last of the child's threads has ended.
    let has_ended = is_readable(from_child, GRACE_MILLISECONDS)
        && from_child.read(&mut [0]).is_ok_and(|n| n == 0);
    match has_ended.then(|| waitpid(child, None)) {
        Some(Ok(WaitStatus::Exited(_, own))) => code.or(Some(own)),
        _ => code,
    }
}
