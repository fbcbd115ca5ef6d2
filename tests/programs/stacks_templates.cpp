// A launch from C++, through a standard algorithm and a stub such as hipcc makes for a kernel.
#include <algorithm>

extern "C" void *find_gemm();
extern "C" int hipModuleLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,
                                     void **, void **);
extern "C" int hipDeviceSynchronize();

namespace solver {
__attribute__((noinline)) int __device_stub__relax(unsigned blocks) {
    void *pointer = nullptr, *arguments[] = {&pointer};
    return hipModuleLaunchKernel(find_gemm(), blocks, 1, 1, 64, 1, 1, 0, nullptr, arguments, nullptr) != 0;
}

template <typename T> struct Grid {
    __attribute__((noinline)) int sweep() {
        const unsigned blocks = 1000 + __LINE__; return std::count_if(&blocks, &blocks + 1, __device_stub__relax);
    }
};
}

int main() {
    return solver::Grid<double>().sweep() + hipDeviceSynchronize();
}
