//! The copies of graphs' nodes, and the nodes of executable graphs.
//!
//! HIP reuses a handle as soon as it is free, perhaps before the thread that freed it has updated these tables. So each
//! entry has the time at which its call returned, and only a call that began later can remove it.

use hip_sys::{GraphNodes, TransferNode};
use rustc_hash::FxHashMap;

use crate::domains::hip::copies::LocatedCopy;

/// The limit for graphs' nodes, and for executable graphs together with their nodes. A full table is cleared, and each
/// copy that is forgotten is then counted as having no size.
const MAX_ENTRIES: usize = 1 << 16;

struct CopyNode {
    /// The outermost graph that it lies in, or 0.
    graph: u64,
    copy: LocatedCopy,
    since: u64,
}

/// A node of an executable graph that copies or fills.
#[derive(Clone, Copy)]
pub struct Transfer {
    /// The node that it was instantiated from, by which calls name it.
    pub source: TransferNode,
    /// None for a fill, and for a copy whose parameters were not seen.
    pub copy: Option<LocatedCopy>,
    pub is_enabled: bool,
}

#[derive(Clone)]
pub struct Executable {
    pub transfers: Vec<Transfer>,
    pub has_branches: bool,
    since: u64,
}

#[derive(Default)]
pub struct Tables {
    nodes: FxHashMap<u64, CopyNode>,
    executables: FxHashMap<u64, Executable>,
    /// The number of executable graphs plus the number of their transfers.
    executable_entries: usize,
}

impl Tables {
    pub fn has_node(&self, node: u64) -> bool {
        self.nodes.contains_key(&node)
    }

    pub fn has_nodes(&self) -> bool {
        !self.nodes.is_empty()
    }

    fn copy_of(&self, node: &TransferNode) -> Option<LocatedCopy> {
        self.nodes.get(&node.node).filter(|_| node.is_copy).map(|known| known.copy)
    }

    /// Without a `graph`, the node stays in the one that it is in.
    pub fn set_copy(&mut self, graph: Option<u64>, node: u64, copy: Option<LocatedCopy>, since: u64) {
        let earlier = self.nodes.remove(&node);
        if self.nodes.len() >= MAX_ENTRIES {
            self.nodes.clear();
        }
        let graph = graph.or(earlier.map(|earlier| earlier.graph)).unwrap_or(0);
        self.nodes.extend(copy.map(|copy| (node, CopyNode { graph, copy, since })));
    }

    /// Gives each node of `clone`, which is part of `graph`, the copy of the matching node of `original`.
    pub fn add_clone(&mut self, graph: u64, clone: &GraphNodes, original: &GraphNodes, since: u64) {
        for (new, old) in clone.transfers.iter().zip(&original.transfers) {
            self.set_copy(Some(graph), new.node, self.copy_of(old), since);
        }
    }

    pub fn remove_graph(&mut self, graph: u64, start: u64) {
        self.nodes.retain(|_, node| node.graph != graph || node.since > start);
        self.nodes.shrink_to(4 * self.nodes.len());
    }

    pub fn instantiate(&mut self, exec: u64, nodes: &GraphNodes, since: u64) {
        self.remove_executable(exec, u64::MAX);
        let entries = 1 + nodes.transfers.len();
        if self.executable_entries + entries > MAX_ENTRIES {
            (self.executables, self.executable_entries) = Default::default();
        }
        if entries <= MAX_ENTRIES {
            let transfer =
                |node: &TransferNode| Transfer { source: *node, copy: self.copy_of(node), is_enabled: true };
            let transfers = nodes.transfers.iter().map(transfer).collect();
            self.executables.insert(exec, Executable { transfers, has_branches: nodes.has_branches, since });
            self.executable_entries += entries;
        }
    }

    pub fn executable(&self, exec: u64) -> Option<&Executable> {
        self.executables.get(&exec)
    }

    /// The transfers of `exec` that are `node` or are inside it. Without a `node`, all of them.
    pub fn transfers(&mut self, exec: u64, node: Option<u64>) -> impl Iterator<Item = &mut Transfer> {
        let all = self.executables.get_mut(&exec).into_iter().flat_map(|it| &mut it.transfers);
        all.filter(move |it| node.is_none_or(|node| [it.source.node, it.source.outermost].contains(&node)))
    }

    /// Gives the transfers in `child` the copies of `nodes`. A failed update has no `nodes`, and may have changed any.
    pub fn update(&mut self, exec: u64, child: Option<u64>, nodes: Option<&GraphNodes>) {
        let new = nodes.iter().flat_map(|nodes| &nodes.transfers);
        let mut copies = new.map(|node| self.copy_of(node)).collect::<Vec<_>>().into_iter();
        self.transfers(exec, child).for_each(|transfer| transfer.copy = copies.next().flatten());
    }

    pub fn remove_executable(&mut self, exec: u64, start: u64) {
        if let Some(known) = self.executables.get(&exec).filter(|known| known.since <= start) {
            self.executable_entries -= 1 + known.transfers.len();
            self.executables.remove(&exec);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn graph_with_copy(node: u64) -> GraphNodes {
        let transfers = vec![TransferNode { node, outermost: node, is_copy: true }];
        GraphNodes { transfers, ..GraphNodes::default() }
    }

    fn bytes(tables: &Tables, exec: u64) -> Option<u64> {
        tables.executable(exec)?.transfers.first()?.copy?.bytes
    }

    fn add(tables: &mut Tables, handle: u64, since: u64) {
        let copy = LocatedCopy { bytes: Some(handle), ..LocatedCopy::default() };
        tables.set_copy(Some(handle), handle, Some(copy), since);
        tables.instantiate(handle, &graph_with_copy(handle), since);
    }

    #[test]
    fn full_tables_forget_and_are_never_wrong() {
        let (mut tables, last) = (Tables::default(), 10 * MAX_ENTRIES as u64);
        for handle in 1..=last {
            add(&mut tables, handle, 1);
            assert_eq!(bytes(&tables, handle), Some(handle));
            assert!(tables.nodes.len() <= MAX_ENTRIES && 2 * tables.executables.len() <= MAX_ENTRIES);
        }
        tables.instantiate(1, &graph_with_copy(1), 2);
        assert_eq!(bytes(&tables, 1), None);
    }

    #[test]
    fn a_late_destruction_leaves_what_has_taken_its_place() {
        let mut tables = Tables::default();
        add(&mut tables, 7, 20);
        for (start, is_left) in [(10, true), (30, false)] {
            tables.remove_graph(7, start);
            tables.remove_executable(7, start);
            assert_eq!([tables.has_node(7), tables.executable(7).is_some()], [is_left; 2]);
        }
        assert_eq!(tables.executable_entries, 0);
    }
}
