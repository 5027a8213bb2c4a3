//! The *drop-in* (a file in `crio.conf.d`) that makes CRI-O skip its own relabel of a volume whose
//! top directory already has the right label.
//!
//! CRI-O does that for a pod that has [`ANNOTATION`]. To cover every pod, it must be a default
//! annotation of each *handler*: a runtime that CRI-O offers, such as `crun`. A drop-in cannot add
//! to a handler's table, only replace it, so ours holds a copy of each with the annotation added.

use std::path::Path;
use std::{fs, io};

use toml::{Table, Value};

use super::crio_program::{self, Version};
use super::engines::config_file::{ConfigFile, Tables, field, spelling};
use super::engines::crio_config::{CrioConfig, HANDLERS, OUR_DROP_IN};
use crate::format::{Fatal, escape};
use crate::state::whole_file;

pub const ANNOTATION: &str = "io.kubernetes.cri-o.TrySkipVolumeSELinuxLabel";
/// Another name for [`ANNOTATION`]. Releases from [`FIRST_WITH_NEWER_NAME`] on accept either.
const NEWER_ANNOTATION: &str = "try-skip-volume-selinux-label.crio.io";
const FIRST_WITH_NEWER_NAME: Version = Version(1, 35, 0);
const DEFAULTS: &str = "default_annotations";
const WORKLOADS: [&str; 3] = ["crio", "runtime", "workloads"];
/// The first release that is known to have `default_annotations`. Older ones ignore the key.
const OLDEST: Version = Version(1, 31, 5);
/// The file's first line.
const FORMAT: &str = "# relabel-helper try-skip, format 1";

/// The comment at the head of the drop-in.
const NOTICE: &str = "\
# Written by `relabel-helper install --try-skip`, and removed by `relabel-helper uninstall`.
# Each table is a copy of a runtime handler's, with one default annotation added, and hides the
# original. Do not edit it: change the original and restart CRI-O, which renews this file.
";
pub const RESTART: &str = "restart CRI-O, as with `systemctl restart crio`";

/// Why CRI-O cannot be set to skip its own relabel.
pub enum NoSkip {
    NoCrio,
    /// CRI-O or its configuration does not tell what the drop-in must hold.
    Unknown(String),
    /// A file that CRI-O reads later would override the drop-in.
    Overridden(String),
    /// This version or configuration of CRI-O cannot skip.
    Unfit(String),
}

impl From<Fatal> for NoSkip {
    fn from(unreadable: Fatal) -> Self {
        Self::Unknown(unreadable.message)
    }
}

impl From<NoSkip> for Fatal {
    fn from(cause: NoSkip) -> Self {
        Self::bad_input(match cause {
            NoSkip::NoCrio => "--try-skip needs CRI-O, and there is no crio on PATH; containerd cannot skip its walk".into(),
            NoSkip::Unknown(message) | NoSkip::Overridden(message) | NoSkip::Unfit(message) => message,
        })
    }
}

/// What the drop-in should hold, given the rest of the configuration.
pub struct DropIn {
    /// Our copies of the handlers, with the annotation added.
    pub copies: Tables,
    /// The handlers that have the annotation without us.
    pub already_on: Vec<String>,
    /// The handlers whose own table sets the annotation to something other than `"true"`. That is
    /// the operator's choice, so they are not copied.
    pub opted_out: Vec<String>,
}

impl DropIn {
    pub fn plan(config: &CrioConfig) -> Result<Self, NoSkip> {
        let found = crio_program::version()?;
        if found < OLDEST {
            return Err(NoSkip::Unfit(format!(
                "CRI-O {found} is too old for --try-skip, which needs the default_annotations of \
                 {OLDEST} or later"
            )));
        }
        for file in config.later_files() {
            if let Some((handler, _)) = file.tables(&HANDLERS)?.pop_first() {
                return Err(NoSkip::Overridden(format!(
                    "{} defines the handler {}, and overrides {OUR_DROP_IN}, since CRI-O reads it \
                     later; give it a name that sorts earlier",
                    escape::text(&file.path),
                    escape::text(handler)
                )));
            }
        }
        if let Some(workload) = disturbed_workload(&config.tables(&WORKLOADS)?) {
            return Err(NoSkip::Unfit(format!(
                "{ANNOTATION} activates CRI-O's workload {}, which would then apply to every pod; \
                 remove that workload, or give it another activation_annotation",
                escape::text(workload)
            )));
        }

        let mut handlers = crio_program::built_in_handlers()?;
        handlers.extend(config.tables(&HANDLERS)?);
        let mut plan = Self { copies: Tables::new(), already_on: vec![], opted_out: vec![] };
        for (name, table) in handlers {
            match skips(&table, || Some(found)) {
                Some(true) => plan.already_on.push(name),
                Some(false) => plan.opted_out.push(name),
                None => {
                    let copy = annotated(&name, table)?;
                    plan.copies.insert(name, copy);
                }
            }
        }
        if plan.skipping().is_empty() {
            return Err(NoSkip::Unfit(format!(
                "every handler of CRI-O's sets {ANNOTATION} to something other than \"true\"; take it \
                 out of the default_annotations of those that should skip"
            )));
        }
        Ok(plan)
    }

    /// Which handlers skip and which do not, in words.
    pub fn summary(&self) -> String {
        let skips = skips_for(&self.skipping());
        if self.opted_out.is_empty() {
            return skips;
        }
        let others = escape::list(&self.opted_out);
        format!("{skips}; not for {others}, whose own default_annotations say otherwise")
    }

    /// The handlers whose pods skip, once CRI-O has read the file.
    pub fn skipping(&self) -> Vec<String> {
        let mut names: Vec<_> = self.copies.keys().chain(&self.already_on).cloned().collect();
        names.sort();
        names
    }

    fn settings(&self) -> Table {
        let copies = self.copies.clone().into_iter().map(|(name, copy)| (name, copy.into()));
        let nest = |inner: Table, key: &&str| Table::from_iter([((*key).into(), inner.into())]);
        HANDLERS.iter().rev().fold(copies.collect(), nest)
    }

    pub fn text(&self) -> String {
        format!("{FORMAT}\n{NOTICE}\n{}", self.settings())
    }

    /// Another release's comment is no reason to rewrite the file, and so to ask for a restart.
    pub fn is_written(&self) -> bool {
        fs::read_to_string(OUR_DROP_IN).is_ok_and(|old| {
            old.lines().next() == Some(FORMAT) && old.parse() == Ok(self.settings())
        })
    }

    /// Returns false if the file was like this already.
    pub fn write(&self) -> Result<bool, Fatal> {
        // An unchanged file is not rewritten, because `status` uses its modification time to tell
        // whether CRI-O has been restarted since.
        if self.is_written() {
            return Ok(false);
        }
        whole_file::replace_text_unseen(OUR_DROP_IN.as_ref(), &self.text())?;
        Ok(true)
    }
}

pub fn skips_for(handlers: &[String]) -> String {
    format!("CRI-O skips a volume whose top is right, for pods of {}", escape::list(handlers))
}

/// The tables in the drop-in as it is now, if there is one.
pub fn installed() -> Result<Option<Tables>, Fatal> {
    let path = Path::new(OUR_DROP_IN);
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|error| Fatal::input("read", path, error))?,
    };
    if text.lines().next() != Some(FORMAT) {
        return Err(Fatal::bad_input(format!(
            "{OUR_DROP_IN} does not have the format that this release writes"
        )));
    }
    ConfigFile::parse("CRI-O", path.into(), &text)?.tables(&HANDLERS).map(Some)
}

/// Whether a handler's table turns skipping on or off, or `None` if it does not say. CRI-O skips
/// only if the value is exactly `"true"`. `version` gives CRI-O's, and is asked only if that
/// matters.
pub fn skips(handler: &Table, version: impl FnOnce() -> Option<Version>) -> Option<bool> {
    let defaults = field(handler, DEFAULTS)?;
    let is_known = |_: &_| version().is_some_and(|it| it >= FIRST_WITH_NEWER_NAME);
    let value = defaults.get(NEWER_ANNOTATION).filter(is_known).or(defaults.get(ANNOTATION))?;
    Some(value.as_str() == Some("true"))
}

fn annotated(name: &str, mut handler: Table) -> Result<Table, NoSkip> {
    let key = spelling(&handler, DEFAULTS).to_owned();
    let Value::Table(defaults) = handler.entry(key).or_insert(Table::new().into()) else {
        let why =
            format!("the {DEFAULTS} of CRI-O's handler {} is not a table", escape::text(name));
        return Err(NoSkip::Unfit(why));
    };
    defaults.insert(ANNOTATION.into(), "true".into());
    Ok(handler)
}

/// The name of a CRI-O workload that our annotation would activate for every pod, unless that is
/// harmless.
///
/// It is harmless only if the workload does nothing but allow the annotation, and is the only
/// workload. A pod has at most one, so even an empty workload could displace another.
fn disturbed_workload(workloads: &Tables) -> Option<&String> {
    let is_ours = |value: &Value| value.as_str() == Some(ANNOTATION);
    let (name, workload) = (workloads.iter())
        .find(|(_, workload)| field(workload, "activation_annotation").is_some_and(is_ours))?;
    let allowed = field(workload, "allowed_annotations").and_then(Value::as_array);
    let does_nothing_else = workloads.len() == 1
        && field(workload, "resources").is_none()
        && allowed.into_iter().flatten().all(is_ours);
    (!does_nothing_else).then_some(name)
}
