//! The Compose file and what it mounts, as far as they can be checked without a container engine.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use rocm_otel_runtimes::{Backend, Utility, available, tool, workspace};
use serde_json::Value;

use crate::queries::{self, between, items, text};
use crate::support::{collector_image, pinned_version, yaml};

/// The services, as Docker Compose understands them.
fn services() -> Option<Value> {
    let mut compose = Command::new(available(Utility::Compose.provide())?);
    compose.env_clear().arg("--file").arg(workspace::root().join("docker/compose.yaml"));
    let printed = tool::capture(compose.args(["config", "--format", "json"])).unwrap();
    Some(serde_json::from_str::<Value>(&printed).unwrap()["services"].take())
}

#[test]
fn images_are_pinned_ports_are_on_localhost_and_mounted_files_exist() {
    let Some(services) = services() else { return };
    for (name, service) in services.as_object().unwrap() {
        let version = text(&service["image"]).rsplit_once(':').unwrap().1.trim_start_matches('v');
        assert_eq!(version.split('.').filter(|part| part.parse::<u32>().is_ok()).count(), 3, "{name}");
        assert!(service["network_mode"].is_null(), "{name}");
        for port in service["ports"].as_array().into_iter().flatten() {
            assert_eq!(port["host_ip"], "127.0.0.1", "{name}");
        }
        let files: Vec<_> = items(&service["volumes"]).iter().filter(|it| it["type"] == "bind").collect();
        assert!(files.iter().all(|file| Path::new(text(&file["source"])).is_file()), "{files:?}");
        for flag in
            service["command"].as_array().into_iter().flatten().map(text).filter(|it| it.contains("config"))
        {
            assert!(files.iter().any(|file| file["target"] == flag.split_once('=').unwrap().1), "{flag}");
        }
    }
}

#[test]
fn the_images_are_of_the_releases_that_the_tests_run() {
    let services = yaml("docker/compose.yaml")["services"].take();
    assert_eq!(services["collector"]["image"], collector_image());
    // Their modules have other numbers: 0.313.7 for Prometheus 3.13.7, and 1.75.0 for Jaeger 2.12.0.
    let prometheus = pinned_version(Backend::Prometheus, "github.com/prometheus/prometheus");
    assert_eq!(services["prometheus"]["image"], prometheus.replacen("0.3", "prom/prometheus:v3.", 1));
    let jaeger = pinned_version(Backend::Jaeger, "github.com/jaegertracing/jaeger");
    let (minor, patch) = jaeger.strip_prefix("1.").unwrap().split_once('.').unwrap();
    let minor = minor.parse::<u32>().unwrap() - 63;
    assert_eq!(services["jaeger"]["image"], format!("jaegertracing/jaeger:2.{minor}.{patch}"));
}

#[test]
fn each_address_is_where_its_service_listens() {
    let services = yaml("docker/compose.yaml")["services"].take();
    let (jaeger, tempo) = (yaml("docker/jaeger.yaml"), yaml("docker/tempo.yaml"));
    let port = |server: &Value| text(&server["endpoint"]).strip_prefix("0.0.0.0:").unwrap().to_owned();
    let grpc = |owner: &Value| port(&owner["receivers"]["otlp"]["protocols"]["grpc"]);
    let variables = &services["collector"]["environment"];
    assert_eq!(variables["JAEGER_ENDPOINT"], format!("http://jaeger:{}", grpc(&jaeger)));
    assert_eq!(variables["TEMPO_ENDPOINT"], format!("http://tempo:{}", grpc(&tempo["distributor"])));

    let sources = yaml("docker/grafana/datasources.yaml")["datasources"].take();
    assert_eq!(variables["METRICS_ENDPOINT"], format!("{}/api/v1/otlp", text(&sources[0]["url"])));
    assert_eq!(sources[1]["url"], format!("http://tempo:{}", tempo["server"]["http_listen_port"]));
    let links = &sources[0]["jsonData"]["exemplarTraceIdDestinations"];
    assert_eq!(links[0]["datasourceUid"], sources[1]["uid"]);
    let published = &between(text(&links[1]["url"]), "localhost:", "/")[0];
    let pages = port(&jaeger["extensions"]["jaeger_query"]["http"]);
    assert_eq!(services["jaeger"]["ports"][0], format!("127.0.0.1:{published}:{pages}"));
}

#[test]
fn the_dashboards_panels_read_prometheus_and_do_not_overlap() {
    let source = yaml("docker/grafana/datasources.yaml")["datasources"][0].take();
    let (mut ids, mut cells) = (BTreeSet::new(), BTreeSet::new());
    for panel in items(&queries::dashboard()["panels"]) {
        assert!(panel["type"] == "row" || panel["datasource"]["uid"] == source["uid"], "{panel}");
        assert!(ids.insert(panel["id"].as_u64().unwrap()), "{panel}");
        let [x, y, width, height] = ["x", "y", "w", "h"].map(|key| panel["gridPos"][key].as_u64().unwrap());
        let mut own = (x..x + width).flat_map(|x| (y..y + height).map(move |y| (x, y)));
        assert!(own.all(|cell| cell.0 < 24 && cells.insert(cell)), "{panel}");
    }
}
