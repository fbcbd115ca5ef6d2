//! The Kubernetes example, as far as it can be checked without a cluster.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use rocm_otel_harness::{Receiver, artifacts};
use rocm_otel_runtimes::{Backend, Utility, available, tool, workspace};
use serde_json::Value;

use crate::queries::{items, text};
use crate::support::{collector_image, with_hip, yaml};

/// The objects that `kubectl apply -k deploy` would make, by kind and name.
fn objects() -> Option<BTreeMap<(String, String), Value>> {
    let mut kustomize = Command::new(available(Utility::Kustomize.provide())?);
    let printed = tool::capture(kustomize.arg("build").arg(workspace::root().join("deploy"))).unwrap();
    let objects = printed.split("\n---\n").map(|object| serde_norway::from_str::<Value>(object).unwrap());
    Some(objects.map(|it| ((text(&it["kind"]).into(), text(&it["metadata"]["name"]).into()), it)).collect())
}

#[test]
fn the_collector_accepts_what_each_pod_gives_it_and_the_services_lead_there() {
    let (Some(objects), Some(collector)) = (objects(), available(Backend::Collector.provide())) else {
        return;
    };
    let object = |kind: &str, name: &str| &objects[&(kind.to_owned(), name.to_owned())];
    for (kind, name) in [("DaemonSet", "agent"), ("Deployment", "gateway")] {
        let pod = &object(kind, name)["spec"]["template"];
        let container = &pod["spec"]["containers"][0];
        assert_eq!(container["image"], collector_image());
        assert_eq!(object("Service", name)["spec"]["selector"], pod["metadata"]["labels"]);

        let files = &object("ConfigMap", text(&pod["spec"]["volumes"][0]["configMap"]["name"]))["data"];
        let flag = format!("--config={}/", text(&container["volumeMounts"][0]["mountPath"]));
        let configuration = text(&files[text(&container["args"][0]).strip_prefix(&flag).unwrap()]);
        let shared = &object("ConfigMap", text(&container["envFrom"][0]["configMapRef"]["name"]))["data"];
        let own = container["env"].as_array().into_iter().flatten();
        // This builds the pipelines, and starts none of them.
        let mut validate = Command::new(&collector);
        validate
            .args(["validate", "--config=env:CONFIGURATION"])
            .env_clear()
            .env("CONFIGURATION", configuration);
        validate.envs(shared.as_object().unwrap().iter().map(|(name, value)| (name, text(value))));
        validate.envs(own.map(|variable| (text(&variable["name"]), text(&variable["value"]))));
        tool::capture(&mut validate).unwrap();

        let configuration: Value = serde_norway::from_str(configuration).unwrap();
        for port in items(&object("Service", name)["spec"]["ports"]) {
            let listener = &configuration["receivers"]["otlp"]["protocols"][text(&port["name"])]["endpoint"];
            assert!(text(listener).ends_with(&format!(":{}", port["port"])), "{port}");
        }
    }

    let address = |name| format!("{name}.{}.svc", text(&object("Service", name)["metadata"]["namespace"]));
    let agent = &object("DaemonSet", "agent")["spec"]["template"]["spec"]["containers"][0];
    assert!(variable(agent, "GATEWAYS").contains(&address("gateway")));
    let workload = &yaml("deploy/kubernetes/workload.yaml")["spec"]["containers"][0];
    assert_eq!(variable(workload, "ROCM_OTEL_ENDPOINT"), format!("http://{}:4318", address("agent")));
}

fn variable<'a>(container: &'a Value, name: &str) -> &'a str {
    text(&items(&container["env"]).iter().find(|variable| variable["name"] == name).unwrap()["value"])
}

/// Puts into `root` what the last stage of the Dockerfile copies, from this checkout's own build.
fn lay_out_the_image(root: &Path) {
    let dockerfile = fs::read_to_string(workspace::root().join("docker/Dockerfile")).unwrap();
    let last_stage = dockerfile.rsplit_once("\nFROM ").unwrap().1;
    for line in last_stage.lines().filter_map(|line| line.strip_prefix("COPY ")) {
        let words: Vec<_> = line.split(' ').filter(|word| !word.starts_with("--")).collect();
        let (folder, files) = words.split_last().unwrap();
        let folder = root.join(folder.trim_start_matches('/'));
        fs::create_dir_all(&folder).unwrap();
        for file in files {
            let built = file
                .strip_prefix("/source/target/release/")
                .map(|name| artifacts::command().with_file_name(name));
            let source = built.unwrap_or_else(|| workspace::root().join(file));
            fs::copy(&source, folder.join(source.file_name().unwrap())).unwrap();
        }
    }
}

#[test]
fn what_the_init_container_copies_traces_a_program_with_the_pods_variables() {
    with_hip(&[], |hip| {
        let (root, receiver) = (tempfile::tempdir()?, Receiver::start());
        let rooted = |word: &str| {
            if word.starts_with('/') { format!("{}{word}", root.path().display()) } else { word.into() }
        };
        let pod = yaml("deploy/kubernetes/workload.yaml")["spec"].take();
        let (init, container) = (&pod["initContainers"][0], &pod["containers"][0]);
        for key in ["name", "mountPath"] {
            assert_eq!(init["volumeMounts"][0][key], container["volumeMounts"][0][key]);
        }
        lay_out_the_image(root.path());
        fs::create_dir(rooted(text(&init["volumeMounts"][0]["mountPath"])))?;
        let words: Vec<_> = items(&init["command"]).iter().map(text).map(rooted).collect();
        tool::capture(Command::new(&words[0]).args(&words[1..]))?;

        let mut run = hip
            .program("workload")
            .run()
            .args(["start", "units 1 3"])
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
        for variable in items(&container["env"]) {
            let field = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                Some("metadata.name") => "inference-0",
                _ => "node7",
            };
            run = match (text(&variable["name"]), variable["value"].as_str()) {
                ("LD_PRELOAD", Some(library)) => run.preload(rooted(library)),
                ("ROCM_OTEL_ENDPOINT", _) => run.env("ROCM_OTEL_ENDPOINT", receiver.endpoint()),
                (name, _) if name.starts_with("OTEL_EXPORTER_") => panic!("{name} is the application's"),
                (name, value) => run.env(name, value.unwrap_or(field).replace("$(K8S_NODE_NAME)", "node7")),
            };
        }
        // The key of an application that names its endpoint in code.
        run.env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=hunter2").env("ROCM_OTEL_EXIT_TIMEOUT", "2m").succeed();
        assert!(receiver.requests().iter().all(|request| !request.headers.contains_key("x-key")));
        let telemetry = receiver.telemetry();
        let [kernel, _, _] = telemetry.of_type("kernel")[..] else { panic!("{telemetry:?}") };
        let keys = ["service.name", "host.name", "k8s.node.name", "k8s.pod.name"];
        assert_eq!(
            keys.map(|key| kernel.resource.text(key)),
            ["inference-gpu", "node7", "node7", "inference-0"]
        );
        Ok(())
    });
}
