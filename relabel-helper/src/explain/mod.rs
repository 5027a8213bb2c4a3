//! From denials, messages and labels to findings.
//!
//! [`input`] counts what a text reports. A denial is then judged by its own fields ([`record`]). If
//! it may be about a mount, [`users`] has the mounts of those at its level, [`lookup`] the entries
//! in them that fit, and [`weighing`] what these prove. [`remedy`] offers only what the planner
//! would carry out ([`forecast`]). [`events`] and [`labels`] do without denials. [`diagnosis`] runs
//! it all.

mod device;
mod diagnosis;
mod events;
mod finding;
mod forecast;
mod input;
mod labels;
mod listing;
mod lookup;
mod merging;
mod node;
mod probe;
mod record;
mod remedy;
mod types;
mod users;
mod weighing;

pub use self::diagnosis::{Explanation, diagnose};
pub use self::finding::{
    Basis, Cause, Doubt, Evidence, Finding, Fix, HostDenial, Obstacle, Owner, Suspect, Verdict,
};
pub use self::input::{Digest, Failure, Filter, Tally, Unreadable, moment};
pub use self::node::Node;
pub use self::types::System;
