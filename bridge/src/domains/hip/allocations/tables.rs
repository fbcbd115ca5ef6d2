//! Facts about memory that HIP has no query for: the references to virtual memory, which GPU has a variable or an
//! array, and what a graph allocates.
//!
//! HIP reuses a handle or an address as soon as it is free, perhaps before the thread that freed it has updated these
//! tables. So each entry has the time at which its call returned, and only a call that began later can remove it.

use std::collections::BTreeMap;
use std::sync::Arc;

use hip_sys::{Location, MemoryNode};
use rustc_hash::{FxHashMap, FxHashSet};

/// The limit of each table. 288 GiB in mappings of 2 MiB take about 150,000 entries.
const MAX_ENTRIES: usize = 400_000;

/// A virtual memory allocation: its handle, and the time at which it was created.
pub type Chunk = (u64, u64);
/// An address and a size.
type Extent = (u64, u64);
/// The time at which a region was added, and `Versions::code` at that time.
type Stamp = (u64, u32);

struct Virtual {
    /// The number of handles and mappings.
    references: u32,
    location: Location,
    since: u64,
}

/// A mapping or a variable.
struct Region {
    bytes: u64,
    location: Location,
    stamp: Stamp,
    chunk: Option<Chunk>,
}

#[derive(Clone, Copy)]
pub struct Array {
    pub gpu: u16,
    pub bytes: u64,
    pub since: u64,
}

/// Functions that add an entry return whether there was room. Those with `freed` append the chunks that they free.
#[derive(Default)]
pub struct Tables {
    chunks: FxHashMap<u64, Virtual>,
    regions: BTreeMap<u64, Region>,
    arrays: FxHashMap<u64, Array>,
    graphs: FxHashMap<u64, (Arc<[MemoryNode]>, u64)>,
}

fn insert<T>(table: &mut FxHashMap<u64, T>, key: u64, value: T) -> bool {
    let has_room = table.len() < MAX_ENTRIES || table.contains_key(&key);
    if has_room {
        table.insert(key, value);
    }
    has_room
}

impl Tables {
    pub fn create(&mut self, handle: u64, location: Location, since: u64) -> bool {
        insert(&mut self.chunks, handle, Virtual { references: 1, location, since })
    }

    pub fn retain(&mut self, handle: u64) {
        self.chunks.entry(handle).and_modify(|it| it.references = it.references.saturating_add(1));
    }

    pub fn release(&mut self, handle: u64, start: u64, freed: &mut Vec<Chunk>) {
        if let Some(since) = self.chunks.get(&handle).map(|it| it.since).filter(|since| *since <= start) {
            self.drop_reference((handle, since), freed);
        }
    }

    fn drop_reference(&mut self, (handle, since): Chunk, freed: &mut Vec<Chunk>) {
        let Some(it) = self.chunks.get_mut(&handle).filter(|it| it.since == since) else { return };
        it.references -= 1;
        if it.references == 0 {
            self.chunks.remove(&handle);
            freed.push((handle, since));
        }
    }

    /// Memory that was imported, or created while tracing was paused, is not tracked.
    pub fn map(&mut self, extent: Extent, handle: u64, stamp: Stamp, freed: &mut Vec<Chunk>) -> bool {
        self.retain(handle);
        self.remove_overlapping(extent, stamp.0, freed);
        let Some(&Virtual { location, since, .. }) = self.chunks.get(&handle) else { return true };
        let (address, bytes) = extent;
        let has_room =
            self.add_region(address, Region { bytes, location, stamp, chunk: Some((handle, since)) });
        if !has_room {
            self.drop_reference((handle, since), freed);
        }
        has_room
    }

    pub fn unmap(&mut self, extent: Extent, takes_several: bool, start: u64, freed: &mut Vec<Chunk>) {
        let (address, bytes) = extent;
        if takes_several || self.regions.get(&address).is_some_and(|region| region.bytes == bytes) {
            self.remove_overlapping(extent, start, freed);
        }
    }

    /// Removes the regions that overlap this one and were added no later than `time`.
    pub fn remove_overlapping(&mut self, (address, bytes): Extent, time: u64, freed: &mut Vec<Chunk>) {
        let before_end = self.regions.range(..address.saturating_add(bytes)).rev();
        let overlapping =
            before_end.take_while(|(start, region)| start.saturating_add(region.bytes) > address);
        let starts: Vec<_> =
            overlapping.filter(|(_, it)| it.stamp.0 <= time).map(|(start, _)| *start).collect();
        for start in starts {
            if let Some(chunk) = self.regions.remove(&start).and_then(|region| region.chunk) {
                self.drop_reference(chunk, freed);
            }
        }
    }

    pub fn add_variable(&mut self, extent: Extent, gpu: u16, stamp: Stamp, freed: &mut Vec<Chunk>) -> bool {
        self.remove_overlapping(extent, stamp.0, freed);
        let (address, bytes) = extent;
        self.add_region(address, Region { bytes, location: Location::Device(gpu), stamp, chunk: None })
    }

    fn add_region(&mut self, address: u64, region: Region) -> bool {
        let has_room = self.regions.len() < MAX_ENTRIES;
        if has_room {
            self.regions.insert(address, region);
        }
        has_room
    }

    /// The location of the region that contains `address`, and the code version when it was added.
    #[inline]
    pub fn region(&self, address: u64) -> Option<(Location, u32)> {
        let (start, region) = self.regions.range(..=address).next_back()?;
        (address - start < region.bytes).then_some((region.location, region.stamp.1))
    }

    pub fn add_array(&mut self, handle: u64, array: Array) -> bool {
        insert(&mut self.arrays, handle, array)
    }

    pub fn array(&self, handle: u64) -> Option<Array> {
        self.arrays.get(&handle).copied()
    }

    pub fn remove_array(&mut self, handle: u64, start: u64) {
        if self.array(handle).is_some_and(|array| array.since <= start) {
            self.arrays.remove(&handle);
        }
    }

    /// Forgets the virtual memory of `gpu`, and returns the handles and sizes of its arrays.
    pub fn reset(&mut self, gpu: u16) -> Vec<(u64, u64)> {
        let is_on_gpu = |location| [Location::Device(gpu), Location::SharedDevice(gpu)].contains(&location);
        self.chunks.retain(|_, it| !is_on_gpu(it.location));
        self.regions.retain(|_, it| it.chunk.is_none() || !is_on_gpu(it.location));
        self.arrays.iter().filter(|(_, it)| it.gpu == gpu).map(|(handle, it)| (*handle, it.bytes)).collect()
    }

    /// What a graph both allocates and frees does not outlast a replay, and is left out.
    pub fn add_graph(&mut self, exec: u64, mut nodes: Vec<MemoryNode>, since: u64) -> bool {
        let (mut allocated, mut freed) = (FxHashSet::default(), FxHashSet::default());
        for node in &nodes {
            match *node {
                MemoryNode::Allocate { address, .. } => allocated.insert(address),
                MemoryNode::Free { address } => freed.insert(address),
            };
        }
        nodes.retain(|node| match node {
            MemoryNode::Allocate { address, .. } => !freed.contains(address),
            MemoryNode::Free { address } => !allocated.contains(address),
        });
        insert(&mut self.graphs, exec, (nodes.into(), since))
    }

    #[inline]
    pub fn graph(&self, exec: u64) -> Option<Arc<[MemoryNode]>> {
        self.graphs.get(&exec).map(|(nodes, _)| Arc::clone(nodes))
    }

    pub fn remove_graph(&mut self, exec: u64, start: u64) {
        if self.graphs.get(&exec).is_some_and(|(_, since)| *since <= start) {
            self.graphs.remove(&exec);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GPU: Location = Location::Device(1);

    #[test]
    fn a_late_release_or_unmapping_leaves_what_has_taken_its_place() {
        let (mut tables, mut freed) = (Tables::default(), Vec::new());
        assert!(tables.create(7, GPU, 10) && tables.map((0x1000, 0x100), 7, (20, 0), &mut freed));
        tables.release(7, 30, &mut freed);
        // One thread's unmapping begins at 40. Another is given the handle and the address before the first is seen.
        assert!(tables.create(7, GPU, 50) && tables.map((0x1000, 0x100), 7, (60, 0), &mut freed));
        tables.unmap((0x1000, 0x100), true, 40, &mut freed);
        tables.release(7, 45, &mut freed);
        tables.release(7, 70, &mut freed);
        assert!(
            freed.is_empty() && tables.region(0x10ff) == Some((GPU, 0)) && tables.region(0x1100).is_none()
        );
        tables.unmap((0x1000, 0x100), true, 80, &mut freed);
        assert_eq!(freed, [(7, 50)]);
    }

    #[test]
    fn full_tables_refuse_and_stay_right() {
        let (mut tables, mut freed, all) = (Tables::default(), Vec::new(), MAX_ENTRIES as u64 + 1_000);
        let mut taken = [0; 4];
        for key in 0..all {
            let has_room = [
                tables.create(key, GPU, 1),
                tables.map((key * 16, 16), key % 1_000, (2, 0), &mut freed),
                tables.add_array(key, Array { gpu: 0, bytes: 8, since: 1 }),
                tables.add_graph(key, Vec::new(), 1),
            ];
            taken.iter_mut().zip(has_room).for_each(|(taken, has_room)| *taken += usize::from(has_room));
        }
        assert_eq!(taken, [MAX_ENTRIES; 4]);
        (0..all).for_each(|key| tables.release(key, 3, &mut freed));
        assert_eq!(freed.len(), MAX_ENTRIES - 1_000);
        tables.unmap((0, all * 16), true, 4, &mut freed);
        assert!(freed.len() == MAX_ENTRIES && tables.chunks.is_empty() && tables.regions.is_empty());
        assert!(tables.create(all, GPU, 5));
    }
}
