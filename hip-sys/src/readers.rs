//! How to read each function's arguments. A row names a function and its arguments as `hip_prof_str.h`
//! does. The rows are also the generator's allow-list, so regenerate after changing one.

#![allow(non_snake_case)]

use crate::Direction::{DeviceToDevice, DeviceToHost, HostToDevice};
use crate::End::{Address, Array, Symbol};
use crate::Memory::{Device, Host, Managed};
use crate::call::Call;
use crate::calls;
use crate::copies::*;
use crate::shapes::*;
use crate::{Arguments, GraphEdit, Stream};

pub type Reader<T> = fn(Call) -> T;

/// Picks the row for a name. Each row can reach only its own function's fields.
macro_rules! readers {
    ($name:ident, $call:ident: $($function:ident($($argument:ident),*) => $value:expr,)*) => {
        match $name {
            $(stringify!($function) => Some(|$call| {
                $(let $argument = $call.get(calls::$function::$argument);)*
                From::from($value)
            }),)*
            _ => None,
        }
    };
}

/// A reader for a `T` that keeps less of the arguments does less work.
pub fn launches<T: From<Arguments>>(name: &str) -> Option<Reader<T>> {
    readers! { name, call:
        hipLaunchKernel(function_address, numBlocks, dimBlocks, sharedMemBytes) =>
            launch(stub(function_address), xyz(numBlocks), xyz(dimBlocks), sharedMemBytes),
        hipExtLaunchKernel(function_address, numBlocks, dimBlocks, sharedMemBytes) =>
            launch(stub(function_address), xyz(numBlocks), xyz(dimBlocks), sharedMemBytes),
        hipLaunchCooperativeKernel(f, gridDim, blockDimX, sharedMemBytes) =>
            launch(stub(f), xyz(gridDim), xyz(blockDimX), sharedMemBytes as usize),
        hipModuleLaunchKernel(
            f, gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes
        ) =>
            launch(function(f), [gridDimX, gridDimY, gridDimZ], [blockDimX, blockDimY, blockDimZ],
                sharedMemBytes as usize),
        hipModuleLaunchCooperativeKernel(
            f, gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes
        ) =>
            launch(function(f), [gridDimX, gridDimY, gridDimZ], [blockDimX, blockDimY, blockDimZ],
                sharedMemBytes as usize),
        hipExtModuleLaunchKernel(
            f, globalWorkSizeX, globalWorkSizeY, globalWorkSizeZ,
            localWorkSizeX, localWorkSizeY, localWorkSizeZ, sharedMemBytes
        ) =>
            launch_items(function(f), [globalWorkSizeX, globalWorkSizeY, globalWorkSizeZ],
                [localWorkSizeX, localWorkSizeY, localWorkSizeZ], sharedMemBytes),
        hipHccModuleLaunchKernel(
            f, globalWorkSizeX, globalWorkSizeY, globalWorkSizeZ,
            blockDimX, blockDimY, blockDimZ, sharedMemBytes
        ) =>
            launch_items(function(f), [globalWorkSizeX, globalWorkSizeY, globalWorkSizeZ],
                [blockDimX, blockDimY, blockDimZ], sharedMemBytes),
        hipLaunchKernelExC(config, fPtr) => launch_config(stub(fPtr), call.follow(config)),
        hipDrvLaunchKernelEx(config, f) => launch_driver_config(function(f), call.follow(config)),
        hipLaunchByPtr(hostFunction) => launch_config(stub(hostFunction), None),
        hipLaunchCooperativeKernelMultiDevice(launchParamsList, numDevices) =>
            call.first(launchParamsList, numDevices).map_or(UNKNOWN_LAUNCH, launch_params),
        hipExtLaunchMultiKernelMultiDevice(launchParamsList, numDevices) =>
            call.first(launchParamsList, numDevices).map_or(UNKNOWN_LAUNCH, launch_params),
        hipModuleLaunchCooperativeKernelMultiDevice(launchParamsList, numDevices) =>
            call.first(launchParamsList, numDevices).map_or(UNKNOWN_LAUNCH, launch_function_params),
    }
}

/// The launches on several devices.
pub fn device_launches(name: &str) -> Option<Reader<Vec<(Arguments, Stream)>>> {
    readers! { name, call:
        hipLaunchCooperativeKernelMultiDevice(launchParamsList, numDevices) =>
            call.map(launchParamsList, numDevices, |it| (launch_params(it), it.stream.cast())),
        hipExtLaunchMultiKernelMultiDevice(launchParamsList, numDevices) =>
            call.map(launchParamsList, numDevices, |it| (launch_params(it), it.stream.cast())),
        hipModuleLaunchCooperativeKernelMultiDevice(launchParamsList, numDevices) =>
            call.map(launchParamsList, numDevices, |it| (launch_function_params(it), it.hStream.cast())),
    }
}

/// `T` is [`Copies`], or [`Arguments`] for their total.
pub fn copies<T: From<Memcpy> + From<Option<Memcpy>> + From<Copies>>(name: &str) -> Option<Reader<T>> {
    readers! { name, call:
        hipMemcpy(dst, src, sizeBytes, kind) => copy(Address(dst), Address(src), [sizeBytes], declared(kind)),
        hipMemcpyAsync(dst, src, sizeBytes, kind) =>
            copy(Address(dst), Address(src), [sizeBytes], declared(kind)),
        hipMemcpyWithStream(dst, src, sizeBytes, kind) =>
            copy(Address(dst), Address(src), [sizeBytes], declared(kind)),
        hipMemcpyToSymbol(src, sizeBytes, kind) => copy(Symbol, Address(src), [sizeBytes], declared(kind)),
        hipMemcpyToSymbolAsync(src, sizeBytes, kind) => copy(Symbol, Address(src), [sizeBytes], declared(kind)),
        hipMemcpyFromSymbol(dst, sizeBytes, kind) => copy(Address(dst), Symbol, [sizeBytes], declared(kind)),
        hipMemcpyFromSymbolAsync(dst, sizeBytes, kind) =>
            copy(Address(dst), Symbol, [sizeBytes], declared(kind)),
        hipMemcpyToArray(dst, src, count, kind) => copy(Array(dst), Address(src), [count], declared(kind)),
        hipMemcpyFromArray(dst, srcArray, count, kind) =>
            copy(Address(dst), Array(srcArray), [count], declared(kind)),
        hipMemcpy2D(dst, src, width, height, kind) =>
            copy(Address(dst), Address(src), [width, height], declared(kind)),
        hipMemcpy2DAsync(dst, src, width, height, kind) =>
            copy(Address(dst), Address(src), [width, height], declared(kind)),
        hipMemcpy2DToArray(dst, src, width, height, kind) =>
            copy(Array(dst), Address(src), [width, height], declared(kind)),
        hipMemcpy2DToArrayAsync(dst, src, width, height, kind) =>
            copy(Array(dst), Address(src), [width, height], declared(kind)),
        hipMemcpy2DFromArray(dst, src, width, height, kind) =>
            copy(Address(dst), Array(src), [width, height], declared(kind)),
        hipMemcpy2DFromArrayAsync(dst, src, width, height, kind) =>
            copy(Address(dst), Array(src), [width, height], declared(kind)),
        hipMemcpy2DArrayToArray(dst, src, width, height, kind) =>
            copy(Array(dst), Array(src), [width, height], declared(kind)),
        hipMemcpyHtoD(dst, src, sizeBytes) => copy(Address(dst), Address(src), [sizeBytes], Some(HostToDevice)),
        hipMemcpyHtoDAsync(dst, src, sizeBytes) =>
            copy(Address(dst), Address(src), [sizeBytes], Some(HostToDevice)),
        hipMemcpyDtoH(dst, src, sizeBytes) => copy(Address(dst), Address(src), [sizeBytes], Some(DeviceToHost)),
        hipMemcpyDtoHAsync(dst, src, sizeBytes) =>
            copy(Address(dst), Address(src), [sizeBytes], Some(DeviceToHost)),
        hipMemcpyDtoD(dst, src, sizeBytes) =>
            copy(Address(dst), Address(src), [sizeBytes], Some(DeviceToDevice)),
        hipMemcpyDtoDAsync(dst, src, sizeBytes) =>
            copy(Address(dst), Address(src), [sizeBytes], Some(DeviceToDevice)),
        hipMemcpyPeer(dst, src, sizeBytes) =>
            copy(Address(dst), Address(src), [sizeBytes], Some(DeviceToDevice)),
        hipMemcpyPeerAsync(dst, src, sizeBytes) =>
            copy(Address(dst), Address(src), [sizeBytes], Some(DeviceToDevice)),
        hipMemcpyHtoA(dstArray, srcHost, count) =>
            copy(Array(dstArray), Address(srcHost), [count], Some(HostToDevice)),
        hipMemcpyHtoAAsync(dstArray, srcHost, ByteCount) =>
            copy(Array(dstArray), Address(srcHost), [ByteCount], Some(HostToDevice)),
        hipMemcpyAtoH(dst, srcArray, count) => copy(Address(dst), Array(srcArray), [count], Some(DeviceToHost)),
        hipMemcpyAtoHAsync(dstHost, srcArray, ByteCount) =>
            copy(Address(dstHost), Array(srcArray), [ByteCount], Some(DeviceToHost)),
        hipMemcpyAtoA(dstArray, srcArray, ByteCount) =>
            copy(Array(dstArray), Array(srcArray), [ByteCount], Some(DeviceToDevice)),
        hipMemcpyAtoD(dstDevice, srcArray, ByteCount) =>
            copy(Address(dstDevice), Array(srcArray), [ByteCount], Some(DeviceToDevice)),
        hipMemcpyDtoA(dstArray, srcDevice, ByteCount) =>
            copy(Array(dstArray), Address(srcDevice), [ByteCount], Some(DeviceToDevice)),
        hipMemcpyWithAttributesAsync(dst, src, size) => copy(Address(dst), Address(src), [size], None),
        hipMemcpy3D(p) => call.follow(p).map(copy_3d),
        hipMemcpy3DAsync(p) => call.follow(p).map(copy_3d),
        hipMemcpy3DPeer(p) => call.follow(p).map(copy_3d_peer),
        hipMemcpy3DPeerAsync(p) => call.follow(p).map(copy_3d_peer),
        hipMemcpyParam2D(pCopy) => call.follow(pCopy).map(copy_driver_2d),
        hipMemcpyParam2DAsync(pCopy) => call.follow(pCopy).map(copy_driver_2d),
        hipDrvMemcpy2DUnaligned(pCopy) => call.follow(pCopy).map(copy_driver_2d),
        hipDrvMemcpy3D(pCopy) => call.follow(pCopy).map(copy_driver_3d),
        hipDrvMemcpy3DAsync(pCopy) => call.follow(pCopy).map(copy_driver_3d),
        hipMemcpyBatchAsync(dsts, srcs, sizes, count) =>
            linear_batch(call.items(dsts, count), call.items(srcs, count), call.items(sizes, count)),
        hipMemcpy3DWithAttributesAsync(op) => volume_batch(call.items(op, 1)),
        hipMemcpy3DBatchAsync(opList, numOps) => volume_batch(call.items(opList, numOps)),
    }
}

/// Functions that take an executable graph need no row: the generator lists them.
pub fn others(name: &str) -> Option<Reader<Arguments>> {
    readers! { name, call:
        hipMemset(sizeBytes) => fill([sizeBytes]),
        hipMemsetAsync(sizeBytes) => fill([sizeBytes]),
        hipMemsetD8(count) => fill([count]),
        hipMemsetD8Async(count) => fill([count]),
        hipMemsetD16(count) => fill([count, 2]),
        hipMemsetD16Async(count) => fill([count, 2]),
        hipMemsetD32(count) => fill([count, 4]),
        hipMemsetD32Async(count) => fill([count, 4]),
        hipMemset2D(width, height) => fill([width, height]),
        hipMemset2DAsync(width, height) => fill([width, height]),
        // HIP takes these widths as bytes, whatever the size of the element.
        hipMemsetD2D8(width, height) => fill([width, height]),
        hipMemsetD2D8Async(width, height) => fill([width, height]),
        hipMemsetD2D16(width, height) => fill([width, height]),
        hipMemsetD2D16Async(width, height) => fill([width, height]),
        hipMemsetD2D32(width, height) => fill([width, height]),
        hipMemsetD2D32Async(width, height) => fill([width, height]),
        hipMemset3D(extent) => fill(whd(extent)),
        hipMemset3DAsync(extent) => fill(whd(extent)),

        hipMalloc(ptr, size) => allocate(call.result(ptr), [size], Device),
        hipExtMallocWithFlags(ptr, sizeBytes) => allocate(call.result(ptr), [sizeBytes], Device),
        hipMallocManaged(dev_ptr, size) => allocate(call.result(dev_ptr), [size], Managed),
        hipHostMalloc(ptr, size) => allocate(call.result(ptr), [size], Host),
        hipHostAlloc(ptr, size) => allocate(call.result(ptr), [size], Host),
        hipMallocHost(ptr, size) => allocate(call.result(ptr), [size], Host),
        hipMemAllocHost(ptr, size) => allocate(call.result(ptr), [size], Host),
        hipMallocAsync(dev_ptr, size) => allocate_async(call.result(dev_ptr), size),
        hipMallocFromPoolAsync(dev_ptr, size) => allocate_async(call.result(dev_ptr), size),
        hipMallocPitch(ptr, pitch, width, height) =>
            allocate(call.result(ptr), [call.follow(pitch).unwrap_or(width), height], Device),
        hipMemAllocPitch(dptr, pitch, widthInBytes, height) =>
            allocate(call.result(dptr), [call.follow(pitch).unwrap_or(widthInBytes), height], Device),
        hipMalloc3D(pitchedDevPtr, extent) => allocate_3d(call.follow(pitchedDevPtr), extent),
        hipMemCreate(handle, size, prop) => allocate_virtual(call.result(handle), size, call.follow(prop)),
        hipMallocArray(array, desc, width, height) =>
            allocate_array(call.result(array), flat([width, height, 0]), call.follow(desc)),
        hipMalloc3DArray(array, desc, extent) =>
            allocate_array(call.result(array), flat(whd(extent)), call.follow(desc)),
        hipMallocMipmappedArray(mipmappedArray, desc, extent, numLevels, flags) =>
            allocate_array(call.result(mipmappedArray), Mipmap::new(whd(extent), numLevels, flags), call.follow(desc)),
        hipArrayCreate(pHandle, pAllocateArray) => call.follow(pAllocateArray).map_or(Arguments::None, |it| {
            allocate_driver_array(call.result(pHandle), flat([it.Width, it.Height, 0]), it.Format, it.NumChannels)
        }),
        hipArray3DCreate(array, pAllocateArray) =>
            allocate_driver_3d_array(call.result(array), call.follow(pAllocateArray), 1),
        hipMipmappedArrayCreate(pHandle, pMipmappedArrayDesc, numMipmapLevels) =>
            allocate_driver_3d_array(call.result(pHandle), call.follow(pMipmappedArrayDesc), numMipmapLevels),

        hipFree(ptr) => Arguments::Free { address: ptr },
        hipFreeHost(ptr) => Arguments::Free { address: ptr },
        hipHostFree(ptr) => Arguments::Free { address: ptr },
        hipFreeAsync(dev_ptr) => Arguments::Free { address: dev_ptr },
        hipFreeArray(array) => Arguments::Free { address: array },
        hipArrayDestroy(array) => Arguments::Free { address: array },
        hipFreeMipmappedArray(mipmappedArray) => Arguments::Free { address: mipmappedArray },
        hipMipmappedArrayDestroy(hMipmappedArray) => Arguments::Free { address: hMipmappedArray },

        hipMemRelease(handle) => Arguments::Release { handle },
        hipMemRetainAllocationHandle(handle) => Arguments::Retain { handle: call.result(handle) },
        hipMemMap(ptr, size, handle) => Arguments::Map { address: ptr, bytes: size as u64, handle },
        hipMemUnmap(ptr, size) => Arguments::Unmap { address: ptr, bytes: size as u64 },
        hipGetSymbolAddress(devPtr) => Arguments::Variable { address: call.result(devPtr) },
        hipModuleGetGlobal(dptr) => Arguments::Variable { address: call.result(dptr) },

        hipGraphInstantiate(pGraphExec) => Arguments::Graph { exec: call.result(pGraphExec) },
        hipGraphInstantiateWithFlags(pGraphExec) => Arguments::Graph { exec: call.result(pGraphExec) },
        hipGraphInstantiateWithParams(pGraphExec) => Arguments::Graph { exec: call.result(pGraphExec) },
        hipEventCreate(event) => Arguments::Event { event: call.result(event) },
        hipEventCreateWithFlags(event) => Arguments::Event { event: call.result(event) },
        hipEventRecord(event) => Arguments::Event { event },
        hipEventRecordWithFlags(event) => Arguments::Event { event },
        hipEventQuery(event) => Arguments::Event { event },
        hipEventSynchronize(event) => Arguments::Event { event },
        hipEventDestroy(event) => Arguments::Event { event },
        hipExecutionCtxRecordEvent(event) => Arguments::Event { event },
        hipStreamWaitEvent(event) => Arguments::Event { event },
        hipSetDevice(deviceId) => Arguments::Device { ordinal: deviceId },
    }
}

/// The streams that lie behind a pointer, or are of newer functions. The generator lists the rest.
pub fn stream(name: &str) -> Option<Reader<Option<Stream>>> {
    readers! { name, call:
        hipStreamCreate(stream) => call.follow(stream),
        hipStreamCreateWithFlags(stream) => call.follow(stream),
        hipStreamCreateWithPriority(stream) => call.follow(stream),
        hipExtStreamCreateWithCUMask(stream) => call.follow(stream),
        hipExecutionCtxStreamCreate(stream) => call.follow(stream),
        hipMemcpyWithAttributesAsync(stream) => Some(stream),
        hipMemcpy3DWithAttributesAsync(stream) => Some(stream),
        hipLaunchKernelExC(config) => call.follow(config).map(|it| it.stream.cast()),
        hipDrvLaunchKernelEx(config) => call.follow(config).map(|it| it.hStream.cast()),
        hipLaunchCooperativeKernelMultiDevice(launchParamsList, numDevices) =>
            call.first(launchParamsList, numDevices).map(|it| it.stream.cast()),
        hipExtLaunchMultiKernelMultiDevice(launchParamsList, numDevices) =>
            call.first(launchParamsList, numDevices).map(|it| it.stream.cast()),
        hipModuleLaunchCooperativeKernelMultiDevice(launchParamsList, numDevices) =>
            call.first(launchParamsList, numDevices).map(|it| it.hStream.cast()),
    }
}

/// The calls that edit a graph or an executable graph in a way that matters.
pub fn graph_edits(name: &str) -> Option<Reader<GraphEdit>> {
    use GraphEdit::*;
    // No release fills in the arguments of the first, and 6.4 traces it as the second. 6.3 omits those of the third.
    if matches!(
        name,
        "hipGraphExecNodeSetParams" | "hipGraphNodeSetParams" | "hipDrvGraphMemcpyNodeSetParams"
    ) {
        return Some(|_| Unknown);
    }
    readers! { name, call:
        hipGraphAddMemcpyNode(pGraphNode, graph, pCopyParams) =>
            AddCopy { graph, node: call.result(pGraphNode), copy: call.follow(pCopyParams).map(copy_3d) },
        hipDrvGraphAddMemcpyNode(phGraphNode, hGraph, copyParams) =>
            AddCopy { graph: hGraph, node: call.result(phGraphNode), copy: call.follow(copyParams).map(copy_driver_3d) },
        hipGraphAddMemcpyNode1D(pGraphNode, graph, dst, src, count, kind) =>
            AddCopy { graph, node: call.result(pGraphNode), copy: linear(Address(dst), Address(src), count, kind) },
        hipGraphAddMemcpyNodeFromSymbol(pGraphNode, graph, dst, count, kind) =>
            AddCopy { graph, node: call.result(pGraphNode), copy: linear(Address(dst), Symbol, count, kind) },
        hipGraphAddMemcpyNodeToSymbol(pGraphNode, graph, src, count, kind) =>
            AddCopy { graph, node: call.result(pGraphNode), copy: linear(Symbol, Address(src), count, kind) },
        hipGraphAddNode(pGraphNode, graph, nodeParams) =>
            GraphEdit::adding(graph, call.result(pGraphNode), call.follow(nodeParams)),
        hipGraphMemcpyNodeSetParams(node, pNodeParams) => SetCopy { node, copy: call.follow(pNodeParams).map(copy_3d) },
        hipGraphMemcpyNodeSetParams1D(node, dst, src, count, kind) =>
            SetCopy { node, copy: linear(Address(dst), Address(src), count, kind) },
        hipGraphMemcpyNodeSetParamsFromSymbol(node, dst, count, kind) =>
            SetCopy { node, copy: linear(Address(dst), Symbol, count, kind) },
        hipGraphMemcpyNodeSetParamsToSymbol(node, src, count, kind) =>
            SetCopy { node, copy: linear(Symbol, Address(src), count, kind) },
        hipGraphDestroyNode(node) => SetCopy { node, copy: None },
        hipGraphAddChildGraphNode(pGraphNode, graph, childGraph) =>
            AddChild { graph, node: call.result(pGraphNode), child: childGraph },
        hipGraphClone(pGraphClone, originalGraph) => Clone { clone: call.result(pGraphClone), original: originalGraph },
        hipGraphDestroy(graph) => Destroy { graph },

        hipGraphInstantiate(pGraphExec, graph) => Instantiate { exec: call.result(pGraphExec), graph },
        hipGraphInstantiateWithFlags(pGraphExec, graph) => Instantiate { exec: call.result(pGraphExec), graph },
        hipGraphInstantiateWithParams(pGraphExec, graph) => Instantiate { exec: call.result(pGraphExec), graph },
        hipGraphExecUpdate(hGraphExec, hGraph) => Update { exec: hGraphExec, child: None, graph: hGraph },
        hipGraphExecChildGraphNodeSetParams(hGraphExec, node, childGraph) =>
            Update { exec: hGraphExec, child: Some(node), graph: childGraph },
        hipGraphExecMemcpyNodeSetParams(hGraphExec, node, pNodeParams) =>
            SetExecCopy { exec: hGraphExec, node, copy: call.follow(pNodeParams).map(copy_3d) },
        hipDrvGraphExecMemcpyNodeSetParams(hGraphExec, hNode, copyParams) =>
            SetExecCopy { exec: hGraphExec, node: hNode, copy: call.follow(copyParams).map(copy_driver_3d) },
        hipGraphExecMemcpyNodeSetParams1D(hGraphExec, node, dst, src, count, kind) =>
            SetExecCopy { exec: hGraphExec, node, copy: linear(Address(dst), Address(src), count, kind) },
        hipGraphExecMemcpyNodeSetParamsFromSymbol(hGraphExec, node, dst, count, kind) =>
            SetExecCopy { exec: hGraphExec, node, copy: linear(Address(dst), Symbol, count, kind) },
        hipGraphExecMemcpyNodeSetParamsToSymbol(hGraphExec, node, src, count, kind) =>
            SetExecCopy { exec: hGraphExec, node, copy: linear(Symbol, Address(src), count, kind) },
        hipGraphNodeSetEnabled(hGraphExec, hNode, isEnabled) =>
            SetEnabled { exec: hGraphExec, node: hNode, is_enabled: isEnabled != 0 },
        hipGraphExecDestroy(graphExec) => DestroyExec { exec: graphExec },
    }
}
