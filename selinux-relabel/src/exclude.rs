//! Patterns for entries to leave out.

use glob::{MatchOptions, Pattern};

use crate::walk::Place;
use crate::{Error, Result};

const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Excludes {
    names: Vec<Pattern>,
    /// Kept apart because a path costs far more to build than a name.
    paths: Vec<Pattern>,
}

impl Excludes {
    pub fn add(&mut self, text: &str) -> Result<()> {
        let invalid = |reason| Error::invalid(format!("{text:?} is not a pattern: {reason}"));
        let whole = text.trim_end_matches('/');
        let relative = whole.strip_prefix("./").unwrap_or(whole).trim_start_matches('/');
        if relative.is_empty() {
            return Err(invalid("it names no entry"));
        }
        let pattern = Pattern::new(relative).map_err(|error| invalid(error.msg))?;
        if whole.contains('/') { &mut self.paths } else { &mut self.names }.push(pattern);
        Ok(())
    }

    pub fn matches(&self, place: Place<'_>) -> bool {
        let any = |list: &[Pattern], text: &str| list.iter().any(|p| p.matches_with(text, OPTIONS));
        (!self.names.is_empty() && any(&self.names, &place.name().to_string_lossy()))
            || (!self.paths.is_empty() && any(&self.paths, &place.path().to_string_lossy()))
    }
}
