//! An engine's side of NRI. It encodes its messages by hand, so that it shares no mistake with the
//! plugin. The cluster test has the real containerd.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use prost::encoding::{decode_varint, encode_varint};
use serde_json::{Value, json};

const SOCKET: &str = "/run/nri/nri.sock";
pub const POST_CREATE: u8 = 5;
pub const REMOVE: u8 = 11;

pub struct Engine {
    pub stream: UnixStream,
    calls: u32,
}

pub fn listen() -> UnixListener {
    fs::create_dir_all("/run/nri").unwrap();
    _ = fs::remove_file(SOCKET);
    UnixListener::bind(SOCKET).unwrap()
}

/// A field that has a length: a string or a message.
pub fn field(number: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    encode_varint(value.as_ref().len() as u64, &mut bytes);
    [&bytes, value.as_ref()].concat()
}

/// The values of one field. A number is given as its decimal digits.
fn fields(mut message: &[u8], number: u64) -> Vec<Vec<u8>> {
    let mut values = Vec::new();
    while !message.is_empty() {
        let (key, size) =
            (decode_varint(&mut message).unwrap(), decode_varint(&mut message).unwrap());
        let value = match key & 7 {
            0 => size.to_string().into_bytes(),
            _ => message.split_off(..usize::try_from(size).unwrap()).unwrap().to_vec(),
        };
        values.extend((key >> 3 == number).then_some(value));
    }
    values
}

fn texts(message: &[u8], number: u64) -> Vec<String> {
    fields(message, number).into_iter().map(|text| String::from_utf8(text).unwrap()).collect()
}

fn length(bytes: &[u8]) -> [u8; 4] {
    u32::try_from(bytes.len()).unwrap().to_be_bytes()
}

pub fn frame(channel: u32, bytes: &[u8]) -> Vec<u8> {
    [&channel.to_be_bytes(), &length(bytes), bytes].concat()
}

pub fn ttrpc(call: u32, kind: u8, message: &[u8]) -> Vec<u8> {
    [&length(message), &call.to_be_bytes(), &[kind, 0][..], message].concat()
}

impl Engine {
    /// Takes the plugin's registration, and configures it.
    pub fn greet(listener: &UnixListener, name: &str) -> Self {
        let mut engine = Self { stream: listener.accept().unwrap().0, calls: 1 };
        engine.stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        assert_eq!(texts(&engine.receive(2), 2), ["RegisterPlugin"]);
        engine.stream.write_all(&frame(2, &ttrpc(1, 2, &field(1, "")))).unwrap();
        let events = 1 << 3 | 1 << (POST_CREATE - 1) | 1 << (REMOVE - 1);
        assert_eq!(texts(&engine.call("Configure", &field(2, name)), 2), [events.to_string()]);
        engine
    }

    /// As containerd, with so many containers that it lists them in two calls.
    pub fn containerd(listener: &UnixListener) -> Self {
        let mut engine = Self::greet(listener, "containerd");
        let many = [field(2, field(1, vec![b'x'; 100_000])), vec![3 << 3, 1]].concat();
        assert_eq!(texts(&engine.call("Synchronize", &many), 2), ["1"]);
        assert_eq!(engine.call("Synchronize", &[]), b"");
        engine
    }

    fn receive(&mut self, channel: u8) -> Vec<u8> {
        let mut headers = [0; 18];
        self.stream.read_exact(&mut headers).unwrap();
        assert_eq!(headers[3], channel);
        let mut message = vec![0; u32::from_be_bytes(headers[8..12].try_into().unwrap()) as usize];
        self.stream.read_exact(&mut message).unwrap();
        message
    }

    /// Returns the reply, which must be no error.
    pub fn call(&mut self, method: &str, payload: &[u8]) -> Vec<u8> {
        self.calls += 2;
        let request = ttrpc(self.calls, 1, &[field(2, method), field(3, payload)].concat());
        request.chunks(4096).for_each(|part| self.stream.write_all(&frame(1, part)).unwrap());
        let response = self.receive(1);
        assert_eq!(fields(&response, 1), [b""], "its status");
        fields(&response, 2).concat()
    }

    /// Asks about the attempt `id` at the container `name`, and returns the hook that is added.
    pub fn create(&mut self, name: &str, id: &str, present: Option<&Value>) -> Option<Value> {
        let hooks = present.map(|hook| {
            let words = hook["args"].as_array().unwrap().iter();
            let words = words.flat_map(|word| field(2, word.as_str().unwrap())).collect();
            field(10, field(2, [field(1, hook["path"].as_str().unwrap()), words].concat()))
        });
        let container = [field(1, id), field(3, name), hooks.unwrap_or_default()].concat();
        let reply = self
            .call("CreateContainer", &[field(1, field(3, "uid")), field(2, container)].concat());
        let hook = fields(&fields(&fields(&reply, 1).pop()?, 5)[0], 2).remove(0);
        let timeout: u64 = texts(&fields(&hook, 4)[0], 1)[0].parse().unwrap();
        Some(
            json!({ "path": texts(&hook, 1)[0], "args": texts(&hook, 2), "env": texts(&hook, 3), "timeout": timeout }),
        )
    }

    /// Sends an event as containerd 1.7 does, or as the newest does.
    pub fn event(&mut self, event: u8, id: &str, is_old: bool) {
        let method = if event == REMOVE { "RemoveContainer" } else { "PostCreateContainer" };
        if is_old {
            self.call("StateChange", &[vec![1 << 3, event], field(3, field(1, id))].concat());
        } else {
            self.call(method, &field(2, field(1, id)));
        }
    }

    /// Creates a container, and returns its hook.
    pub fn run(&mut self, name: &str) -> Option<Value> {
        let hook = self.create(name, name, None);
        self.event(POST_CREATE, name, false);
        hook
    }

    pub fn assert_closed(mut self) {
        assert!(matches!(self.stream.read(&mut [0]), Ok(0) | Err(_)));
    }
}
