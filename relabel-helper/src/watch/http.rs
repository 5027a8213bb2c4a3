//! Serves a few pages to all clients on one thread, which never waits for any one of them.
//!
//! The HTTP servers that need no async runtime give each client a thread, so idle connections
//! either use up the threads or lock out the scraper. Here a new client displaces the oldest.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use httparse::{EMPTY_HEADER, Request, Status};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

const MOST_CLIENTS: usize = 32;
const MOST_REQUEST_BYTES: usize = 16 << 10;
const MOST_HEADERS: usize = 64;
/// The time that a client has to send its request and read the answer.
const CLIENT_LIMIT: Duration = Duration::from_secs(10);
/// The thread rests this many times as long as it has worked, so that a flood of requests cannot
/// use up the process's CPU limit.
const REST_FACTOR: u32 = 4;
const LONGEST_REST: Duration = Duration::from_millis(100);

pub struct Page {
    pub status: &'static str,
    pub content_type: &'static str,
    pub body: String,
}

struct Client {
    stream: TcpStream,
    arrived: Instant,
    request: Vec<u8>,
    /// What is left to send, once the request is whole.
    answer: Option<VecDeque<u8>>,
}

impl Page {
    pub fn plain(status: &'static str, body: &str) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: body.into() }
    }

    fn into_bytes(self, has_body: bool) -> Vec<u8> {
        let Self { status, content_type, body } = self;
        let (length, body) = (body.len(), if has_body { &*body } else { "" });
        format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\n\
             Allow: GET, HEAD\r\nConnection: close\r\n\r\n{body}"
        )
        .into()
    }
}

/// Starts the thread, and returns the address that it listens on. `pages` maps a path to its page.
pub fn serve(
    listener: TcpListener,
    mut pages: impl FnMut(&str) -> Page + Send + 'static,
) -> io::Result<SocketAddr> {
    let address = listener.local_addr()?;
    listener.set_nonblocking(true)?;
    let mut clients = VecDeque::new();
    thread::Builder::new().spawn(move || {
        loop {
            wait(&listener, &clients);
            let started = Instant::now();
            let arrivals = listener.incoming().take(MOST_CLIENTS).map_while(Result::ok);
            clients.extend(arrivals.flat_map(Client::new));
            clients.retain_mut(|client| {
                let must_wait = |error: io::Error| error.kind() == ErrorKind::WouldBlock;
                client.attend(&mut pages).is_err_and(must_wait)
                    && client.arrived.elapsed() < CLIENT_LIMIT
            });
            clients.drain(..clients.len().saturating_sub(MOST_CLIENTS));
            thread::sleep((started.elapsed() * REST_FACTOR).min(LONGEST_REST));
        }
    })?;
    Ok(address)
}

fn wait(listener: &TcpListener, clients: &VecDeque<Client>) {
    let mut awaited = vec![PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
    awaited.extend(clients.iter().map(|client| {
        let event = if client.answer.is_some() { PollFlags::POLLOUT } else { PollFlags::POLLIN };
        PollFd::new(client.stream.as_fd(), event)
    }));
    _ = poll(&mut awaited, if clients.is_empty() { PollTimeout::NONE } else { 1000_u16.into() });
}

impl Client {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream, arrived: Instant::now(), request: Vec::new(), answer: None })
    }

    /// Goes as far as it can without waiting. `Ok` means that the client has its answer.
    fn attend(&mut self, pages: &mut impl FnMut(&str) -> Page) -> io::Result<()> {
        while self.answer.is_none() {
            let mut piece = [0; 4096];
            match self.stream.read(&mut piece)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                length => self.request.extend(&piece[..length]),
            }
            self.answer = answer(&self.request, pages).map(VecDeque::from);
        }
        while let Some(rest) = self.answer.as_mut().filter(|rest| !rest.is_empty()) {
            let sent = self.stream.write(rest.as_slices().0)?;
            rest.drain(..sent);
        }
        Ok(())
    }
}

/// `None` if the request is not whole yet.
fn answer(bytes: &[u8], pages: &mut impl FnMut(&str) -> Page) -> Option<Vec<u8>> {
    let mut headers = [EMPTY_HEADER; MOST_HEADERS];
    let mut request = Request::new(&mut headers);
    let page = match (request.parse(bytes), request.method, request.path) {
        (Ok(Status::Partial), ..) if bytes.len() < MOST_REQUEST_BYTES => return None,
        (Ok(Status::Complete(_)), Some("GET" | "HEAD"), Some(target)) => {
            pages(target.split_once('?').map_or(target, |(path, _)| path))
        }
        (Ok(Status::Complete(_)), ..) => Page::plain("405 Method Not Allowed", ""),
        _ => Page::plain("400 Bad Request", ""),
    };
    Some(page.into_bytes(request.method != Some("HEAD")))
}
