//! The requests that the tests send. Nothing here depends on how fast the machine is.

use std::thread;
use std::time::{Duration, Instant};

use rocm_otel_harness::InferenceServer;
use rocm_otel_harness::serving::{ADMIN_KEY, Client, OUTPUT, Response};
use serde_json::{Value, json};

pub const BATCH_SIZE: u32 = 4;
pub const SMALL_CACHE: u32 = 1_024;
/// Every prompt repeats this.
pub const PROMPT: &str = "confidential-prompt ";
/// More tokens than any test waits for.
const ENDLESS: usize = 15_000;

/// A request, and what must be true of it.
#[derive(Clone, Debug, Default)]
pub struct Sent {
    pub number: u32,
    pub has_header: bool,
    pub is_sampled: bool,
    pub choices: usize,
    /// None if the server decides, so that only its model knows.
    pub preemptions: Option<i64>,
    /// It was in the queue for at least this long.
    pub waited: Duration,
    /// The least time that others' prefills took while it was decoding, or None if that may be any.
    pub contention: Option<f64>,
    /// The most tokens that its prefill may compute.
    pub uncached: Option<u64>,
}

impl Sent {
    pub fn trace_id(&self) -> u128 {
        0xca11 << 112 | u128::from(self.number)
    }

    pub fn caller_id(&self) -> u64 {
        0xca11 << 48 | u64::from(self.number)
    }
}

pub struct Traffic {
    server: InferenceServer,
    client: Client,
    pub sent: Vec<Sent>,
    /// Of each whole response, what is the same in every run.
    pub responses: Vec<Value>,
}

impl Traffic {
    pub fn new(server: InferenceServer, client: Client) -> Self {
        Self { server, client, sent: Vec::new(), responses: Vec::new() }
    }

    /// Every kind of request, for a server with one replica.
    pub fn everything(&mut self) {
        self.long_prefill();
        self.full_queue();
        self.preempted();
        self.cached_prefix();
        self.ordinary();
    }

    /// Requests that run to their end. Each has a length of its own, which identifies its trace if it has no
    /// header.
    pub fn ordinary(&mut self) {
        let alone = self.complete(Sent { contention: Some(0.0), ..traced() }, 50, 21, json!({}));
        self.expect(alone, 21);

        let lengths = [(30, 23), (300, 25), (1500, 27), (40, 29), (700, 31), (60, 33)];
        let together = lengths.map(|(prompt, tokens)| self.complete(traced(), prompt, tokens, json!({})));
        for (response, (_, tokens)) in together.into_iter().zip(lengths) {
            self.expect(response, tokens);
        }

        let mut stream = self.complete(traced(), 80, 35, json!({ "stream": true }));
        let events = std::iter::from_fn(|| stream.event());
        let text: String =
            events.map(|event| event["choices"][0]["text"].as_str().unwrap().to_owned()).collect();
        assert_eq!(text, output(35));

        let unsampled = self.complete(Sent { is_sampled: false, ..traced() }, 30, 37, json!({}));
        self.expect(unsampled, 37);
        let without_header = self.complete(Sent { has_header: false, ..traced() }, 30, 39, json!({}));
        self.expect(without_header, 39);

        let prompt = self.note(traced(), 90, None);
        let chat = json!({ "messages": [{ "role": "user", "content": prompt }] });
        let chat = self.post("/v1/chat/completions", 41, chat);
        self.expect(chat, 41);
    }

    pub fn several_choices(&mut self) {
        let response =
            self.complete(Sent { choices: 3, ..traced() }, 100, 43, json!({ "n": 3, "temperature": 1 }));
        self.expect(response, 43);
    }

    /// A prefill of 0.4 s, in four chunks, delays three streams. Their clients then hang up.
    fn long_prefill(&mut self) {
        let streams = [(); 3].map(|()| self.endless(Sent { contention: Some(0.39), ..traced() }));
        let long = self.complete(traced(), 4000, 3, json!({}));
        self.expect(long, 3);
        // The streams decode again after the prefill, at the latest beside this request.
        let later = self.complete(traced(), 20, 5, json!({}));
        self.expect(later, 5);
        drop(streams);
        self.wait_for_load(0, 0);
    }

    /// While the batch is full, one client gives up and another waits.
    fn full_queue(&mut self) {
        let streams = [(); BATCH_SIZE as usize].map(|()| self.endless(traced()));
        let abandoned = self.complete(traced(), 20, 5, json!({ "stream": true }));
        self.wait_for_load(BATCH_SIZE, 1);
        drop(abandoned);
        self.wait_for_load(BATCH_SIZE, 0);

        let waited = Duration::from_millis(300);
        let patient = self.complete(Sent { waited, ..traced() }, 20, 7, json!({}));
        self.wait_for_load(BATCH_SIZE, 1);
        thread::sleep(waited);
        drop(streams);
        self.expect(patient, 7);
        self.wait_for_load(0, 0);
    }

    /// The server is told to put its running requests back in the queue, as it does when memory runs out.
    fn preempted(&mut self) {
        let stream = self.endless(Sent { preemptions: Some(2), ..traced() });
        for _ in 0..2 {
            let key = [("authorization", format!("Bearer {ADMIN_KEY}"))];
            let post = |path, body| self.client.post(path, &key, &body).body();
            if self.server.is_vllm() {
                post("/reset_prefix_cache?reset_running_requests=true", json!({}));
            } else {
                post("/pause_generation", json!({ "mode": "retract" }));
                post("/continue_generation", json!({}));
            }
            // This is queued behind the stream, which is therefore running again when it ends.
            let later = self.complete(traced(), 20, 9, json!({}));
            self.expect(later, 9);
        }
        drop(stream);
        self.wait_for_load(0, 0);
    }

    /// Requests that together outgrow a KV cache of [`SMALL_CACHE`] tokens.
    pub fn outgrow_the_cache(&mut self) {
        let lengths = [401, 403, 405, 407];
        let requests = lengths
            .map(|tokens| self.complete(Sent { preemptions: None, ..traced() }, 30, tokens, json!({})));
        for (response, tokens) in requests.into_iter().zip(lengths) {
            self.expect(response, tokens);
        }
    }

    fn cached_prefix(&mut self) {
        for uncached in [None, Some(200)] {
            let prompt = self.note(Sent { uncached, ..traced() }, 2000, Some("shared"));
            let response = self.post("/v1/completions", 11, json!({ "prompt": prompt }));
            self.expect(response, 11);
        }
    }

    /// Returns a stream that has had its first tokens.
    fn endless(&mut self, sent: Sent) -> Response {
        let mut stream = self.complete(sent, 20, ENDLESS, json!({ "stream": true }));
        for _ in 0..3 {
            stream.event().unwrap();
        }
        stream
    }

    fn complete(&mut self, sent: Sent, prompt: usize, tokens: usize, mut body: Value) -> Response {
        body["prompt"] = self.note(sent, prompt, None).into();
        self.post("/v1/completions", tokens, body)
    }

    /// Numbers a request, and returns its prompt, which ends in that number.
    fn note(&mut self, sent: Sent, length: usize, prefix: Option<&str>) -> String {
        let number = self.sent.len() as u32 + 1;
        self.sent.push(Sent { number, ..sent });
        let start = prefix.map_or_else(|| number.to_string(), str::to_owned);
        let text: String = start.chars().chain(PROMPT.chars().cycle()).take(length - 4).collect();
        format!("{text}{number:04}")
    }

    /// Sends the request that was numbered last.
    fn post(&self, path: &str, tokens: usize, mut body: Value) -> Response {
        let sent = self.sent.last().unwrap();
        let fields = body.as_object_mut().unwrap();
        fields.entry("temperature").or_insert(0.into());
        fields.extend([("model".into(), "model".into()), ("max_tokens".into(), tokens.into())]);
        let header =
            format!("00-{:032x}-{:016x}-0{}", sent.trace_id(), sent.caller_id(), u8::from(sent.is_sampled));
        let headers = Vec::from_iter(sent.has_header.then_some(("Traceparent", header)));
        self.client.post(path, &headers, &body)
    }

    fn expect(&mut self, response: Response, tokens: usize) {
        let body: Value = serde_json::from_str(&response.body()).unwrap();
        let choices = body["choices"].as_array().unwrap();
        assert!(!choices.is_empty(), "{body}");
        for choice in choices {
            let text = choice["text"].as_str().or(choice["message"]["content"].as_str());
            assert_eq!(text, Some(&*output(tokens)), "{body}");
        }
        self.responses.push(json!([choices, body["usage"]]));
    }

    /// Waits until the server says that so many requests are running and waiting.
    fn wait_for_load(&self, running: u32, waiting: u32) {
        let started = Instant::now();
        while self.load() != [running, waiting].map(f64::from) {
            assert!(
                started.elapsed().as_secs() < 60,
                "the load is {:?}, and not {running} and {waiting}",
                self.load()
            );
            thread::sleep(Duration::from_millis(50));
        }
    }

    pub fn vllm_metric(&self, name: &str) -> f64 {
        let (metrics, start) = (self.client.get("/metrics"), format!("vllm:{name}{{"));
        let line = metrics.lines().find(|line| line.starts_with(&start)).unwrap();
        line.rsplit(' ').next().unwrap().parse().unwrap()
    }

    fn load(&self) -> [f64; 2] {
        if self.server.is_vllm() {
            ["running", "waiting"].map(|state| self.vllm_metric(&format!("num_requests_{state}")))
        } else {
            let loads: Value = serde_json::from_str(&self.client.get("/v1/loads")).unwrap();
            ["running", "waiting"]
                .map(|state| loads["loads"][0][format!("num_{state}_reqs")].as_f64().unwrap())
        }
    }
}

fn traced() -> Sent {
    Sent { has_header: true, is_sampled: true, choices: 1, preemptions: Some(0), ..Sent::default() }
}

fn output(tokens: usize) -> String {
    OUTPUT.chars().cycle().take(tokens).collect()
}
