//! The captured launches of graphs' nodes, and of executable graphs.
//!
//! As in the tables of copies, each entry has the time at which its call returned, since HIP reuses handles.

use std::sync::Arc;

use hip_sys::{GraphNodes, KernelNode};
use rocm_otel_model::CapturedLaunch;
use rustc_hash::FxHashMap;

/// The limits for graphs' nodes, and for those of executable graphs. A full table is cleared, and a kernel that is
/// forgotten has the stack of its replay.
const MAX_NODES: usize = if cfg!(test) { 1 << 6 } else { 1 << 17 };
const MAX_EXECUTABLE_NODES: usize = 2 * MAX_NODES;

struct Graph {
    nodes: FxHashMap<u64, CapturedLaunch>,
    since: u64,
}

struct Executable {
    /// The nodes that it was instantiated from, by which calls name them, and whether each is enabled.
    nodes: Vec<(KernelNode, bool)>,
    launches: Arc<[CapturedLaunch]>,
    since: u64,
}

#[derive(Default)]
pub struct CapturedLaunches {
    graphs: FxHashMap<u64, Graph>,
    nodes: usize,
    executables: FxHashMap<u64, Executable>,
    executable_nodes: usize,
}

impl CapturedLaunches {
    pub fn is_empty(&self) -> bool {
        self.nodes + self.executable_nodes == 0
    }

    pub fn add(&mut self, graph: u64, node: u64, launch: CapturedLaunch, since: u64) {
        if self.nodes >= MAX_NODES {
            (self.graphs, self.nodes) = Default::default();
        }
        let graph = self.graphs.entry(graph).or_insert_with(|| Graph { nodes: FxHashMap::default(), since });
        graph.since = since;
        self.nodes += usize::from(graph.nodes.insert(node, launch).is_none());
    }

    /// The launches of `graph`'s kernels. Kernels are matched by their order, so one that is missing would spoil others.
    fn of(&self, graph: u64, nodes: &GraphNodes) -> Option<Vec<CapturedLaunch>> {
        let known = &self.graphs.get(&graph)?.nodes;
        nodes.kernels.iter().map(|kernel| known.get(&kernel.node).cloned()).collect()
    }

    /// Gives each node of `clone`, which is part of `graph`, the launch of the matching node of the `original` graph.
    pub fn add_clone(
        &mut self,
        (graph, clone): (u64, &GraphNodes),
        original: (u64, &GraphNodes),
        since: u64,
    ) {
        for (new, launch) in clone.kernels.iter().zip(self.of(original.0, original.1).unwrap_or_default()) {
            self.add(graph, new.node, launch, since);
        }
    }

    pub fn remove_graph(&mut self, graph: u64, start: u64) {
        if self.graphs.get(&graph).is_some_and(|known| known.since <= start) {
            self.nodes -= self.graphs.remove(&graph).map_or(0, |known| known.nodes.len());
        }
    }

    pub fn instantiate(&mut self, exec: u64, graph: u64, nodes: &GraphNodes, since: u64) {
        self.remove_executable(exec, u64::MAX);
        let Some(launches) = self.of(graph, nodes).filter(|it| !it.is_empty()) else { return };
        if self.executable_nodes + launches.len() > MAX_EXECUTABLE_NODES {
            (self.executables, self.executable_nodes) = Default::default();
        }
        self.executable_nodes += launches.len();
        let nodes = nodes.kernels.iter().map(|node| (*node, true)).collect();
        self.executables.insert(exec, Executable { nodes, launches: launches.into(), since });
    }

    /// Gives the kernels in `child`, or else all, the launches of `graph`. A failed update has no `nodes`.
    pub fn update(&mut self, exec: u64, child: Option<u64>, graph: u64, nodes: Option<&GraphNodes>) {
        let updated = || {
            let (mut new, old) = (self.of(graph, nodes?)?.into_iter(), self.executables.get(&exec)?);
            let launch = |((node, _), old): (&(KernelNode, bool), &CapturedLaunch)| match child
                .is_none_or(|child| node.outermost == child)
            {
                true => new.next(),
                false => Some(old.clone()),
            };
            old.nodes.iter().zip(&*old.launches).map(launch).collect()
        };
        match (updated(), self.executables.get_mut(&exec)) {
            (Some(launches), Some(known)) => known.launches = launches,
            _ => self.remove_executable(exec, u64::MAX),
        }
    }

    pub fn set_enabled(&mut self, exec: u64, node: u64, is_enabled: bool) {
        let nodes = self.executables.get_mut(&exec).into_iter().flat_map(|known| &mut known.nodes);
        nodes.filter(|(known, _)| known.node == node).for_each(|known| known.1 = is_enabled);
    }

    pub fn remove_executable(&mut self, exec: u64, start: u64) {
        if self.executables.get(&exec).is_some_and(|known| known.since <= start) {
            self.executable_nodes -= self.executables.remove(&exec).map_or(0, |known| known.nodes.len());
        }
    }

    /// The launches that a replay of `exec` runs.
    pub fn of_executable(&self, exec: u64) -> Option<Arc<[CapturedLaunch]>> {
        let Executable { nodes, launches, .. } = self.executables.get(&exec)?;
        if nodes.iter().all(|(_, is_enabled)| *is_enabled) {
            return Some(Arc::clone(launches));
        }
        Some(
            nodes
                .iter()
                .zip(&**launches)
                .filter(|((_, is_enabled), _)| *is_enabled)
                .map(|(_, it)| it.clone())
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::Symbol;

    use super::*;

    #[test]
    fn full_tables_forget_and_are_never_wrong() {
        let mut tables = CapturedLaunches::default();
        for handle in 1..=10 * MAX_EXECUTABLE_NODES as u64 {
            let launch = CapturedLaunch {
                kernel: Symbol::unknown(),
                grid: [handle as u32; 3],
                code: None,
                ranges: None,
            };
            tables.add(handle, handle, launch, 1);
            let kernels = vec![KernelNode { node: handle, outermost: handle }];
            tables.instantiate(handle, handle, &GraphNodes { kernels, ..GraphNodes::default() }, 1);
            assert_eq!(tables.of_executable(handle).unwrap()[0].grid[0], handle as u32);
            assert!(tables.graphs.len() <= MAX_NODES && tables.executables.len() <= MAX_EXECUTABLE_NODES);
        }
        assert!(tables.of_executable(1).is_none());
    }
}
