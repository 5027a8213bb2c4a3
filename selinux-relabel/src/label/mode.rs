//! Whether SELinux is on.

/// Whether the kernel acts on labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// No policy is loaded. Labels can be stored, but nothing reads them.
    Disabled,
    /// Denials are logged only.
    Permissive,
    /// Denials are enforced.
    Enforcing,
}
