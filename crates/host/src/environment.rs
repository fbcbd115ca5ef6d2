//! What schedulers and launchers say about a process. No other variable is ever exported.

use rocm_otel_model::Attributes;
use rocm_otel_model::names::attr;

use crate::files;

/// A launcher's variables for the rank, the local rank and the number of ranks, if it tells that.
type Launcher = (&'static str, &'static str, Option<&'static str>);

const TORCH: Launcher = ("RANK", "LOCAL_RANK", Some("WORLD_SIZE"));

/// Innermost first: torchrun's workers inherit the variables of the `srun` or `mpirun` that started it, and
/// MPI's those of the `srun` that started its daemon.
const LAUNCHERS: [Launcher; 6] = [
    TORCH,
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", Some("OMPI_COMM_WORLD_SIZE")),
    // MPICH and Intel MPI. Slurm's PMI sets the rank and the size too, but not the local rank.
    ("PMI_RANK", "MPI_LOCALRANKID", Some("PMI_SIZE")),
    // MPICH's `mpiexec -pmi-port`.
    ("PMI_ID", "MPI_LOCALRANKID", None),
    ("FLUX_TASK_RANK", "FLUX_TASK_LOCAL_ID", Some("FLUX_JOB_SIZE")),
    // A batch script has `SLURM_PROCID` and `SLURM_NTASKS` too, though it is no task of a step.
    ("SLURM_PROCID", "SLURM_LOCALID", Some("SLURM_STEP_NUM_TASKS")),
];

/// The process's ranks according to one launcher.
#[derive(Clone, Copy)]
struct RankInfo {
    launcher: Launcher,
    rank: u32,
    local_rank: Option<u32>,
    world_size: Option<u32>,
}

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

    let Some(rank_info) = rank_info(env) else { return };
    attributes.set(attr::RANK, rank_info.rank);
    attributes.set_some(attr::WORLD_SIZE, rank_info.world_size);
    attributes.set_some(attr::LOCAL_RANK, rank_info.local_rank);
}

fn rank_info(env: &impl Fn(&str) -> Option<String>) -> Option<RankInfo> {
    let number = |variable| env(variable)?.trim().parse::<u32>().ok();
    let read = |launcher @ (rank, local_rank, world_size): Launcher| {
        let rank = number(rank)?;
        let world_size = match world_size {
            Some(variable) => Some(number(variable).filter(|&size| rank < size)?),
            None => None,
        };
        Some(RankInfo { launcher, rank, local_rank: number(local_rank), world_size })
    };
    let candidates: Vec<_> = LAUNCHERS.into_iter().filter_map(read).collect();
    // Some schedulers number whole nodes by `RANK` and `WORLD_SIZE`. Unlike torchrun, they set no `LOCAL_RANK`.
    let is_node_rank = |rank_info: &RankInfo| {
        rank_info.launcher == TORCH
            && rank_info.local_rank.is_none()
            && candidates.iter().any(|other| other.world_size > rank_info.world_size)
    };
    let chosen = *candidates.iter().find(|rank_info| !is_node_rank(rank_info))?;
    let mut agreeing = candidates
        .iter()
        .filter(|rank_info| (rank_info.rank, rank_info.world_size) == (chosen.rank, chosen.world_size));
    Some(RankInfo { local_rank: agreeing.find_map(|rank_info| rank_info.local_rank), ..chosen })
}
