//! Joins the CSV files of a folder into processes. Most files don't name their process.

use std::collections::BTreeMap;
use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Table;
use super::records::Owner;
use crate::capture::{Agent, AgentRef, Process};
use crate::open::InputFile;

/// What the profiler puts after a process's prefix.
const KINDS: [&str; 15] = [
    "agent_info",
    "counter_collection",
    "kernel_trace",
    "hip_api",
    "hsa_api",
    "marker_api",
    "rccl_api",
    "rocdecode_api",
    "rocjpeg_api",
    "memory_copy",
    "memory_allocation",
    "scratch_memory",
    "regions_trace",
    "hip_trace",
    "rccl_trace",
];

type Parts<'a> = Vec<(&'a InputFile, Owner, Process)>;

/// The processes in the tables of one folder, each with one of its files.
pub fn assemble(tables: Vec<(&InputFile, Table)>) -> Vec<(&InputFile, Process)> {
    let mut ranks = BTreeMap::<_, Vec<_>>::new();
    tables.into_iter().for_each(|entry| ranks.entry(entry.0.rank()).or_default().push(entry));
    ranks.into_values().flat_map(assemble_rank).collect()
}

fn assemble_rank(tables: Vec<(&InputFile, Table)>) -> Vec<(&InputFile, Process)> {
    let (mut runs, mut processes) = (BTreeMap::<_, Parts>::new(), Vec::new());
    // `x.csv` and `x.csv.gz` are one file.
    let paths: FxHashSet<_> = tables.iter().map(|(file, _)| &*file.path).collect();
    let is_compressed_copy =
        |path: &Path| path.extension() == Some("gz".as_ref()) && paths.contains(&*path.with_extension(""));
    for (file, table) in tables.into_iter().filter(|(file, _)| !is_compressed_copy(&file.path)) {
        let name = file.name();
        let prefix = KINDS.iter().filter_map(|kind| name.rfind(kind)).max().map(|end| name[..end].to_owned());
        let parts = table.parts.into_iter().map(|(owner, part)| (file, owner, part));
        if table.is_whole_run {
            processes.extend(assemble_run(parts.collect(), None));
        } else {
            runs.entry(prefix).or_default().extend(parts);
        }
    }
    // Files with unrecognised names belong to the other run, if there is just one.
    if runs.len() == 2
        && let Some(mut renamed) = runs.remove(&None)
    {
        runs.values_mut().for_each(|parts| parts.append(&mut renamed));
    }
    for (prefix, parts) in runs {
        // The default prefix is the pid.
        let pid = prefix.and_then(|prefix| prefix.strip_suffix('_')?.parse().ok());
        processes.extend(assemble_run(parts, pid));
    }
    processes
}

fn assemble_run(mut parts: Parts<'_>, named_pid: Option<u32>) -> Vec<(&InputFile, Process)> {
    let descriptions: Vec<_> = parts.extract_if(.., |(.., part)| !part.agents.is_empty()).collect();
    parts.sort_by_key(|(_, owner, _)| (owner.pid.is_none(), owner.guid.is_empty()));
    let mut processes: Parts = Vec::new();
    let (mut by_pid, mut by_guid, mut by_thread) =
        (FxHashMap::default(), FxHashMap::default(), FxHashMap::default());
    for (file, owner, mut part) in parts {
        let has_guid = !owner.guid.is_empty();
        let has_its_pid = |index: &usize| owner.pid.is_none_or(|pid| processes[*index].1.pid == Some(pid));
        let known = match owner.pid {
            _ if has_guid => by_guid.get(&owner.guid).copied().filter(has_its_pid),
            Some(pid) => by_pid.get(&pid).copied(),
            None if processes.len() == 1 => Some(0),
            None => by_thread.get(&owner.thread).or(by_pid.get(&owner.thread)).copied(),
        };
        // Records that match no process are collected in a process without a pid.
        let is_anonymous = owner.pid.is_none() && !has_guid;
        let rest =
            processes.len().checked_sub(1).filter(|last| is_anonymous && processes[*last].1.pid.is_none());
        let index = known.or(rest).unwrap_or(processes.len());
        by_thread.extend(part.heads().filter(|head| head.thread != 0).map(|head| (head.thread, index)));
        if index < processes.len() {
            processes[index].2.merge(part);
            continue;
        }
        by_pid.extend(owner.pid.map(|pid| (pid, index)));
        by_guid.insert(owner.guid.clone(), index);
        part.pid = owner.pid.or(named_pid.filter(|_| index == 0));
        processes.push((file, owner, part));
    }
    let describe = |(file, owner, mut process): (_, Owner, Process)| {
        let fits = |(_, its, _): &&(_, Owner, _)| its.guid == owner.guid;
        if let Some((.., described)) = descriptions.iter().find(fits).or(descriptions.first()) {
            process.agents.clone_from(&described.agents);
            detect_agent_numbering(&mut process);
        }
        (file, process)
    };
    processes.into_iter().map(describe).collect()
}

/// Records number agents by logical node, or by node under `--agent-index absolute`. No file says which, so the second
/// is assumed if it alone puts every kernel on a GPU.
fn detect_agent_numbering(process: &mut Process) {
    let Process { agents, operations, counted, .. } = process;
    let kernels = || operations.iter().chain(&*counted).filter(|operation| operation.is_kernel());
    let fits = |number: fn(&Agent) -> u64| {
        let gpus: Vec<_> =
            agents.iter().filter(|agent| agent.is_gpu).map(|gpu| AgentRef::Key(number(gpu))).collect();
        kernels().all(|kernel| gpus.contains(&kernel.agents[0]))
    };
    if !fits(|agent| agent.key) && fits(|agent| agent.node.into()) {
        agents.iter_mut().for_each(|agent| agent.key = agent.node.into());
    }
}
