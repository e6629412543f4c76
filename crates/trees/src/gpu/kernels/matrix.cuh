// How the kernels read a matrix that another library holds.

#pragma once

#include "math.cuh"

// Steps are in items. With `is_listed`, the rows to take are in `list`.
struct Packing {
    u32 rows, stride, columns, item_bytes, row_step, column_step, is_listed, first_column;
};

// Every thread of the grid takes its share of more items than a word counts.
#define FOR_EACH_OF_MANY(item, count) \
    for (u64 item = blockIdx.x * THREADS + threadIdx.x; item < (count); item += gridDim.x * THREADS)

constexpr u32 MAX_EDGES = 255;
constexpr u64 TOP_BIT = 1ull << 63, MISSING_KEY = ~0ull;

// One value of a matrix of bytes, or of single or double precision.
HELPER double value_at(const Packing& args, const void* __restrict__ source, u64 row, u64 column) {
    u64 index = row * args.row_step + column * args.column_step;
    if (args.item_bytes == 1) return ((const unsigned char*)source)[index];
    return args.item_bytes == 4 ? ((const float*)source)[index] : ((const double*)source)[index];
}

// Keys have the order of their values, with one for both zeros and the last for NaN.
HELPER u64 key_of(double value) { return value == value ? order_key(value + 0.0) ^ TOP_BIT : MISSING_KEY; }

HELPER double value_of(u64 key) { return __longlong_as_double(key >= TOP_BIT ? key ^ TOP_BIT : ~key); }
