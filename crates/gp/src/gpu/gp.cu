// Kernel matrices and their products, for CUDA. gp.wgsl is their twin, and kernels.rs describes the
// buffers. After a change, run scripts/ptx.py.

typedef unsigned int u32;

#define KERNEL extern "C" __global__ void __launch_bounds__(256)
#define HELPER static __device__ __forceinline__

namespace gp {

struct Arguments {
    u32 rows, columns, first, stretch, leaves, terms, unused[2];
};

union Word {
    u32 count;
    float number;
};

struct Sides {
    const Word* __restrict__ program;
    const float* __restrict__ points;
    const float* __restrict__ others;
};

constexpr u32 THREADS = 256, SIDES = 16, LINEAR = 5;

HELPER float decay(float x) { return x < 28.0f ? expf(-x) : 0.0f; }

HELPER float leaf_value(const Arguments& given, const Sides& sides, u32 leaf, u32 row, u32 column) {
    const Word* own = sides.program + 4 * leaf;
    const Word* caps = sides.program + 4 * given.leaves + 2 * given.terms;
    u32 shape = own[0].count;
    float sum = 0.0f, alpha = own[3].number;
    for (u32 axis = own[1].count; axis < own[2].count; axis++) {
        float value = sides.points[axis * given.rows + row];
        float other = sides.others[axis * given.columns + column];
        float cap = caps[axis].number, squared = fminf((value - other) * (value - other), cap);
        sum += shape != LINEAR ? squared : cap == 1.0f ? 1.0f - squared : value * other;
    }
    if (shape == 0) return decay(0.5f * sum);
    if (shape == 4) return decay(alpha * log1pf(0.5f * sum / alpha));
    if (shape == LINEAR) return sum;
    float s = sqrtf(fminf(sum, 1e6f) * (2.0f * shape - 1.0f));
    return (shape == 1 ? 1.0f : shape == 2 ? 1.0f + s : 1.0f + s + s * s / 3.0f) * decay(s);
}

HELPER float covariance(const Arguments& given, const Sides& sides, u32 row, u32 column) {
    if (given.leaves == 1) return sides.program[5].number * leaf_value(given, sides, 0, row, column);
    float values[16], sum = 0.0f;
    for (u32 leaf = 0; leaf < given.leaves; leaf++) values[leaf] = leaf_value(given, sides, leaf, row, column);
    for (u32 term = 0; term < given.terms; term++) {
        const Word* own = sides.program + 4 * given.leaves + 2 * term;
        float product = own[1].number;
        for (u32 left = own[0].count; left; left &= left - 1) product *= values[__popc(~left & (left - 1))];
        sum += product;
    }
    return sum;
}

KERNEL fill_covariances(Arguments given, const Word* program, const float* points, const float* others,
                        float* __restrict__ output) {
    u32 row = blockIdx.x * THREADS + threadIdx.x, start = given.first + blockIdx.y * given.stretch;
    if (row >= given.rows) return;
    for (u32 column = start; column < min(start + given.stretch, given.columns); column++)
        output[column * given.rows + row] = covariance(given, {program, points, others}, row, column);
}

KERNEL weigh_covariances(Arguments given, const Word* program, const float* points, const float* others,
                         float* __restrict__ output, const float* __restrict__ weights) {
    u32 row = blockIdx.x * THREADS + threadIdx.x, start = given.first + blockIdx.y * given.stretch;
    if (row >= given.rows) return;
    float sums[SIDES] = {};
    for (u32 column = start; column < min(start + given.stretch, given.columns); column++) {
        float value = covariance(given, {program, points, others}, row, column);
        for (u32 side = 0; side < SIDES; side++) sums[side] += value * weights[SIDES * column + side];
    }
    for (u32 side = 0; side < SIDES; side++) output[(SIDES * blockIdx.y + side) * given.rows + row] += sums[side];
}

// Multiplies each of some transforms of `rows` complex numbers by real gains. Only cuFFT's work needs it.
KERNEL apply_gains(Arguments given, const double* __restrict__ gains, double* __restrict__ values) {
    u32 row = blockIdx.x * THREADS + threadIdx.x, place = 2 * (blockIdx.y * given.rows + row);
    if (row < given.rows) values[place] *= gains[row], values[place + 1] *= gains[row];
}

}  // namespace gp
