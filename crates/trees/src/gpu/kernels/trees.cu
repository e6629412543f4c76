// The tree kernels for CUDA. trees.wgsl has the same kernels, and mod.rs describes the buffers.
// After a change, run scripts/ptx.py.

typedef unsigned int u32;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void __launch_bounds__(256)
#define HELPER static __device__ __forceinline__
#define READ_ONLY const u32* __restrict__

struct Arguments {
    u32 rows, stride, first_task, task_rows, first_tile, first_cell, trees, serial;
};

constexpr u32 THREADS = 256, ROWS_PER_THREAD = 8, TILE_CELLS = 4096, RULE_WORDS = 10;
constexpr u32 LEAF = 0x80000000u;

struct Tile {
    u32 panel_start, panel_cells, first, cells, offset, columns, firsts[16];
};

struct Span {
    u32 start, end;
};

// The row's sparse entries from the first whose cell is at least `cell`.
HELPER Span entries_from(const Arguments& args, READ_ONLY table, u32 row, u32 cell) {
    const u32* starts = table + args.rows * args.stride + row;
    Span found = {starts[0], starts[1]};
    for (u32 high = found.end; found.start < high;) {
        u32 middle = found.start + (high - found.start) / 2;
        if (table[middle] < cell) found.start = middle + 1;
        else high = middle;
    }
    return found;
}

HELPER u32 goes_right(const Arguments& args, READ_ONLY table, u32 row, READ_ONLY rule) {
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

// Partitions a node's rows into the other half of `order`, filling their range from both ends.
KERNEL divide_nodes(Arguments args, READ_ONLY table, READ_ONLY plan, u32* order, u32* nodes) {
    const u32* task = plan + 4 * (args.first_task + blockIdx.x);
    Span parent = rows_of(nodes, task[0]);
    u32 first = parent.start + task[1] + threadIdx.x * ROWS_PER_THREAD, left = task[2];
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
        sides |= goes_right(args, table, rows[k], plan + task[3]) << k;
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

// Sums one tile over some rows of a node in shared memory, and adds that to the node's histogram.
KERNEL sum_histograms(Arguments args, READ_ONLY table, READ_ONLY plan,
                      const u64* __restrict__ words, READ_ONLY order, READ_ONLY nodes,
                      const Tile* __restrict__ tiles, u64* output) {
    __shared__ u32 sums[2 * TILE_CELLS];
    const u32* task = plan + 4 * (args.first_task + blockIdx.x);
    const Tile& tile = tiles[args.first_tile + blockIdx.y];
    Span node = rows_of(nodes, task[0]);
    u32 first = node.start + task[1], end = min(node.end, first + args.task_rows);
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
    u32 planes = task[3];
    u64* out = output + task[2] + (tile.panel_start - args.first_cell) * planes + tile.first;
    for (u32 cell = lane; cell < cells; cell += THREADS) {
        u64 word = u64(sums[TILE_CELLS + cell]) << 32 | sums[cell];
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

// Writes, tree after tree, the leaves of two rows to each word, and then the call's serial number.
KERNEL find_leaves(Arguments args, READ_ONLY table, READ_ONLY plan, u32* output) {
    u32 pair = blockIdx.x * THREADS + threadIdx.x, pairs = (args.rows + 1) / 2, both = 0;
    if (pair == 0 && blockIdx.y == 0) output[args.trees * pairs] = args.serial;
    if (pair >= pairs) return;
    for (u32 row = 2 * pair; row < min(2 * pair + 2, args.rows); row++) {
        u32 link = plan[blockIdx.y];
        while (link < LEAF)
            link = plan[link + RULE_WORDS + goes_right(args, table, row, plan + link)];
        both |= (link - LEAF) << (row % 2 * 16);
    }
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
