//! The exporter against real servers on loopback and real files, decoded with opentelemetry-proto.

#![allow(clippy::unwrap_used)]

mod delivery;
mod encoding;
mod files;
mod host;
mod metrics;
mod network;
mod profiles;
mod receiver;
mod responses;
mod support;
