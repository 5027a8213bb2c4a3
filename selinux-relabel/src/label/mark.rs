//! The *mark*: the label that a tree's top has while the tree is half changed.
//!
//! A mark must differ from the finished label, so that nobody takes the tree for finished. It must
//! also act like that label, since containers use the top meanwhile and new files inherit from it.
//! Neither access nor inheritance depends on the SELinux user, so the mark is the finished label
//! with another user: `root:object_r:container_file_t:s0:c1,c2`.
//!
//! If the policy has no other user, the level becomes a range, as in `s0-s0:c1,c2`. Access goes by
//! its high end, but on some policies a new file gets the low one. No range ends at `s0`, so there
//! such a policy has no mark.
//!
//! Anyone can have such a label by chance, as a file that root has made does. So only a top is ever
//! taken for marked, and that costs it one walk.

use super::level::CATEGORIES;
use super::{Host, Label, Level, Mode};

/// Fedora's policy and the reference policy have these users, and give them to no login by default.
/// The second is for a finished label that has the first.
const USERS: [&str; 2] = ["root", "sysadm_u"];

impl Label {
    /// Whether this, on the top of a tree, is the *mark* of an unfinished relabel. On a file
    /// beneath the top it means nothing, and nor does it on a top that is meant to have this very
    /// label.
    ///
    /// ```
    /// use selinux_relabel::Label;
    ///
    /// let top: Label = "root:object_r:container_file_t:s0:c1,c2".parse()?;
    /// let finished: Label = "system_u:object_r:container_file_t:s0:c1,c2".parse()?;
    /// assert!(top.is_unfinished() && !finished.is_unfinished());
    /// # Ok::<(), selinux_relabel::Error>(())
    /// ```
    pub fn is_unfinished(&self) -> bool {
        (USERS.contains(&self.user()) && self.is_for_containers())
            || (self.level().has_categories() && *self.level() == self.level().as_range())
            || self.is_parked()
    }

    /// Whether a top with this label is marked, for someone who wants it to have `wanted`.
    pub(crate) fn is_marked_for(&self, wanted: &Self) -> bool {
        let is_its_mark = USERS.contains(&self.user()) && self.is_equivalent(wanted);
        self != wanted && (is_its_mark || self.is_unfinished())
    }

    /// Whether a top with this label has the type and level of `wanted`, and no
    /// [mark](Self::is_unfinished).
    pub fn is_finished_for(&self, wanted: &Self) -> bool {
        self.is_equivalent(wanted) && !self.is_marked_for(wanted)
    }

    /// The mark of a top that is on its way to this label, if the loaded policy has one.
    pub(crate) fn mark(&self) -> Option<Self> {
        // A privileged caller can store a user that the policy lacks, and nobody could then use the
        // top.
        self.mark_among(|mark| {
            Mode::current() == Mode::Disabled || matches!(Host::canonicalize(mark), Ok(Some(_)))
        })
    }

    fn mark_among(&self, is_valid: impl Fn(&Self) -> bool) -> Option<Self> {
        let by_user = USERS.into_iter().map(|user| self.with_user(user)).filter(is_valid);
        by_user.chain([self.with_level(self.level().as_range())]).find(|mark| mark != self)
    }

    /// Whether this has a level that releases up to 0.2.0 gave an unfinished top. Without this,
    /// a subPath beneath such a top would be trusted, and `undo` would leave the top as it is.
    pub(crate) fn is_parked(&self) -> bool {
        [0, 1].into_iter().any(|first| *self.level() == Level::with_categories(first..CATEGORIES))
    }
}

#[cfg(test)]
mod tests {
    use crate::Label;

    fn label(text: &str) -> Label {
        text.replacen(':', ":object_r:", 1).parse().unwrap()
    }

    #[test]
    fn a_mark_differs_from_the_finished_label_only_in_its_user() {
        for user in ["system_u", "root", "sysadm_u"] {
            for rest in ["container_file_t:s0", "httpd_t:s0:c1,c2", "container_file_t:s0-s0:c1"] {
                let finished = label(&format!("{user}:{rest}"));
                let mark = finished.mark_among(|_| true).unwrap();
                assert!(mark.is_equivalent(&finished), "{mark}");
                assert!(!mark.is_finished_for(&finished) && finished.is_finished_for(&finished));
            }
        }
    }

    #[test]
    fn a_policy_with_one_user_gets_a_range() {
        let mark = |text| label(text).mark_among(|_| false);
        assert_eq!(mark("u:data_t:s0:c1,c2"), Some(label("u:data_t:s0-s0:c1,c2")));
        assert_eq!(mark("u:data_t:s0"), None);
    }

    #[test]
    fn the_marks_of_earlier_releases_are_unfinished() {
        for (level, is_unfinished) in [
            ("s0-s0:c1,c2", true),
            ("s0:c0.c1023", true),
            ("s0:c1.c1023", true),
            ("s0:c1-s0:c1,c2", false),
            ("s0:c1.c9", false),
            ("s0", false),
        ] {
            let top = label(&format!("system_u:container_file_t:{level}"));
            assert_eq!(top.is_unfinished(), is_unfinished, "{top}");
        }
    }
}
