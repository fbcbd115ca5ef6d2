// The kernels of a small transformer: plain, and not fast. model.rs defines WIDTH, HIDDEN, HEADS and VOCABULARY.
//
// Every workgroup has BLOCK work-items, and every grid covers its output exactly. The position in the
// sequence is read from memory, so that one captured graph serves every step of decoding.

constexpr size_t HEAD_SIZE = WIDTH / HEADS;
static_assert(HEAD_SIZE == BLOCK && HIDDEN % BLOCK == 0, "a work-item for each element");

__device__ size_t item() { return size_t(blockIdx.x) * BLOCK + threadIdx.x; }

__device__ float block_sum(float value) {
    __shared__ float parts[BLOCK];
    __syncthreads();
    parts[threadIdx.x] = value;
    for (unsigned half = BLOCK / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
    }
    __syncthreads();
    return parts[0];
}

__global__ void embedding_lookup(const unsigned *tokens, const unsigned *position, const float *table, float *x) {
    size_t token = tokens[*position + item() / WIDTH] % VOCABULARY;
    x[item()] = table[token * WIDTH + item() % WIDTH];
}

// A workgroup for each token.
template <typename T> __global__ void rms_norm(const T *x, T *out) {
    size_t row = blockIdx.x * WIDTH;
    float squares = 0;
    for (size_t i = threadIdx.x; i < WIDTH; i += BLOCK) squares += x[row + i] * x[row + i];
    float scale = rsqrtf(block_sum(squares) / WIDTH + 1e-5f);
    for (size_t i = threadIdx.x; i < WIDTH; i += BLOCK) out[row + i] = x[row + i] * scale;
}

// Many tokens: a work-item for each output.
template <typename T> __global__ void gemm(const T *x, const T *weights, T *out, size_t inputs, size_t outputs) {
    const T *row = x + item() / outputs * inputs, *column = weights + item() % outputs * inputs;
    T sum = 0;
    for (size_t i = 0; i < inputs; i++) sum += row[i] * column[i];
    out[item()] = sum;
}

// One token: a workgroup for each output.
template <typename T> __global__ void gemv(const T *x, const T *weights, T *out, size_t inputs) {
    T sum = 0;
    for (size_t i = threadIdx.x; i < inputs; i += BLOCK) sum += x[i] * weights[blockIdx.x * inputs + i];
    sum = block_sum(sum);
    if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

// A work-item for each pair among a token's queries and keys.
__global__ void rope(float *qkv, const unsigned *position) {
    size_t token = item() / WIDTH, element = item() % WIDTH * 2;
    float *pair = qkv + token * 3 * WIDTH + element;
    float angle = (*position + token) * powf(10000.0f, -float(element % HEAD_SIZE) / HEAD_SIZE);
    float a = pair[0], b = pair[1];
    pair[0] = a * cosf(angle) - b * sinf(angle);
    pair[1] = a * sinf(angle) + b * cosf(angle);
}

// A work-item for each of a token's keys and values.
__global__ void reshape_and_cache(const float *qkv, const unsigned *position, float *cache) {
    size_t token = item() / (2 * WIDTH), element = item() % (2 * WIDTH);
    cache[(*position + token) * 2 * WIDTH + element] = qkv[token * 3 * WIDTH + WIDTH + element];
}

// Causal attention with a running softmax: a workgroup for each token and head.
template <typename T>
__global__ void flash_attention(const T *qkv, const T *cache, const unsigned *position, T *out) {
    size_t token = item() / WIDTH, element = item() % WIDTH;
    float query = qkv[token * 3 * WIDTH + element] * rsqrtf(HEAD_SIZE);
    float highest = -1e30f, total = 0, mixed = 0;
    for (size_t past = 0; past <= *position + token; past++) {
        const T *entry = cache + past * 2 * WIDTH + element;
        float score = block_sum(query * entry[0]), raised = fmaxf(highest, score);
        float kept = expf(highest - raised), weight = expf(score - raised);
        total = total * kept + weight;
        mixed = mixed * kept + weight * entry[WIDTH];
        highest = raised;
    }
    out[item()] = mixed / total;
}

__global__ void silu_and_mul(const float *gate_up, float *out) {
    const float *gate = gate_up + item() / HIDDEN * 2 * HIDDEN + item() % HIDDEN;
    out[item()] = gate[0] / (1 + expf(-gate[0])) * gate[HIDDEN];
}

__global__ void residual_add(float *x, const float *change) { x[item()] += change[item()]; }

// One workgroup. Moves the position past the `count` tokens just processed, and puts the likeliest token there.
__global__ void greedy_sampling(const float *logits, unsigned *tokens, unsigned *position, size_t count) {
    __shared__ unsigned candidates[BLOCK];
    unsigned best = threadIdx.x;
    for (unsigned i = threadIdx.x; i < VOCABULARY; i += BLOCK) best = logits[i] > logits[best] ? i : best;
    candidates[threadIdx.x] = best;
    __syncthreads();
    if (threadIdx.x != 0) return;
    for (unsigned candidate : candidates) best = logits[candidate] > logits[best] ? candidate : best;
    *position += count;
    tokens[*position] = best;
}
