// The tree kernels for CUDA. trees.wgsl has the same kernels, and mod.rs describes the buffers.
// After a change, run scripts/ptx.py.

#include "partition.cuh"

struct Arguments {
    u32 rows, stride, first_task, task_rows, first_tile, first_cell, trees, serial;
};

// Puts the in-bag rows, whose packed word is not zero, in the root.
KERNEL fill_root(Arguments args, const u64* __restrict__ words, u32* order, u32* nodes) {
    u32 first = (blockIdx.x * THREADS + threadIdx.x) * ROWS_PER_THREAD, taken = 0;
    for (u32 k = 0; k < ROWS_PER_THREAD; k++)
        if (first + k < args.rows) taken |= u32(words[first + k] & 1) << k;
    u32 at[2] = {u32(__popc(taken)), 0};
    reserve(nodes, 0, at);
    for (u32 k = 0; k < ROWS_PER_THREAD; k++)
        if (taken >> k & 1) order[at[0]++] = first + k;
}

KERNEL divide_nodes(Arguments args, READ_ONLY table, READ_ONLY plan, u32* order, u32* nodes) {
    const u32* task = plan + 4 * (args.first_task + blockIdx.x);
    divide_rows(args, table, task[0], task[1], task[2], plan + task[3], order, nodes);
}

KERNEL sum_histograms(Arguments args, READ_ONLY table, READ_ONLY plan,
                      const u64* __restrict__ words, READ_ONLY order, READ_ONLY nodes,
                      const Tile* __restrict__ tiles, u64* output) {
    const u32* task = plan + 4 * (args.first_task + blockIdx.x);
    const Tile& tile = tiles[args.first_tile + blockIdx.y];
    u64* out = output + task[2] + (tile.panel_start - args.first_cell) * task[3] + tile.first;
    sum_tile(args, table, words, order, rows_of(nodes, task[0]), task[1], args.task_rows, tile,
             task[3], out);
}

// Writes, tree after tree, the leaves of two rows to each word, and then the call's serial number.
KERNEL find_leaves(Arguments args, READ_ONLY table, READ_ONLY plan, u32* output) {
    u32 pair = blockIdx.x * THREADS + threadIdx.x, pairs = (args.rows + 1) / 2, both = 0;
    if (pair == 0 && blockIdx.y == 0) output[args.trees * pairs] = args.serial;
    if (pair >= pairs) return;
    for (u32 row = 2 * pair; row < min(2 * pair + 2, args.rows); row++)
        both |= find_leaf(args, table, row, plan, plan[blockIdx.y]) << (row % 2 * 16);
    output[blockIdx.y * pairs + pair] = both;
}

// Steps are in items. With `is_listed`, the rows to take are in `list`.
struct Packing {
    u32 rows, stride, columns, item_bytes, row_step, column_step, is_listed, unused;
};

// Copies a matrix of bins into rows of whole words. The first cell that is not below its column's
// count is left in `fault`, as the complement of its row and column. It exists only in CUDA.
KERNEL pack_bins(Packing args, const unsigned char* __restrict__ source, READ_ONLY list,
                 READ_ONLY counts, u32* output, u64* fault) {
    u64 words = u64(args.rows) * args.stride;
    for (u64 at = blockIdx.x * THREADS + threadIdx.x; at < words; at += gridDim.x * THREADS) {
        u64 row = at / args.stride;
        u32 first = u32(at % args.stride) * 4, word = 0;
        if (args.is_listed) row = list[row];
        for (u32 column = first; column < min(first + 4, args.columns); column++) {
            const unsigned char* item =
                source + (row * args.row_step + u64(column) * args.column_step) * args.item_bytes;
            u32 bin = args.item_bytes == 2 ? item[0] | item[1] << 8 : item[0];
            if (bin >= counts[column]) atomicMax(fault, ~(row << 32 | column));
            word |= (bin & 255) << (column % 4 * 8);
        }
        output[at] = word;
    }
}
