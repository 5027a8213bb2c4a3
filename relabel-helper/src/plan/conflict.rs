//! Two users of one tree who cannot both have it.

use std::fmt;

use selinux_relabel::Level;

use crate::escape;
use crate::node::PodId;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Party {
    pub pod: Option<PodId>,
    pub container: Option<String>,
    /// `None` for a pod whose bundles could not be read.
    pub level: Option<Level>,
}

#[derive(Clone, Debug)]
pub struct Conflict {
    pub us: Party,
    pub rival: Party,
    pub rival_has_access: bool,
}

impl Conflict {
    /// The same for both sides and for all their volumes, so that it is told once.
    pub fn parties(&self) -> [&Party; 2] {
        let mut parties = [&self.us, &self.rival];
        parties.sort();
        parties
    }

    pub fn remedy(&self) -> String {
        let holder = if self.rival_has_access { &self.rival } else { self.parties()[0] };
        let level = holder.level.as_ref().or(self.us.level.as_ref());
        let level = level.map(Level::to_string).unwrap_or_default();
        format!(
            "give both one level, such as seLinuxOptions.level: \"{level}\", or use apply --force"
        )
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, second] = self.parties();
        if self.rival_has_access {
            write!(f, "labelling it for {} would lock out {}", self.us, self.rival)
        } else {
            write!(f, "{first} and {second} both need it")
        }
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = self.level.as_ref().map_or("level unknown".into(), Level::to_string);
        match (&self.pod, &self.container) {
            (Some(pod), Some(container)) => {
                write!(f, "{pod} ({}, {level})", escape::text(container))
            }
            (Some(pod), None) => write!(f, "{pod} ({level})"),
            (None, _) => f.write_str(&level),
        }
    }
}
