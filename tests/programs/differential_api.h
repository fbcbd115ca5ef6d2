// The part of HIP's API that only the differential test calls.
#pragma once
#include "hip_api.h"
#include "virtual_memory.h"

// Launches
typedef struct {
    const void *func;
    dim3 gridDim, blockDim;
    void **args;
    size_t sharedMem;
    hipStream_t stream;
} hipLaunchParams;
// hipLaunchConfig_t and HIP_LAUNCH_CONFIG, which differ in the width of one field.
typedef struct { dim3 grid, block; size_t shared_bytes; hipStream_t stream; void *attributes; unsigned count; } hipLaunchConfig_t;
typedef struct { dim3 grid, block; unsigned shared_bytes; hipStream_t stream; void *attributes; unsigned count; } HIP_LAUNCH_CONFIG;
__typeof__(hipLaunchKernel) hipLaunchKernel_spt;
hipError_t hipLaunchCooperativeKernel(const void *stub, dim3 grid, dim3 block, void **arguments, unsigned shared_bytes,
                                      hipStream_t stream);
hipError_t hipModuleLaunchCooperativeKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                            unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                            hipStream_t stream, void **arguments);
hipError_t hipHccModuleLaunchKernel(hipFunction_t function, uint32_t items_x, uint32_t items_y, uint32_t items_z,
                                    uint32_t block_x, uint32_t block_y, uint32_t block_z, size_t shared_bytes,
                                    hipStream_t stream, void **arguments, void **extra, hipEvent_t start, hipEvent_t stop);
hipError_t hipExtLaunchMultiKernelMultiDevice(hipLaunchParams *launches, int count, unsigned flags);
hipError_t hipLaunchCooperativeKernelMultiDevice(hipLaunchParams *launches, int count, unsigned flags);
hipError_t hipConfigureCall(dim3 grid, dim3 block, size_t shared_bytes, hipStream_t stream);
hipError_t hipSetupArgument(const void *argument, size_t bytes, size_t offset);
hipError_t hipLaunchByPtr(const void *stub);
// Since HIP 7.0.
hipError_t hipLaunchKernelExC(const hipLaunchConfig_t *configuration, const void *stub, void **arguments);
hipError_t hipDrvLaunchKernelEx(const HIP_LAUNCH_CONFIG *configuration, hipFunction_t function, void **arguments,
                                void **extra);

// Streams
hipError_t hipExtStreamCreateWithCUMask(hipStream_t *stream, uint32_t words, const uint32_t *mask);
hipError_t hipStreamWriteValue32(hipStream_t stream, void *to, uint32_t value, unsigned flags);
__typeof__(hipStreamSynchronize) hipStreamSynchronize_spt;

// Copies and fills
typedef struct hipArray *hipArray_t;
typedef struct { size_t x, y, z; } hipPos;
typedef struct { size_t width, height, depth; } hipExtent;
typedef struct { void *ptr; size_t pitch, xsize, ysize; } hipPitchedPtr;
typedef struct { int x, y, z, w, kind; } hipChannelFormatDesc;
typedef struct {
    hipArray_t srcArray;
    hipPos srcPos;
    hipPitchedPtr srcPtr;
    hipArray_t dstArray;
    hipPos dstPos;
    hipPitchedPtr dstPtr;
    hipExtent extent;
    hipMemcpyKind kind;
} hipMemcpy3DParms;
__typeof__(hipMemcpy) hipMemcpy_spt;
__typeof__(hipMemcpyAsync) hipMemcpyAsync_spt;
__typeof__(hipMemsetAsync) hipMemsetAsync_spt;
hipError_t hipMemcpy3D(const hipMemcpy3DParms *copy);
hipError_t hipMemcpy3DAsync(const hipMemcpy3DParms *copy, hipStream_t stream);
hipError_t hipMalloc3DArray(hipArray_t *array, const hipChannelFormatDesc *format, hipExtent extent, unsigned flags);
hipError_t hipFreeArray(hipArray_t array);
hipError_t hipMemsetD8Async(void *to, unsigned char value, size_t count, hipStream_t stream);
hipError_t hipMemsetD16Async(void *to, unsigned short value, size_t count, hipStream_t stream);
hipError_t hipMemset3D(hipPitchedPtr to, int value, hipExtent extent);
hipError_t hipMemset3DAsync(hipPitchedPtr to, int value, hipExtent extent, hipStream_t stream);
// Since HIP 7.1.
hipError_t hipMemcpyBatchAsync(void **to, void **from, size_t *bytes, size_t count, void *attributes,
                               size_t *attribute_indexes, size_t attribute_count, size_t *failed, hipStream_t stream);

// Graphs
enum { hipGraphNodeTypeKernel, hipGraphNodeTypeMemcpy, hipGraphNodeTypeMemset };
typedef struct { void *dst; unsigned elementSize; size_t height, pitch; unsigned value; size_t width; } hipMemsetParams;
typedef struct { void (*fn)(void *); void *userData; } hipHostNodeParams;
#define NEW_NODE hipGraphNode_t *node, hipGraph_t graph, const hipGraphNode_t *after, size_t after_count
hipError_t hipGraphAddEmptyNode(NEW_NODE);
hipError_t hipGraphAddMemsetNode(NEW_NODE, const hipMemsetParams *fill);
hipError_t hipGraphAddHostNode(NEW_NODE, const hipHostNodeParams *function);
hipError_t hipGraphAddChildGraphNode(NEW_NODE, hipGraph_t child);
hipError_t hipGraphAddEventRecordNode(NEW_NODE, hipEvent_t event);
hipError_t hipGraphClone(hipGraph_t *clone, hipGraph_t graph);
hipError_t hipGraphNodeGetType(hipGraphNode_t node, int *type);
hipError_t hipGraphNodeSetEnabled(hipGraphExec_t exec, hipGraphNode_t node, unsigned enabled);
hipError_t hipGraphKernelNodeSetParams(hipGraphNode_t node, const hipKernelNodeParams *kernel);
hipError_t hipGraphUpload(hipGraphExec_t exec, hipStream_t stream);
__typeof__(hipGraphLaunch) hipGraphLaunch_spt;
