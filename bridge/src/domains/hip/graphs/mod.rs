//! Tracks the copies and the captured launches in graphs, from the calls that create and change their nodes.
//!
//! A replay's packets are not enough for that. HIP copies with the CPU, with a kernel or with a DMA engine, whole or in
//! pieces, and its record may lack the size or have the wrong direction.

mod launches;
mod rejections;
mod tables;

use std::ffi::c_void;
use std::sync::{Mutex, MutexGuard};

use hip_sys::{GraphEdit, Memcpy};

use self::launches::CapturedLaunches;
use self::rejections::Captures;
pub use self::tables::Executable;
use self::tables::Tables;
use super::Hip;
use super::calls::Returning;
use super::copies::LocatedCopy;
use super::streams::{Handle, current_device};
use super::thread::suppressed;
use crate::channel::Producer;
use crate::os;
use crate::os::guard::lock;

#[derive(Default)]
pub struct Graphs {
    tables: Mutex<Tables>,
    launches: Mutex<CapturedLaunches>,
    pub captures: Captures,
}

impl Graphs {
    /// What is known of `exec`, or `None` if it was instantiated while tracing was paused.
    pub fn executable(&self, exec: u64) -> Option<Executable> {
        lock(&self.tables).executable(exec).cloned()
    }

    pub fn launches(&self) -> MutexGuard<'_, CapturedLaunches> {
        lock(&self.launches)
    }

    /// Whether HIP may have streams of its own for `exec`.
    pub fn may_have_branches(&self, exec: u64) -> bool {
        lock(&self.tables).executable(exec).is_none_or(|it| it.has_branches)
    }

    /// Forgets all graphs, because any may have changed without our knowing.
    pub fn forget(&self) {
        *lock(&self.tables) = Tables::default();
        *self.launches() = CapturedLaunches::default();
    }
}

impl Hip {
    /// Records a copy on a stream that is being captured, and returns whether it became a node. HIP runs some kinds of
    /// copy at once instead.
    ///
    /// # Safety
    /// This thread must be in that call, which has succeeded, and its calls must be suppressed.
    pub(super) unsafe fn track_captured_copy(&self, stream: Handle, copy: LocatedCopy) -> bool {
        // SAFETY: the caller's promise.
        let last = unsafe { self.runtime.last_captured_copy(stream as hip_sys::Stream) };
        let mut tables = lock(&self.graphs.tables);
        let new = last.filter(|(_, node)| !tables.has_node(*node as u64));
        new.map(|(graph, node)| tables.set_copy(Some(graph as u64), node as u64, Some(copy), os::now()))
            .is_some()
    }

    /// Applies the `edit` of a returning call to the tables.
    ///
    /// # Safety
    /// The `edit` must be that call's.
    #[inline(never)]
    pub(super) unsafe fn track_edit(
        &self,
        producer: &Producer,
        call: &Returning,
        edit: GraphEdit,
    ) -> Option<()> {
        let Returning { succeeded, start, end, .. } = *call;
        // HIP is never called under these locks, since it takes locks of its own.
        let (tables, launches) = (|| lock(&self.graphs.tables), || self.graphs.launches());
        // SAFETY: it is called only for graphs that the call has accepted.
        let nodes = |graph: *mut c_void| suppressed(|| unsafe { self.runtime.graph_nodes(graph) });
        let locate = |copy: Option<Memcpy>| {
            // SAFETY: it is called only once the call has succeeded.
            suppressed(|| Some(unsafe { LocatedCopy::of(self, copy?, current_device(&self.runtime)?) }))
        };
        let add_clone = |graph: *mut c_void, clone, original: *mut c_void| {
            let (new, old) = (nodes(clone)?, nodes(original)?);
            tables().add_clone(graph as u64, &new, &old, end);
            launches().add_clone((graph as u64, &new), (original as u64, &old), end);
            Some(())
        };
        match edit {
            GraphEdit::Update { exec, child, graph } => {
                let (exec, child) = (exec as u64, child.map(|node| node as u64));
                let has_copies = tables().transfers(exec, child).any(|it| it.source.is_copy);
                (has_copies || !launches().is_empty()).then_some(())?;
                let nodes = succeeded.then(|| nodes(graph)).flatten();
                tables().update(exec, child, nodes.as_ref());
                launches().update(exec, child, graph as u64, nodes.as_ref());
            }
            _ if !succeeded => {}
            GraphEdit::AddCopy { graph, node, copy } => {
                let copy = locate(copy);
                tables().set_copy(Some(graph as u64), node as u64, copy, end);
            }
            GraphEdit::SetCopy { node, copy } => {
                let copy = locate(copy);
                tables().set_copy(None, node as u64, copy, end);
            }
            GraphEdit::AddChild { .. } | GraphEdit::Clone { .. }
                if !tables().has_nodes() && launches().is_empty() => {}
            GraphEdit::AddChild { graph, node, child } => {
                // SAFETY: the call has made the node.
                add_clone(graph, suppressed(|| unsafe { self.runtime.child_graph(node) })?, child)?;
            }
            GraphEdit::Clone { clone, original } => add_clone(clone, clone, original)?,
            GraphEdit::Destroy { graph } => {
                tables().remove_graph(graph as u64, start);
                launches().remove_graph(graph as u64, start);
            }
            GraphEdit::Instantiate { exec, graph } => {
                let nodes = nodes(graph)?;
                tables().instantiate(exec as u64, &nodes, end);
                launches().instantiate(exec as u64, graph as u64, &nodes, end);
                self.track_instantiation(producer, exec as u64, nodes.memory, end);
            }
            GraphEdit::SetExecCopy { exec, node, copy } => {
                let copy = locate(copy);
                tables().transfers(exec as u64, Some(node as u64)).for_each(|it| it.copy = copy);
            }
            GraphEdit::SetEnabled { exec, node, is_enabled } => {
                tables().transfers(exec as u64, Some(node as u64)).for_each(|it| it.is_enabled = is_enabled);
                launches().set_enabled(exec as u64, node as u64, is_enabled);
            }
            GraphEdit::DestroyExec { exec } => {
                tables().remove_executable(exec as u64, start);
                launches().remove_executable(exec as u64, start);
                self.forget_graph(exec as u64, start);
            }
            GraphEdit::Unknown => {
                self.graphs.forget();
                self.versions.graph_changed(None);
            }
        }
        Some(())
    }
}
