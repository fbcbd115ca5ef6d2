//! The resources of a process and of its GPUs.

use std::path::Path;

use rocm_otel_model::names::attr;
use rocm_otel_model::{Attributes, Value};

use crate::{Gpu, environment, process};

/// Describes this process. Each call draws a new `service.instance.id`, so call it once, and again in a
/// forked child. `user_attributes` replace what is detected, except the instance id and the pid, which
/// every worker would inherit alike. `env` looks up an environment variable.
pub fn process_resource(
    service_name: Option<&str>,
    user_attributes: &[(String, String)],
    env: impl Fn(&str) -> Option<String>,
) -> Attributes {
    process_resource_under(Path::new("/"), service_name, user_attributes, env)
}

/// The same, with `proc`, `etc` and `var` in `root`.
pub fn process_resource_under(
    root: &Path,
    service_name: Option<&str>,
    user_attributes: &[(String, String)],
    env: impl Fn(&str) -> Option<String>,
) -> Attributes {
    let executable = process::executable_name(root);
    let default_name = executable
        .as_ref()
        .map_or_else(|| "unknown_service".into(), |name| format!("unknown_service:{name}"));
    let mut attributes = bare_resource(&default_name).with(attr::HOST_ARCH, process::host_arch());

    let in_pod = environment::in_pod(&env);
    let host_name = process::host_name();
    let detected = [
        (attr::K8S_POD_NAME, host_name.clone().filter(|_| in_pod && !process::has_host_network(root))),
        (attr::K8S_POD_UID, in_pod.then(|| process::pod_uid(root)).flatten()),
        (attr::K8S_NAMESPACE_NAME, in_pod.then(|| process::pod_namespace(root)).flatten()),
        (attr::HOST_NAME, host_name),
        // An image's machine id is the same on every node that runs it.
        (attr::HOST_ID, process::host_id(root).filter(|_| !process::in_container(root, &env))),
        (attr::PROCESS_EXECUTABLE_NAME, executable),
        (attr::CONTAINER_ID, process::container_id(root, in_pod)),
    ];
    for (key, value) in detected {
        attributes.set_some(key, value);
    }
    environment::add(&mut attributes, &env);
    finish_resource(attributes, service_name, user_attributes).with(attr::PROCESS_PID, std::process::id())
}

/// What is true of any process, on this machine or in a recording from another.
pub fn bare_resource(default_name: &str) -> Attributes {
    Attributes::default()
        .with(attr::SERVICE_NAME, default_name)
        .with(attr::OS_TYPE, "linux")
        // Jaeger 2.12's pages know a host by this alone. Without it, a queued kernel looks like clock skew.
        .with(attr::JAEGER_HOST, "127.0.0.1")
        .with(attr::SDK_NAME, "rocm-otel")
        .with(attr::SDK_LANGUAGE, "rust")
        .with(attr::SDK_VERSION, env!("CARGO_PKG_VERSION"))
        .with(attr::DISTRO_NAME, "rocm-otel")
        .with(attr::DISTRO_VERSION, env!("CARGO_PKG_VERSION"))
}

/// Lays the user's choices over what was detected, and draws a `service.instance.id`.
pub fn finish_resource(
    mut attributes: Attributes,
    service_name: Option<&str>,
    user_attributes: &[(String, String)],
) -> Attributes {
    for (key, value) in user_attributes {
        let is_numeric = [attr::RANK, attr::LOCAL_RANK, attr::WORLD_SIZE].contains(&key.as_str());
        match (key.as_str(), value.parse::<u32>()) {
            (attr::SERVICE_NAME, _) if value.is_empty() => {}
            (attr::SERVICE_INSTANCE_ID, _) => attributes.set(attr::INHERITED_INSTANCE_ID, value.as_str()),
            (_, Ok(number)) if is_numeric => attributes.set(key.clone(), number),
            _ => attributes.set(key.clone(), value.as_str()),
        }
    }
    attributes.set_some(attr::SERVICE_NAME, service_name.filter(|name| !name.is_empty()));
    attributes.with(attr::SERVICE_INSTANCE_ID, process::instance_id())
}

/// Describes `gpu` as `process` uses it. `suffix` extends the service's name.
pub fn gpu_resource(process: &Attributes, gpu: &Gpu, suffix: &str) -> Attributes {
    let mut attributes = process
        .clone()
        .with(attr::HW_ID, gpu.hw_id.as_str())
        .with(attr::HW_TYPE, "gpu")
        .with(attr::HW_VENDOR, "AMD")
        .with(attr::HW_MODEL, gpu.model.as_str());
    if let Some(Value::Str(service)) = process.get(attr::SERVICE_NAME) {
        attributes.set(attr::SERVICE_NAME, format!("{service}{suffix}"));
    }
    attributes.set_some(attr::HW_PARENT, gpu.hw_parent.as_deref());
    attributes.set_some(attr::GPU_ARCH, gpu.arch.as_deref());
    attributes.set_some(attr::GPU_PCI_ADDRESS, gpu.pci_address.as_deref());
    attributes.set_some(attr::GPU_INDEX, gpu.index);
    attributes
}
