// A hundred kernels with names of over a kilobyte, as template libraries give them. `many_names.c` loads
// copies in which it has changed `copy000`.

#define TEN(text) text text text text text text text text text text
#define NAME(number) "copy000_" #number TEN(TEN("_tile_128x64"))
#define KERNEL(number)                                      \
    __global__ void kernel##number() __asm__(NAME(number)); \
    __global__ void kernel##number() {}
#define KERNELS(tens)                                                          \
    KERNEL(tens##0) KERNEL(tens##1) KERNEL(tens##2) KERNEL(tens##3) KERNEL(tens##4) \
    KERNEL(tens##5) KERNEL(tens##6) KERNEL(tens##7) KERNEL(tens##8) KERNEL(tens##9)

KERNELS(0) KERNELS(1) KERNELS(2) KERNELS(3) KERNELS(4) KERNELS(5) KERNELS(6) KERNELS(7) KERNELS(8) KERNELS(9)
