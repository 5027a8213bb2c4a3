//! Has a child process, the *worker*, do the work, so that the command can end even if the work
//! cannot.
//!
//! A call that a file server or a FUSE daemon has accepted and never answers cannot be interrupted.
//! The process that made it cannot end either, and whoever waits for that process waits for ever.
//!
//! So the command forks first, and only the child touches any storage. The child sends its exit
//! code through a pipe. The parent exits with that code, even if a stuck thread keeps the child
//! from ending. [`time_limit`](super::time_limit) sees to it that the code comes on time.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::process;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use fork::Fork;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, getpid, getppid};

use super::Abort;

/// A child that has not ended this long after it gave its exit code is left behind.
const GRACE_MILLISECONDS: u8 = 200;

static LISTENER: OnceLock<TcpStream> = OnceLock::new();

/// The child's end of the pipe.
pub struct Worker(PipeWriter);

/// Forks, and returns in the child. If it cannot fork, it returns an error in this process. No
/// other thread may be running.
///
/// The parent exits with the code that the child gives to [`Worker::finish`], or else with the one
/// that `fail` returns. A child with a `limit` is continued if someone stops it, and is given up
/// after that long.
pub fn start(limit: Option<Duration>, fail: impl FnOnce(Abort) -> u8) -> io::Result<Worker> {
    let stops = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGCHLD]);
    let signals = SignalFd::with_flags(&stops, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let (from_child, to_parent) = io::pipe()?;
    let parent = getpid();
    // The signals are blocked before the fork, so that none is lost.
    stops.thread_block()?;
    let forked = fork::fork();
    if let Ok(Fork::Parent(child)) = forked {
        drop(to_parent);
        let code = wait_for(Pid::from_raw(child), &from_child, &signals, limit);
        process::exit(code.unwrap_or_else(fail).into());
    }
    _ = stops.thread_unblock();
    forked?;
    // Whoever kills the command means to kill the work too, so the child dies with its parent.
    _ = set_pdeathsig(Signal::SIGKILL);
    if getppid() != parent {
        _ = kill(getpid(), Signal::SIGKILL);
    }
    Ok(Worker(to_parent))
}

/// Frees the listener's address at the end, so that a stuck child does not keep it from the next
/// command.
pub fn close_at_the_end(listener: &TcpListener) {
    // Only a stream has `shutdown`.
    _ = listener.try_clone().map(|copy| LISTENER.set(OwnedFd::from(copy).into()));
}

impl Worker {
    /// Hands the exit code to the parent, and exits.
    pub fn finish(mut self, code: u8) -> ! {
        _ = LISTENER.get().map(|listener| listener.shutdown(Shutdown::Both));
        _ = self.0.write_all(&[code]);
        // runc and shells wait for these to be closed, and a stuck thread would keep them open.
        _ = (dup2_stdin(&self.0), dup2_stdout(&self.0), dup2_stderr(&self.0));
        process::exit(code.into())
    }
}

/// Returns the child's exit code. The first signal is passed on, and a second kills the child.
fn wait_for(
    child: Pid,
    mut from_child: &PipeReader,
    signals: &SignalFd,
    limit: Option<Duration>,
) -> Result<u8, Abort> {
    let (started, mut is_stopping) = (Instant::now(), false);
    let give_up = |why| {
        _ = kill(child, Signal::SIGKILL);
        Err(why)
    };
    loop {
        let mut ready =
            [from_child.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let left = limit.map(|limit| limit.saturating_sub(started.elapsed()));
        let timeout = left.and_then(|left| left.try_into().ok()).unwrap_or(PollTimeout::NONE);
        if poll(&mut ready, timeout) == Ok(0) {
            return give_up(if is_stopping { Abort::Interrupted } else { Abort::OutOfTime });
        }
        if ready[0].any() == Some(true) {
            break;
        }
        let Ok(Some(signal)) = signals.read_signal() else { continue };
        if signal.ssi_signo == Signal::SIGCHLD as u32 {
            if limit.is_some() {
                _ = kill(child, Signal::SIGCONT);
            }
        } else if is_stopping {
            return give_up(Abort::Interrupted);
        } else {
            _ = (kill(child, Signal::SIGTERM), kill(child, Signal::SIGCONT));
            is_stopping = true;
        }
    }
    let mut code = [0];
    let code = from_child.read_exact(&mut code).map(|()| code[0]);
    // Wait briefly for the child's last thread to end, which closes the pipe. `poll` reports that
    // without being asked.
    let closed = PollFd::new(from_child.as_fd(), PollFlags::empty());
    if poll(&mut [closed], GRACE_MILLISECONDS) == Ok(1) {
        _ = waitpid(child, None);
    }
    code.map_err(|_| Abort::WorkerDied)
}
