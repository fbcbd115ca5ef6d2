//! A Chromium process, and its DevTools protocol over a pair of sockets that only it has.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

/// The page needs no network, so the browser gets none: every name fails to resolve.
const FLAGS: [&str; 10] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
];
const TIMEOUT: Duration = Duration::from_secs(90);

pub struct DevTools {
    child: Child,
    socket: BufReader<UnixStream>,
    folder: TempDir,
    last_id: u64,
    /// The tab that calls go to.
    session: Option<Value>,
    /// The notifications so far.
    pub events: Vec<Value>,
}

impl DevTools {
    pub fn start(chromium: &Path) -> Self {
        let (folder, (ours, theirs)) = (tempfile::tempdir().unwrap(), UnixStream::pair().unwrap());
        ours.set_read_timeout(Some(TIMEOUT)).unwrap();
        // The protocol is read from descriptor 3 and written to 4.
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$@" 3<&0 4<&0 </dev/null >&2"#, "sh"]).arg(chromium).args(FLAGS);
        // SAFETY: `geteuid` has no preconditions.
        if unsafe { libc::geteuid() } == 0 {
            command.arg("--no-sandbox");
        }
        command.arg(format!("--user-data-dir={}", folder.path().join("profile").display()));
        command.env("TMPDIR", folder.path()).process_group(0);
        command.envs(["DBUS_SYSTEM_BUS_ADDRESS", "DBUS_SESSION_BUS_ADDRESS"].map(|bus| (bus, "disabled:")));
        command.stdin(OwnedFd::from(theirs)).stderr(File::create(folder.path().join("log")).unwrap());
        let child = command.spawn().unwrap();
        drop(command);
        let mut tools = Self {
            child,
            socket: BufReader::new(ours),
            folder,
            last_id: 0,
            session: None,
            events: Vec::new(),
        };
        let tab = tools.call("Target.createTarget", json!({"url": "about:blank"}));
        let mut attached =
            tools.call("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true}));
        tools.session = Some(attached["sessionId"].take());
        tools
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        self.socket.get_mut().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut message = self.receive();
            if message["id"] == self.last_id {
                assert!(message["error"].is_null(), "{request} failed: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    /// Waits until a notification is among the events.
    pub fn wait_for(&mut self, method: &str) {
        while !self.events.iter().any(|event| event["method"] == method) {
            let event = self.receive();
            self.events.push(event);
        }
    }

    fn receive(&mut self) -> Value {
        let mut message = Vec::new();
        let read = self.socket.read_until(0, &mut message);
        let log = || fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        assert!(message.pop() == Some(0), "Chromium does not answer ({read:?}):\n{:.1000}", log());
        serde_json::from_slice(&message).unwrap()
    }
}

impl Drop for DevTools {
    fn drop(&mut self) {
        // SAFETY: the child leads a group of its own, and keeps that number until it is waited for.
        unsafe { libc::killpg(self.child.id() as libc::pid_t, libc::SIGKILL) };
        let _ = self.child.wait();
    }
}
