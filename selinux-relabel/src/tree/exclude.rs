//! Patterns for entries to leave out.
//!
//! A pattern with a slash is split into *steps*, one for each name, and is matched name by name as
//! the walk descends. Each directory carries the *positions*, which are indexes of steps, that its
//! path has reached. So an entry costs the same at any depth. With `a/b/*.log`, for example, the
//! directory `a/b` carries the position of `*.log`, and its entries are compared with that alone.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use glob::Pattern;

use super::top::OpenTop;
use crate::fs::walk::Place;
use crate::{Error, ErrorKind, MountTable, Result};

#[derive(Clone, Debug, Default)]
pub(crate) struct Excludes {
    names: Vec<Pattern>,
    /// The patterns with a slash, one after another.
    steps: Vec<Part>,
    /// The positions in `steps` that apply to the top's entries.
    at_top: Vec<usize>,
    /// The first position and the text of each pattern that starts with `/`, and so may also mean
    /// an absolute path.
    absolute: Vec<(usize, String)>,
}

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Name(Pattern),
    /// `**`: any number of directories.
    AnyDepth,
    End,
}

impl Excludes {
    pub fn add(&mut self, text: &str) -> Result<()> {
        let whole = text.trim_end_matches('/');
        let start = self.push_steps(text, whole.as_ref())?;
        if !whole.contains('/')
            && let Part::Name(name) = self.steps.swap_remove(start)
        {
            self.steps.truncate(start);
            self.names.push(name);
            return Ok(());
        }
        self.at_top.push(start);
        if whole.starts_with('/') {
            self.absolute.push((start, text.into()));
        }
        Ok(())
    }

    /// Appends the steps of `pattern`, and returns the position of the first.
    fn push_steps(&mut self, text: &str, pattern: &Path) -> Result<usize> {
        let invalid = |reason| Error::invalid(format!("{text:?} is not a pattern: {reason}"));
        let mut steps = Vec::new();
        let mut names = names(pattern).peekable();
        while let Some(name) = names.next() {
            steps.push(match &*name.to_string_lossy() {
                ".." => return Err(invalid("no entry is reached through ..")),
                "**" if names.peek().is_some() => Part::AnyDepth,
                name => Part::Name(Pattern::new(name).map_err(|error| invalid(error.msg))?),
            });
        }
        if steps.is_empty() {
            return Err(invalid("it names no entry"));
        }
        let start = self.steps.len();
        self.steps.extend(steps.into_iter().chain([Part::End]));
        Ok(start)
    }

    /// These patterns for one tree.
    ///
    /// # Errors
    /// If a pattern leaves out the whole tree. The top alone would be labelled, and the tree would
    /// then look finished.
    pub fn for_tree(&self, top: &OpenTop) -> Result<Self> {
        let mut excludes = self.clone();
        if self.absolute.is_empty() {
            return Ok(excludes);
        }
        let mut patterns = self.absolute.clone();
        for (_, text) in &self.absolute {
            if let Some(resolved) = through_symlinks(text.as_ref(), &top.mounts) {
                patterns.push((excludes.push_steps(text, &resolved)?, text.clone()));
            }
        }
        for top in top.names() {
            for (start, text) in &patterns {
                let mut positions = vec![*start];
                for (depth, name) in names(&top).enumerate() {
                    // `/data` with the top `/data/volume` means that volume's own `data`.
                    let is_meant = depth > 0 || top.parent() == Some(Path::new("/"));
                    if is_meant && excludes.ends_with(&positions, name) {
                        let message = format!("{text:?} leaves out all of {top:?}");
                        return Err(Error::about(&top, ErrorKind::InvalidInput, message));
                    }
                    positions = excludes.advance(&positions, name);
                }
                excludes.at_top.extend(positions);
            }
        }
        excludes.at_top.sort_unstable();
        excludes.at_top.dedup();
        Ok(excludes)
    }

    pub fn matches(&self, place: Place<'_>) -> bool {
        let has_name = || self.names.iter().any(|pattern| fits(pattern, place.name()));
        let has_path = || {
            let positions = place.inherited(&self.at_top, |above, name| self.advance(above, name));
            self.ends_with(positions, place.name())
        };
        has_name() || (!self.at_top.is_empty() && has_path())
    }

    /// Whether `name` completes some pattern from one of these positions.
    fn ends_with(&self, positions: &[usize], name: &OsStr) -> bool {
        positions.iter().any(|&at| self.after(at, name).is_some_and(|n| self.steps[n] == Part::End))
    }

    /// The positions inside the directory `name`.
    fn advance(&self, positions: &[usize], name: &OsStr) -> Vec<usize> {
        let waiting = positions.iter().copied().filter(|&at| self.steps[at] == Part::AnyDepth);
        let mut next: Vec<_> =
            positions.iter().filter_map(|&at| self.after(at, name)).chain(waiting).collect();
        next.sort_unstable();
        next.dedup();
        next
    }

    /// The position after the step at `at`, if `name` matches that step. A `**` is skipped over.
    fn after(&self, at: usize, name: &OsStr) -> Option<usize> {
        match &self.steps[at] {
            Part::AnyDepth => self.after(at + 1, name),
            Part::Name(pattern) => fits(pattern, name).then_some(at + 1),
            Part::End => None,
        }
    }
}

fn fits(pattern: &Pattern, name: &OsStr) -> bool {
    pattern.matches(&name.to_string_lossy())
}

fn names(path: &Path) -> impl Iterator<Item = &OsStr> {
    path.iter().filter(|name| *name != "/" && *name != ".")
}

/// An absolute pattern with the symlinks in its leading directories resolved, as a top's are.
fn through_symlinks(pattern: &Path, mounts: &MountTable) -> Option<PathBuf> {
    let is_literal =
        |directory: &&Path| directory.to_str().is_some_and(|d| Pattern::escape(d) == d);
    let given = pattern.ancestors().skip(1).find(is_literal)?;
    let resolved = Some(mounts.resolve(given)).filter(|resolved| resolved != given)?;
    Some(Path::new(&Pattern::escape(resolved.to_str()?)).join(pattern.strip_prefix(given).ok()?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn any_path(names: &'static [&'static str]) -> impl Strategy<Value = Vec<&'static str>> {
        prop::collection::vec(prop::sample::select(names), 2..6)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn name_by_name_leaves_out_what_the_whole_glob_does(
            pattern in any_path(&["a", "b", "*", "**", "**"]),
            path in any_path(&["a", "b", ".c"]),
        ) {
            let whole = Pattern::new(&pattern.join("/")).unwrap();
            let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
            let mut excludes = Excludes::default();
            excludes.add(&pattern.join("/")).unwrap();
            let mut positions = excludes.at_top.clone();
            for (depth, name) in path.iter().enumerate() {
                let is_left_out = excludes.ends_with(&positions, name.as_ref());
                prop_assert_eq!(is_left_out, whole.matches_with(&path[..=depth].join("/"), options));
                if is_left_out {
                    break;
                }
                positions = excludes.advance(&positions, name.as_ref());
            }
        }
    }
}
