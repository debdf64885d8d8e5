//! The server under load.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::Uri;
use serde::Serialize;
use shardvec_protocol::quoted;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Peer {
    Shardvec,
    Redis,
}

pub struct Target {
    pub peer: Peer,
    /// `host:port`.
    pub address: String,
}

impl Target {
    pub fn parse(url: &str) -> Result<Self> {
        // Checked first, so that no message repeats a password.
        ensure!(!url.contains('@'), "--url holds a user or a password; expected a host and port");
        let expected = "expected one like http://127.0.0.1:7070 or redis://127.0.0.1:6379";
        let unfit = || anyhow!("--url is {}; {expected}", quoted(url));
        let uri: Uri = url.parse().map_err(|_| unfit())?;
        let (peer, default_port) = match uri.scheme_str() {
            Some("http") | None => (Peer::Shardvec, 80),
            Some("redis") => (Peer::Redis, 6379),
            Some(_) => bail!(unfit()),
        };
        ensure!(matches!(uri.path(), "" | "/") && uri.query().is_none(), unfit());
        let host = uri.host().ok_or_else(unfit)?;
        let port = match uri.port_u16() {
            Some(port) => port,
            None if uri.authority().is_some_and(|all| all.as_str() == host) => default_port,
            None => bail!(unfit()),
        };
        Ok(Self { peer, address: format!("{host}:{port}") })
    }

    pub fn connect(&self) -> Result<TcpStream> {
        let unreachable = || format!("no answer from {}", self.address);
        let mut outcome = Err(std::io::ErrorKind::AddrNotAvailable.into());
        for address in self.address.to_socket_addrs().with_context(unreachable)? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        let socket = outcome.with_context(unreachable)?;
        socket.set_nodelay(true)?;
        Ok(socket)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_a_peer_and_an_address_and_nothing_else() {
        let target = Target::parse("redis://localhost").unwrap();
        assert_eq!((target.peer, target.address.as_str()), (Peer::Redis, "localhost:6379"));
        assert_eq!(Target::parse("http://[::1]:7070/").unwrap().address, "[::1]:7070");
        for url in ["redis://localhost/3", "ftp://localhost", "redis://localhost:99999", ""] {
            assert!(Target::parse(url).is_err(), "{url}");
        }
        let error = Target::parse("redis://me:secret@localhost").err().unwrap();
        assert!(!error.to_string().contains("secret"));
    }
}
