//! `/metrics` and `/healthz`. Each answer is made afresh, so a pod's series disappear with the pod.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};
use prometheus::{TEXT_FORMAT, TextEncoder};
use serde::Serialize;

use super::WatchArgs;
use super::figures::Figures;
use super::http::{self, Page};
use super::repairs::RepairCount;
use super::runs::QUICK_CHECK_LIMIT;
use crate::format::walk::WalkState;
use crate::install::status::Summary;
use crate::state::hook_runs::{BOUNDS, HookRuns};
use crate::state::walks;

const PREFIX: &str = "selinux_relabel_";

/// The labels and the value.
type Series = (Vec<(&'static str, String)>, f64);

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
                let mut families = of_pods(&figures, summary.is_some_and(Summary::skips));
                families.extend(of_runs(&figures, &hook_runs, last_look));
                families.extend(summary.into_iter().flat_map(of_the_node));
                families.retain(|family| !family.get_metric().is_empty());
                let body = TextEncoder::new().encode_to_string(&families);
                let body = body.expect("each family has a name and a series");
                Page { status: "200 OK", content_type: TEXT_FORMAT, body }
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

/// The first labels, as many as `key` has values, and then `more`.
fn labels<const N: usize>(
    key: &[String],
    more: [(&'static str, String); N],
) -> Vec<(&'static str, String)> {
    ["namespace", "pod", "volume"].into_iter().zip(key.iter().cloned()).chain(more).collect()
}

fn with(name: &'static str, value: &str) -> Vec<(&'static str, String)> {
    vec![(name, value.into())]
}

fn of_the_node(summary: &Summary) -> [MetricFamily; 3] {
    let problems = summary.problems.iter();
    let settings = summary.settings.map(|(name, value)| (name, value.into()));
    [
        gauge(
            "node_problem",
            "1 while this check of status fails.",
            problems.map(|(name, fails)| (with("check", name), f64::from(*fails))),
        ),
        gauge("node_info", "What is switched on.", [(settings.into(), 1.0)]),
        gauge(
            "node_restart_pending",
            "1 while the engine must be restarted to read what was installed.",
            [(Vec::new(), f64::from(summary.awaits_restart))],
        ),
    ]
}

fn of_pods(figures: &Figures, engine_skips: bool) -> Vec<MetricFamily> {
    let Figures { problems, shared, entries, relabelled, covered, unconfined, .. } = figures;
    vec![
        gauge(
            "volume_problem",
            "1 for as long as a pod has this problem with a volume.",
            problems.iter().map(|(key, trouble)| (labels(key, [("reason", word(trouble))]), 1.0)),
        ),
        gauge(
            "volume_shared_at_two_levels",
            "1 for a persistent volume that pods on this node use at different levels.",
            shared.iter().map(|key| (labels(key, []), 1.0)),
        ),
        gauge(
            "volume_entries",
            "The inodes in use on a volume that is a whole filesystem.",
            entries.iter().map(|(key, entries)| (labels(key, []), *entries as f64)),
        ),
        gauge(
            "volume_walked",
            "1 if the engine walks this persistent volume even when it has the pod's level.",
            relabelled.iter().map(|(key, (level, is_asked_for))| {
                let is_walked = *is_asked_for && !engine_skips;
                (labels(key, [("level", level.to_string())]), f64::from(is_walked))
            }),
        ),
        gauge(
            "pod_level_covered",
            "1 for a pod whose categories a pod of another namespace has too.",
            covered.iter().map(|(key, [namespace, pod])| {
                (labels(key, [("by_namespace", namespace.clone()), ("by_pod", pod.clone())]), 1.0)
            }),
        ),
        gauge(
            "pod_unconfined",
            "1 for a pod that SELinux does not hold to categories of its own.",
            unconfined
                .iter()
                .map(|(key, why)| (labels(key, [("reason", <&str>::from(why).into())]), 1.0)),
        ),
        gauge("pods", "The pods that are seen on this node.", [(Vec::new(), figures.pods as f64)]),
        gauge(
            "unreadable_bundles",
            "Containers that are out of sight, since their bundles cannot be read.",
            [(Vec::new(), figures.unreadable_bundles as f64)],
        ),
    ]
}

fn of_runs(
    figures: &Figures,
    hook_runs: &HookRuns,
    last_look: Option<(Instant, SystemTime)>,
) -> [MetricFamily; 5] {
    let by_outcome = |counts: [(&str, u64); 3]| {
        counts.map(|(outcome, count)| (with("outcome", outcome), count as f64))
    };
    let RepairCount { repaired, failed, unfinished } = figures.repairs;
    let going_on = walks::going_on();
    let count = |state| going_on.iter().filter(|walk| walk.state == state).count() as f64;
    let walks =
        [WalkState::Waiting, WalkState::Walking, WalkState::LookingAgain, WalkState::NotAnswering]
            .map(|state| (with("state", &word(&state)), count(state)));
    let last_look = last_look.and_then(|(_, at)| at.duration_since(UNIX_EPOCH).ok());
    [
        counter(
            "hook_runs_total",
            "Runs of the hook since the node booted.",
            by_outcome([
                ("ok", hook_runs.ok),
                ("problem", hook_runs.problem),
                ("failed_container", hook_runs.failed_container),
            ]),
        ),
        hook_durations(hook_runs),
        counter(
            "repairs_total",
            "Attempts of this process to repair a volume.",
            by_outcome([("repaired", repaired), ("failed", failed), ("unfinished", unfinished)]),
        ),
        gauge("walks_in_progress", "The long walks of all runs on this node.", walks),
        gauge(
            "last_complete_look_timestamp_seconds",
            "When the node and all its pods were last checked, or 0.",
            [(Vec::new(), last_look.unwrap_or_default().as_secs_f64())],
        ),
    ]
}

/// The name that an enum's variant has in JSON.
fn word(value: &impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}

fn gauge(name: &str, help: &str, series: impl IntoIterator<Item = Series>) -> MetricFamily {
    let metric = |(labels, value)| {
        let (mut metric, mut gauge) = (labelled(labels), Gauge::default());
        gauge.set_value(value);
        metric.set_gauge(gauge);
        metric
    };
    family(name, help, MetricType::GAUGE, series.into_iter().map(metric).collect())
}

fn counter(name: &str, help: &str, series: impl IntoIterator<Item = Series>) -> MetricFamily {
    let metric = |(labels, value)| {
        let (mut metric, mut counter) = (labelled(labels), Counter::default());
        counter.set_value(value);
        metric.set_counter(counter);
        metric
    };
    family(name, help, MetricType::COUNTER, series.into_iter().map(metric).collect())
}

fn hook_durations(hook_runs: &HookRuns) -> MetricFamily {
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
    let help = "How long the hook has held up a container.";
    family("hook_duration_seconds", help, MetricType::HISTOGRAM, vec![metric])
}

fn labelled(labels: Vec<(&str, String)>) -> Metric {
    let pair = |(name, value): (&str, String)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value);
        pair
    };
    Metric::from_label(labels.into_iter().map(pair).collect())
}

fn family(name: &str, help: &str, kind: MetricType, metrics: Vec<Metric>) -> MetricFamily {
    let mut family = MetricFamily::default();
    family.set_name(format!("{PREFIX}{name}"));
    family.set_help(help.into());
    family.set_field_type(kind);
    family.set_metric(metrics);
    family
}
