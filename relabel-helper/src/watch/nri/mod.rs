//! A plugin for containerd's Node Resource Interface (NRI), which only adds the hook to containers.
//!
//! The plugin connects and registers. From then on the engine calls and the plugin replies. An
//! error in a reply would fail the container, whereas a lost connection only drops the plugin. So
//! every reply is a success, and whatever goes wrong ends the connection.
//!
//! The engine creates no container while it waits for a reply. So this thread never logs or writes
//! a file, and touches no volume.

mod messages;
mod refusals;
mod wire;

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use prost::Message;

use self::messages::{Event, Request, Response};
use self::refusals::Refusals;
use self::wire::{Channel, Wire};
use crate::format::escape;
use crate::install::{Hook, WatchHook};
use crate::state::watchers::Hooking;

pub const SOCKET: &str = "/var/run/nri/nri.sock";
/// Plugins are called in this order. The last one sees whether another has added our hook already.
const INDEX: &str = "99";

/// Why a connection has ended, if not for an error.
pub enum End {
    EngineLeft,
    /// CRI-O takes the hook from hooks.d, and must not get it twice.
    EngineIsCrio,
}

struct Plugin<'a> {
    hook: &'a WatchHook,
    refusals: Refusals,
    /// Whether the engine has begun to send us its containers.
    is_in_force: bool,
    end: Option<io::Result<End>>,
}

/// Serves the engine until the connection ends, and gives each change to `report`.
pub fn serve(stream: UnixStream, hook: &WatchHook, report: impl Fn(Hooking)) -> io::Result<End> {
    let mut wire = Wire::new(stream);
    let name = messages::RegisterPlugin { name: "selinux-relabel".into(), index: INDEX.into() };
    let request = Request {
        service: "nri.pkg.api.v1alpha1.Runtime".into(),
        method: "RegisterPlugin".into(),
        payload: name.encode_to_vec(),
    };
    wire.send(Channel::OurCalls, 1, &request.encode_to_vec())?;

    let mut plugin = Plugin { hook, refusals: Refusals::default(), is_in_force: false, end: None };
    let mut reported = None;
    loop {
        match wire.receive()? {
            Some((Channel::EnginesCalls, call, bytes)) => {
                let payload = plugin.answer(&Request::decode(&*bytes)?)?;
                let response = Response { status: Some(messages::Status::default()), payload };
                wire.send(Channel::EnginesCalls, call, &response.encode_to_vec())?;
            }
            Some((Channel::OurCalls, _, bytes)) => {
                let status = Response::decode(&*bytes)?.status.unwrap_or_default();
                if status.code != 0 {
                    let why = escape::text(status.message);
                    return Err(io::Error::other(format!("the engine refused the plugin: {why}")));
                }
            }
            None if plugin.is_in_force => return Ok(End::EngineLeft),
            None => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the engine hung up")),
        }
        if let Some(end) = plugin.end.take() {
            return end;
        }
        let is_refused = plugin.refusals.are_for_the_hook();
        if plugin.is_in_force && reported.replace(is_refused) != Some(is_refused) {
            let Hook { path, args, .. } = hook.hook.clone();
            report(if is_refused { Hooking::Refused } else { Hooking::ThroughNri(path, args) });
        }
    }
}

impl Plugin<'_> {
    /// An empty message is a valid reply to any call, even one that a later engine adds.
    fn answer(&mut self, Request { method, payload, .. }: &Request) -> io::Result<Vec<u8>> {
        let payload = &payload[..];
        match method.as_str() {
            "Configure" => {
                if messages::Configure::decode(payload)?.runtime_name == "cri-o" {
                    self.end = Some(Ok(End::EngineIsCrio));
                }
                let events = [Event::Create, Event::PostCreate, Event::Remove];
                let events = events.map(|event| 1 << (event as i32 - 1)).iter().sum();
                return Ok(messages::Configured { events }.encode_to_vec());
            }
            "Synchronize" => {
                let more = messages::Synchronize::decode(payload)?.more;
                self.is_in_force = !more;
                return Ok(messages::Synchronized { more }.encode_to_vec());
            }
            "CreateContainer" => return Ok(self.create(Message::decode(payload)?).encode_to_vec()),
            "PostCreateContainer" => self.refusals.created(&id_in(payload)?),
            "RemoveContainer" => self.refusals.removed(&id_in(payload)?),
            // Older engines send those two events by this one call.
            "StateChange" => {
                let change = messages::StateChange::decode(payload)?;
                let id = change.container.unwrap_or_default().id;
                match Event::try_from(change.event) {
                    Ok(Event::PostCreate) => self.refusals.created(&id),
                    Ok(Event::Remove) => self.refusals.removed(&id),
                    _ => {}
                }
            }
            _ => {}
        }
        Ok(Vec::new())
    }

    fn create(&mut self, call: messages::AboutContainer) -> messages::Created {
        let (pod, container) = (call.pod.unwrap_or_default(), call.container.unwrap_or_default());
        let hooks = container.hooks.unwrap_or_default();
        let is_ours = |hook: messages::Hook| Hook::run_as(hook.path.into(), hook.args).is_ours();
        if hooks.prestart.into_iter().chain(hooks.create_runtime).any(is_ours) {
            return messages::Created::default();
        }
        if let Err(fatal) = self.hook.check_binary() {
            self.end = Some(Err(io::Error::other(fatal.message)));
            return messages::Created::default();
        }
        if !self.refusals.may_hook(container.id, (pod.uid, container.name), Instant::now()) {
            return messages::Created::default();
        }
        let Hook { path, args, env, timeout } = self.hook.hook.in_a_shell();
        let timeout = timeout.map(|value| messages::OptionalInt { value });
        let hook = messages::Hook { path: path.to_string_lossy().into(), args, env, timeout };
        let hooks = messages::Hooks { prestart: Vec::new(), create_runtime: vec![hook] };
        messages::Created { adjust: Some(messages::Adjustment { hooks: Some(hooks) }) }
    }
}

fn id_in(payload: &[u8]) -> io::Result<String> {
    Ok(messages::AboutContainer::decode(payload)?.container.unwrap_or_default().id)
}
