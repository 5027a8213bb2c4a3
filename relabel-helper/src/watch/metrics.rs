//! `/metrics` and `/healthz`. Each answer is made afresh, so a pod's series disappear with the pod.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use prometheus::proto::MetricType::{self, COUNTER, GAUGE, HISTOGRAM};
use prometheus::proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily};
use prometheus::{TEXT_FORMAT, TextEncoder};
use serde::Serialize;

use super::WatchArgs;
use super::figures::Figures;
use super::http::{self, Page};
use super::runs::QUICK_CHECK_LIMIT;
use crate::format::walk::WalkState::{LookingAgain, NotAnswering, Waiting, Walking};
use crate::install::status::Summary;
use crate::state::hook_runs::{BOUNDS, HookRuns};
use crate::state::walks;

/// Where one thread leaves its newest result for another. Neither ever waits for the other's work.
#[derive(Default)]
pub struct Latest<T>(Mutex<Arc<T>>);

impl<T> Latest<T> {
    pub fn post(&self, value: T) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(value);
    }

    fn read(&self) -> Arc<T> {
        Arc::clone(&self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Returns the address that it listens on, and the thread to wake if `status` may have changed.
pub fn serve(
    listener: TcpListener,
    figures: Arc<Latest<Figures>>,
    args: &WatchArgs,
) -> io::Result<(SocketAddr, Thread)> {
    let (interval, places) = (args.interval, args.passed_on.node.places());
    let (node, mut hook_runs) = (Arc::new(Latest::default()), HookRuns::default());
    let posted = Arc::clone(&node);
    // The checks of `status` have a thread of their own, since they may run `crio` and wait for it.
    let checker = thread::Builder::new().spawn(move || {
        loop {
            posted.post(Some((Summary::now(&places), (Instant::now(), SystemTime::now()))));
            thread::park_timeout(interval);
        }
    })?;
    let address = http::serve(listener, move |path| {
        let (figures, node) = (figures.read(), node.read());
        let (summary, checked_at) = (*node).as_ref().map(|(summary, at)| (summary, *at)).unzip();
        // A look is only as recent as the older of its two parts.
        let last_look = figures.last_complete_round.min(checked_at);
        match path {
            "/metrics" => {
                hook_runs = HookRuns::load().unwrap_or(hook_runs.clone());
                let mut families = Families::default();
                of_pods(&mut families, &figures, summary.is_some_and(Summary::skips));
                of_runs(&mut families, &figures, &hook_runs, last_look.map(|(_, at)| at));
                if let Some(summary) = summary {
                    of_the_node(&mut families, summary);
                }
                Page { status: "200 OK", content_type: TEXT_FORMAT, body: families.into_text() }
            }
            "/healthz" => match last_look {
                Some((at, _)) if at.elapsed() <= 2 * interval + QUICK_CHECK_LIMIT => {
                    Page::plain("200 OK", "ok\n")
                }
                _ => Page::plain(
                    "503 Service Unavailable",
                    "no recent look at the node and all its pods is complete\n",
                ),
            },
            _ => Page::plain("404 Not Found", "there are /metrics and /healthz\n"),
        }
    })?;
    Ok((address, checker.thread().clone()))
}

fn of_the_node(out: &mut Families, summary: &Summary) {
    out.begin(GAUGE, "node_problem", "1 while this check of status fails.");
    for (name, &fails) in &summary.problems {
        out.add([("check", *name)], fails.into());
    }
    out.begin(GAUGE, "node_info", "What is switched on.");
    out.add(summary.settings, 1.0);
    let help = "1 while the engine must be restarted to read what was installed.";
    out.begin(GAUGE, "node_restart_pending", help);
    out.add([], summary.awaits_restart.into());
}

fn of_pods(out: &mut Families, figures: &Figures, engine_skips: bool) {
    out.begin(GAUGE, "volume_problem", "1 for as long as a pod has this problem with a volume.");
    for (key, trouble) in &figures.problems {
        out.add(labels(key).chain([("reason", &*word(trouble))]), 1.0);
    }
    let help = "1 for a persistent volume that pods on this node use at different levels.";
    out.begin(GAUGE, "volume_shared_at_two_levels", help);
    for key in &figures.shared {
        out.add(labels(key), 1.0);
    }
    out.begin(GAUGE, "volume_entries", "The inodes in use on a volume that is a whole filesystem.");
    for (key, &entries) in &figures.entries {
        out.add(labels(key), entries as f64);
    }
    let help = "1 if the engine walks this persistent volume even when it has the pod's level.";
    out.begin(GAUGE, "volume_walked", help);
    for (key, (level, is_asked_for)) in &figures.relabelled {
        let is_walked = *is_asked_for && !engine_skips;
        out.add(labels(key).chain([("level", &*level.to_string())]), is_walked.into());
    }
    let help = "1 for a pod whose categories a pod of another namespace has too.";
    out.begin(GAUGE, "pod_level_covered", help);
    for (key, [namespace, pod]) in &figures.covered {
        out.add(labels(key).chain([("by_namespace", &**namespace), ("by_pod", pod)]), 1.0);
    }
    let help = "1 for a pod that SELinux does not hold to categories of its own.";
    out.begin(GAUGE, "pod_unconfined", help);
    for (key, why) in &figures.unconfined {
        out.add(labels(key).chain([("reason", why.into())]), 1.0);
    }
    out.begin(GAUGE, "pods", "The pods that are seen on this node.");
    out.add([], figures.pods as f64);
    let help = "Containers that are out of sight, since their bundles cannot be read.";
    out.begin(GAUGE, "unreadable_bundles", help);
    out.add([], figures.unreadable_bundles as f64);
}

fn of_runs(out: &mut Families, figures: &Figures, hooks: &HookRuns, last_look: Option<SystemTime>) {
    out.begin(COUNTER, "hook_runs_total", "Runs of the hook since the node booted.");
    out.add([("outcome", "ok")], hooks.ok as f64);
    out.add([("outcome", "problem")], hooks.problem as f64);
    out.add([("outcome", "failed_container")], hooks.failed_container as f64);
    out.begin(HISTOGRAM, "hook_duration_seconds", "How long the hook has held up a container.");
    out.current().mut_metric().push(durations(hooks));
    out.begin(COUNTER, "repairs_total", "Attempts of this process to repair a volume.");
    out.add([("outcome", "repaired")], figures.repairs.repaired as f64);
    out.add([("outcome", "failed")], figures.repairs.failed as f64);
    out.add([("outcome", "unfinished")], figures.repairs.unfinished as f64);
    out.begin(GAUGE, "walks_in_progress", "The long walks of all runs on this node.");
    let going_on = walks::going_on();
    for state in [Waiting, Walking, LookingAgain, NotAnswering] {
        let count = going_on.iter().filter(|walk| walk.state == state).count();
        out.add([("state", &*word(&state))], count as f64);
    }
    let help = "When the node and all its pods were last checked, or 0.";
    out.begin(GAUGE, "last_complete_look_timestamp_seconds", help);
    let last_look = last_look.and_then(|at| at.duration_since(UNIX_EPOCH).ok());
    out.add([], last_look.unwrap_or_default().as_secs_f64());
}

/// The labels for a pod's key or a volume's.
fn labels(key: &[String]) -> impl Iterator<Item = (&str, &str)> {
    ["namespace", "pod", "volume"].into_iter().zip(key.iter().map(String::as_str))
}

/// The name that an enum's variant has in JSON.
fn word(value: &impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}

fn durations(hook_runs: &HookRuns) -> Metric {
    let bucket = |(milliseconds, count): (u32, u64)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(f64::from(milliseconds) / 1e3);
        bucket.set_cumulative_count(count);
        bucket
    };
    let (mut metric, mut histogram) = (Metric::default(), Histogram::default());
    histogram.set_sample_count(hook_runs.ok + hook_runs.problem + hook_runs.failed_container);
    histogram.set_sample_sum(hook_runs.microseconds as f64 / 1e6);
    histogram.set_bucket(BOUNDS.into_iter().zip(hook_runs.within).map(bucket).collect());
    metric.set_histogram(histogram);
    metric
}

/// The metrics of one answer. Each series goes to the family that was begun last.
#[derive(Default)]
struct Families(Vec<MetricFamily>);

impl Families {
    fn begin(&mut self, kind: MetricType, name: &str, help: &str) {
        let mut family = MetricFamily::default();
        family.set_name(format!("selinux_relabel_{name}"));
        family.set_help(help.into());
        family.set_field_type(kind);
        self.0.push(family);
    }

    fn current(&mut self) -> &mut MetricFamily {
        self.0.last_mut().expect("a family is begun before its series")
    }

    fn add<'a>(&mut self, labels: impl IntoIterator<Item = (&'a str, &'a str)>, value: f64) {
        let pair = |(name, value): (&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        };
        let mut metric = Metric::from_label(labels.into_iter().map(pair).collect());
        if self.current().get_field_type() == COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        }
        self.current().mut_metric().push(metric);
    }

    fn into_text(mut self) -> String {
        self.0.retain(|family| !family.get_metric().is_empty());
        TextEncoder::new().encode_to_string(&self.0).expect("each family has a name and a series")
    }
}
