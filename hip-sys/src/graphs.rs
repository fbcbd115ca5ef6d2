//! The calls that edit graphs, and what HIP can be asked about one.
//!
//! HIP does not return the parameters of a node that copies a linear range, so they are known only from the call that
//! set them. Each query here is a traced HIP call, and so sets the thread's last error.

use std::collections::BTreeSet;
use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};

use crate::call::Handle;
use crate::copies::copy_3d;
use crate::generated::types::*;
use crate::{Memcpy, Runtime, SUCCESS, Status, Stream};

/// What a call has done to a graph or to an executable graph. A `copy` is missing if it can't be read.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum GraphEdit {
    AddCopy {
        graph: Handle,
        node: Handle,
        copy: Option<Memcpy>,
    },
    SetCopy {
        node: Handle,
        copy: Option<Memcpy>,
    },
    /// The new `node` holds a clone of `child`.
    AddChild {
        graph: Handle,
        node: Handle,
        child: Handle,
    },
    Clone {
        clone: Handle,
        original: Handle,
    },
    Destroy {
        graph: Handle,
    },
    Instantiate {
        exec: Handle,
        graph: Handle,
    },
    /// The nodes of `exec` take the parameters of those of `graph`: all of them, or only those within a `child` node.
    Update {
        exec: Handle,
        child: Option<Handle>,
        graph: Handle,
    },
    SetExecCopy {
        exec: Handle,
        node: Handle,
        copy: Option<Memcpy>,
    },
    SetEnabled {
        exec: Handle,
        node: Handle,
        is_enabled: bool,
    },
    DestroyExec {
        exec: Handle,
    },
    /// Any node may have changed.
    Unknown,
}

impl GraphEdit {
    /// Adds a `node` of any type. One that neither copies nor holds a graph is an unknown copy, which nothing looks up.
    #[allow(non_upper_case_globals)]
    pub(crate) fn adding(graph: Handle, node: Handle, parameters: Option<hipGraphNodeParams>) -> Self {
        // SAFETY: the type says which member of the union HIP has read.
        unsafe {
            match parameters.map(|it| (it.type_, it.__bindgen_anon_1)) {
                Some((hipGraphNodeTypeGraph, it)) => {
                    Self::AddChild { graph, node, child: it.graph.graph.cast() }
                }
                Some((hipGraphNodeTypeMemcpy, it)) => {
                    Self::AddCopy { graph, node, copy: Some(copy_3d(it.memcpy.copyParams)) }
                }
                _ => Self::AddCopy { graph, node, copy: None },
            }
        }
    }
}

/// A node that allocates or frees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum MemoryNode {
    Allocate { address: u64, bytes: u64, device: u16 },
    Free { address: u64 },
}

/// A node that copies or fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransferNode {
    /// Its handle.
    pub node: u64,
    /// The node of the outermost graph that it lies within, or is.
    pub outermost: u64,
    /// False for a fill.
    pub is_copy: bool,
}

/// A node that runs a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelNode {
    /// Its handle.
    pub node: u64,
    /// The node of the outermost graph that it lies within, or is.
    pub outermost: u64,
}

/// The nodes of a graph and of its child graphs, in an order that a clone shares.
#[derive(Debug, Default)]
#[allow(missing_docs)]
pub struct GraphNodes {
    pub transfers: Vec<TransferNode>,
    pub kernels: Vec<KernelNode>,
    pub memory: Vec<MemoryNode>,
    /// Whether any of the graphs is other than a chain, so that HIP runs it on streams of its own.
    pub has_branches: bool,
}

/// HIP's functions for inspecting graphs.
#[derive(Clone, Debug)]
pub(crate) struct GraphQueries {
    pub get_nodes: unsafe extern "C" fn(Handle, *mut Handle, *mut usize) -> Status,
    pub get_edges: unsafe extern "C" fn(Handle, *mut Handle, *mut Handle, *mut usize) -> Status,
    pub get_type: unsafe extern "C" fn(Handle, *mut hipGraphNodeType) -> Status,
    pub get_child: unsafe extern "C" fn(Handle, *mut Handle) -> Status,
    pub get_allocation: unsafe extern "C" fn(Handle, *mut hipMemAllocNodeParams) -> Status,
    pub get_free: unsafe extern "C" fn(Handle, *mut Handle) -> Status,
    pub get_capture: unsafe extern "C" fn(
        Stream,
        *mut u32,
        *mut u64,
        *mut Handle,
        *mut *const Handle,
        *mut usize,
    ) -> Status,
}

fn succeeded(status: Status) -> Option<()> {
    (status == SUCCESS).then_some(())
}

impl Runtime {
    /// The nodes of `graph`.
    ///
    /// # Safety
    /// HIP must have just accepted the graph.
    pub unsafe fn graph_nodes(&self, graph: Handle) -> Option<GraphNodes> {
        let mut found = GraphNodes::default();
        // SAFETY: the caller's promise.
        unsafe { self.graph_queries.as_ref()?.walk(graph, None, &mut found) }.map(|()| found)
    }

    /// The graph that a child graph's `node` holds.
    ///
    /// # Safety
    /// HIP must have just made the node.
    pub unsafe fn child_graph(&self, node: Handle) -> Option<Handle> {
        // SAFETY: the caller's promise.
        unsafe { self.graph_queries.as_ref()?.child(node) }
    }

    /// The graph that `stream` is captured into and its last node, if that is one that copies.
    ///
    /// # Safety
    /// The stream must be being captured, and this thread must be in a call on it.
    pub unsafe fn last_captured_copy(&self, stream: Stream) -> Option<(Handle, Handle)> {
        // SAFETY: the caller's promise.
        unsafe { self.last_captured(stream, hipGraphNodeTypeMemcpy) }
    }

    /// The same for a node that runs a kernel.
    ///
    /// # Safety
    /// As for [`Runtime::last_captured_copy`].
    pub unsafe fn last_captured_kernel(&self, stream: Stream) -> Option<(Handle, Handle)> {
        // SAFETY: the caller's promise.
        unsafe { self.last_captured(stream, hipGraphNodeTypeKernel) }
    }

    unsafe fn last_captured(&self, stream: Stream, node_type: hipGraphNodeType) -> Option<(Handle, Handle)> {
        let queries = self.graph_queries.as_ref()?;
        let (mut graph, mut nodes, mut count) = (null_mut(), null(), 0);
        // SAFETY: the caller's promise, and HIP's list has as many nodes as it says.
        unsafe {
            succeeded((queries.get_capture)(stream, &mut 0, &mut 0, &mut graph, &mut nodes, &mut count))?;
            let node = (count == 1).then(|| nodes.read())?;
            (queries.node_type(node)? == node_type).then_some((graph, node))
        }
    }
}

impl GraphQueries {
    #[allow(non_upper_case_globals)]
    unsafe fn walk(&self, graph: Handle, within: Option<u64>, found: &mut GraphNodes) -> Option<()> {
        // SAFETY: the nodes are HIP's, and each function is called for its type of node.
        unsafe {
            let nodes = self.nodes(graph)?;
            found.has_branches = found.has_branches || !self.is_chain(graph, nodes.len())?;
            for node in nodes {
                let outermost = within.unwrap_or(node as u64);
                match self.node_type(node)? {
                    hipGraphNodeTypeGraph => self.walk(self.child(node)?, Some(outermost), found)?,
                    hipGraphNodeTypeKernel => found.kernels.push(KernelNode { node: node as u64, outermost }),
                    hipGraphNodeTypeMemAlloc => found.memory.push(self.allocation(node)?),
                    hipGraphNodeTypeMemFree => {
                        let mut address = null_mut();
                        succeeded((self.get_free)(node, &mut address))?;
                        found.memory.push(MemoryNode::Free { address: address as u64 });
                    }
                    node_type @ (hipGraphNodeTypeMemcpy | hipGraphNodeTypeMemset) => {
                        let is_copy = node_type == hipGraphNodeTypeMemcpy;
                        found.transfers.push(TransferNode { node: node as u64, outermost, is_copy });
                    }
                    _ => {}
                }
            }
        }
        Some(())
    }

    unsafe fn nodes(&self, graph: Handle) -> Option<Vec<Handle>> {
        let mut count = 0;
        // SAFETY: the list has room for as many nodes as stated.
        unsafe {
            succeeded((self.get_nodes)(graph, null_mut(), &mut count))?;
            let mut nodes = vec![null_mut(); count];
            if count > 0 {
                succeeded((self.get_nodes)(graph, nodes.as_mut_ptr(), &mut count))?;
            }
            nodes.truncate(count);
            Some(nodes)
        }
    }

    /// In a chain, all nodes but one begin an edge, all but one end one, and there are no other edges.
    unsafe fn is_chain(&self, graph: Handle, nodes: usize) -> Option<bool> {
        if nodes < 2 {
            return Some(true);
        }
        let (mut from, mut to, mut count) = (vec![null_mut(); nodes], vec![null_mut(); nodes], nodes);
        // SAFETY: both lists have room for as many edges as stated.
        succeeded(unsafe { (self.get_edges)(graph, from.as_mut_ptr(), to.as_mut_ptr(), &mut count) })?;
        let are_distinct =
            |ends: Vec<Handle>| BTreeSet::from_iter(ends.into_iter().take(count)).len() == count;
        Some(count == nodes - 1 && are_distinct(from) && are_distinct(to))
    }

    pub unsafe fn node_type(&self, node: Handle) -> Option<hipGraphNodeType> {
        let mut node_type = 0;
        // SAFETY: the pointer is valid.
        succeeded(unsafe { (self.get_type)(node, &mut node_type) }).map(|()| node_type)
    }

    unsafe fn child(&self, node: Handle) -> Option<Handle> {
        let mut graph = null_mut();
        // SAFETY: the pointer is valid.
        succeeded(unsafe { (self.get_child)(node, &mut graph) }).map(|()| graph)
    }

    unsafe fn allocation(&self, node: Handle) -> Option<MemoryNode> {
        // A later release may write a longer structure.
        let mut parameters = [MaybeUninit::<hipMemAllocNodeParams>::zeroed(); 2];
        // SAFETY: the pointer is valid, and all zeros are valid parameters.
        let it = unsafe {
            succeeded((self.get_allocation)(node, parameters.as_mut_ptr().cast()))?;
            parameters[0].assume_init()
        };
        let device = u16::try_from(it.poolProps.location.id).ok()?;
        Some(MemoryNode::Allocate { address: it.dptr as u64, bytes: it.bytesize as u64, device })
    }
}
