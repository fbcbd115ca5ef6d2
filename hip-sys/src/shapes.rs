//! Builds [`Arguments`] from the many forms in which HIP takes sizes and directions. All arithmetic
//! saturates, since a failed call's arguments can be anything.

use crate::call::Handle;
use crate::generated::types::*;
use crate::{Arguments, Direction, Kernel, Memory};

pub const UNKNOWN_LAUNCH: Arguments = launch_items(Kernel::Unknown, [0; 3], [0; 3], 0);
pub const UNKNOWN_COPY: Arguments = Arguments::Copy { bytes: None, kind: None };

#[inline]
fn product<const N: usize>(factors: [usize; N]) -> usize {
    factors.into_iter().fold(1, usize::saturating_mul)
}

#[inline]
pub fn xyz(size: dim3) -> [u32; 3] {
    [size.x, size.y, size.z]
}

#[inline]
pub fn whd(extent: hipExtent) -> [usize; 3] {
    [extent.width, extent.height, extent.depth]
}

#[inline]
pub fn stub(address: Handle) -> Kernel {
    if address.is_null() { Kernel::Unknown } else { Kernel::Stub(address) }
}

#[inline]
pub fn function(handle: Handle) -> Kernel {
    if handle.is_null() { Kernel::Unknown } else { Kernel::Function(handle) }
}

/// A launch whose grid is given in work-items.
#[inline]
pub const fn launch_items(kernel: Kernel, grid: [u32; 3], workgroup: [u32; 3], shared: usize) -> Arguments {
    let shared_bytes = if shared > u32::MAX as usize { u32::MAX } else { shared as u32 };
    Arguments::Launch { kernel, grid, workgroup, shared_bytes }
}

/// A launch whose grid is given in workgroups.
#[inline]
pub fn launch(kernel: Kernel, [x, y, z]: [u32; 3], workgroup: [u32; 3], shared: usize) -> Arguments {
    let [width, height, depth] = workgroup;
    let grid = [x.saturating_mul(width), y.saturating_mul(height), z.saturating_mul(depth)];
    launch_items(kernel, grid, workgroup, shared)
}

#[inline]
pub fn launch_params(it: hipLaunchParams_t) -> Arguments {
    launch(stub(it.func), xyz(it.gridDim), xyz(it.blockDim), it.sharedMem)
}

#[inline]
pub fn launch_function_params(it: hipFunctionLaunchParams_t) -> Arguments {
    let (grid, workgroup) =
        ([it.gridDimX, it.gridDimY, it.gridDimZ], [it.blockDimX, it.blockDimY, it.blockDimZ]);
    launch(function(it.function.cast()), grid, workgroup, it.sharedMemBytes as usize)
}

#[inline]
pub fn launch_config(kernel: Kernel, config: Option<hipLaunchConfig_st>) -> Arguments {
    let Some(it) = config else { return launch_items(kernel, [0; 3], [0; 3], 0) };
    launch(kernel, xyz(it.gridDim), xyz(it.blockDim), it.dynamicSmemBytes)
}

#[inline]
pub fn launch_driver_config(kernel: Kernel, config: Option<HIP_LAUNCH_CONFIG_st>) -> Arguments {
    let Some(it) = config else { return launch_items(kernel, [0; 3], [0; 3], 0) };
    let (grid, workgroup) =
        ([it.gridDimX, it.gridDimY, it.gridDimZ], [it.blockDimX, it.blockDimY, it.blockDimZ]);
    launch(kernel, grid, workgroup, it.sharedMemBytes as usize)
}

#[inline]
#[allow(non_upper_case_globals)]
fn declared(kind: hipMemcpyKind) -> Option<Direction> {
    match kind {
        hipMemcpyHostToHost => Some(Direction::HostToHost),
        hipMemcpyHostToDevice => Some(Direction::HostToDevice),
        hipMemcpyDeviceToHost => Some(Direction::DeviceToHost),
        hipMemcpyDeviceToDevice | hipMemcpyDeviceToDeviceNoCU => Some(Direction::DeviceToDevice),
        _ => None,
    }
}

#[inline]
#[allow(non_upper_case_globals)]
fn between(source: hipMemoryType, destination: hipMemoryType) -> Option<Direction> {
    let on_host = |memory| match memory {
        hipMemoryTypeHost => Some(true),
        hipMemoryTypeDevice | hipMemoryTypeArray => Some(false),
        _ => None,
    };
    Some(match (on_host(source)?, on_host(destination)?) {
        (true, true) => Direction::HostToHost,
        (true, false) => Direction::HostToDevice,
        (false, true) => Direction::DeviceToHost,
        (false, false) => Direction::DeviceToDevice,
    })
}

#[inline]
fn copy_of(bytes: Option<usize>, kind: Option<Direction>) -> Arguments {
    Arguments::Copy { bytes: bytes.map(|bytes| bytes as u64), kind }
}

#[inline]
pub fn copy<const N: usize>(size: [usize; N], kind: hipMemcpyKind) -> Arguments {
    copy_of(Some(product(size)), declared(kind))
}

#[inline]
pub fn copy_implied(bytes: usize, direction: Direction) -> Arguments {
    copy_of(Some(bytes), Some(direction))
}

/// An extent counts bytes, unless an array takes part: then elements, whose size only HIP knows.
#[inline]
fn extent_bytes(extent: hipExtent, arrays: [hipArray_t; 2]) -> Option<usize> {
    arrays.iter().all(|array| array.is_null()).then(|| product(whd(extent)))
}

#[inline]
pub fn copy_3d(it: hipMemcpy3DParms) -> Arguments {
    copy_of(extent_bytes(it.extent, [it.srcArray, it.dstArray]), declared(it.kind))
}

#[inline]
pub fn copy_3d_peer(it: Option<hipMemcpy3DPeerParms>) -> Arguments {
    copy_of(
        it.and_then(|it| extent_bytes(it.extent, [it.srcArray, it.dstArray])),
        Some(Direction::DeviceToDevice),
    )
}

#[inline]
pub fn copy_driver_2d(it: hip_Memcpy2D) -> Arguments {
    copy_of(Some(product([it.WidthInBytes, it.Height])), between(it.srcMemoryType, it.dstMemoryType))
}

#[inline]
pub fn copy_driver_3d(it: HIP_MEMCPY3D) -> Arguments {
    copy_of(
        Some(product([it.WidthInBytes, it.Height, it.Depth])),
        between(it.srcMemoryType, it.dstMemoryType),
    )
}

#[inline]
pub fn copy_batch(sizes: impl Iterator<Item = usize>) -> Arguments {
    copy_of(Some(sizes.fold(0, usize::saturating_add)), None)
}

#[inline]
pub fn copy_3d_batch(mut copies: impl Iterator<Item = hipMemcpy3DBatchOp>) -> Arguments {
    let total = copies.try_fold(0_usize, |total, it| {
        let linear = [it.src.type_, it.dst.type_] == [hipMemcpyOperandTypePointer; 2];
        linear.then(|| total.saturating_add(product(whd(it.extent))))
    });
    copy_of(total, None)
}

#[inline]
pub fn fill<const N: usize>(size: [usize; N]) -> Arguments {
    Arguments::Fill { bytes: product(size) as u64 }
}

#[inline]
pub fn allocate<const N: usize>(address: Handle, size: [usize; N], memory: Memory) -> Arguments {
    Arguments::Allocate { address, bytes: product(size) as u64, memory, asynchronous: false }
}

#[inline]
pub fn allocate_async(address: Handle, bytes: usize) -> Arguments {
    Arguments::Allocate { address, bytes: bytes as u64, memory: Memory::Device, asynchronous: true }
}

#[inline]
pub fn allocate_3d(result: Option<hipPitchedPtr>, extent: hipExtent) -> Arguments {
    let (address, pitch) = result.map_or((Handle::default(), extent.width), |it| (it.ptr, it.pitch));
    allocate(address, [pitch, extent.height, extent.depth], Memory::Device)
}

#[inline]
pub fn located(properties: Option<hipMemAllocationProp>) -> Memory {
    let host = [hipMemLocationTypeHost, hipMemLocationTypeHostNuma, hipMemLocationTypeHostNumaCurrent];
    if properties.is_some_and(|it| host.contains(&it.location.type_)) { Memory::Host } else { Memory::Device }
}

/// An array, whose unused dimensions are given as 0.
#[inline]
fn array_of(handle: Handle, [width, height, depth]: [usize; 3], element: usize) -> Arguments {
    allocate(handle, [element, width, height.max(1), depth.max(1)], Memory::Device)
}

#[inline]
pub fn allocate_array(handle: Handle, size: [usize; 3], format: Option<hipChannelFormatDesc>) -> Arguments {
    let Some(it) = format else { return Arguments::None };
    let bits: usize =
        [it.x, it.y, it.z, it.w].into_iter().map(|bits| usize::try_from(bits).unwrap_or(0)).sum();
    array_of(handle, size, bits / 8)
}

#[inline]
pub fn allocate_driver_array(
    handle: Handle,
    size: [usize; 3],
    format: hipArray_Format,
    channels: u32,
) -> Arguments {
    let channel = match format {
        HIP_AD_FORMAT_UNSIGNED_INT8 | HIP_AD_FORMAT_SIGNED_INT8 => 1,
        HIP_AD_FORMAT_UNSIGNED_INT16 | HIP_AD_FORMAT_SIGNED_INT16 | HIP_AD_FORMAT_HALF => 2,
        HIP_AD_FORMAT_UNSIGNED_INT32 | HIP_AD_FORMAT_SIGNED_INT32 | HIP_AD_FORMAT_FLOAT => 4,
        _ => return Arguments::None,
    };
    array_of(handle, size, channel * channels as usize)
}
