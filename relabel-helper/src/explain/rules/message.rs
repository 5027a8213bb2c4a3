//! What the messages of kubelet, the engines and SELinux's tools mean.

use super::Certainty::{Possible, Probable};
use super::When::{Failure, Message};
use super::guess::IMAGE_STORE;
use super::record::{CONTEXT_MOUNT_DENIED, PROCESS_LABEL};
use super::{Rule, Verdict};
use crate::explain::facts::Doubt;
use crate::explain::input::{Said, level_of};

const ASK_THE_LOG: &str =
    "A denial would confirm it: try `journalctl -b | relabel-helper explain` on the node.";

pub static RULES: &[Rule] = &[
    Failure(&["read-only file system"])
        .means(Verdict::RelabelFailed, "{failed}: the volume is mounted read-only")
        .advice("If it should be writable, `dmesg` shows whether an error made it read-only. If \
            not, {mount_it}.")
        .for_pods("Set readOnly: true on the pod's volume, not only on its volumeMount, so that \
            kubelet asks for no relabel.")
        .for_containers("Leave out :Z and :z."),
    Failure(&["operation not supported"])
        .means(Verdict::RelabelFailed, "{failed}: the filesystem holds no labels")
        .advice("Ask for no relabel, and {mount_it}.")
        .for_containers("Leave out :Z and :z. Docker relabels a named volume unless it has nocopy."),
    Failure(&["permission denied"])
        .means(Verdict::RelabelFailed, "{failed}: permission was denied, by the policy or by a \
            file server")
        .advice("If it was the policy, `journalctl -b | relabel-helper explain` on that machine \
            explains the denial. If there is none, look at the server's permissions.")
        .for_containers("On a share, such as a folder of a Mac or a PC, leave out :Z and :z."),
    Failure(&["operation not permitted"])
        .means(Verdict::RelabelFailed, "{failed}: the file belongs to another owner than the \
            engine may act for, or is immutable")
        .for_pods("On a share that squashes root, {mount_it}. `lsattr -R` shows an immutable \
            file.")
        .for_containers("A rootless engine can label only its user's files, and `ls -ldn {path}` \
            shows the owner. Give it to that user with chown. Or leave out :Z and :z, and label it \
            once as root with `relabel-helper apply --shared`. Or use a named volume."),
    Failure(&["no space left on device", "disk quota exceeded"])
        .means(Verdict::RelabelFailed, "{failed}: the filesystem or a quota is full, and a label \
            takes space")
        .advice("Free some space, or expand the volume."),
    Failure(&["invalid argument"])
        .means(Verdict::RelabelFailed, "{failed}: the policy does not know the label")
        .advice("A level looks like s0:c1,c2, with categories from c0 to c1023, and the type needs \
            the policy's module for containers.")
        .for_pods("Check the pod's seLinuxOptions.")
        .for_containers("Check its --security-opt label."),
    Failure(&["no such file or directory"])
        .means(Verdict::RelabelFailed, "{failed}: a file was deleted during the walk, or the path \
            does not exist")
        .advice("If the path exists, the next attempt may succeed."),
    Failure(&["is not allowed"])
        .means(Verdict::RelabelFailed, "{failed}: it refuses to relabel a system directory")
        .advice("Leave out :Z and :z for it. If the container is then denied, mount a directory of \
            its own instead, or {unconfine}."),
    Failure(&[""])
        .means(Verdict::RelabelFailed, "{failed}: the end of its message has the error")
        .advice("`relabel-helper apply --dry-run` on that machine shows what stands in the way."),
    Message(|_, f| f.doubt == Some(Doubt::SlowElsewhere))
        .means(Verdict::Unknown, "the engine is slow to create a container or a sandbox, but \
            nothing points to a relabel")
        .unsure("A relabel takes long only for a container with a large volume. The engine's \
            journal shows what it waited for, and `relabel-helper status` whether the hook is \
            busy."),
    Message(|said, _| *said == Said::StillRelabelling).is(SLOW_RELABEL),
    Message(|said, _| matches!(said, Said::NameReserved { .. } | Said::Deadline)).is(SLOW_RELABEL)
        .certainty(Probable)
        .unsure("Slow storage or a busy node can look the same. CRI-O's journal says \"at stage \
            container volume configuration\" for a relabel, and {check} with --quick on the node \
            shows how many files each volume has."),
    Message(
        |said, _| matches!(said, Said::LabelConflict { labels, .. } if has_two_spellings(labels)),
    )
        .means(Verdict::LabelConflict, "one volume is wanted with conflicting SELinux \
            labels{quoted}, which spell one level in two ways, and kubelet compares them as \
            strings{holders}")
        .advice("Spell seLinuxOptions.level as the pod that already has the volume does."),
    Message(|said, _| matches!(said, Said::LabelConflict { .. }))
        .means(Verdict::LabelConflict, "one volume is wanted with conflicting SELinux \
            labels{quoted}, but a context= mount can have only one{holders}")
        .advice("{one_level} If the labels must differ, as beside a privileged pod, set \
            seLinuxChangePolicy: Recursive in each pod. If the other pod is being deleted, this \
            passes once it has gone."),
    Message(|said, _| *said == Said::ContextMountFailed).is(CONTEXT_MOUNT_DENIED)
        .certainty(Probable).unsure(ASK_THE_LOG),
    Message(|said, _| *said == Said::ProcessLabelRefused).is(PROCESS_LABEL)
        .certainty(Probable).unsure(ASK_THE_LOG),
    Message(|said, _| *said == Said::LinkerDenied).is(IMAGE_STORE)
        .certainty(Probable)
        .cause("a mislabelled image store: the container may not load its own libraries"),
    Message(|said, _| *said == Said::AppArmor)
        .means(Verdict::Unknown, "it is AppArmor that denied this, not SELinux")
        .advice("No label can help. Look at the profile that it names."),
    Message(|said, _| matches!(said, Said::Alert { .. }))
        .means(Verdict::Unknown, "a mount that is not labelled for its container, but \
            setroubleshoot's summary lacks the contexts that would tell")
        .advice("On the machine that logged it, run `sealert -l {alert} | relabel-helper \
            explain`.").certainty(Possible),
    Message(|_, _| true)
        .means(Verdict::Unknown, "a mount that is not labelled for its container, but this text \
            lacks the details that would tell")
        .advice("On the machine that logged it, run `ausearch -m AVC | relabel-helper explain`.")
        .certainty(Possible),
];

const SLOW_RELABEL: Rule =
    Rule::new(Verdict::SlowRelabel, "a slow relabel: the engine visits every file of a volume \
            before it creates the container, and kubelet stopped waiting")
        .advice("{spare_the_walk} docs/large-volumes.md has the whole set-up.");

fn has_two_spellings(labels: &[String]) -> bool {
    let [a, b] = labels else { return false };
    level_of(a) == level_of(b) && a.split(':').skip(3).ne(b.split(':').skip(3))
}
