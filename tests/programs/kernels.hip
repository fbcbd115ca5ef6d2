// The test kernels, named as real ones are. The virtual GPU only times them. Each takes one pointer.

extern "C" {
__device__ float table[256];
__global__ void scale(float *x) { x[0] *= table[0]; }
}

__global__ void softmax(float *x) { x[0] += 1; }

template <typename T, int Tile> __global__ void gemm(T *x) { x[0] += Tile; }
template __global__ void gemm<float, 128>(float *);

namespace flash {
template <int HeadSize, bool Causal> __global__ void flash_attention_fwd(float *x) { x[0] += HeadSize; }
template __global__ void flash_attention_fwd<64, true>(float *);
}

namespace at::native {
template <typename T> struct FillFunctor {};
template <int Width, typename Functor> __global__ void vectorized_elementwise_kernel(float *x) { x[0] = Width; }
template __global__ void vectorized_elementwise_kernel<4, FillFunctor<float>>(float *);
}

// These spill Words floats of each work-item into scratch memory. hip_kernels.h does not list them.
template <int Words> __device__ inline void spill(float *x) {
    volatile float words[Words];
    words[(int)x[0]] = x[1];
    x[2] = words[(int)x[3]];
}
extern "C" {
__global__ void spill_little(float *x) { spill<16>(x); }
__global__ void spill_more(float *x) { spill<64>(x); }
__global__ void spill_much(float *x) { spill<1024>(x); }
}
