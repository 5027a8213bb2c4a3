//! What the runtime tells the hook: the container's *state* on stdin, which names its bundle.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use selinux_relabel::internal::read_limited;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct OciState {
    pub bundle: PathBuf,
    pub status: Option<String>,
}

/// Reads stdin to its end, since crun starts the hook's timeout only once it has written
/// everything.
pub fn read_state() -> io::Result<OciState> {
    if io::stdin().is_terminal() {
        return Err(io::Error::other("it is a terminal; a container runtime runs this command"));
    }
    let text = read_limited(io::stdin())?;
    if !text.trim_ascii_start().starts_with(b"{") {
        return Err(io::Error::other("expected a JSON object with a \"bundle\""));
    }
    let state: OciState = serde_json::from_slice(&text)?;
    if !state.bundle.is_absolute() {
        return Err(io::Error::other("its \"bundle\" is not an absolute path"));
    }
    Ok(state)
}
