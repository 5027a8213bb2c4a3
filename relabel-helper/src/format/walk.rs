//! How a long walk is getting on: for a terminal, for the log, and for `status`.

use std::time::Duration;
use std::{fmt, io};

use indicatif::HumanDuration;
use selinux_relabel::internal::Underway;
use selinux_relabel::{Activity, Stage};
use serde::{Deserialize, Serialize};

use super::{number, row};

/// A walk that has not moved for this long is shown as not answering.
const SILENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Walk {
    pub pod: Option<String>,
    pub volume: String,
    pub state: WalkState,
    /// The entries visited so far, including those of earlier attempts.
    pub entries: u64,
    pub changed: u64,
    pub entries_per_second: u64,
    pub seconds: u64,
    /// Known where the volume is a whole filesystem that counts its inodes.
    pub total_entries: Option<u64>,
    pub seconds_left: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WalkState {
    Waiting,
    Walking,
    LookingAgain,
    NotAnswering,
}

impl Walk {
    pub fn of(underway: &Underway) -> Self {
        let Activity { stage, counts, visits, .. } = underway.activity;
        let walked_for = underway.walk_began.elapsed();
        let state = match stage {
            _ if underway.standstill().min(walked_for) >= SILENCE => WalkState::NotAnswering,
            Stage::Waiting => WalkState::Waiting,
            Stage::Walking | Stage::Recording => WalkState::Walking,
            _ => WalkState::LookingAgain,
        };
        let rate = (u128::from(visits) * 1000).checked_div(walked_for.as_millis());
        let entries_per_second = rate.and_then(|rate| rate.try_into().ok()).unwrap_or(0);
        let total_entries = underway.total_entries.filter(|&total| total >= counts.total());
        let is_steady = state == WalkState::Walking && entries_per_second > 0;
        let left = if is_steady { total_entries } else { None };
        Self {
            pod: underway.item.pod.as_ref().map(ToString::to_string),
            volume: row::title(&underway.item.subject),
            state,
            entries: counts.total(),
            changed: counts.changed,
            entries_per_second,
            seconds: underway.began.elapsed().as_secs(),
            total_entries,
            seconds_left: left.map(|total| (total - counts.total()).div_ceil(entries_per_second)),
        }
    }

    /// The pod and the volume.
    pub fn name(&self) -> String {
        self.pod.as_ref().map_or(self.volume.clone(), |pod| format!("{pod} {}", self.volume))
    }
}

impl fmt::Display for Walk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (entries, seconds) = (number(self.entries), self.seconds);
        match self.state {
            WalkState::Waiting => {
                return write!(f, "waiting for another run on the same files, {seconds} s");
            }
            WalkState::NotAnswering => {
                return write!(f, "its storage is not answering, after {entries} entries");
            }
            WalkState::LookingAgain => write!(f, "looking for changes in {entries}")?,
            WalkState::Walking => match self.total_entries {
                Some(total) => write!(f, "{entries} of about {}", number(total))?,
                None => write!(f, "{entries}")?,
            },
        }
        let (changed, rate) = (number(self.changed), number(self.entries_per_second));
        write!(f, " entries, {changed} changed, {rate}/s, {seconds} s")?;
        let left = self.seconds_left.map(|left| HumanDuration(Duration::from_secs(left)));
        left.map_or(Ok(()), |left| write!(f, ", about {left} left"))
    }
}

pub fn unwatched(cause: &io::Error) -> String {
    format!(
        "cannot start a thread ({cause}); going on, but a hung filesystem can outlast the timeout"
    )
}
