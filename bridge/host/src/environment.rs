//! What schedulers and launchers say about a process. No other variable is ever exported.

use rocm_otel_telemetry::Attributes;
use rocm_otel_telemetry::names::attr;

use crate::files;

/// A launcher's variables.
struct Launcher {
    rank: &'static str,
    local_rank: &'static str,
    world_size: &'static str,
}

/// Innermost first: torchrun's workers inherit the variables of the `srun` or `mpirun` that started it.
const LAUNCHERS: [Launcher; 5] = [
    Launcher { rank: "RANK", local_rank: "LOCAL_RANK", world_size: "WORLD_SIZE" },
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
        world_size: "OMPI_COMM_WORLD_SIZE",
    },
    // MPICH and Intel MPI. Slurm's PMI sets the rank and the size too, but not the local rank.
    Launcher { rank: "PMI_RANK", local_rank: "MPI_LOCALRANKID", world_size: "PMI_SIZE" },
    Launcher { rank: "FLUX_TASK_RANK", local_rank: "FLUX_TASK_LOCAL_ID", world_size: "FLUX_JOB_SIZE" },
    // A batch script has `SLURM_PROCID` and `SLURM_NTASKS` too, though it is no task of a step.
    Launcher { rank: "SLURM_PROCID", local_rank: "SLURM_LOCALID", world_size: "SLURM_STEP_NUM_TASKS" },
];

/// Each attribute takes the first of its variables that is set.
const TEXTS: [(&str, &[&str]); 8] = [
    (
        attr::JOB_ID,
        &["SLURM_JOB_ID", "FLUX_JOB_ID", "PBS_JOBID", "LSB_JOBID", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE"],
    ),
    (attr::SLURM_JOB_ID, &["SLURM_JOB_ID"]),
    (attr::SLURM_JOB_NAME, &["SLURM_JOB_NAME"]),
    (attr::SLURM_STEP_ID, &["SLURM_STEP_ID"]),
    (attr::SLURM_CLUSTER_NAME, &["SLURM_CLUSTER_NAME"]),
    (attr::K8S_POD_NAME, &["K8S_POD_NAME", "POD_NAME"]),
    (attr::K8S_NAMESPACE_NAME, &["K8S_NAMESPACE_NAME", "POD_NAMESPACE"]),
    (attr::K8S_NODE_NAME, &["K8S_NODE_NAME", "NODE_NAME"]),
];

pub fn in_pod(env: &impl Fn(&str) -> Option<String>) -> bool {
    env("KUBERNETES_SERVICE_HOST").is_some()
}

pub fn add(attributes: &mut Attributes, env: &impl Fn(&str) -> Option<String>) {
    // Outside Kubernetes, a variable such as `NODE_NAME` means something else.
    for (key, variables) in TEXTS.into_iter().filter(|(key, _)| !key.starts_with("k8s.") || in_pod(env)) {
        // torchrun's default for its id is "none".
        let mut values = variables.iter().filter_map(|variable| env(variable));
        if let Some(value) = values.find(|value| !value.is_empty() && value != "none") {
            attributes.set(key, files::label(&value));
        }
    }

    let number = |variable| env(variable)?.trim().parse::<u32>().ok();
    let place = |launcher: &Launcher| {
        Some((number(launcher.rank)?, number(launcher.world_size)?)).filter(|(rank, size)| rank < size)
    };
    let Some((rank, world_size)) = LAUNCHERS.iter().find_map(place) else { return };
    attributes.set(attr::RANK, rank);
    attributes.set(attr::WORLD_SIZE, world_size);
    let mut agreeing = LAUNCHERS.iter().filter(|launcher| place(launcher) == Some((rank, world_size)));
    if let Some(local_rank) = agreeing.find_map(|launcher| number(launcher.local_rank)) {
        attributes.set(attr::LOCAL_RANK, local_rank);
    }
}
