//! Whether SELinux is on.

/// Whether the kernel acts on labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Mode {
    /// No policy is loaded. Labels can be stored, but nothing reads them.
    Disabled,
    /// Denials are logged only.
    Permissive,
    /// Denials are enforced.
    Enforcing,
}
