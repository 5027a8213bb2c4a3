//! The two layers between NRI's socket and its protobuf messages.
//!
//! The socket carries *frames*, each a channel, a length and that many bytes. The bytes of one
//! channel are a stream of ttrpc messages, each with a header. A message may span frames.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};

/// A ttrpc header has the message's length, the number of its call, its type, and flags.
const HEADER_BYTES: usize = 10;
/// ttrpc's own limit.
const MOST_MESSAGE_BYTES: usize = 4 << 20;
/// The engine fails on a frame that is larger than its read buffer.
const MOST_SENT_FRAME_BYTES: usize = 4096;
const REQUEST: u8 = 1;
const RESPONSE: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    EnginesCalls = 1,
    OurCalls = 2,
}

/// A message, with the number of its call.
type Received = (Channel, u32, Vec<u8>);

pub struct Wire<S> {
    socket: BufReader<S>,
    /// For each channel, the bytes that are not a whole message yet.
    waiting: [(Channel, Vec<u8>); 2],
}

impl<S: Read + Write> Wire<S> {
    pub fn new(socket: S) -> Self {
        let waiting = [Channel::EnginesCalls, Channel::OurCalls].map(|it| (it, Vec::new()));
        Self { socket: BufReader::new(socket), waiting }
    }

    pub fn send(&mut self, channel: Channel, call: u32, message: &[u8]) -> io::Result<()> {
        let kind = if channel == Channel::OurCalls { REQUEST } else { RESPONSE };
        let bytes = [&length_of(message), &call.to_be_bytes(), &[kind, 0][..], message].concat();
        bytes.chunks(MOST_SENT_FRAME_BYTES).try_for_each(|part| {
            let frame = [&(channel as u32).to_be_bytes(), &length_of(part), part].concat();
            self.socket.get_mut().write_all(&frame)
        })
    }

    /// `None` if the engine has closed the connection between two frames.
    pub fn receive(&mut self) -> io::Result<Option<Received>> {
        loop {
            for (channel, bytes) in &mut self.waiting {
                if let Some(message) = take_message(*channel, bytes)? {
                    return Ok(Some(message));
                }
            }
            if self.socket.fill_buf()?.is_empty() {
                return Ok(None);
            }
            self.read_frame()?;
        }
    }

    fn read_frame(&mut self) -> io::Result<()> {
        let mut header = [0; 8];
        self.socket.read_exact(&mut header)?;
        let (channel, length) = (number(&header[..4]), number(&header[4..]) as usize);
        let Some((_, bytes)) = self.waiting.iter_mut().find(|(it, _)| *it as u32 == channel) else {
            return Err(malformed(format!("a frame for the unknown channel {channel}")));
        };
        check_length(length.saturating_sub(HEADER_BYTES))?;
        let start = bytes.len();
        bytes.resize(start + length, 0);
        self.socket.read_exact(&mut bytes[start..])
    }
}

fn take_message(channel: Channel, bytes: &mut Vec<u8>) -> io::Result<Option<Received>> {
    let Some(header) = bytes.get(..HEADER_BYTES) else { return Ok(None) };
    let (length, call, kind) = (number(&header[..4]) as usize, number(&header[4..8]), header[8]);
    check_length(length)?;
    if kind != if channel == Channel::OurCalls { RESPONSE } else { REQUEST } {
        return Err(malformed(format!("a message of the unexpected type {kind}")));
    }
    let Some(message) = bytes.get(HEADER_BYTES..HEADER_BYTES + length) else { return Ok(None) };
    let message = message.to_vec();
    *bytes = bytes.split_off(HEADER_BYTES + length);
    Ok(Some((channel, call, message)))
}

fn check_length(length: usize) -> io::Result<()> {
    if length > MOST_MESSAGE_BYTES {
        return Err(malformed(format!("a message of {length} bytes, over the limit of 4 MiB")));
    }
    Ok(())
}

fn malformed(what: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what)
}

fn number(bytes: &[u8]) -> u32 {
    u32::from_be_bytes(bytes.try_into().expect("the caller gives four bytes"))
}

fn length_of(bytes: &[u8]) -> [u8; 4] {
    u32::try_from(bytes.len()).expect("our messages are small").to_be_bytes()
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use fastrand::Rng;
    use prost::Message;

    use super::super::messages::{AboutContainer, Request, StateChange};
    use super::*;

    fn receive_all(bytes: Vec<u8>) -> io::Result<Vec<Received>> {
        let mut wire = Wire::new(Cursor::new(bytes));
        std::iter::from_fn(|| wire.receive().transpose()).collect()
    }

    /// Random messages, and their bytes in frames of random sizes, with the channels mixed.
    fn traffic(random: &mut Rng) -> (Vec<Received>, Vec<u8>) {
        let (mut messages, mut streams, mut bytes) = (Vec::new(), [vec![], vec![]], Vec::new());
        for call in 0..random.u32(1..8) {
            let index = random.usize(..2);
            let (channel, kind) =
                [(Channel::EnginesCalls, REQUEST), (Channel::OurCalls, RESPONSE)][index];
            let mut message = vec![0; random.usize(..300)];
            random.fill(&mut message);
            let header = [&length_of(&message)[..], &call.to_be_bytes(), &[kind, 0]].concat();
            streams[index].extend([header, message.clone()].concat());
            messages.push((channel, call, message));
        }
        while streams.iter().any(|stream| !stream.is_empty()) {
            let channel = random.u32(1..=2);
            let stream = &mut streams[channel as usize - 1];
            let part: Vec<_> = stream.drain(..random.usize(..=stream.len())).collect();
            bytes.extend([&channel.to_be_bytes()[..], &length_of(&part), &part].concat());
        }
        (messages, bytes)
    }

    #[test]
    fn messages_survive_any_framing() {
        for seed in 0..500 {
            let (sent, bytes) = traffic(&mut Rng::with_seed(seed));
            let mut received = receive_all(bytes).unwrap();
            received.sort_by_key(|message| message.1);
            assert_eq!(received, sent, "seed {seed}");
        }
    }

    #[test]
    fn a_stream_that_is_cut_short_gives_only_messages_that_were_sent() {
        for seed in 0..500 {
            let mut random = Rng::with_seed(seed);
            let (sent, mut bytes) = traffic(&mut random);
            bytes.truncate(random.usize(..bytes.len()));
            match receive_all(bytes) {
                Ok(received) => assert!(received.iter().all(|it| sent.contains(it)), "seed {seed}"),
                Err(error) => assert_eq!(error.kind(), ErrorKind::UnexpectedEof, "seed {seed}"),
            }
        }
    }

    #[test]
    fn damage_gives_an_error_or_messages_within_the_limit() {
        let mut errors = 0;
        for seed in 0..2000 {
            let mut random = Rng::with_seed(seed);
            let (_, mut bytes) = traffic(&mut random);
            for _ in 0..random.usize(1..6) {
                let position = random.usize(..bytes.len());
                bytes[position] = random.u8(..);
            }
            let received = receive_all(bytes.clone()).inspect_err(|_| errors += 1);
            for (_, _, message) in received.into_iter().flatten() {
                assert!(message.len() < bytes.len(), "seed {seed}");
                _ = (Request::decode(&*message), AboutContainer::decode(&*message));
                _ = StateChange::decode(&*message);
            }
        }
        assert!(errors > 100);
    }

    #[test]
    fn a_long_reply_goes_in_frames_that_the_engine_can_read() {
        let mut wire = Wire::new(Cursor::new(Vec::new()));
        wire.send(Channel::EnginesCalls, 7, &[1; 5000]).unwrap();
        let sent = wire.socket.into_inner().into_inner();
        assert_eq!([number(&sent[4..8]), number(&sent[4108..4112])], [4096, 914]);
    }
}
