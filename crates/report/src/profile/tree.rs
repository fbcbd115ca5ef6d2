//! The call tree, in which stacks share the nodes of their outer frames.

use indexmap::IndexSet;
use itertools::Itertools;
use rocm_otel_model::FrameType;
use rustc_hash::FxBuildHasher;

use super::{CodeLocation, Cost};

/// A stack that would take the tree beyond this many nodes is refused.
const MAX_NODES: usize = 2_000_000;

/// One entry of a stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame {
    pub frame_type: FrameType,
    pub location: CodeLocation,
}

impl Frame {
    pub fn named(frame_type: FrameType, function: u32) -> Self {
        Self { frame_type, location: CodeLocation { function, ..CodeLocation::default() } }
    }
}

/// The root is 0, and has no frame. A node's number is higher than its parent's.
pub type NodeId = u32;

#[derive(Default)]
pub struct Tree {
    pub frames: IndexSet<Frame, FxBuildHasher>,
    /// The parent and the index of the frame, for each node from 1 on.
    nodes: IndexSet<(NodeId, u32), FxBuildHasher>,
}

/// A node, as a walk of the tree meets it.
pub struct Visit {
    pub node: NodeId,
    /// An index into [`Tree::frames`]; `None` for the root.
    pub frame: Option<usize>,
    pub depth: usize,
    /// That of all the stacks that pass through it.
    pub cost: Cost,
}

impl Tree {
    /// The node of a stack, given its outermost frame first. `None` if the stack is new and the tree is full.
    pub fn add(&mut self, frames: impl IntoIterator<Item = Frame>) -> Option<NodeId> {
        frames.into_iter().try_fold(0, |parent, frame| {
            if self.nodes.len() < MAX_NODES {
                return Some(self.child(parent, frame));
            }
            let frame = self.frames.get_index_of(&frame)? as u32;
            self.nodes.get_index_of(&(parent, frame)).map(|index| index as NodeId + 1)
        })
    }

    /// The node of a stack of one frame, even if the tree is full.
    pub fn add_outermost(&mut self, frame: Frame) -> NodeId {
        self.child(0, frame)
    }

    fn child(&mut self, parent: NodeId, frame: Frame) -> NodeId {
        let frame = self.frames.insert_full(frame).0 as u32;
        self.nodes.insert_full((parent, frame)).0 as NodeId + 1
    }

    /// The parent of a node, and the index of its frame.
    fn get(&self, node: NodeId) -> Option<(NodeId, usize)> {
        let (parent, frame) = self.nodes[node.checked_sub(1)? as usize];
        Some((parent, frame as usize))
    }

    /// The indices of a stack's frames, the leaf first.
    pub fn stack(&self, leaf: NodeId) -> impl Iterator<Item = usize> {
        std::iter::successors(self.get(leaf), |&(parent, _)| self.get(parent)).map(|(_, frame)| frame)
    }

    /// The nodes of `stacks` in preorder, starting with the root. The costliest of siblings comes first.
    pub(super) fn walk(&self, stacks: impl Iterator<Item = (NodeId, Cost)>) -> Vec<Visit> {
        let mut costs: Vec<Option<Cost>> = vec![None; self.nodes.len() + 1];
        stacks.for_each(|(leaf, cost)| costs[leaf as usize] = Some(cost));
        let mut edges = Vec::new();
        for (index, &(parent, _)) in self.nodes.iter().enumerate().rev() {
            if let Some(cost) = costs[index + 1] {
                *costs[parent as usize].get_or_insert_default() += cost;
                edges.push((parent, index as NodeId + 1));
            }
        }
        let cost = |node: NodeId| costs[node as usize].unwrap_or_default();
        // Siblings lie together, in the reverse of the order in which they are to be visited.
        edges.sort_by(|a, b| a.0.cmp(&b.0).then(cost(a.1).nanoseconds.total_cmp(&cost(b.1).nanoseconds)));
        let mut due = vec![(0, 0)];
        let visits = std::iter::from_fn(|| {
            let (node, depth) = due.pop()?;
            let from = edges.partition_point(|(parent, _)| *parent < node);
            let children = edges[from..].iter().take_while(|(parent, _)| *parent == node);
            due.extend(children.map(|&(_, child)| (child, depth + 1)));
            Some(Visit { node, frame: self.get(node).map(|(_, frame)| frame), depth, cost: cost(node) })
        });
        visits.collect_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_tree_takes_the_stacks_that_it_has_and_no_others() {
        let frames =
            |names: std::ops::Range<u32>| names.map(|name| Frame::named(FrameType::Native, name % 7));
        let mut tree = Tree::default();
        let short = tree.add(frames(0..3));
        assert_eq!(tree.add(frames(0..MAX_NODES as u32 + 1)), None);
        assert_eq!((tree.add(frames(0..3)), tree.add(frames(1..3))), (short, None));
        assert_eq!(tree.nodes.len(), MAX_NODES);
        let walked = tree.walk(short.into_iter().map(|leaf| (leaf, Cost::default())));
        assert_eq!(walked.iter().map(|visit| visit.depth).collect_vec(), [0, 1, 2, 3]);
    }
}
