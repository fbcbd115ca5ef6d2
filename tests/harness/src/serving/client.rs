//! Just enough of an HTTP client to read a stream of events, and to hang up in the middle of one.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use serde_json::Value;

/// Makes a connection for each request, to a port on loopback.
#[derive(Clone, Copy, Debug)]
pub struct Client {
    pub(super) port: u16,
}

impl Client {
    fn send(self, start: &str, headers: &[(&str, String)], body: &str) -> io::Result<Response> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        stream.set_read_timeout(Some(Duration::from_secs(300)))?;
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let request = format!(
            "{start} HTTP/1.1\r\nhost: 127.0.0.1\r\nconnection: close\r\ncontent-type: application/json\r\n\
             content-length: {}\r\n{headers}\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes())?;
        Ok(Response(BufReader::new(stream)))
    }

    pub(super) fn is_healthy(self) -> bool {
        let Ok(text) = self.send("GET /health", &[], "").and_then(Response::whole) else { return false };
        assert!(!text.starts_with("HTTP/1.1 500"), "{text}");
        text.starts_with("HTTP/1.1 200")
    }

    /// Returns the body of the response.
    #[track_caller]
    pub fn get(self, path: &str) -> String {
        self.send(&format!("GET {path}"), &[], "").unwrap().body()
    }

    /// Sends a request, and does not wait for its response.
    #[track_caller]
    pub fn post(self, path: &str, headers: &[(&str, String)], body: &Value) -> Response {
        self.send(&format!("POST {path}"), headers, &body.to_string()).unwrap()
    }
}

/// A response that is still to be read. Dropping it hangs up.
#[derive(Debug)]
pub struct Response(BufReader<TcpStream>);

impl Response {
    fn whole(mut self) -> io::Result<String> {
        let mut text = String::new();
        self.0.read_to_string(&mut text).map(|_| text)
    }

    /// Waits for all of it, which must be a success.
    #[track_caller]
    pub fn body(self) -> String {
        let text = self.whole().unwrap();
        assert!(text.starts_with("HTTP/1.1 200"), "{text}");
        text.split_once("\r\n\r\n").unwrap().1.to_owned()
    }

    /// Waits for the next server-sent event. The servers put each in one chunk, so chunks need no decoding.
    #[track_caller]
    pub fn event(&mut self) -> Option<Value> {
        let mut lines = (&mut self.0).lines().map(Result::unwrap);
        let data = lines.find_map(|line| line.strip_prefix("data: ").map(str::to_owned))?;
        (data != "[DONE]").then(|| serde_json::from_str(&data).unwrap())
    }
}
