//! Whole security contexts.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use super::Level;
use super::level::trim_pasted;
use crate::{Error, Result};

const EXPECTED: &str = "expected a form like system_u:object_r:container_file_t:s0:c1,c2";

/// Process types that users give by mistake in place of a file type. The kernel accepts them on a
/// file, so they must be refused here.
const PROCESS_TYPES: [&str; 5] =
    ["container_t", "container_init_t", "container_kvm_t", "spc_t", "svirt_lxc_net_t"];

/// A security context: `user:role:type:level`.
///
/// Contexts without a level, from a policy that has neither MCS nor MLS, are not supported.
///
/// ```
/// use selinux_relabel::Label;
///
/// let label: Label = "system_u:object_r:container_file_t:s0:c5,c26".parse()?;
/// assert_eq!(label.type_name(), "container_file_t");
/// assert_eq!(label.mount_option(), r#"context="system_u:object_r:container_file_t:s0:c5,c26""#);
/// # Ok::<(), selinux_relabel::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Label {
    user: Box<str>,
    role: Box<str>,
    type_name: Box<str>,
    level: Box<Level>,
}

impl Label {
    /// Parses a value as it is stored on a file, with or without the trailing NUL.
    ///
    /// # Errors
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if it is not a whole context.
    pub fn from_bytes(value: &[u8]) -> Result<Self> {
        Self::parse_exact(&String::from_utf8_lossy(without_nul(value)))
    }

    /// The SELinux user, such as `system_u`.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// The role: `object_r` for every file.
    pub fn role(&self) -> &str {
        &self.role
    }

    /// The type, such as `container_file_t`.
    pub fn type_name(&self) -> &str {
        &self.type_name
    }

    /// The level or range.
    pub fn level(&self) -> &Level {
        &self.level
    }

    /// This label at another level.
    #[must_use]
    pub fn with_level(&self, level: Level) -> Self {
        Self { level: Box::new(level), ..self.clone() }
    }

    /// This label with another type.
    ///
    /// # Errors
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `type_name` is not one identifier.
    pub fn with_type(&self, type_name: &str) -> Result<Self> {
        let type_name = trim_pasted(type_name);
        if !is_identifier(type_name) {
            return Err(Error::invalid(format!(
                "{type_name:?} is not a type; expected a form like container_file_t"
            )));
        }
        Ok(Self { type_name: type_name.into(), ..self.clone() })
    }

    pub(crate) fn with_user(&self, user: &str) -> Self {
        Self { user: user.into(), ..self.clone() }
    }

    /// Whether both labels have the same type and level, which alone decide a container's access.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        self.type_name == other.type_name && self.level == other.level
    }

    /// The `context=` mount option, quoted because a level can hold commas.
    pub fn mount_option(&self) -> String {
        format!("context=\"{self}\"")
    }

    pub(crate) fn require_file_label(&self) -> Result<()> {
        if self.role() != "object_r" || PROCESS_TYPES.contains(&self.type_name()) {
            return Err(Error::invalid(format!(
                "{self} is a process label, not a file label; {EXPECTED}"
            )));
        }
        Ok(())
    }

    fn parse_exact(text: &str) -> Result<Self> {
        let invalid = |reason: &str| {
            Error::invalid(format!("{text:?} is not a context: {reason}; {EXPECTED}"))
        };
        let mut fields = text.splitn(4, ':');
        let (Some(user), Some(role), Some(type_name), Some(level)) =
            (fields.next(), fields.next(), fields.next(), fields.next())
        else {
            return Err(invalid("it needs a user, a role, a type and a level"));
        };
        if let Some(bad) = [user, role, type_name].iter().find(|name| !is_identifier(name)) {
            return Err(invalid(&format!("{bad:?} is not an identifier")));
        }
        let level = Box::new(Level::parse_exact(level).map_err(|reason| invalid(&reason))?);
        Ok(Self { user: user.into(), role: role.into(), type_name: type_name.into(), level })
    }
}

/// Strips a trailing NUL. libselinux stores a label with one, and programs in Go without.
pub(crate) fn without_nul(value: &[u8]) -> &[u8] {
    value.strip_suffix(b"\0").unwrap_or(value)
}

/// Whether `name` can be a user, role or type. The check also keeps quotes and control characters
/// out of mount options and messages.
fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
}

/// For sorting. It says nothing about access.
impl Ord for Label {
    fn cmp(&self, other: &Self) -> Ordering {
        let [own, its] = [self, other].map(|it| (it.user(), it.role(), it.type_name()));
        own.cmp(&its).then_with(|| self.level().sort_key().cmp(&other.level().sort_key()))
    }
}

impl PartialOrd for Label {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl FromStr for Label {
    type Err = Error;

    /// White space around the value and a trailing NUL are ignored.
    fn from_str(text: &str) -> Result<Self> {
        Self::parse_exact(trim_pasted(text))
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}:{}", self.user, self.role, self.type_name, self.level)
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Label({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_value_may_end_in_one_nul_and_nothing_else() {
        let label = Label::from_bytes(b"u:object_r:t:s0:c2,c1\0").unwrap();
        assert_eq!(label, Label::from_bytes(b"u:object_r:t:s0:c1,c2").unwrap());
        assert!(Label::from_bytes(b"u:object_r:t:s0:c1,c2\n").is_err());
    }

    #[test]
    fn rejects_partial_and_hostile_contexts() {
        for text in ["", "container_file_t", "s0:c1,c2", "u:r:t", "u:r:t\",ro:s0", "u::t:s0"] {
            let message = text.parse::<Label>().unwrap_err().to_string();
            assert!(message.ends_with(EXPECTED), "{message}");
        }
    }

    #[test]
    fn a_process_label_is_no_file_label() {
        for text in ["u:system_r:container_file_t:s0", "u:object_r:container_t:s0"] {
            assert!(text.parse::<Label>().unwrap().require_file_label().is_err(), "{text}");
        }
    }
}
