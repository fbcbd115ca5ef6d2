// A workgroup for each row, and a work-item for each of its numbers. gpu.rs defines WIDTH.

__device__ float row_sum(float value) {
    __shared__ float parts[WIDTH];
    parts[threadIdx.x] = value;
    __syncthreads();
    float sum = 0;
    for (float part : parts) sum += part;
    return sum;
}

__global__ void subtract_mean(float *rows) {
    float &value = rows[size_t(blockIdx.x) * WIDTH + threadIdx.x];
    value -= row_sum(value) / WIDTH;
}

__global__ void l2_norm(float *rows) {
    float &value = rows[size_t(blockIdx.x) * WIDTH + threadIdx.x];
    value *= rsqrtf(row_sum(value * value) + 1e-12f);
}
