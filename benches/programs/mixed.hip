// The kernels of mixed.c: k00 to k37, numbered in octal. The virtual GPU only times them.

#define KERNEL(name) extern "C" __global__ void name(float *x) { x[0] += 1; }
#define EIGHT(k) KERNEL(k##0) KERNEL(k##1) KERNEL(k##2) KERNEL(k##3) KERNEL(k##4) KERNEL(k##5) KERNEL(k##6) KERNEL(k##7)
EIGHT(k0) EIGHT(k1) EIGHT(k2) EIGHT(k3)
