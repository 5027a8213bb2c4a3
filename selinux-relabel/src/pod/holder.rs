//! The containers that have a volume's files, and which of them a new label would lock out.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::kubelet::{Pod, PodPath, Volume};
use crate::{Access, Accessor, Label, Location, MountTable, Policy};

/// One mount of a container that runs or is being started, and must not lose its files.
///
/// It holds a volume if it mounts that volume or a part of it, under whichever name, and can use
/// that now. It also holds a persistent volume that lies beneath its source and has a container's
/// type. A container that is not confined holds nothing, since no label can lock it out.
///
/// Do not name a hostPath that leads into another pod's own volume, such as its token, unless that
/// hostPath should be able to keep the other pod from starting.
///
/// ```
/// use selinux_relabel::{Accessor, Holder};
///
/// let web = Accessor::with_mount_label("system_u:object_r:container_file_t:s0:c1,c2".parse()?);
/// let holder = Holder::new("shop/web", web, "/mnt/uploads").read_only();
/// assert_eq!(holder.name(), "shop/web");
/// # Ok::<(), selinux_relabel::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Holder {
    name: String,
    accessor: Accessor,
    source: PathBuf,
    needs: Access,
}

impl Holder {
    /// A container that reads and writes the absolute path `source`. `name` is for messages.
    pub fn new(name: impl Into<String>, accessor: Accessor, source: impl Into<PathBuf>) -> Self {
        Self { name: name.into(), accessor, source: source.into(), needs: Access::Write }
    }

    /// The same for a read-only mount.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { needs: Access::Read, ..self }
    }

    /// The name that it was given, or for a presumed holder the uid of its pod.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it mounts.
    pub fn source(&self) -> &Path {
        &self.source
    }
}

/// A volume that is about to get a label.
pub(super) struct Contest<'a> {
    volume: &'a Volume,
    /// Where the volume's files are now.
    tree: Option<Location>,
    label: &'a Label,
    mounts: &'a MountTable,
    policy: &'a Policy,
}

impl<'a> Contest<'a> {
    pub fn new(
        volume: &'a Volume,
        label: &'a Label,
        mounts: &'a MountTable,
        policy: &'a Policy,
    ) -> Self {
        Self { volume, tree: mounts.locate(volume.path()), label, mounts, policy }
    }

    /// The other pods for which kubelet has mounted these files, each at the level that they have.
    pub fn unnamed_pods(&self, own: &Pod, named: &[Holder]) -> Vec<Holder> {
        let named = named.iter().filter_map(|holder| PodPath::anywhere(&holder.source));
        let known: HashSet<_> = named.map(|path| path.uid()).chain([own.uid()]).collect();
        let presume = |point: &Path| {
            let uid = Some(PodPath::anywhere(point)?.uid()).filter(|uid| !known.contains(uid))?;
            let found = label_of(point).filter(|found| !found.is_parked())?;
            let accessor = Accessor::with_mount_label(self.label.with_level(found.level().high()));
            Some(Holder::new(uid.to_string_lossy(), accessor, point))
        };
        let tree = self.tree.iter().filter(|_| self.volume.can_be_shared());
        tree.flat_map(|tree| self.mounts.overlapping(tree)).filter_map(presume).collect()
    }

    pub fn locks_out(&self, holder: &Holder) -> bool {
        let Holder { accessor, needs, .. } = holder;
        // Most holders can be passed over without a look at any file.
        self.policy.permission(accessor, self.label).access < *needs
            && (self.label_in_use(holder))
                .is_some_and(|found| self.policy.would_lose(accessor, *needs, &found, self.label))
    }

    fn own_label(&self, accessor: &Accessor) -> Label {
        let at_its_level = || self.label.with_level(accessor.level().clone());
        accessor.mount_label().cloned().unwrap_or_else(at_its_level)
    }

    /// The label by which the holder reaches the volume's files, if it mounts any of them.
    fn label_in_use(&self, Holder { accessor, source, .. }: &Holder) -> Option<Label> {
        let source = &self.mounts.resolve(source);
        let (tree, held) = (self.tree.as_ref()?, &self.mounts.locate(source)?);
        if tree.contains(held) {
            // Its own relabel may have been cut short. If we took over, neither might ever finish.
            let own =
                accessor.mount_label().filter(|own| own.is_among_first_of(source, self.mounts));
            // A source that cannot be examined may have been renamed, and is then still mounted.
            let top = || Label::of_path(source).unwrap_or_else(|_| Some(self.own_label(accessor)));
            own.cloned().or_else(top)
        } else if self.volume.can_be_shared() && held.contains(tree) {
            let can_pass = label_of(source).is_none_or(|top| accessor.can_pass(&top));
            label_of(self.volume.path()).filter(|found| can_pass && found.is_for_containers())
        } else {
            None
        }
    }
}

fn label_of(path: &Path) -> Option<Label> {
    Label::of_path(path).ok().flatten()
}
