//! `watch --hook`: sees to it that the node's engine runs the hook, whichever engine that is.
//!
//! CRI-O gets an entry in hooks.d, which is there after a reboot before we are. Any other engine
//! gets the hook through [NRI](nri). Either may start after us, so a thread keeps trying.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::nri::{self, End};
use crate::format::Fatal;
use crate::install::{WatchHook, engines};
use crate::state::watchers::{Duty, Hooking};

const LOOK_FOR_THE_ENGINE_EVERY: Duration = Duration::from_millis(200);
const REST_AFTER_A_FAILURE: Duration = Duration::from_secs(2);

/// Tells how the hook stands. The thread itself must not, since a log or a file can stall.
pub struct HookNews {
    news: Receiver<Hooking>,
    first_wait: Duration,
    latest: Option<Hooking>,
    announced: Option<File>,
}

impl HookNews {
    /// Starts the thread. It makes sure of CRI-O's entry every `interval`.
    pub fn start(hook: WatchHook, interval: Duration) -> io::Result<Self> {
        let (sender, news) = mpsc::channel();
        thread::Builder::new().spawn(move || keep_in_force(&hook, interval, &sender))?;
        Ok(Self { news, first_wait: Duration::from_secs(5), latest: None, announced: None })
    }

    /// Logs and saves what has changed, and returns whether anything has.
    ///
    /// It waits for the first news, so that the pod is not ready before the hook is.
    pub fn tell(&mut self) -> bool {
        let wait = std::mem::take(&mut self.first_wait);
        let mut has_changed = false;
        for state in self.news.recv_timeout(wait).into_iter().chain(self.news.try_iter()) {
            if self.latest.as_ref() == Some(&state) {
                continue;
            }
            match state.next_step() {
                None => info!("{state}"),
                Some(step) => warn!(outcome = "error", "{state}; {step}"),
            }
            // Until this is saved, the file may hold what an earlier process left.
            if state.save().is_ok() && self.announced.is_none() {
                self.announced = Duty::HOOKING.announce().ok();
            }
            (self.latest, has_changed) = (Some(state), true);
        }
        has_changed
    }
}

fn keep_in_force(hook: &WatchHook, interval: Duration, news: &Sender<Hooking>) {
    let (mut is_crio, mut has_written) = (false, false);
    let report = |state| _ = news.send(state);
    loop {
        let failure = |Fatal { message, .. }| (Hooking::Failed(message), REST_AFTER_A_FAILURE);
        let (state, rest) = if is_crio || engines::is_crio() {
            let kept = hook.keep_entry(&mut has_written);
            kept.map_or_else(failure, |()| (Hooking::ByEntry, interval))
        } else {
            match through_nri(hook, report) {
                Ok(End::EngineLeft) => (Hooking::NoSocket, LOOK_FOR_THE_ENGINE_EVERY),
                Ok(End::EngineIsCrio) => {
                    is_crio = true;
                    continue;
                }
                Err(fatal) => failure(fatal),
            }
        };
        let (is_by_entry, until) = (state == Hooking::ByEntry, Instant::now() + rest);
        report(state);
        // What CRI-O has left on a node makes it look like the engine until containerd runs a pod.
        while Instant::now() < until && (!is_by_entry || is_crio || engines::is_crio()) {
            thread::sleep(LOOK_FOR_THE_ENGINE_EVERY.min(rest));
        }
    }
}

fn through_nri(hook: &WatchHook, report: impl Fn(Hooking)) -> Result<End, Fatal> {
    let socket = Path::new(nri::SOCKET);
    // The engine starts containers as soon as it is up, so the binary is made ready before that.
    hook.provide_binary()?;
    match UnixStream::connect(socket) {
        Ok(stream) => nri::serve(stream, hook, report)
            .map_err(|cause| Fatal::failed(format!("the connection to NRI has ended: {cause}"))),
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            Ok(End::EngineLeft)
        }
        Err(cause) => Err(Fatal::io("connect to", socket, cause)),
    }
}
