//! The likeliest cause of a denial whose file is in none of the container's mounts, or whose
//! container has gone. The record's path, class, device and type are what is left to go by.

use super::Certainty::Probable;
use super::When::Guess;
use super::search::{
    FILESYSTEMS_LABEL, HOSTS_OWN, OTHERS_CATEGORIES, OTHERS_SOCKET, SOCKET, WRONG_TYPE,
};
use super::{Rule, Verdict};
use crate::explain::facts::{Doubt, Facts, Place};
use crate::explain::input::{Denial, Platform};
use crate::explain::signs::{self, Device};
use crate::explain::traces;
use crate::explain::types::{self, System};

pub static RULES: &[Rule] = &[
    Guess(|d, f| is_of_the_image(d) && is_outside(f)).is(IMAGE_STORE),
    Guess(|d, f| {
        let is_by_path = is_outside(f) && d.absolute_path().is_some() && !d.is_on("tmpfs");
        is_of_the_image(d) || (is_by_path && types::is_stray_store_type(&d.target))
    }).is(IMAGE_STORE).certainty(Probable),
    Guess(|d, _| d.is_a_connection() && d.target.is_container_file()).is(OTHERS_SOCKET),
    Guess(|d, _| d.is_a_connection()).is(SOCKET),
    // A share's type on a tmpfs or a disk is not the mount's.
    Guess(|d, _| {
        let is_on_a_disk = matches!(Device::of(d), Device::Disk(_));
        (types::is_filesystem_type(&d.target) && d.is_on("tmpfs"))
            || (types::is_network_type(&d.target) && is_on_a_disk)
    })
        .means(Verdict::Unknown, "a file that was copied from a share with its label, {label}; \
            this cannot tell which file").certainty(Probable)
        .advice("Keep the program from copying labels, as mv and cp -a do. Recreate the {pod} if \
            the file is in scratch space, and otherwise label its mount again."),
    Guess(|d, _| types::is_filesystem_type(&d.target)).is(FILESYSTEMS_LABEL),
    Guess(|d, _| d.target.is_container_file()).is(OTHERS_CATEGORIES)
        .for_pods("{one_level} If the other pod has gone, the engine relabels the volume when this \
            one is recreated.")
        .for_containers("Mount a directory that containers share with :z in each, and never :Z, \
            which locks the others out. Or start each with the same --security-opt \
            label=level:LEVEL."),
    Guess(|_, f| is_outside(f) && f.doubt.is_none()).is(HOSTS_OR_IMAGES),
    Guess(|d, f| {
        let is_the_systems =
            types::is_system_type(&d.target) || types::must_stay_the_hosts(&d.target);
        is_outside(f) || is_the_systems || Device::of(d) == Device::Kernel
    }).is(HOSTS_OR_IMAGES).certainty(Probable),
    Guess(|_, f| f.system != System::Usual).is(WRONG_TYPE)
        .certainty(Probable)
        .advice("If it is in a CSI volume, {mount_it}. If it is in an emptyDir, recreate the pod."),
    Guess(|_, f| !f.fixes.is_empty()).is(WRONG_TYPE)
        .certainty(Probable)
        .advice("It looks like a file of a configMap or a secret. Run this on the pod's node, with \
            the pod's uid."),
    Guess(|d, f| {
        let is_no_volume = f.doubt == Some(Doubt::NoBundle)
            || f.platform() == Platform::Standalone
            || !f.suspects.is_empty()
            || traces::is_in_a_usual_mount(d);
        types::is_volume_type(&d.target) && !is_no_volume
    }).is(WRONG_TYPE).certainty(Probable)
        .for_pods("`relabel-helper apply --pod NAMESPACE/NAME` on the pod's node labels its \
            volumes. A hostPath that only containers use needs `apply --shared` with its path \
            instead.").for_containers(ADD_AN_OPTION),
    Guess(|_, _| true).is(SOME_HOST_PATH),
];

const ADD_AN_OPTION: &str = "Add :Z to the bind mount, or :z if containers share it, but never for a \
    whole home or a directory of the system. A named volume needs neither.";

pub const IMAGE_STORE: Rule =
    Rule::new(Verdict::ImageStore, "a mislabelled image store: a file of the image is {label}")
        .unsure("The file may be in a mount instead. `restorecon -RFnv STORE` lists what is wrong \
            in the store, and changes nothing.")
        .advice("No relabel of a volume can help. Stop the containers, run `restorecon -RF STORE` \
            on the engine's store, such as {store}, and recreate them. If the store was moved, \
            first run `semanage fcontext -a -e USUAL_PLACE STORE`. Never mount a directory that \
            holds the store with :Z.");

const HOSTS_OR_IMAGES: Rule = HOSTS_OWN
    .cause("a file of the host or the image ({label}), which no volume's label affects");

const SOME_HOST_PATH: Rule =
    Rule::new(Verdict::HostPath, "a {mount} that is {label}; {nobody_labels_it}")
        .certainty(Probable)
        .for_pods("{provisioners} Otherwise, if only containers use that directory, run \
            `relabel-helper apply --shared --no-follow DIR` on the node.").for_containers(ADD_AN_OPTION);

fn is_outside(facts: &Facts) -> bool {
    facts.place == Place::Outside
}

fn is_of_the_image(denial: &Denial) -> bool {
    signs::looks_like_the_image(denial)
        && (types::is_stray_store_type(&denial.target) || denial.target.is_container_file())
}
