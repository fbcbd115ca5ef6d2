// A training loop that is annotated with ROCTx, and knows nothing of rocm-otel. Traced, its ranges become
// spans with their kernels inside, and its marks become events.
//
//     c++ -std=c++17 -D__HIP_PLATFORM_AMD__ -I/opt/rocm/include training.cpp -o training
//         -L/opt/rocm/lib -Wl,-rpath,/opt/rocm/lib -lamdhip64 -lhiprtc -lroctx64 -pthread
//     rocm-otel run -- ./training
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#include <roctracer/roctx.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#define CHECK(call)                                                            \
    do {                                                                       \
        if (int status = (call)) {                                             \
            std::fprintf(stderr, "%s failed with status %d\n", #call, status); \
            std::exit(1);                                                      \
        }                                                                      \
    } while (0)

constexpr unsigned EPOCHS = 3, BLOCK = 256, WEIGHTS = 1024 * BLOCK;

// Each weight is fitted to the value 1. hipRTC compiles these, so that any C++ compiler builds the program.
constexpr char KERNELS[] = R"(
    #define I (blockIdx.x * blockDim.x + threadIdx.x)
    extern "C" __global__ void residual(float *weights, float *work) { work[I] = weights[I] - 1; }
    extern "C" __global__ void gradient(float *weights, float *work) { work[I] *= 2; }
    extern "C" __global__ void descend(float *weights, float *work) { weights[I] -= 0.25f * work[I]; }
)";

// A ROCTx range that lasts as long as this does.
struct Range {
    explicit Range(const char *name) { roctxRangePush(name); }
    ~Range() { roctxRangePop(); }
};

static hipModule_t compile_kernels() {
    hipDeviceProp_t device;
    CHECK(hipGetDeviceProperties(&device, 0));
    const std::string target = std::string("--gpu-architecture=") + device.gcnArchName;
    const char *options[] = {target.c_str()};
    hiprtcProgram program;
    CHECK(hiprtcCreateProgram(&program, KERNELS, "kernels.hip", 0, nullptr, nullptr));
    CHECK(hiprtcCompileProgram(program, 1, options));
    size_t size;
    CHECK(hiprtcGetCodeSize(program, &size));
    static std::vector<char> code(size);
    CHECK(hiprtcGetCode(program, code.data()));
    CHECK(hiprtcDestroyProgram(&program));
    hipModule_t module;
    CHECK(hipModuleLoadData(&module, code.data()));
    return module;
}

class Model {
  public:
    Model() : module_(compile_kernels()) {
        CHECK(hipMalloc(&weights_, WEIGHTS * sizeof(float)));
        CHECK(hipMalloc(&work_, WEIGHTS * sizeof(float)));
        CHECK(hipMemset(weights_, 0, WEIGHTS * sizeof(float)));
    }

    void run(const char *phase, const char *kernel) {
        Range range(phase);
        hipFunction_t function;
        CHECK(hipModuleGetFunction(&function, module_, kernel));
        void *arguments[] = {&weights_, &work_};
        CHECK(hipModuleLaunchKernel(function, WEIGHTS / BLOCK, 1, 1, BLOCK, 1, 1, 0, nullptr, arguments, nullptr));
    }

    std::vector<float> weights() const {
        std::vector<float> copy(WEIGHTS);
        CHECK(hipMemcpy(copy.data(), weights_, WEIGHTS * sizeof(float), hipMemcpyDeviceToHost));
        return copy;
    }

  private:
    hipModule_t module_;
    void *weights_, *work_;
};

int main() {
    Model model;
    for (unsigned epoch = 0; epoch < EPOCHS; epoch++) {
        Range range("epoch");
        model.run("forward", "residual");
        model.run("backward", "gradient");
        model.run("optimizer", "descend");
        CHECK(hipDeviceSynchronize());
        roctxMark("weights updated");
    }

    // A range that is started, and not pushed, may stop on another thread.
    const roctx_range_id_t checkpoint = roctxRangeStart("checkpoint");
    std::thread([&] {
        std::printf("After %u epochs, the first weight is %g\n", EPOCHS, model.weights()[0]);
        roctxRangeStop(checkpoint);
    }).join();

    // HIP 7.2 can abort if the process exits while its completion thread still frees commands.
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
}
