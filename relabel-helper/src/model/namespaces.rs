//! The Kubernetes namespaces that a hook or a watch is limited to.

use glob::Pattern;

use super::PodId;

/// Patterns for the namespaces to admit. An empty list admits all.
#[derive(Clone, Debug, Default)]
pub struct Namespaces(pub Vec<Pattern>);

impl Namespaces {
    /// If there are patterns, a container is turned away unless its engine names its namespace.
    pub fn admit(&self, pod: Option<&PodId>) -> bool {
        let namespace = pod.and_then(PodId::namespace_and_name).map(|(namespace, _)| namespace);
        self.0.is_empty() || namespace.is_some_and(|own| self.0.iter().any(|p| p.matches(own)))
    }
}
