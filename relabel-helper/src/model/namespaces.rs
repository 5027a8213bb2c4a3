//! The Kubernetes namespaces that a hook or a watch is limited to.

use glob::Pattern;

use super::PodId;

/// Without a pattern there is no limit.
#[derive(Clone, Debug, Default)]
pub struct Namespaces(pub Vec<Pattern>);

impl Namespaces {
    /// A container for whose namespace no engine vouches is outside any limit.
    pub fn admit(&self, pod: Option<&PodId>) -> bool {
        let namespace = pod.and_then(PodId::namespace_and_name).map(|(namespace, _)| namespace);
        self.0.is_empty() || namespace.is_some_and(|own| self.0.iter().any(|p| p.matches(own)))
    }
}
