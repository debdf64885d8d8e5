//! A non-blocking socket with one request in flight at most.

use std::io::{self, ErrorKind, Write};
use std::net::TcpStream;

use anyhow::Result;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags};

use crate::check::Checker;
use crate::driver::Load;
use crate::wire::{self, Call, Reply, Wire};

/// The least room that a read is given.
const READ_BYTES: usize = 64 << 10;

/// Reply buffers. Connections borrow the one that was used last, since it is still in the cache.
pub type Inboxes = Vec<Vec<u8>>;

pub struct Connection {
    pub ids: Vec<u64>,
    socket: TcpStream,
    wire: Box<dyn Wire>,
    outbox: Vec<u8>,
    sent: usize,
    inbox: Option<Vec<u8>>,
}

impl Connection {
    pub fn open(load: &Load) -> Result<Self> {
        let socket = load.target.connect()?;
        socket.set_nonblocking(true)?;
        let wire = wire::new(load);
        Ok(Self { ids: Vec::new(), socket, wire, outbox: Vec::new(), sent: 0, inbox: None })
    }

    /// Starts a call on `self.ids`.
    pub fn send(&mut self, call: Call) {
        self.outbox.clear();
        self.sent = 0;
        self.wire.encode(call, &self.ids, &mut self.outbox);
        // A broken socket polls as ready, and `advance` then reports it.
        let _ = self.write();
    }

    /// What the call in flight waits for. A refusal may come before the request is all sent.
    pub fn interest(&self) -> PollFd<'_> {
        let writing = if self.is_sending() { PollFlags::OUT } else { PollFlags::empty() };
        PollFd::new(&self.socket, PollFlags::IN | writing)
    }

    /// Moves the call on, and returns its reply once that is whole. A connection that broke is a
    /// refusal; only a reply that makes no sense is an error.
    pub fn advance(&mut self, inboxes: &mut Inboxes) -> Result<Option<Reply>> {
        let written = self.write();
        let inbox = self.inbox.get_or_insert_with(|| inboxes.pop().unwrap_or_default());
        inbox.reserve(READ_BYTES);
        let read = rustix::io::read(&self.socket, spare_capacity(inbox)).map_err(io::Error::from);
        let broken = match read {
            Ok(0) => "the server closed the connection".to_owned(),
            Ok(_) => {
                let reply = self.wire.scan(inbox)?;
                let cut_short = self.is_sending();
                return Ok(reply.map(|reply| Reply { closing: reply.closing | cut_short, ..reply }));
            }
            Err(error) => match unless_busy(error).and(written) {
                Ok(()) => return Ok(None),
                Err(error) => format!("the connection broke: {error}"),
            },
        };
        Ok(Some(Reply { refusal: Some(broken), closing: true }))
    }

    /// Checks the reply to a lookup.
    pub fn check(&mut self, checker: &mut Checker) -> Result<()> {
        self.wire.check(self.inbox.get_or_insert_default(), &self.ids, checker)
    }

    /// Gives the reply's buffer back.
    pub fn release(&mut self, inboxes: &mut Inboxes) {
        if let Some(mut inbox) = self.inbox.take() {
            inbox.clear();
            inboxes.push(inbox);
        }
    }

    fn is_sending(&self) -> bool {
        self.sent < self.outbox.len()
    }

    fn write(&mut self) -> io::Result<()> {
        if !self.is_sending() {
            return Ok(());
        }
        let written = self.socket.write(&self.outbox[self.sent..]);
        written.map(|bytes| self.sent += bytes).or_else(unless_busy)
    }
}

fn unless_busy(error: io::Error) -> io::Result<()> {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::Interrupted => Ok(()),
        _ => Err(error),
    }
}
