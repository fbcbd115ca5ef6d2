//! The copies that a call asks for, from the many forms in which HIP takes their ends and sizes.

use crate::call::{Handle, Items};
use crate::generated::types::*;
use crate::shapes::{product, whd};
use crate::{Arguments, Direction};

/// What a copy reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// Memory of any kind.
    Address(Handle),
    /// A `hipArray_t`.
    Array(Handle),
    /// A variable on the current device.
    Symbol,
}

/// How much is copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// So many bytes.
    Bytes(u64),
    /// So many elements of the array with this handle.
    Elements(u64, Handle),
}

/// One copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Memcpy {
    pub to: End,
    pub from: End,
    pub size: Size,
    /// What the caller declared or the function implies. HIP goes by the ends, whatever this says.
    pub kind: Option<Direction>,
    /// False if it is given as rows or slices.
    pub is_linear: bool,
}

/// The copies of one call, in order. It is empty if they are behind a pointer that is not safe to dereference.
#[derive(Clone)]
pub struct Copies(List);

#[derive(Clone)]
enum List {
    One(Option<Memcpy>),
    Linear { to: Items<Handle>, from: Items<Handle>, sizes: Items<usize> },
    Volumes(Items<hipMemcpy3DBatchOp>),
}

impl Iterator for Copies {
    type Item = Memcpy;

    #[inline]
    fn next(&mut self) -> Option<Memcpy> {
        match &mut self.0 {
            List::One(copy) => copy.take(),
            List::Linear { to, from, sizes } => {
                Some(copy(End::Address(to.next()?), End::Address(from.next()?), [sizes.next()?], None))
            }
            List::Volumes(list) => {
                list.next().map(|it| volume(operand(it.dst), operand(it.src), it.extent, None))
            }
        }
    }
}

impl From<Option<Memcpy>> for Copies {
    #[inline]
    fn from(copy: Option<Memcpy>) -> Self {
        Self(List::One(copy))
    }
}

impl From<Memcpy> for Copies {
    #[inline]
    fn from(copy: Memcpy) -> Self {
        Some(copy).into()
    }
}

impl Memcpy {
    #[inline]
    fn bytes(self) -> Option<u64> {
        match self.size {
            Size::Bytes(bytes) => Some(bytes),
            Size::Elements(..) => None,
        }
    }
}

impl From<Memcpy> for Arguments {
    #[inline]
    fn from(copy: Memcpy) -> Self {
        Self::Copy { bytes: copy.bytes(), kind: copy.kind }
    }
}

impl From<Option<Memcpy>> for Arguments {
    #[inline]
    fn from(copy: Option<Memcpy>) -> Self {
        copy.map_or(Self::Copy { bytes: None, kind: None }, Self::from)
    }
}

impl From<Copies> for Arguments {
    fn from(copies: Copies) -> Self {
        let total = copies.map(Memcpy::bytes).reduce(|total, bytes| Some(total?.saturating_add(bytes?)));
        Self::Copy { bytes: total.flatten(), kind: None }
    }
}

#[inline]
#[allow(non_upper_case_globals)]
pub fn declared(kind: hipMemcpyKind) -> Option<Direction> {
    match kind {
        hipMemcpyHostToHost => Some(Direction::HostToHost),
        hipMemcpyHostToDevice => Some(Direction::HostToDevice),
        hipMemcpyDeviceToHost => Some(Direction::DeviceToHost),
        hipMemcpyDeviceToDevice | hipMemcpyDeviceToDeviceNoCU => Some(Direction::DeviceToDevice),
        _ => None,
    }
}

#[inline]
pub fn copy<const N: usize>(to: End, from: End, size: [usize; N], kind: Option<Direction>) -> Memcpy {
    Memcpy { to, from, size: Size::Bytes(product(size) as u64), kind, is_linear: N == 1 }
}

/// The copy of a graph's 1D copy node.
pub fn linear(to: End, from: End, bytes: usize, kind: hipMemcpyKind) -> Option<Memcpy> {
    Some(copy(to, from, [bytes], declared(kind)))
}

/// An extent counts bytes, unless an array takes part: then that array's elements.
#[inline]
fn volume(to: End, from: End, extent: hipExtent, kind: Option<Direction>) -> Memcpy {
    let count = product(whd(extent)) as u64;
    let size = match (to, from) {
        (End::Array(array), _) | (_, End::Array(array)) => Size::Elements(count, array),
        _ => Size::Bytes(count),
    };
    Memcpy { to, from, size, kind, is_linear: false }
}

#[inline]
fn array_or_pointer(array: hipArray_t, pointer: hipPitchedPtr) -> End {
    if array.is_null() { End::Address(pointer.ptr) } else { End::Array(array.cast()) }
}

#[inline]
fn operand(it: hipMemcpy3DOperand) -> End {
    // SAFETY: both members of the union begin with a pointer, which is not followed.
    let pointer = unsafe { it.op.ptr.ptr };
    if it.type_ == hipMemcpyOperandTypePointer { End::Address(pointer) } else { End::Array(pointer) }
}

#[inline]
pub fn copy_3d(it: hipMemcpy3DParms) -> Memcpy {
    let (to, from) = (array_or_pointer(it.dstArray, it.dstPtr), array_or_pointer(it.srcArray, it.srcPtr));
    volume(to, from, it.extent, declared(it.kind))
}

#[inline]
pub fn copy_3d_peer(it: hipMemcpy3DPeerParms) -> Memcpy {
    let (to, from) = (array_or_pointer(it.dstArray, it.dstPtr), array_or_pointer(it.srcArray, it.srcPtr));
    volume(to, from, it.extent, Some(Direction::DeviceToDevice))
}

/// An end as the driver's structures give it, and whether it is declared to be on the host.
#[inline]
#[allow(non_upper_case_globals)]
fn typed(memory: hipMemoryType, host: Handle, device: Handle, array: hipArray_t) -> (End, Option<bool>) {
    match memory {
        hipMemoryTypeHost => (End::Address(host), Some(true)),
        hipMemoryTypeDevice => (End::Address(device), Some(false)),
        hipMemoryTypeArray => (End::Array(array.cast()), Some(false)),
        _ => (End::Address(device), None),
    }
}

#[inline]
fn typed_copy(to: (End, Option<bool>), from: (End, Option<bool>), size: [usize; 3]) -> Memcpy {
    copy(to.0, from.0, size, from.1.zip(to.1).map(|(from, to)| Direction::between(from, to)))
}

#[inline]
pub fn copy_driver_2d(it: hip_Memcpy2D) -> Memcpy {
    let to = typed(it.dstMemoryType, it.dstHost, it.dstDevice, it.dstArray);
    let from = typed(it.srcMemoryType, it.srcHost.cast_mut(), it.srcDevice, it.srcArray);
    typed_copy(to, from, [it.WidthInBytes, it.Height, 1])
}

#[inline]
pub fn copy_driver_3d(it: HIP_MEMCPY3D) -> Memcpy {
    let to = typed(it.dstMemoryType, it.dstHost, it.dstDevice, it.dstArray);
    let from = typed(it.srcMemoryType, it.srcHost.cast_mut(), it.srcDevice, it.srcArray);
    typed_copy(to, from, [it.WidthInBytes, it.Height, it.Depth])
}

#[inline]
pub fn linear_batch(to: Items<Handle>, from: Items<Handle>, sizes: Items<usize>) -> Copies {
    Copies(List::Linear { to, from, sizes })
}

#[inline]
pub fn volume_batch(list: Items<hipMemcpy3DBatchOp>) -> Copies {
    Copies(List::Volumes(list))
}
