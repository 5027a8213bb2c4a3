//! What the engine really does, as the newest containers of the node's pods show it.

use std::time::SystemTime;

use selinux_relabel::internal::{Container, Engine, Places, Reader, Unconfined};
use serde::Deserialize;

use crate::install::hook_file::{Hook, read_as_go_does};

#[derive(Default)]
pub struct Newest {
    /// When the newest container was created, and our hook if it has that.
    pub container: Option<(SystemTime, Option<Hook>)>,
    /// The engine, if it gave no label to the newest container that should have one.
    pub gives_no_labels: Option<Engine>,
}

impl Newest {
    pub fn find(places: &Places) -> Self {
        let Ok(mut reader) = Reader::new(places) else { return Self::default() };
        _ = reader.read_everything();
        let mut all: Vec<_> = reader.snapshot().pods().flat_map(|pod| &pod.containers).collect();
        all.sort_by_key(|container| std::cmp::Reverse(container.created));
        let need_no_label = [Some(Unconfined::Privileged), Some(Unconfined::HostNamespace)];
        let needing_one = all.iter().find(|it| !need_no_label.contains(&it.unconfined()));
        let lacking_it = needing_one.filter(|it| it.unconfined() == Some(Unconfined::NoLabel));
        let container = all.iter().find_map(|it| Some((it.created.0, our_hook_in(it).ok()?)));
        Self { container, gives_no_labels: lacking_it.map(|it| it.engine) }
    }

    /// The hook of the newest container, unless a `watch` put it there. It is from a base spec of
    /// containerd's, or from another plugin.
    pub fn hook_from_elsewhere(&self) -> Option<&Hook> {
        self.container.as_ref()?.1.as_ref().filter(|hook| hook.owner().is_none())
    }
}

fn our_hook_in(container: &Container) -> std::io::Result<Option<Hook>> {
    let spec = read_as_go_does(&container.bundle.join("config.json"))?;
    let stages = ["prestart", "createruntime"].map(|stage| spec["hooks"][stage].as_array());
    let mut hooks =
        stages.into_iter().flatten().flatten().flat_map(<Hook as Deserialize>::deserialize);
    Ok(hooks.find(Hook::is_ours))
}
