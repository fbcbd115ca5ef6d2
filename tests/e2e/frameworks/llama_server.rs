//! llama.cpp's server as Debian ships it, which replays a graph for each token.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rocm_otel_harness::{Running, Runtime, available, llama};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Grids, assert_has_kernels, assert_traced_to_its_end, replays};

const REQUESTS: u64 = 6;
const TOKENS: u64 = 100;
const TIMEOUT: Duration = Duration::from_secs(300);

#[test]
#[ignore = "takes 6 GB of disk: cargo xtask frameworks"]
fn it_answers_requests_until_it_is_interrupted() {
    let Some(runtime) = available(Runtime::llama_cpp()) else { return };
    let (model, folder) = (llama::model(), TempDir::new().unwrap());
    let log = folder.path().join("log");
    let serve = |server: Running| {
        let port = port_once_ready(&log);
        for number in 0..REQUESTS {
            assert_eq!(complete(port, &format!("Request {number}"))["tokens_predicted"], TOKENS);
        }
        server.signal(libc::SIGINT);
        let finished = server.succeed();
        fs::remove_file(&log).unwrap();
        finished
    };
    let telemetry =
        assert_traced_to_its_end(llama::server(&runtime, model.path(), &log), Grids::Fixed, serve);
    assert_has_kernels(&telemetry, &["rms_norm", "mul_mat_vec"]);
    assert!(replays(&telemetry) > REQUESTS * TOKENS / 2, "{} replays", replays(&telemetry));
}

/// The port that the server chose, which it logs when its model is loaded.
fn port_once_ready(log: &Path) -> u16 {
    let started = Instant::now();
    loop {
        let text = fs::read_to_string(log).unwrap_or_default();
        let line =
            text.split_once("listening on http://127.0.0.1:").and_then(|(_, rest)| rest.split_once('\n'));
        if let Some((port, _)) = line {
            return port.trim().parse().unwrap();
        }
        assert!(started.elapsed() < TIMEOUT, "the server does not listen:\n{text}");
        thread::sleep(Duration::from_millis(50));
    }
}

fn complete(port: u16, prompt: &str) -> Value {
    let body =
        json!({"prompt": prompt, "n_predict": TOKENS, "temperature": 0, "ignore_eos": true}).to_string();
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    let head = format!(
        "POST /completion HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {}",
        body.len()
    );
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").expect("the server gave no answer");
    assert!(head.contains(" 200 "), "{response}");
    serde_json::from_str(body).unwrap()
}
