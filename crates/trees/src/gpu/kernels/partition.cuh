// What the CUDA kernels do with the bins of rows. A `Shard` has their number and their stride.

#pragma once

typedef unsigned int u32;
typedef unsigned long long u64;

// Naming the fewest groups of a multiprocessor stops ptxas from spilling registers to fit more.
#define KERNEL extern "C" __global__ void __launch_bounds__(256, 2)
#define HELPER static __device__ __forceinline__
#define READ_ONLY const u32* __restrict__

constexpr u32 THREADS = 256, ROWS_PER_THREAD = 8, TILE_CELLS = 4096, RULE_WORDS = 10;
constexpr u32 LEAF = 0x80000000u;

struct Tile {
    u32 panel_start, panel_cells, first, cells, offset, columns, firsts[16];
};

struct Span {
    u32 start, end;
};

// The row's sparse entries from the first whose cell is at least `cell`.
template <class Shard>
HELPER Span entries_from(const Shard& args, READ_ONLY table, u32 row, u32 cell) {
    const u32* starts = table + args.rows * args.stride + row;
    Span found = {starts[0], starts[1]};
    for (u32 high = found.end; found.start < high;) {
        u32 middle = found.start + (high - found.start) / 2;
        if (table[middle] < cell) found.start = middle + 1;
        else high = middle;
    }
    return found;
}

template <class Shard>
HELPER u32 goes_right(const Shard& args, READ_ONLY table, u32 row, READ_ONLY rule) {
    u32 place = rule[0], cells = rule[1], bit = 255;
    if (cells == 0) {
        bit = table[row * args.stride + place / 4] >> (place % 4 * 8) & 255;
    } else {
        Span found = entries_from(args, table, row, place);
        if (found.start < found.end && table[found.start] - place < cells)
            bit = table[found.start] - place;
    }
    return rule[2 + bit / 32] >> (bit % 32) & 1;
}

// Where a node's rows lie in `order`.
HELPER Span rows_of(const u32* nodes, u32 node) {
    u32 anchor = nodes[2 * node], count = nodes[2 * node + 1];
    return node > 0 && node % 2 == 0 ? Span{anchor - count, anchor} : Span{anchor, anchor + count};
}

// Turns each thread's counts for the node `left` and the next into its offsets there. All threads
// must call it.
HELPER void reserve(u32* nodes, u32 left, u32 (&wanted)[2]) {
    __shared__ u32 counted[2];
    u32 lane = threadIdx.x;
    if (lane < 2) counted[lane] = 0;
    __syncthreads();
    for (u32 side = 0; side < 2; side++) wanted[side] = atomicAdd(&counted[side], wanted[side]);
    __syncthreads();
    if (lane < 2) counted[lane] = atomicAdd(&nodes[2 * (left + lane) + 1], counted[lane]);
    __syncthreads();
    for (u32 side = 0; side < 2; side++) wanted[side] += counted[side];
}

// Partitions a node's rows into the other half of `order`, filling their range from both ends.
// A group takes the rows from `offset` on. All threads must call it.
template <class Shard>
HELPER void divide_rows(const Shard& args, READ_ONLY table, u32 node, u32 offset, u32 left,
                        READ_ONLY rule, u32* order, u32* nodes) {
    Span parent = rows_of(nodes, node);
    u32 first = parent.start + offset + threadIdx.x * ROWS_PER_THREAD;
    u32 shift = parent.start < args.rows ? args.rows : 0 - args.rows;
    if (first == parent.start) {
        nodes[2 * left] = parent.start + shift;
        nodes[2 * left + 2] = parent.end + shift;
    }
    u32 count = min(parent.end - min(first, parent.end), ROWS_PER_THREAD);
    u32 rows[ROWS_PER_THREAD] = {}, sides = 0;
#pragma unroll
    for (u32 k = 0; k < ROWS_PER_THREAD; k++) {
        if (k >= count) continue;
        rows[k] = order[first + k];
        sides |= goes_right(args, table, rows[k], rule) << k;
    }
    u32 at[2] = {count - __popc(sides), u32(__popc(sides))};
    reserve(nodes, left, at);
#pragma unroll
    for (u32 k = 0; k < ROWS_PER_THREAD; k++) {
        if (k >= count) continue;
        order[shift + (sides >> k & 1 ? parent.end - ++at[1] : parent.start + at[0]++)] = rows[k];
    }
}

// Shared memory adds only 32 bits natively. Whichever addition wraps the low half carries.
HELPER void add_shared(u32* sums, u32 cell, u64 word) {
    u32 low = u32(word), before = atomicAdd(&sums[cell], low);
    atomicAdd(&sums[TILE_CELLS + cell], u32(word >> 32) + (before + low < before));
}

HELPER u64 read_shared(const u32* sums, u32 cell) {
    return u64(sums[TILE_CELLS + cell]) << 32 | sums[cell];
}

// The leaf of a row in the tree whose root is `link`.
template <class Shard>
HELPER u32 find_leaf(const Shard& args, READ_ONLY table, u32 row, READ_ONLY trees, u32 link) {
    while (link < LEAF) link = trees[link + RULE_WORDS + goes_right(args, table, row, trees + link)];
    return link - LEAF;
}

// Sums one tile over some rows of a node in shared memory, and adds that to the node's histogram.
// `out` is the tile's first cell there. All threads must call it.
template <class Shard>
HELPER void sum_tile(const Shard& args, READ_ONLY table, const u64* __restrict__ words,
                     READ_ONLY order, Span node, u32 offset, u32 task_rows, const Tile& tile,
                     u32 planes, u64* out) {
    __shared__ u32 sums[2 * TILE_CELLS];
    u32 first = node.start + offset, end = min(node.end, first + task_rows);
    u32 lane = threadIdx.x, cells = tile.cells;
    if (first >= end) return;
    for (u32 cell = lane; cell < cells; cell += THREADS) sums[cell] = sums[TILE_CELLS + cell] = 0;
    __syncthreads();
    if (tile.columns > 4 * (lane % 4)) {
        // Four threads share a row, and each takes the four columns of one word.
        u32 part = lane % 4, columns = tile.columns - 4 * part, firsts[4];
        for (u32 k = 0; k < 4; k++) firsts[k] = tile.firsts[4 * part + k];
        const u32* tile_bins = table + tile.offset + part;
        for (u32 at = first + lane / 4; at < end; at += THREADS / 4) {
            u32 row = order[at], bins = tile_bins[row * args.stride];
            u64 word = words[row];
#pragma unroll
            for (u32 k = 0; k < 4; k++)
                if (k < columns) add_shared(sums, firsts[k] + (bins >> 8 * k & 255), word);
        }
    } else if (tile.columns == 0) {
        u32 lowest = tile.panel_start + tile.first;
        for (u32 at = first + lane; at < end; at += THREADS) {
            Span found = entries_from(args, table, order[at], lowest);
            for (u32 entry = found.start; entry < found.end && table[entry] - lowest < cells; entry++)
                add_shared(sums, table[entry] - lowest, words[order[at]]);
        }
    }
    __syncthreads();
    for (u32 cell = lane; cell < cells; cell += THREADS) {
        u64 word = read_shared(sums, cell);
        if (word == 0) continue;
        if (planes == 1) {
            atomicAdd(&out[cell], word);
        } else {
            atomicAdd(&out[cell], u64((long long)word >> 38));
            atomicAdd(&out[tile.panel_cells + cell], word << 26 >> 38);
            atomicAdd(&out[2 * tile.panel_cells + cell], word & 4095);
        }
    }
}
