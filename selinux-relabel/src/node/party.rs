//! How pods and containers are named in results.

use std::cmp::Ordering;
use std::fmt;

use crate::Level;

/// A pod's identity. It prints as its name or else its uid, escaped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodId {
    /// `namespace/name`, if the engine recorded it where a pod's author cannot forge it.
    pub name: Option<String>,
    /// The name of its directory.
    pub uid: String,
}

/// One side of a conflict: a pod, a container, or only a level. It prints escaped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Party {
    /// `None` for a container that belongs to no pod, and for a label that an operator gave.
    pub pod: Option<PodId>,
    /// The container's name in its pod, or else its id.
    pub container: Option<String>,
    /// `None` for an unconfined container, or a pod whose bundles could not be read.
    pub level: Option<Level>,
    /// What its bundle has for a level. It counts only if it is a spelling of `level`.
    pub(crate) spelling: Option<Box<str>>,
}

impl PodId {
    pub fn namespace_and_name(&self) -> Option<(&str, &str)> {
        self.name.as_ref()?.split_once('/')
    }

    pub(crate) fn unnamed(uid: impl Into<String>) -> Self {
        Self { name: None, uid: uid.into() }
    }
}

impl Party {
    /// Its level as its bundle spells it. Kubelet compares levels as strings, so a pod that is to
    /// share a `context=` mount with this one needs that very spelling.
    pub fn level_as_spelled(&self) -> Option<String> {
        let level = self.level.as_ref()?;
        let own =
            self.spelling.as_deref().filter(|it| Level::parse_exact(it).as_ref() == Ok(level));
        Some(own.map_or_else(|| level.to_string(), String::from))
    }

    /// A pod of which nothing but its mounts can be seen.
    pub(crate) fn unseen(uid: &str) -> Self {
        Self { pod: Some(PodId::unnamed(uid)), ..Self::default() }
    }
}

/// By name, so that results come in the same order every time.
impl Ord for Party {
    fn cmp(&self, other: &Self) -> Ordering {
        let level = |party: &Self| party.level.as_ref().map(Level::sort_key);
        (&self.pod, &self.container)
            .cmp(&(&other.pod, &other.container))
            .then_with(|| (level(self), &self.spelling).cmp(&(level(other), &other.spelling)))
    }
}

impl PartialOrd for Party {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for PodId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&escaped(self.name.as_ref().unwrap_or(&self.uid)))
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = self.level_as_spelled().unwrap_or_else(|| "level unknown".into());
        match (&self.pod, self.container.as_deref().map(escaped)) {
            (Some(pod), Some(container)) => write!(f, "{pod} ({container}, {level})"),
            (Some(pod), None) => write!(f, "{pod} ({level})"),
            // The engines take, and show, an id's first twelve digits.
            (None, Some(id)) => write!(f, "container {id:.12} ({level})"),
            (None, None) => f.write_str(&level),
        }
    }
}

fn escaped(name: &str) -> String {
    name.chars().flat_map(char::escape_debug).collect()
}
