//! The OpenTelemetry Collector: alone, or as agents and gateways.

use std::process::Command;

use anyhow::Result;
use rocm_otel_runtimes::{Backend, workspace};
use serde_json::{Value, json};

use crate::{Port, Server};

/// Starts a Collector, of which Jaeger is one, on a file of the checkout. `changes` are merged into that.
pub(crate) fn start(command: &mut Command, file: &str, changes: &Value, ports: &[&Port]) -> Result<Server> {
    // Its own metrics would take a fixed port.
    let quiet = json!({"service": {"telemetry": {"metrics": {"level": "none"}}}});
    let files = [("changes.json", changes.to_string()), ("quiet.json", quiet.to_string())];
    command.arg("--config").arg(workspace::root().join(file));
    command.args(files.iter().flat_map(|(name, _)| ["--config", name]));
    Server::start(command, &files, ports)
}

/// A Collector whose receiver `otlp` has two ports.
#[derive(Debug)]
pub struct Collector {
    /// Its process.
    pub server: Server,
    /// Takes OTLP over gRPC.
    pub grpc: Port,
    /// Takes OTLP over HTTP.
    pub http: Port,
}

impl Collector {
    /// Starts one on a file of the checkout, with the variables that the file reads, and `changes` merged in.
    pub fn start(file: &str, variables: &[(&str, &str)], changes: Value) -> Result<Self> {
        Self::start_with_flags(file, &[], variables, changes)
    }

    /// The same, with more arguments, such as feature gates.
    pub fn start_with_flags(
        file: &str,
        flags: &[&str],
        variables: &[(&str, &str)],
        mut changes: Value,
    ) -> Result<Self> {
        let (grpc, http) = (Port::reserve()?, Port::reserve()?);
        for (protocol, port) in [("grpc", &grpc), ("http", &http)] {
            changes["receivers"]["otlp"]["protocols"][protocol]["endpoint"] = port.to_string().into();
        }
        let mut command = Command::new(Backend::Collector.provide()?);
        let server =
            start(command.args(flags).envs(variables.iter().copied()), file, &changes, &[&grpc, &http])?;
        Ok(Self { server, grpc, http })
    }

    /// Starts one that listens on nothing.
    pub fn start_without_ports(file: &str, variables: &[(&str, &str)]) -> Result<Server> {
        start(
            Command::new(Backend::Collector.provide()?).envs(variables.iter().copied()),
            file,
            &json!({}),
            &[],
        )
    }
}

/// Agents on `deploy/agent.yaml` that send to gateways on `deploy/gateway.yaml`.
#[derive(Debug)]
pub struct Tiers {
    /// One for each node.
    pub agents: Vec<Collector>,
    /// One for each receiver of traces.
    pub gateways: Vec<Collector>,
}

impl Tiers {
    /// Starts a gateway for each URL in `traces`, with `changes`, and agents that send metrics to `metrics`.
    pub fn start(agents: usize, traces: &[String], metrics: &str, changes: &Value) -> Result<Self> {
        let gateway = |url: &String| {
            Collector::start("deploy/gateway.yaml", &[("TRACES_ENDPOINT", url)], changes.clone())
        };
        let gateways = traces.iter().map(gateway).collect::<Result<Vec<_>>>()?;
        let resolver = Self::resolver(&gateways);
        let variables = [("GATEWAYS", resolver.as_str()), ("METRICS_ENDPOINT", metrics)];
        let agents = (0..agents).map(|_| Collector::start("deploy/agent.yaml", &variables, json!({})));
        Ok(Self { agents: agents.collect::<Result<_>>()?, gateways })
    }

    /// The value of an agent's `GATEWAYS`.
    pub fn resolver(gateways: &[Collector]) -> String {
        let addresses: Vec<_> = gateways.iter().map(|gateway| gateway.grpc.to_string()).collect();
        json!({"static": {"hostnames": addresses}}).to_string()
    }

    /// [Stops](Server::stop) the agents and then the gateways. A gateway then makes its sampling decision for
    /// the traces that it still holds.
    pub fn stop(self) -> Result<()> {
        self.agents.into_iter().chain(self.gateways).try_for_each(|collector| collector.server.stop())
    }
}
