//! The *mark*: the label that a tree's top has while the tree is half changed.
//!
//! A mark must not lock out a container that can use the tree both before and after the run, and
//! must differ from both labels, so that nobody takes the tree for finished. SELinux judges access
//! to a range by its high end alone. So the mark is the new label, with its level as a range:
//!
//! | Old level | New level | Mark |
//! |---|---|---|
//! | any | `s0:c1,c2` | `s0-s0:c1,c2` |
//! | `s0:c1,c2` | `s0` | `s0-s0:c1,c2` |
//! | `s0` | `s0` | `s0`, with the SELinux user `root` |
//!
//! No range ends at `s0`, and any category would lock someone out. So in the last row the user
//! carries the mark, since that says nothing about a container's access.

use super::level::CATEGORIES;
use super::{Label, Level};

/// Both Fedora's policy and the reference policy have this user, and give it to no login by default.
const USER: &str = "root";

impl Label {
    /// Whether this is the *mark* that a tree's top has while its relabel is unfinished.
    ///
    /// ```
    /// use selinux_relabel::Label;
    ///
    /// let top: Label = "system_u:object_r:container_file_t:s0-s0:c1,c2".parse()?;
    /// assert!(top.is_unfinished() && !top.with_level(top.level().high()).is_unfinished());
    /// # Ok::<(), selinux_relabel::Error>(())
    /// ```
    pub fn is_unfinished(&self) -> bool {
        self.level().low() != self.level().high() || self.is_marked_by_user() || self.is_parked()
    }

    /// The mark of a top that is on its way from `old` to this label.
    pub(crate) fn mark(&self, old: Option<&Self>) -> Self {
        let narrower = old.filter(|_| *self.level() == Level::shared()).unwrap_or(self);
        let mark = self.with_level(narrower.level().as_range());
        if mark == *self { self.with_user(USER) } else { mark }
    }

    pub(crate) fn is_marked_by_user(&self) -> bool {
        self.user() == USER && self.is_for_containers()
    }

    /// Whether this has a level that releases up to 0.2.0 gave an unfinished top.
    pub(crate) fn is_parked(&self) -> bool {
        [0, 1].into_iter().any(|first| *self.level() == Level::with_categories(first..CATEGORIES))
    }
}

#[cfg(test)]
mod tests {
    use crate::{Access, Accessor, Label, Policy};

    fn file(type_and_level: &str) -> Label {
        format!("system_u:object_r:{type_and_level}").parse().unwrap()
    }

    #[test]
    fn a_mark_is_no_finished_label_and_admits_whoever_can_use_both() {
        let levels = ["s0", "s0:c1", "s0:c1,c2", "s0:c3,c4", "s0:c1.c4", "s0-s0:c0.c1023"];
        let at_each_level = |name| levels.map(|level| file(&format!("{name}:{level}")));
        let own = at_each_level("container_file_t");
        let olds = ["container_file_t", "container_ro_file_t", "var_lib_t"].map(at_each_level);
        for (old, new) in olds.iter().flatten().flat_map(|old| own.iter().map(move |n| (old, n))) {
            let mark = new.mark(Some(old));
            assert!(mark.is_unfinished() && !mark.is_equivalent(new), "{old} to {new}: {mark}");
            assert_eq!(new.mark(Some(&mark)), mark, "a second attempt marks anew");
            for container in own.iter().cloned().map(Accessor::with_mount_label) {
                let access = |label| Policy::assumed().permission(&container, label).access;
                assert!(access(&mark) >= access(old).min(access(new)), "{old} to {new}: {mark}");
                assert!(access(new) > Access::None || access(&mark) == Access::None, "{mark}");
            }
        }
    }

    #[test]
    fn what_an_earlier_release_parked_is_unfinished() {
        for (level, is_unfinished) in
            [("s0:c0.c1023", true), ("s0:c1.c1023", true), ("s0:c1.c9", false), ("s0", false)]
        {
            assert_eq!(file(&format!("container_file_t:{level}")).is_unfinished(), is_unfinished);
        }
    }
}
