//! What `watch` logs: each problem once when it appears, once when it is gone, and each repair.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use indicatif::HumanDuration;
use selinux_relabel::internal::{Covered, PodId, Problem, Reason, Row};
use tracing::{info, warn};

use crate::format::{escape, log, row, sentences};
use crate::state::RUN_DIRECTORY;

/// The name by which logs, `status` and the metrics know a row's volume. Empty for a whole pod.
pub fn volume_name(row: &Row) -> String {
    row.item.subject.path().map(|_| row::title(&row.item.subject)).unwrap_or_default()
}

/// The same for a pod, which goes by its uid if no engine has named it.
pub fn namespace_and_name(pod: &PodId) -> [String; 2] {
    <[_; 2]>::from(pod.namespace_and_name().unwrap_or(("", &pod.uid))).map(escape::text)
}

pub fn started(address: SocketAddr, repairs: bool) {
    let mode = if repairs { "repairing what is wrong" } else { "changing no label" };
    info!("watching this node's pods, and {mode}; metrics are at http://{address}/metrics");
}

pub fn no_pods(kubelet_root: &Path) {
    let root = escape::text(kubelet_root);
    warn!(
        "no pod is in sight in {root}; if the node has any, give --kubelet-root or --engine-root"
    );
}

pub fn found(row: &Row) {
    log::volume("found: ", row);
}

pub fn not_to_be_repaired(pod: &PodId, volume: &str) {
    let line =
        format!("{pod} {volume}: not repaired: {}", sentences::reason(&Reason::NoContainerSeen));
    log::about((Some(pod), Some(volume)), "skipped", true, &line);
}

pub fn solved(pod: &PodId, volume: &str) {
    log::about((Some(pod), Some(volume)), "solved", false, &format!("solved: {pod} {volume}"));
}

pub fn covered(covered: &Covered) {
    let line = format!("found: {}", sentences::covered(covered));
    log::about((covered.pod.pod.as_ref(), None), "covered", true, &line);
}

pub fn repaired(row: &Row) {
    log::volume("repair: ", row);
}

pub fn fully_checked(row: &Row) {
    log::volume("full check: ", row);
}

pub fn backing_off(row: &Row, delay: Duration) {
    let why = if row.is_troubled() { "keeps failing" } else { "keeps being undone" };
    let (name, delay) = (row::name(row), HumanDuration(delay));
    let line = format!("{name}: its repair {why}, so the next waits for {delay}");
    log::about((row.item.pod.as_ref(), Some(&volume_name(row))), "backing_off", true, &line);
}

pub fn failed(problem: &Problem) {
    warn!(outcome = "error", "{}", sentences::problem(problem));
}

pub fn no_thread(cause: &io::Error) {
    warn!(outcome = "error", "cannot start a thread for a repair or a full check: {cause}");
}

pub fn not_announced(cause: &io::Error) {
    warn!("cannot write to {RUN_DIRECTORY}, so status will not know of these repairs: {cause}");
}

pub fn not_recorded(cause: &io::Error) {
    warn!(
        outcome = "error",
        "cannot record a problem in {RUN_DIRECTORY}, so status and the metrics may lack it: {cause}"
    );
}
