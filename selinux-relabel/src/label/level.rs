//! MCS and MLS levels, parsed and printed as the kernel does.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// Fedora's policy and the reference policy both declare c0 to c1023.
pub(crate) const CATEGORIES: u16 = 1024;
/// Their MLS variants declare s0 to s15. Only the loaded policy knows whether it has more than s0.
const SENSITIVITIES: u16 = 16;

/// The last field of a label: one level such as `s0:c1,c2`, or a range such as `s0-s0:c0.c1023`.
///
/// Two levels are equal if they have the same categories, however those are spelled. A level prints
/// in the form that the kernel reads back.
///
/// Levels have no order. To ask whether a process at one level may use a file at another, call
/// [`dominates`](Self::dominates).
///
/// ```
/// use selinux_relabel::Level;
///
/// let pod: Level = "s0:c5,c26".parse()?;
/// assert_eq!("s0:c1,c2,c3".parse::<Level>()?.to_string(), "s0:c1.c3");
/// assert_eq!("s0:c4.c5".parse::<Level>()?, "s0:c4,c5".parse()?);
/// assert!(pod.dominates(&Level::shared()));
///
/// let other: Level = "s0:c1,c2".parse()?;
/// assert!(!pod.dominates(&other));
/// # Ok::<(), selinux_relabel::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Level {
    low: Bound,
    high: Bound,
}

/// One end of a range.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Bound {
    sensitivity: u16,
    categories: [u64; CATEGORIES as usize / 64],
}

impl Level {
    /// `s0`, which every container may use. It is the level that the mount option `:z` gives a
    /// volume.
    pub fn shared() -> Self {
        Self::with_categories([])
    }

    pub(crate) fn with_categories(categories: impl IntoIterator<Item = u16>) -> Self {
        let mut bound = Bound::default();
        bound.extend(categories);
        Self { low: bound, high: bound }
    }

    /// Whether a process at this level passes the MCS check on a file at `other`.
    ///
    /// Ranges are compared by their high ends, as the MCS constraints do.
    pub fn dominates(&self, other: &Self) -> bool {
        self.high.dominates(&other.high)
    }

    /// The categories of the high end, in ascending order.
    pub fn categories(&self) -> impl Iterator<Item = u16> + '_ {
        self.high.categories()
    }

    /// Whether there is any category. A file without one is open to every container.
    pub fn has_categories(&self) -> bool {
        self.high.categories.iter().any(|&word| word != 0)
    }

    /// The low end of a range; a single level is its own low end.
    #[must_use]
    pub fn low(&self) -> Self {
        Self { low: self.low, high: self.low }
    }

    /// The high end of a range; a single level is its own high end.
    #[must_use]
    pub fn high(&self) -> Self {
        Self { low: self.high, high: self.high }
    }

    /// An order that says nothing about access, for lists that must come out the same every time.
    pub(crate) fn sort_key(&self) -> impl Ord + use<> {
        [self.low, self.high].map(|end| (end.sensitivity, end.categories))
    }

    /// The range from `s0` up to this level's high end.
    pub(crate) fn as_range(&self) -> Self {
        Self { low: Bound::default(), high: self.high }
    }

    /// Parses `text` without trimming it. The error is only the reason, for the caller to wrap.
    pub(crate) fn parse_exact(text: &str) -> std::result::Result<Self, String> {
        let (low, high) = match text.split_once('-') {
            Some((low, high)) => (Bound::parse(low)?, Bound::parse(high)?),
            None => Bound::parse(text).map(|bound| (bound, bound))?,
        };
        if !high.dominates(&low) {
            return Err("the high end of a range must include the low end".into());
        }
        Ok(Self { low, high })
    }
}

impl Bound {
    fn parse(text: &str) -> std::result::Result<Self, String> {
        let (sensitivity, categories) =
            text.split_once(':').map_or((text, None), |(first, rest)| (first, Some(rest)));
        let sensitivity = number(sensitivity, 's', SENSITIVITIES, "sensitivity")?;
        let mut bound = Self { sensitivity, ..Self::default() };
        let category = |name| number(name, 'c', CATEGORIES, "category");
        for item in categories.into_iter().flat_map(|list| list.split(',')) {
            match item.split_once('.') {
                None => bound.extend([category(item)?]),
                Some((first, last)) => match (category(first)?, category(last)?) {
                    (first, last) if first < last => bound.extend(first..=last),
                    _ => return Err(format!("the run {item:?} must ascend")),
                },
            }
        }
        Ok(bound)
    }

    fn extend(&mut self, categories: impl IntoIterator<Item = u16>) {
        for category in categories {
            self.categories[usize::from(category / 64)] |= 1 << (category % 64);
        }
    }

    fn categories(&self) -> impl Iterator<Item = u16> + '_ {
        (0..CATEGORIES).filter(|&c| self.categories[usize::from(c / 64)] & (1 << (c % 64)) != 0)
    }

    fn dominates(&self, other: &Self) -> bool {
        self.sensitivity >= other.sensitivity
            && self.categories.iter().zip(other.categories).all(|(ours, its)| its & !ours == 0)
    }
}

/// Parses a name such as `c1` or `s0`. The kernel looks these up by name, so `c01` and `c+1` are
/// not `c1`.
fn number(name: &str, prefix: char, limit: u16, what: &str) -> std::result::Result<u16, String> {
    name.strip_prefix(prefix)
        .filter(|digits| *digits == "0" || !digits.starts_with(['0', '+']))
        .and_then(|digits| digits.parse().ok())
        .filter(|&number| number < limit)
        .ok_or_else(|| format!("{name:?} is not a {what} from {prefix}0 to {prefix}{}", limit - 1))
}

/// Drops what surrounds a pasted value, and the NUL that ends a stored one.
pub(crate) fn trim_pasted(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\0' || c == '\u{feff}')
}

impl FromStr for Level {
    type Err = Error;

    /// White space around the value and a trailing NUL are ignored.
    fn from_str(text: &str) -> Result<Self> {
        let text = trim_pasted(text);
        Self::parse_exact(text).map_err(|reason| {
            let reason = if text.is_empty() { "it is empty" } else { &reason };
            Error::invalid(format!(
                "{text:?} is not a level: {reason}; expected a form like s0:c1,c2"
            ))
        })
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s{}", self.sensitivity)?;
        let mut separator = ':';
        let mut categories = self.categories().peekable();
        while let Some(first) = categories.next() {
            let mut last = first;
            while let Some(next) = categories.next_if_eq(&(last + 1)) {
                last = next;
            }
            write!(f, "{separator}c{first}")?;
            match last - first {
                0 => {}
                1 => write!(f, ",c{last}")?,
                _ => write!(f, ".c{last}")?,
            }
            separator = ',';
        }
        Ok(())
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.low)?;
        if self.high != self.low {
            write!(f, "-{}", self.high)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Level({self})")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn prints_what_the_kernel_reads_back() {
        for (written, read) in [
            ("s0:c26,c5", "s0:c5,c26"),
            ("s0:c1,c2,c3", "s0:c1.c3"),
            ("s0:c4.c5", "s0:c4,c5"),
            ("s0:c1,c1", "s0:c1"),
            ("s0-s0", "s0"),
            ("s0-s0:c0.c1023", "s0-s0:c0.c1023"),
            ("s0:c63,c64,c65,c9", "s0:c9,c63.c65"),
            (" s0:c1,c2\r\n", "s0:c1,c2"),
            ("s0:c1,c2\0", "s0:c1,c2"),
        ] {
            assert_eq!(written.parse::<Level>().unwrap().to_string(), read);
        }
    }

    #[test]
    fn rejects_what_the_kernel_rejects() {
        let bad = "s0:c1024 s0:c9.c2 s0:c5.c5 s0:c01 s0:c+1 s0: s0:c1, s00 c1,c2 s0:c1-s0 \
                   s0-s0-s0 s0:c1.c2.c3 S0 s0:c1:c2 container_file_t";
        for text in bad.split(' ').chain(["", "s0:c1, c2"]) {
            let message = text.parse::<Level>().unwrap_err().to_string();
            assert!(message.ends_with("expected a form like s0:c1,c2"), "{message}");
        }
    }

    #[test]
    fn a_range_dominates_by_its_high_end() {
        let range: Level = "s0-s0:c0.c9".parse().unwrap();
        assert!(range.dominates(&"s0:c3".parse().unwrap()));
        assert!(!range.dominates(&"s1:c3".parse().unwrap()));
        assert_eq!((range.low(), range.high()), (Level::shared(), Level::with_categories(0..=9)));
    }

    fn spelled(categories: &[u16]) -> Level {
        let names: Vec<_> = categories.iter().map(|c| format!("c{c}")).collect();
        format!("s0:{}", names.join(",")).parse().unwrap()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn levels_behave_as_sets(
            a in prop::collection::vec(prop_oneof![60..68_u16, 0..CATEGORIES], 1..20),
            b in prop::collection::vec(60..68_u16, 1..3),
        ) {
            let set = |list: &[u16]| list.iter().copied().collect::<BTreeSet<_>>();
            let level = spelled(&a);
            prop_assert!(level.categories().eq(set(&a)));
            prop_assert_eq!(&level.to_string().parse::<Level>().unwrap(), &level);
            prop_assert_eq!(level.dominates(&spelled(&b)), set(&a).is_superset(&set(&b)));
        }
    }
}
