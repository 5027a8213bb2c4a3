//! An explanation as text and as JSON.

mod json;
mod text;
mod words;

use std::collections::HashSet;
use std::ffi::OsStr;

use selinux_relabel::Host;
use selinux_relabel::internal::Places;
use selinux_relabel::kubelet::Root;

pub use self::json::to_json;
pub use self::text::to_text;
use super::facts::{Fix, Obstacle, Owner};
use super::finding::Finding;
use crate::format::{escape, suggest};

/// Lists are cut off here: a whole namespace may share a level, and a pod may have many volumes.
const MOST_LISTED: usize = 8;

/// The commands for root to run.
fn commands(Finding { facts, .. }: &Finding, places: &Places) -> impl Iterator<Item = String> {
    let fixes = (facts.obstacle != Some(Obstacle::Rootless)).then_some(&facts.fixes);
    fixes.into_iter().flatten().map(|fix| command(fix, places))
}

fn command(fix: &Fix, places: &Places) -> String {
    match fix {
        Fix::Pod(pod) => suggest::apply_to_pod(pod, places),
        Fix::Volume(path, label) => suggest::apply_to_path(path, label, places),
        Fix::HostPath { extent, label, is_forced } => {
            let level = label.level().to_string();
            let mut words: Vec<&OsStr> = if label.level().has_categories() {
                vec!["--level".as_ref(), level.as_ref()]
            } else {
                vec!["--shared".as_ref()]
            };
            // A pod may control the last part of the path.
            words.extend([extent.path.as_os_str(), "--no-follow".as_ref()]);
            if !extent.has_contents {
                words.extend(["--exclude", "*"].map(OsStr::new));
            }
            if !Host::detect().file_label(label.level()).is_equivalent(label) {
                words.extend(["--type", label.type_name()].map(OsStr::new));
            }
            words.extend(is_forced.then_some(OsStr::new("--force")));
            suggest::apply(&words, places)
        }
        Fix::SomePod(level) => {
            let pod = Root::new(&places.kubelet_root).pod_directory("POD_UID");
            suggest::apply(&["--level".as_ref(), level.as_ref(), pod.as_ref()], places)
        }
    }
}

fn name(owner: &Owner) -> String {
    match owner {
        Owner::Pod(pod) => pod.to_string(),
        // The engines take, and show, an id's first twelve digits.
        Owner::Container(id) => format!("container {:.12}", escape::text(id)),
    }
}

/// Each item once, in their order.
fn distinct(items: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    items.into_iter().filter(|item| !item.is_empty() && seen.insert(item.clone())).collect()
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    let items = distinct(items);
    match items.split_at_checked(MOST_LISTED) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => items.join(", "),
    }
}
