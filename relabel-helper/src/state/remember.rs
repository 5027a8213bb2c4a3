//! Brings the recorded problems up to date with the results of a run.

use std::collections::HashMap;
use std::io;

use selinux_relabel::internal::{Container, Places, Results, Role, Row};
use selinux_relabel::kubelet::Root;

use super::problems::{self, RecordedProblem, RecordedTop};
use crate::format::{Trouble, row, suggest};

/// Forgets the problems that `results` show to be gone.
pub fn forget_the_solved(results: &Results) {
    let starting = results.starting.as_deref();
    let mut solved: HashMap<&str, Vec<&Row>> = HashMap::new();
    for row in results.rows.iter().filter(|row| !row.is_troubled()) {
        if let Some(pod) = &row.item.pod {
            solved.entry(&pod.uid).or_default().push(row);
        }
    }
    problems::forget(solved.keys().copied(), |problem| {
        solved.get(&*problem.pod_uid).into_iter().flatten().any(|row| ends(problem, row, starting))
    });
}

/// Also records the problems in `results`. Returns whether each belonged to a pod's container.
pub fn problems_of(results: &Results, places: &Places) -> io::Result<bool> {
    forget_the_solved(results);
    let starting = results.starting.as_deref();
    let troubled = results.rows.iter().filter(|row| row.is_troubled());
    let found: Vec<_> = troubled.map(|row| problem(row, starting, places)).collect();
    if !found.is_empty() {
        problems::prune();
    }
    let has_all = found.iter().all(Option::is_some);
    found.into_iter().flatten().try_for_each(RecordedProblem::save)?;
    Ok(has_all)
}

/// One container's success says nothing of another that wants the volume at another level.
fn ends(problem: &RecordedProblem, row: &Row, starting: Option<&Container>) -> bool {
    let is_same_container = container(row, starting).is_some_and(|c| c.name == problem.container);
    let Some(volume) = &problem.volume else { return is_same_container };
    let top = problem.top.as_ref();
    let has_same_label =
        row.item.claim().zip(top).is_some_and(|(claim, top)| claim.label.to_string() == top.wanted);
    (is_same_container || has_same_label)
        && *volume == row::title(&row.item.subject)
        && (row.is_thorough() || top.is_none_or(|top| !top.was_right))
}

fn problem(row: &Row, starting: Option<&Container>, places: &Places) -> Option<RecordedProblem> {
    let (pod, container) = row.item.pod.as_ref().zip(container(row, starting))?;
    let path = row.item.subject.path();
    let top = row.item.claim().zip(path).map(|(claim, path)| RecordedTop {
        path: path.into(),
        wanted: claim.label.to_string(),
        was_right: row.has_right_top,
    });
    Some(RecordedProblem {
        pod_uid: pod.uid.clone(),
        pod_name: pod.name.clone(),
        container: container.name.clone(),
        volume: path.map(|_| row::title(&row.item.subject)),
        reason: Trouble::of(row)?,
        detail: row::in_one_line(row, row::result(row)),
        command: suggest::apply_to_item(&row.item, places),
        since: format!("{:.0}", jiff::Timestamp::now()),
        lasts_with: match container.role {
            Role::Standalone => container.bundle.clone(),
            _ => Root::new(&places.kubelet_root).pod_directory(&pod.uid),
        },
        top,
    })
}

fn container<'a>(row: &'a Row, starting: Option<&'a Container>) -> Option<&'a Container> {
    starting.or_else(|| row.item.claim()?.by.as_deref())
}
