// The kernels of scale.c: k0000 to k9999. The virtual GPU only times them.

#define KERNEL(name) extern "C" __global__ void name(float *x) {}
#define E1(k) KERNEL(k##0) KERNEL(k##1) KERNEL(k##2) KERNEL(k##3) KERNEL(k##4) KERNEL(k##5) KERNEL(k##6) KERNEL(k##7) KERNEL(k##8) KERNEL(k##9)
#define E2(k) E1(k##0) E1(k##1) E1(k##2) E1(k##3) E1(k##4) E1(k##5) E1(k##6) E1(k##7) E1(k##8) E1(k##9)
#define E3(k) E2(k##0) E2(k##1) E2(k##2) E2(k##3) E2(k##4) E2(k##5) E2(k##6) E2(k##7) E2(k##8) E2(k##9)
E3(k0) E3(k1) E3(k2) E3(k3) E3(k4) E3(k5) E3(k6) E3(k7) E3(k8) E3(k9)
