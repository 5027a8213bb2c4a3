//! An explanation as text and as JSON.

mod advice;
mod block;
mod cause;
mod doubt;
mod json;
mod text;

use std::collections::HashSet;

pub use self::json::to_json;
pub use self::text::to_text;
use super::{escape, suggest};
use crate::explain::{Finding, Fix, Owner};
use crate::node::Places;

/// Lists are cut off here: a whole namespace may share a level, and a pod may have many volumes.
const MOST_LISTED: usize = 8;

fn commands(finding: &Finding, places: &Places) -> impl Iterator<Item = String> {
    finding.cause.fixes.iter().map(|fix| match fix {
        Fix::Pod(pod) => suggest::apply_to_pod(pod, places),
        Fix::Volume(path, label) => suggest::apply_to_path(path, label, places),
        Fix::HostPath { path, label, is_forced } => {
            suggest::apply_to_host_path(path, label, *is_forced, places)
        }
        Fix::SomePod(level) => suggest::apply_to_some_pod(level, places),
    })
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
