// The rest of HIP's functions that copy, fill and allocate.
#pragma once
#include "differential_api.h"

enum { hipMemoryTypeHost = 1, hipMemoryTypeDevice, hipMemoryTypeArray = 10, hipMemoryTypeUnified };
enum { hipChannelFormatKindFloat = 2, HIP_AD_FORMAT_FLOAT = 0x20 };
typedef struct hipMipmappedArray *hipMipmappedArray_t;

// One end of a hip_Memcpy2D, and of a HIP_MEMCPY3D.
typedef struct { size_t x, y; int type; void *host, *device; hipArray_t array; size_t pitch; } end_2d_t;
typedef struct { size_t x, y, z, level; int type; void *host, *device; hipArray_t array; size_t pitch, height; } end_3d_t;
typedef struct { end_2d_t from, to; size_t width, height; } hip_Memcpy2D;
typedef struct { end_3d_t from, to; size_t width, height, depth; } HIP_MEMCPY3D;
typedef struct { size_t width, height; int format; unsigned channels; } HIP_ARRAY_DESCRIPTOR;
typedef struct { size_t width, height, depth; int format; unsigned channels, flags; } HIP_ARRAY3D_DESCRIPTOR;

hipError_t hipMemcpyParam2D(const hip_Memcpy2D *copy);
hipError_t hipMemcpyParam2DAsync(const hip_Memcpy2D *copy, hipStream_t stream);
hipError_t hipDrvMemcpy2DUnaligned(const hip_Memcpy2D *copy);
hipError_t hipDrvMemcpy3D(const HIP_MEMCPY3D *copy);
hipError_t hipDrvMemcpy3DAsync(const HIP_MEMCPY3D *copy, hipStream_t stream);
hipError_t hipMemcpyToArray(hipArray_t to, size_t x, size_t y, const void *from, size_t bytes, hipMemcpyKind kind);
hipError_t hipMemcpyFromArray(void *to, hipArray_t from, size_t x, size_t y, size_t bytes, hipMemcpyKind kind);
hipError_t hipMemcpy2DToArray(hipArray_t to, size_t x, size_t y, const void *from, size_t pitch, size_t width, size_t height,
                              hipMemcpyKind kind);
hipError_t hipMemcpy2DToArrayAsync(hipArray_t to, size_t x, size_t y, const void *from, size_t pitch, size_t width,
                                   size_t height, hipMemcpyKind kind, hipStream_t stream);
hipError_t hipMemcpy2DFromArray(void *to, size_t pitch, hipArray_t from, size_t x, size_t y, size_t width, size_t height,
                                hipMemcpyKind kind);
hipError_t hipMemcpy2DFromArrayAsync(void *to, size_t pitch, hipArray_t from, size_t x, size_t y, size_t width,
                                     size_t height, hipMemcpyKind kind, hipStream_t stream);
hipError_t hipMemcpy2DArrayToArray(hipArray_t to, size_t to_x, size_t to_y, hipArray_t from, size_t from_x, size_t from_y,
                                   size_t width, size_t height, hipMemcpyKind kind);
hipError_t hipMemcpyHtoA(hipArray_t to, size_t offset, const void *from, size_t bytes);
hipError_t hipMemcpyHtoAAsync(hipArray_t to, size_t offset, const void *from, size_t bytes, hipStream_t stream);
hipError_t hipMemcpyAtoH(void *to, hipArray_t from, size_t offset, size_t bytes);
hipError_t hipMemcpyAtoHAsync(void *to, hipArray_t from, size_t offset, size_t bytes, hipStream_t stream);
hipError_t hipMemcpyDtoA(hipArray_t to, size_t offset, void *from, size_t bytes);
hipError_t hipMemcpyAtoD(void *to, hipArray_t from, size_t offset, size_t bytes);
hipError_t hipMemcpyAtoA(hipArray_t to, size_t to_offset, hipArray_t from, size_t from_offset, size_t bytes);
hipError_t hipGetSymbolAddress(void **address, const void *symbol);

hipError_t hipHostAlloc(void **pointer, size_t bytes, unsigned flags);
hipError_t hipMallocHost(void **pointer, size_t bytes);
hipError_t hipMemAllocHost(void **pointer, size_t bytes);
hipError_t hipFreeHost(void *pointer);
hipError_t hipMemAllocPitch(void **pointer, size_t *pitch, size_t width, size_t height, unsigned element_bytes);
hipError_t hipMalloc3D(hipPitchedPtr *pointer, hipExtent extent);
hipError_t hipMallocArray(hipArray_t *array, const hipChannelFormatDesc *format, size_t width, size_t height, unsigned flags);
hipError_t hipArrayCreate(hipArray_t *array, const HIP_ARRAY_DESCRIPTOR *shape);
hipError_t hipArray3DCreate(hipArray_t *array, const HIP_ARRAY3D_DESCRIPTOR *shape);
hipError_t hipArrayDestroy(hipArray_t array);
hipError_t hipMemRetainAllocationHandle(hipMemGenericAllocationHandle_t *handle, void *address);

// Since HIP 7.1.
typedef struct { int type; struct { void *address; size_t row, layer; int hint[2]; } pointer; } hipMemcpy3DOperand;
typedef struct { hipMemcpy3DOperand from, to; hipExtent extent; int order; unsigned flags; } hipMemcpy3DBatchOp;
typedef struct { hipArray_t array; hipPos position; hipPitchedPtr pointer; int device; } peer_end_t;
typedef struct { peer_end_t from, to; hipExtent extent; } hipMemcpy3DPeerParms;
hipError_t hipMemcpy3DBatchAsync(size_t count, hipMemcpy3DBatchOp *copies, size_t *failed, unsigned long long flags,
                                 hipStream_t stream);
hipError_t hipMemcpy3DPeer(hipMemcpy3DPeerParms *copy);
hipError_t hipMemcpy3DPeerAsync(hipMemcpy3DPeerParms *copy, hipStream_t stream);
hipError_t hipMemsetD2D8(void *to, size_t pitch, unsigned char value, size_t width, size_t height);
hipError_t hipMemsetD2D16(void *to, size_t pitch, unsigned short value, size_t width, size_t height);
hipError_t hipMemsetD2D32(void *to, size_t pitch, unsigned value, size_t width, size_t height);
hipError_t hipMemsetD2D8Async(void *to, size_t pitch, unsigned char value, size_t width, size_t height, hipStream_t stream);
hipError_t hipMemsetD2D16Async(void *to, size_t pitch, unsigned short value, size_t width, size_t height, hipStream_t stream);
hipError_t hipMemsetD2D32Async(void *to, size_t pitch, unsigned value, size_t width, size_t height, hipStream_t stream);

enum { hipGraphNodeTypeGraph = 4 };
typedef struct {
    int type, reserved[3];
    union {
        long long room[30];
        struct { int flags[4]; hipMemcpy3DParms copy; };
        hipGraph_t child;
    };
} hipGraphNodeParams;
hipError_t hipGraphAddNode(NEW_NODE, hipGraphNodeParams *parameters);
hipError_t hipGraphAddMemcpyNode(NEW_NODE, const hipMemcpy3DParms *copy);
hipError_t hipGraphAddMemcpyNodeFromSymbol(NEW_NODE, void *to, const void *symbol, size_t bytes, size_t offset, hipMemcpyKind kind);
hipError_t hipGraphMemcpyNodeSetParams1D(hipGraphNode_t node, void *to, const void *from, size_t bytes, hipMemcpyKind kind);
hipError_t hipGraphExecMemcpyNodeSetParams1D(hipGraphExec_t exec, hipGraphNode_t node, void *to, const void *from, size_t bytes,
                                             hipMemcpyKind kind);
