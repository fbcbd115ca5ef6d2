// The lines of a differential test's script that launch kernels.
#pragma once
#include "differential_state.h"

// A launch's grid identifies its kernel in the ledger. None of HIP's own grids is 64 times such a large odd number.
static hipKernelNodeParams kernel_of(const op_t *op, kernel_t *kernel) {
    *kernel = (number(op, "kernel") + scope.shift) % KERNEL_COUNT;
    hipKernelNodeParams launch = {
        .func = kernel_stub(*kernel),
        .gridDim = {1001 + 2 * (*kernel + KERNEL_COUNT * (number(op, "size") % 8)), 1, 1},
        .blockDim = {BLOCK_SIZE, 1, 1},
        .kernelParams = kernel_arguments(),
    };
    if (is(op, "fault", "block")) launch.blockDim.y = 64;
    if (is(op, "fault", "grid")) launch.gridDim.y = 0;
    if (is(op, "fault", "shared")) launch.sharedMemBytes = 1 << 20;
    if (is(op, "fault", "function")) launch.func = NULL;
    return launch;
}

static void op_launch(op_t *op) {
    hipStream_t stream = stream_of(op);
    kernel_t kernel;
    hipKernelNodeParams launch = kernel_of(op, &kernel);
    AS_NODE(hipGraphAddKernelNode, &launch);

    const void *stub = launch.func;
    hipFunction_t function = stub ? modules[gpu].functions[kernel] : NULL;
    dim3 grid = launch.gridDim, block = launch.blockDim;
    size_t shared = launch.sharedMemBytes;
    void **arguments = launch.kernelParams;
    bool timed = number(op, "events");
    hipEvent_t start = timed ? event_on(gpu, 0) : NULL, stop = timed ? event_on(gpu, 1) : NULL;
    // HIP refuses this list only after it has made the launch's command.
    void *unknown_key[5] = {(void *)7}, **extra = is(op, "fault", "extra") ? unknown_key : NULL;
#define PARAMETERS extra ? NULL : arguments, extra
#define BLOCKS grid.x, grid.y, grid.z, block.x, block.y, block.z
#define ITEMS grid.x * block.x, grid.y * block.y, grid.z * block.z, block.x, block.y, block.z
    HOW(hipLaunchKernel, stub, grid, block, arguments, shared, stream);
    HOW(hipLaunchKernel_spt, stub, grid, block, arguments, shared, stream);
    HOW(hipExtLaunchKernel, stub, grid, block, arguments, shared, stream, start, stop, 0);
    HOW(hipLaunchCooperativeKernel, stub, grid, block, arguments, shared, stream);
    HOW(hipModuleLaunchKernel, function, BLOCKS, shared, stream, PARAMETERS);
    HOW(hipModuleLaunchCooperativeKernel, function, BLOCKS, shared, stream, arguments);
    HOW(hipExtModuleLaunchKernel, function, ITEMS, shared, stream, PARAMETERS, start, stop, 0);
    HOW(hipHccModuleLaunchKernel, function, ITEMS, shared, stream, PARAMETERS, start, stop);
#if HIP_MAJOR >= 7
    HOW(hipLaunchKernelExC, &(hipLaunchConfig_t){grid, block, shared, stream}, stub, arguments);
    HOW(hipDrvLaunchKernelEx, &(HIP_LAUNCH_CONFIG){grid, block, shared, stream}, function, PARAMETERS);
#endif
    if (is(op, "how", "hipLaunchByPtr")) {
        note(op, hipConfigureCall(grid, block, shared, stream));
        note(op, hipSetupArgument(arguments[0], sizeof(void *), 0));
        HOW(hipLaunchByPtr, stub);
    }
    // What hipcc makes of `kernel<<<...>>>`.
    if (!is(op, "how", "chevrons")) NO_OTHER_WAY;
    note(op, __hipPushCallConfiguration(grid, block, shared, stream));
    note(op, __hipPopCallConfiguration(&grid, &block, &shared, &stream));
    note(op, hipLaunchKernel(stub, grid, block, arguments, shared, stream));
}

static void launch_on_each(op_t *op, hipLaunchParams *launches) {
    HOW(hipExtLaunchMultiKernelMultiDevice, launches, gpus, 0);
    HOW(hipLaunchCooperativeKernelMultiDevice, launches, gpus, 0);
    NO_OTHER_WAY;
}

// One call launches on every device.
static void op_launch_everywhere(op_t *op) {
    hipLaunchParams launches[MAX_GPUS];
    kernel_t kernel;
    hipKernelNodeParams launch = kernel_of(op, &kernel);
    int current = gpu;
    for (int device = 0; device < gpus; device++) {
        launches[device] = (hipLaunchParams){launch.func, launch.gridDim, launch.blockDim, launch.kernelParams};
        use_gpu(device);
        CHECK(hipStreamCreate(&launches[device].stream));
    }
    use_gpu(current);
    launch_on_each(op, launches);
    for (int device = 0; device < gpus; device++) note(op, hipStreamDestroy(launches[device].stream));
}

// Loads a module, runs one of its kernels and unloads it, so that another kernel may get its addresses.
static void op_module(op_t *op) {
    hipStream_t stream = stream_of(op);
    kernels_t kernels = load_kernels();
    kernel_t kernel;
    unsigned blocks = kernel_of(op, &kernel).gridDim.x;
    note(op, launch_from_module(&kernels, kernel, blocks, stream));
    note(op, hipStreamSynchronize(stream));
    note(op, hipModuleUnload(kernels.module));
}
