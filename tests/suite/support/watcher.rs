//! A running `watch`, and what it serves.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use nix::sys::signal::Signal;

use super::command::{BINARY, send, worker_of};
use super::wait_until;

const LAST_ROUND: &str = "last_complete_look_timestamp_seconds";

pub struct Watcher {
    child: Child,
    pub address: SocketAddr,
    log: Arc<Mutex<String>>,
}

impl Watcher {
    /// Returns after its first look at all pods. Like [`run`](super::host::run), it finds only the test's programs.
    pub fn start(flags: &str) -> Self {
        Self::of(Command::new(BINARY), flags)
    }

    /// The same, with a `command` that takes the binary's arguments.
    pub fn of(mut command: Command, flags: &str) -> Self {
        command.args(["watch", "--listen", "127.0.0.1:0"]).args(flags.split_whitespace());
        let mut child = command.env("PATH", "/mnt/bin").stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        let first = lines.next().unwrap();
        let address = first.split('/').nth(2).and_then(|address| address.parse().ok());
        let log = Arc::new(Mutex::new(String::new()));
        let filled = Arc::clone(&log);
        thread::spawn(move || lines.for_each(|line| *filled.lock().unwrap() += &(line + "\n")));
        let watcher = Self { child, address: address.expect(&first), log };
        wait_until("it is healthy", || watcher.get("/healthz").starts_with("HTTP/1.1 200"));
        watcher
    }

    /// The whole answer to these bytes.
    pub fn ask(&self, request: &[u8]) -> String {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.write_all(request).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }

    pub fn get(&self, path: &str) -> String {
        self.ask(format!("GET {path} HTTP/1.1\r\nHost: x\r\n\r\n").as_bytes())
    }

    /// The lines of the metrics that start so, after the common prefix, without that start.
    pub fn series(&self, start: &str) -> Vec<String> {
        let (text, start) = (self.get("/metrics"), format!("selinux_relabel_{start}"));
        text.lines().filter_map(|line| Some(line.strip_prefix(&start)?.to_owned())).collect()
    }

    pub fn value(&self, series: &str) -> f64 {
        self.series(&format!("{series} "))[0].parse().unwrap()
    }

    /// Each as `POD VOLUME REASON`, without the hostPaths, which no repair mends.
    pub fn problems(&self) -> Vec<String> {
        let values =
            |line: &String| line.split('"').skip(3).step_by(2).collect::<Vec<_>>().join(" ");
        self.series("volume_problem{")
            .iter()
            .filter(|line| !line.contains("host_path"))
            .map(values)
            .collect()
    }

    #[track_caller]
    pub fn wait_for(&self, problems: &[&str]) {
        wait_until(&format!("the problems are {problems:?}"), || self.problems() == problems);
    }

    /// Needs a short `--interval`. The first may have begun before this call.
    pub fn wait_for_rounds(&self, rounds: usize) {
        for _ in 0..=rounds {
            let before = self.series(LAST_ROUND);
            wait_until("another look is complete", || self.series(LAST_ROUND) != before);
        }
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("it logs {text:?}"), || self.log().contains(text));
    }

    /// How many `task`s or `fd`s it has.
    pub fn count(&self, what: &str) -> usize {
        fs::read_dir(format!("/proc/{}/{what}", worker_of(&self.child))).unwrap().count()
    }

    /// Returns the exit code.
    pub fn stop(mut self) -> Option<i32> {
        send(self.child.id(), Signal::SIGTERM);
        wait_until("it has ended", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        _ = self.child.kill();
        if thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}
