//! One row of the results in words, for the table, the log and JSON alike.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use selinux_relabel::internal::{
    Action, Party, Problem, Results, Row, RowResult, Severity, Subject, VolumeSize,
};
use selinux_relabel::kubelet::VolumeKind;
use selinux_relabel::{Access, Counts, Example, Found, Group, Level, Outcome, Report, Stage};
use serde::{Deserialize, Serialize};

use super::{counted, escape, number, sentences, short, time};

/// A pod can make a path of any length. `--json` has all of it.
pub const LONGEST_PATH: usize = 160;
const MOST_MOUNTS: usize = 20;
/// Follows a `context=` option at `s0`.
pub const SHARED_OR_FIXED: &str = "which every pod may use; to keep it private, first fix the pod's \
    level with seLinuxOptions.level, and put that level in the option";

/// What is the matter with a volume, in a word that alerts can match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    WrongLabel,
    /// The volume's pod can use it, and so can every other pod.
    NotIsolated,
    /// The label is wrong, but no container that mounts the volume has been created yet, so the
    /// engine has had no occasion to label it.
    NotStarted,
    Conflict,
    /// Its mount is read-only, has another `context=`, or holds no labels.
    CannotBeLabelled,
    /// The pod cannot use a hostPath, which nobody labels for it.
    HostPath,
    Refused,
    NotAnswering,
    Unfinished,
    /// Also stands for any value that a later release has written and this one does not know.
    #[serde(other)]
    Failed,
}

impl Trouble {
    /// `None` if all is well with the row.
    pub fn of(row: &Row) -> Option<Self> {
        let is_wrong = row.report().is_some_and(|report| report.outcome() == Outcome::Wrong);
        let is_of_no_use = matches!(row.result, RowResult::NotExamined(_))
            && row.found.as_ref().is_some_and(|found| !found.is_enough);
        Some(match row.severity(Action::Check) {
            _ if is_of_no_use && row.item.subject.kind() == Some(VolumeKind::HostPath) => {
                Self::HostPath
            }
            Severity::Fine => return None,
            _ if row.has_hung() => Self::NotAnswering,
            _ if row.conflict().is_some() => Self::Conflict,
            Severity::FoundWrong if row.lacks_only_categories() => Self::NotIsolated,
            Severity::FoundWrong if is_wrong => Self::WrongLabel,
            Severity::FoundWrong => Self::CannotBeLabelled,
            Severity::Stopped => Self::Unfinished,
            Severity::Refused => Self::Refused,
            Severity::BadInput | Severity::Failed => Self::Failed,
        })
    }
}

pub fn title(subject: &Subject) -> String {
    match subject {
        Subject::Volume(volume) if volume.is_sub_path() => {
            let mount: Vec<_> = volume.path().iter().rev().take(2).map(escape::text).collect();
            format!("{} (subPath {}/{})", escape::text(volume.name()), mount[1], mount[0])
        }
        Subject::Volume(volume) if volume.kind() == VolumeKind::TerminationLog => {
            format!("termination log ({})", escape::text(volume.name()))
        }
        Subject::Volume(volume) => escape::text(volume.name()),
        Subject::Path { given: path, .. } | Subject::HostPath(path) => escape::text(path),
        Subject::Everything => "-".into(),
    }
}

/// The name by which logs, `status` and the metrics know a row's volume. Empty for a whole pod.
pub fn volume_name(row: &Row) -> String {
    row.item.subject.path().map(|_| title(&row.item.subject)).unwrap_or_default()
}

/// The pod and the volume.
pub fn name(row: &Row) -> String {
    match (&row.item.pod, row.item.subject.path()) {
        (Some(pod), Some(_)) => format!("{pod} {}", title(&row.item.subject)),
        (Some(pod), None) => pod.to_string(),
        (None, Some(_)) => title(&row.item.subject),
        (None, None) => "container".into(),
    }
}

pub fn result(row: &Row) -> String {
    match &row.result {
        RowResult::Left(reason) => format!("left alone: {}", sentences::reason(reason)),
        RowResult::NotExamined(reason) => {
            let unusable = row.found.as_ref().filter(|found| !found.is_enough);
            let way = "`relabel-helper explain --pod` gives the remedy";
            let more = unusable.map(|it| format!("; {}; {way}", shortfall(it))).unwrap_or_default();
            format!("not examined: {}{more}", sentences::reason(reason))
        }
        RowResult::Usable(_) => match row.found.as_ref().and_then(|found| found.label.as_ref()) {
            Some(label) if row.is_not_isolated() => {
                format!("usable as it is ({}), but not isolated", short(label))
            }
            Some(label) => format!("usable as it is ({})", short(label)),
            None => "usable as it is".into(),
        },
        RowResult::Problem(Problem::Conflict(conflict)) => {
            format!("conflict with {}", conflict.rival)
        }
        RowResult::Problem(problem) if problem.severity() <= Severity::Refused => "refused".into(),
        RowResult::Problem(_) => "failed".into(),
        RowResult::NotReached => "not reached".into(),
        RowResult::WalkedEarlier(_) => "already right, by an earlier walk".into(),
        RowResult::Hung(so_far) => hung(*so_far),
        RowResult::Walked(report) if row.has_hung() => hung(report.counts()),
        RowResult::Walked(report) => match report.outcome() {
            Outcome::Wrong if row.is_top_only => "top wrong".into(),
            Outcome::Labelled | Outcome::AlreadyRight | Outcome::Wrong | Outcome::Failed => {
                counts_of(report.counts(), row.would_change())
            }
            outcome @ (Outcome::TimedOut | Outcome::Cancelled) => {
                let so_far = counts_of(report.counts(), row.would_change());
                match report.interruption().map(|interruption| interruption.stage) {
                    Some(Stage::Waiting) => {
                        format!("{outcome} behind another run on the same files")
                    }
                    Some(Stage::Recording) => {
                        format!("{outcome} while reading the old labels, before any was changed")
                    }
                    Some(Stage::LookingAgain) => {
                        format!("{outcome} in a last walk for changes, after {so_far}")
                    }
                    _ => format!("{outcome} after {so_far}"),
                }
            }
            outcome => outcome.to_string(),
        },
    }
}

fn hung(so_far: Counts) -> String {
    let after = (so_far.total() > 0).then(|| format!(" after {}", counts_of(so_far, false)));
    format!("stuck{}: its storage did not answer", after.unwrap_or_default())
}

fn shortfall(found: &Found) -> String {
    let verb = if found.access == Access::Read { "write to" } else { "use" };
    let label = found.label.as_ref().map_or("unlabelled".into(), short);
    format!("the pod cannot {verb} it, since it is {label}")
}

/// What a result rests on, if that is less than certain.
pub fn note(row: &Row) -> Option<String> {
    let mut notes = Vec::new();
    if row.item.claim().and_then(|claim| claim.by.as_ref()).is_some_and(|by| by.is_sandbox()) {
        notes.push("no container's bundle is left, so this is the sandbox's label".into());
    }
    // That a hostPath looks usable is not said, so there is nothing to qualify.
    if let Some(Found { label: Some(label), is_assumed: true, is_enough, .. }) = &row.found
        && (!is_enough || matches!(row.result, RowResult::Usable(_)))
    {
        let type_name = label.type_name();
        let boolean = if type_name == "nfs_t" { ", with virt_use_nfs on" } else { "" };
        notes.push(format!(
            "the policy cannot be asked, so container-selinux's usual rules for {type_name} are assumed{boolean}"
        ));
    }
    (!notes.is_empty()).then(|| notes.join("; "))
}

/// What an operator can do about a mount that cannot be labelled.
pub fn remedy(row: &Row) -> Option<String> {
    let report = row.report()?;
    let for_any_label = report.remedy()?;
    if row.item.pod.is_none() || !report.label().level().has_categories() {
        return Some(for_any_label);
    }
    // Unless its manifest fixes the level, which no bundle tells, a pod's categories do not last.
    let shared = report.label().with_level(Level::shared()).mount_option();
    let first = match (&row.found, report.outcome()) {
        (_, Outcome::ReadOnly) => "label it through a writable mount, or".into(),
        (Some(found), _) => format!("{};", shortfall(found)),
        (None, _) => "no relabel can help;".into(),
    };
    Some(format!("{first} mount it with {shared}, {SHARED_OR_FIXED}"))
}

/// A result with all that there is to say about it.
pub fn in_one_line(row: &Row, result: String) -> String {
    let details = problems(row).into_iter().chain(observations(row, 1));
    details.fold(result, |line, detail| format!("{line}; {detail}"))
}

/// For the column of a table.
pub fn size(VolumeSize { entries, is_its_own }: VolumeSize) -> String {
    format!("{}{}", if is_its_own { "" } else { "at most " }, number(entries))
}

fn sharing(row: &Row) -> Option<String> {
    (!row.shared_by.is_empty()).then(|| {
        format!(
            "shared at different levels by {}; if these pods set their levels and the driver takes \
             context=, Kubernetes' SELinuxMount lets only one level mount it, so give them one level, as deploy/levels does within a namespace, or \
             seLinuxChangePolicy: Recursive",
            parties(&row.shared_by)
        )
    })
}

/// Once a volume is labelled, it does not matter that its driver dropped the option.
fn dropped_context(row: &Row) -> Option<String> {
    let option = row.dropped_context.as_ref()?;
    let cause = sentences::dropped_context(option);
    match Trouble::of(row)? {
        Trouble::WrongLabel if !row.is_read_only => {
            Some(format!("{cause}; {}", sentences::WITHOUT_THE_OPTION))
        }
        _ => Some(cause),
    }
}

/// `verb` is "locks" or "would lock".
pub fn locked_out(victims: &[Party], verb: &str) -> Option<String> {
    (!victims.is_empty()).then(|| format!("this {verb} out {}", parties(victims)))
}

fn parties(parties: &[Party]) -> String {
    parties.iter().map(Party::to_string).collect::<Vec<_>>().join(", ")
}

/// Whom a forced row takes its volume from.
fn victims(row: &Row) -> Option<String> {
    let (Some(report), [_, ..]) = (row.report(), &row.locked_out[..]) else { return None };
    let has_begun = report.interruption().is_none_or(|stopped| stopped.has_advanced);
    if row.is_dry_run || !has_begun {
        return locked_out(&row.locked_out, "would lock");
    }
    if report.outcome().is_success() {
        return locked_out(&row.locked_out, "locks");
    }
    let (victims, level) = (parties(&row.locked_out), report.label().level());
    let owner = row.item.pod.as_ref().map_or(format!("a pod at {level}"), ToString::to_string);
    Some(format!(
        "neither {victims} nor {owner} can use all of the volume yet, since it is half relabelled; run \
         the command again to finish"
    ))
}

fn outside_links(row: &Row, report: &Report) -> Vec<String> {
    let Some(links) = report.outside_links() else { return Vec::new() };
    let examples: Vec<_> = links.examples.iter().map(|path| relative(path, report)).collect();
    let more = if links.files > examples.len() as u64 { ", ..." } else { "" };
    let effect = if row.is_dry_run { "would change" } else { "changes" };
    let found = (links.files > 0).then(|| {
        format!(
            "{} with a hard link outside the tree, whose label {effect} too: {}{more}",
            counted(links.files, "file"),
            examples.join(", ")
        )
    });
    let unsure = "too many files have several hard links to tell whether all are inside the tree";
    found.into_iter().chain(links.is_incomplete.then(|| unsure.into())).collect()
}

/// What else is worth knowing about a row, other than [`problems`].
pub fn observations(row: &Row, most_examples: usize) -> Vec<String> {
    let mut lines: Vec<_> =
        [note(row), sharing(row), dropped_context(row)].into_iter().flatten().collect();
    let Some(report) = row.report() else { return lines };
    for group in report.mismatches() {
        lines.push(describe(group, report, most_examples));
    }
    if row.is_not_isolated() && report.outcome() == Outcome::Wrong {
        lines.push(
            "it is left at s0, since other pods may use it; `apply --shared` on its path opens the \
             rest to them all"
                .into(),
        );
    }
    if row.is_read_only && report.outcome() == Outcome::Wrong {
        lines.push(
            "its mount is read-only, so apply cannot mend it; label it through a writable mount, \
             or mount it with a context= option"
                .into(),
        );
    }
    lines.extend(victims(row).into_iter().chain(outside_links(row, report)));
    if let Some(level) = &row.taken_from {
        let verb = if row.is_dry_run { "would take" } else { "takes" };
        lines.push(format!(
            "this {verb} it from the level {level}, which no pod that mounts it on this node has; \
             a pod on another node may"
        ));
    }
    let nested = report.mounts().skip(1).map(|(point, _)| relative(point, report));
    lines.extend(
        nested.take(MOST_MOUNTS).map(|point| format!("another mount, not entered: {point}")),
    );
    if let Some(more @ 1..) = report.mounts().count().checked_sub(MOST_MOUNTS + 1) {
        lines.push(format!("and {} not entered", counted(more as u64, "more mount")));
    }
    if let missed @ 1.. = report.possibly_missed() {
        lines.push(format!(
            "{} possibly missed: gone each time the walk came to them, which is normal for scratch files",
            number(missed)
        ));
    }
    lines.extend(report.lock_failure().map(|reason| format!("ran without the lock: {reason}")));
    lines
}

/// Why a row was refused or failed, with the remedy.
pub fn problems(row: &Row) -> Vec<String> {
    match (&row.result, remedy(row)) {
        (RowResult::Problem(problem), _) => vec![sentences::problem(problem)],
        (RowResult::Walked(report), Some(remedy)) => {
            vec![format!("{}: {remedy}", report.outcome())]
        }
        (RowResult::Walked(report), None) => {
            report.failures().iter().map(|group| describe(group, report, usize::MAX)).collect()
        }
        _ => Vec::new(),
    }
}

fn describe<K: Copy + Display>(group: &Group<K>, report: &Report, most_examples: usize) -> String {
    let example = |example: &Example| match example.found() {
        Some(found) => format!("{} ({})", relative(example.path(), report), short(found)),
        None => relative(example.path(), report),
    };
    let examples: Vec<_> = group.examples().iter().take(most_examples).map(example).collect();
    let more = if group.count() > examples.len() as u64 { ", ..." } else { "" };
    format!("{} {}: {}{more}", number(group.count()), group.kind(), examples.join(", "))
}

fn relative(path: &Path, report: &Report) -> String {
    let top = report.mounts().next().map(|(top, _)| top);
    let text = escape::text(top.and_then(|top| path.strip_prefix(top).ok()).unwrap_or(path));
    match text.chars().count() {
        0 => "the top".into(),
        length if length > LONGEST_PATH => {
            format!("...{}", text.chars().skip(length - LONGEST_PATH).collect::<String>())
        }
        _ => text,
    }
}

pub fn counts_of(counts: Counts, is_dry_run: bool) -> String {
    let parts = [
        (counts.changed, "changed"),
        (counts.wrong, if is_dry_run { "would change" } else { "wrong" }),
        (counts.already_right, "already right"),
        (counts.failed, "failed"),
        (counts.vanished, "vanished"),
        (counts.excluded, "excluded"),
    ];
    let parts = parts.iter().filter(|(count, _)| *count > 0);
    let parts: Vec<_> = parts.map(|(count, what)| format!("{} {what}", number(*count))).collect();
    if parts.is_empty() { "0 changed".into() } else { parts.join(", ") }
}

pub fn summary(results: &Results, elapsed: Duration) -> String {
    let pods = pod_count(&results.rows);
    let scope = if pods > 1 { format!("{pods} pods, ") } else { String::new() };
    let counts = counts_of(results.total(), results.is_dry_run());
    format!("total: {scope}{counts} in {}", time(elapsed))
}

pub fn pod_count(rows: &[Row]) -> usize {
    rows.iter().filter_map(|row| row.item.pod.as_ref()).collect::<BTreeSet<_>>().len()
}
