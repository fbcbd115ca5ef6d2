//! Ports that are chosen here and listened on by another process.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

/// A port on loopback, which displays as `127.0.0.1:PORT`.
///
/// It stays bound, so Linux gives it to nobody who asks for any free port. A server that names it and sets
/// `SO_REUSEADDR`, as Go does, can listen on it.
#[derive(Debug)]
pub struct Port {
    /// Its address.
    pub address: SocketAddr,
    _bound: Socket,
}

impl Port {
    /// Takes a free one.
    pub fn reserve() -> Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        Ok(Self { address: socket.local_addr()?.as_socket().context("no IP address")?, _bound: socket })
    }

    /// Its URL, without a path.
    pub fn url(&self) -> String {
        format!("http://{self}")
    }

    /// Asks for a path, and returns the body of a successful answer.
    pub fn get(&self, path: &str, query: &[(&str, &str)]) -> Result<String> {
        let settings = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = settings.timeout_global(Some(std::time::Duration::from_secs(120))).build().new_agent();
        let mut answer = agent.get(self.url() + path).query_pairs(query.iter().copied()).call()?;
        let body = answer.body_mut().with_config().limit(1 << 30).read_to_string()?;
        anyhow::ensure!(answer.status().is_success(), "{path} {query:?}: {} {body}", answer.status());
        Ok(body)
    }

    /// The `data` of an answer in JSON, as both Jaeger and Prometheus give it.
    pub(crate) fn data(&self, path: &str, query: &[(&str, &str)]) -> Result<serde_json::Value> {
        Ok(serde_json::from_str::<serde_json::Value>(&self.get(path, query)?)?["data"].take())
    }
}

impl fmt::Display for Port {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.address.fmt(out)
    }
}
