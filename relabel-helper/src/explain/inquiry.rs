//! What all steps of one `explain` share: the node, and the answers that took work to get.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;

use selinux_relabel::Host;
use selinux_relabel::internal::Snapshot;

use super::dry_run::DryRuns;
use super::extent::Contents;
use super::node::Node;
use super::probe::Probe;
use super::traces::Tree;
use super::users::Users;

pub struct Inquiry<'a> {
    pub node: &'a Node,
    pub snapshot: &'a Snapshot,
    pub users: &'a Users<'a>,
    pub probe: &'a Probe<'a>,
    pub host: Host,
    pub dry_runs: DryRuns,
    pub contents: RefCell<HashMap<PathBuf, Option<Contents>>>,
    pub trees: OnceCell<Vec<Tree<'a>>>,
}
