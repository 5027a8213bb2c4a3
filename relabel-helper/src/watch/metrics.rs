//! `/metrics` and `/healthz`. Each answer is made afresh, so a pod's series disappear with the pod.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};
use prometheus::{TEXT_FORMAT, TextEncoder};
use selinux_relabel::node::PodId;
use serde::Serialize;

use super::covered::CoveredPods;
use super::findings::Findings;
use super::http::Page;
use super::log;
use super::repairs::RepairCount;
use super::runs::QUICK_CHECK_LIMIT;
use crate::format::Trouble;
use crate::format::walk::WalkState;
use crate::state::hook_runs::{BOUNDS, HookRuns};
use crate::state::problems::RecordedProblem;
use crate::state::walks;

const PREFIX: &str = "selinux_relabel_";
const VOLUME_LABELS: [&str; 3] = ["namespace", "pod", "volume"];
const COVERED_LABELS: [&str; 4] = ["namespace", "pod", "by_namespace", "by_pod"];

/// The values of [`VOLUME_LABELS`].
type VolumeKey = [String; 3];
/// The labels and the value.
type Series = (Vec<(&'static str, String)>, f64);

/// The figures that the watch loop publishes.
#[derive(Default)]
pub struct Figures {
    pub problems: BTreeMap<VolumeKey, Trouble>,
    pub shared: BTreeSet<VolumeKey>,
    pub entries: BTreeMap<VolumeKey, u64>,
    /// The namespace and name of each covered pod, and those of the pod that covers it.
    pub covered: BTreeMap<[String; 2], [String; 2]>,
    pub pods: usize,
    pub unreadable_bundles: usize,
    pub repairs: RepairCount,
    pub last_complete_round: Option<(Instant, SystemTime)>,
}

/// Where the loop leaves its figures for the server. Neither ever waits for the other's work.
#[derive(Clone, Default)]
pub struct SharedFigures(Arc<Mutex<Arc<Figures>>>);

impl SharedFigures {
    pub fn post(&self, figures: Figures) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(figures);
    }

    fn read(&self) -> Arc<Figures> {
        Arc::clone(&self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Figures {
    /// A volume is reported with one problem at most. What the quick check found overrides a recorded
    /// problem, so that the series stays the same while repairs fail.
    pub fn of(findings: &Findings, covered: &CoveredPods, recorded: &[RecordedProblem]) -> Self {
        let key = |pod: &PodId, volume: &str| {
            let [namespace, name] = log::namespace_and_name(pod);
            [namespace, name, volume.into()]
        };
        let mut figures = Self::default();
        for (pod, by) in &covered.0 {
            figures.covered.insert(log::namespace_and_name(pod), log::namespace_and_name(by));
        }
        for problem in recorded {
            let volume = problem.volume.as_deref().unwrap_or_default();
            figures.problems.insert(key(&problem.pod(), volume), problem.reason);
        }
        for pod in findings.pods() {
            for found in &pod.volumes {
                let key = || key(&pod.id, &found.name);
                figures.problems.extend(found.trouble.map(|(trouble, _)| (key(), trouble)));
                figures.shared.extend((!found.row.shared_by.is_empty()).then(key));
                let size = found.row.size.filter(|size| size.is_its_own);
                figures.entries.extend(size.map(|size| (key(), size.entries)));
            }
        }
        figures
    }
}

/// Returns a function from a path to its page. `interval` is the time between rounds.
pub fn pages(shared: SharedFigures, interval: Duration) -> impl FnMut(&str) -> Page {
    let mut hook_runs = HookRuns::default();
    move |path| match path {
        "/metrics" => {
            hook_runs = HookRuns::load().unwrap_or(hook_runs.clone());
            Page {
                status: "200 OK",
                content_type: TEXT_FORMAT,
                body: render(&shared.read(), &hook_runs),
            }
        }
        "/healthz" => match shared.read().last_complete_round {
            Some((at, _)) if at.elapsed() <= 2 * interval + QUICK_CHECK_LIMIT => {
                Page::plain("200 OK", "ok\n")
            }
            _ => Page::plain(
                "503 Service Unavailable",
                "no recent quick check of all pods is complete\n",
            ),
        },
        _ => Page::plain("404 Not Found", "there are /metrics and /healthz\n"),
    }
}

fn render(figures: &Figures, hook_runs: &HookRuns) -> String {
    let of_volume =
        |key: &VolumeKey| VOLUME_LABELS.into_iter().zip(key.clone()).collect::<Vec<_>>();
    let with = |name, value: &str| vec![(name, value.to_owned())];
    let problems = figures
        .problems
        .iter()
        .map(|(key, trouble)| ([of_volume(key), with("reason", &word(trouble))].concat(), 1.0));
    let covered = figures.covered.iter().map(|(pod, by)| {
        (COVERED_LABELS.into_iter().zip(pod.iter().chain(by).cloned()).collect(), 1.0)
    });
    let by_outcome = |counts: [(&str, u64); 3]| {
        counts.map(|(outcome, count)| (with("outcome", outcome), count as f64))
    };
    let RepairCount { repaired, failed, unfinished } = figures.repairs;
    let going_on = walks::going_on();
    let walks =
        [WalkState::Waiting, WalkState::Walking, WalkState::LookingAgain, WalkState::NotAnswering]
            .map(|state| {
                (
                    with("state", &word(&state)),
                    going_on.iter().filter(|w| w.state == state).count() as f64,
                )
            });
    let last_round =
        figures.last_complete_round.and_then(|(_, at)| at.duration_since(UNIX_EPOCH).ok());

    let mut families = vec![
        gauge("volume_problem", "1 for as long as a pod has this problem with a volume.", problems),
        gauge(
            "volume_shared_at_two_levels",
            "1 for a persistent volume that pods on this node use at different levels.",
            figures.shared.iter().map(|key| (of_volume(key), 1.0)),
        ),
        gauge(
            "volume_entries",
            "The inodes in use on a volume that is a whole filesystem.",
            figures.entries.iter().map(|(key, entries)| (of_volume(key), *entries as f64)),
        ),
        gauge(
            "pod_level_covered",
            "1 for a pod whose categories a pod of another namespace has too.",
            covered,
        ),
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
            "When a quick check of all pods last ended, or 0.",
            [(Vec::new(), last_round.unwrap_or_default().as_secs_f64())],
        ),
        gauge("pods", "The pods that are seen on this node.", [(Vec::new(), figures.pods as f64)]),
        gauge(
            "unreadable_bundles",
            "Containers that are out of sight, since their bundles cannot be read.",
            [(Vec::new(), figures.unreadable_bundles as f64)],
        ),
    ];
    families.retain(|family| !family.get_metric().is_empty());
    TextEncoder::new().encode_to_string(&families).expect("each family has a name and a series")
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
