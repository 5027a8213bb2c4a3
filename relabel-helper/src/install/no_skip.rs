//! Why CRI-O cannot be set to skip its own relabel.

use crate::format::Fatal;

#[derive(Debug)]
pub enum NoSkip {
    NoCrio,
    /// CRI-O or its configuration does not tell what the drop-in must hold.
    Unknown(String),
    /// A file that CRI-O reads later would override the drop-in.
    Overridden(String),
    /// This version or configuration of CRI-O cannot skip.
    Unfit(String),
}

impl From<Fatal> for NoSkip {
    fn from(unreadable: Fatal) -> Self {
        Self::Unknown(unreadable.message)
    }
}

impl From<NoSkip> for Fatal {
    fn from(cause: NoSkip) -> Self {
        Self::bad_input(match cause {
            NoSkip::NoCrio => "--try-skip needs CRI-O, and there is no crio on PATH; containerd cannot skip its walk".into(),
            NoSkip::Unknown(message) | NoSkip::Overridden(message) | NoSkip::Unfit(message) => message,
        })
    }
}
