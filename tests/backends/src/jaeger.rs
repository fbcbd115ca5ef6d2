//! Jaeger, and traces as its query API gives them to its web pages.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rocm_otel_runtimes::{Backend, Utility};
use serde_json::{Value, json};

use crate::{Port, Server, collector, eventually};

/// Jaeger 2 on `docker/jaeger.yaml`.
#[derive(Debug)]
pub struct Jaeger {
    /// Its process.
    pub server: Server,
    /// Takes OTLP over gRPC.
    pub grpc: Port,
    /// Takes OTLP over HTTP.
    pub http: Port,
    query: Port,
    storage: Port,
    _query_grpc: Port,
}

/// A span that Jaeger has.
#[derive(Clone, Debug)]
pub struct StoredSpan {
    /// Its id.
    pub id: u64,
    /// Its parent's id.
    pub parent_id: Option<u64>,
    /// Its name.
    pub name: String,
    /// Its `service.name`.
    pub service: String,
    /// Its attributes.
    pub tags: BTreeMap<String, Value>,
}

impl Jaeger {
    /// Starts one.
    pub fn start() -> Result<Self> {
        let (grpc, http, storage) = (Port::reserve()?, Port::reserve()?, Port::reserve()?);
        let (query, query_grpc) = (Port::reserve()?, Port::reserve()?);
        let at = |port: &Port| json!({"endpoint": port.to_string()});
        let changes = json!({
            "receivers": {"otlp": {"protocols": {"grpc": at(&grpc), "http": at(&http)}}},
            "extensions": {
                "jaeger_query": {"http": at(&query), "grpc": at(&query_grpc)},
                "remote_storage": {"endpoint": storage.to_string(), "storage": "memory"},
            },
            "service": {"extensions": ["jaeger_storage", "jaeger_query", "remote_storage"]},
        });
        let mut command = Command::new(Backend::Jaeger.provide()?);
        // Its remote storage has a tracer that no setting turns off, and that aims at OTLP's default port.
        command.env("OTEL_TRACES_SAMPLER", "always_off").env("OTEL_EXPORTER_OTLP_ENDPOINT", grpc.url());
        let ports = [&grpc, &http, &storage, &query, &query_grpc];
        let server = collector::start(&mut command, "docker/jaeger.yaml", &changes, &ports)?;
        Ok(Self { server, grpc, http, query, storage, _query_grpc: query_grpc })
    }

    /// The spans of a trace so far. Fails if there are none.
    pub fn trace(&self, id: u128) -> Result<Vec<StoredSpan>> {
        trace(&self.query, id)
    }

    /// What Jaeger finds wrong with a trace, such as a missing parent or a skewed clock: in the API of its
    /// pages, and in version 3 of its API. Each has its own checks.
    pub fn warnings(&self, id: u128) -> Result<[Vec<String>; 2]> {
        let trace = self.query.data(&format!("/api/traces/{id:032x}"), &[])?[0].take();
        let of_pages = items(&trace["spans"]).chain([&trace]).flat_map(|owner| items(&owner["warnings"]));

        let trace: Value = serde_json::from_str(&self.query.get(&format!("/api/v3/traces/{id:032x}"), &[])?)?;
        let scopes = items(&trace["result"]["resourceSpans"]).flat_map(|group| items(&group["scopeSpans"]));
        let attributes =
            scopes.flat_map(|scope| items(&scope["spans"])).flat_map(|it| items(&it["attributes"]));
        let of_api = attributes.filter(|attribute| attribute["key"] == "@jaeger@warnings");
        Ok([of_pages.map(Value::to_string).collect(), of_api.map(Value::to_string).collect()])
    }

    /// Waits until a trace has `count` spans or more.
    pub fn wait_for_trace(&self, id: u128, count: usize) -> Result<Vec<StoredSpan>> {
        eventually(|| {
            let spans = self.trace(id)?;
            ensure!(spans.len() >= count, "trace {id:032x} has {} spans of {count}", spans.len());
            Ok(spans)
        })
    }

    /// The ids of a service's traces of the last two days in which a span has this tag.
    pub fn search(&self, service: &str, key: &str, value: &str) -> Result<Vec<u128>> {
        let tags = json!({key: value}).to_string();
        let found =
            self.query.data("/api/traces", &[("service", service), ("tags", &tags), ("limit", "1000")])?;
        items(&found).map(|trace| Ok(u128::from_str_radix(text(&trace["traceID"])?, 16)?)).collect()
    }

    /// Starts web pages that show its traces.
    pub fn pages(&self) -> Result<Pages> {
        let (http, grpc, admin) = (Port::reserve()?, Port::reserve()?, Port::reserve()?);
        let mut command = Command::new(Utility::JaegerQuery.provide()?);
        // Unless it is disabled, the service traces itself to an agent's default ports.
        command.envs([("SPAN_STORAGE_TYPE", "grpc-plugin"), ("JAEGER_DISABLED", "true")]).args([
            format!("--grpc-storage.server={}", self.storage),
            format!("--query.http-server.host-port={http}"),
            format!("--query.grpc-server.host-port={grpc}"),
            format!("--admin.http.host-port={admin}"),
        ]);
        let server = Server::start(&mut command, &[], &[&http, &grpc, &admin])?;
        Ok(Pages { server, http, _others: [grpc, admin] })
    }
}

/// The web pages of Jaeger 1.31, which read from a [`Jaeger`]'s storage.
#[derive(Debug)]
pub struct Pages {
    /// Their process.
    pub server: Server,
    /// Where they are.
    pub http: Port,
    _others: [Port; 2],
}

impl Pages {
    /// The address of a trace's page.
    pub fn url(&self, id: u128) -> String {
        format!("{}/trace/{id:032x}", self.http.url())
    }

    /// What that page shows.
    pub fn trace(&self, id: u128) -> Result<Vec<StoredSpan>> {
        trace(&self.http, id)
    }
}

fn trace(query: &Port, id: u128) -> Result<Vec<StoredSpan>> {
    let trace = query.data(&format!("/api/traces/{id:032x}"), &[])?[0].take();
    let span_id = |owner: &Value| anyhow::Ok(u64::from_str_radix(text(&owner["spanID"])?, 16)?);
    let read = |span: &Value| {
        let tags = items(&span["tags"]).map(|tag| Ok((text(&tag["key"])?.to_owned(), tag["value"].clone())));
        Ok(StoredSpan {
            id: span_id(span)?,
            parent_id: items(&span["references"])
                .find(|it| it["refType"] == "CHILD_OF")
                .map(span_id)
                .transpose()?,
            name: text(&span["operationName"])?.to_owned(),
            service: text(&trace["processes"][text(&span["processID"])?]["serviceName"])?.to_owned(),
            tags: tags.collect::<Result<_>>()?,
        })
    };
    items(&trace["spans"]).map(read).collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("Jaeger gave {value} for a string"))
}
