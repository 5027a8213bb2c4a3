//! What `status` finds, without its sentences. `watch` serves this as metrics.

use std::collections::BTreeMap;

use selinux_relabel::internal::Places;

use crate::state::watchers::{self, Duty};

/// The checks that `status` lists only if there is something to say.
const OCCASIONAL: [&str; 4] = ["other_hook", "labels", "pod", "walk"];

pub struct Summary {
    /// Whether each check fails, by its name.
    pub problems: BTreeMap<&'static str, bool>,
    /// What is switched on, as names and values.
    pub settings: [(&'static str, &'static str); 5],
    pub awaits_restart: bool,
}

impl Summary {
    pub fn now(places: &Places) -> Self {
        let checks = super::checks(None, places);
        let mut problems = BTreeMap::from(OCCASIONAL.map(|name| (name, false)));
        for (name, check) in &checks {
            *problems.entry(name).or_default() |= check.is_problem;
        }
        let setting = |name| match checks.iter().find(|(own, _)| *own == name) {
            Some((_, check)) if matches!(check.more, Some(("audit", _))) => (name, "audit"),
            found => (name, found.map_or("unknown", |(_, check)| check.state)),
        };
        let settings = [
            ("version", env!("CARGO_PKG_VERSION")),
            setting("selinux"),
            setting("hook"),
            setting("try_skip"),
            ("repair", if watchers::is_running(Duty::Repairing) { "on" } else { "off" }),
        ];
        let awaits_restart = checks.iter().any(|(_, check)| check.awaits_restart);
        Self { problems, settings, awaits_restart }
    }

    /// Whether CRI-O is set to skip a volume whose top has the pod's label.
    pub fn skips(&self) -> bool {
        self.settings.contains(&("try_skip", "on"))
    }
}
