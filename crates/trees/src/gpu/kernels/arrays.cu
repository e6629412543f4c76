// The kernels that read another library's matrix, which exist only in CUDA. After a change, run
// scripts/ptx.py.

#include "matrix.cuh"

// Copies a matrix of bins into rows of whole words. The first cell that is not below its column's
// count is left in `fault`, as the complement of its row and column.
KERNEL pack_bins(Packing args, const unsigned char* __restrict__ source, READ_ONLY list,
                 READ_ONLY counts, u32* output, u64* fault) {
    FOR_EACH_OF_MANY(at, u64(args.rows) * args.stride) {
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

// Bins a matrix of values into rows of whole words. Each column's edges are padded with infinity.
KERNEL bin_values(Packing args, const void* __restrict__ source, const double* __restrict__ edges, u32* output) {
    FOR_EACH_OF_MANY(at, u64(args.rows) * args.stride) {
        u64 row = at / args.stride;
        u32 first = u32(at % args.stride) * 4, word = 0;
        for (u32 column = first; column < min(first + 4, args.columns); column++) {
            double value = value_at(args, source, row, column);
            u32 below = 0;
            for (u32 step = 128; step > 0; step /= 2)
                if (edges[u64(column) * MAX_EDGES + below + step - 1] < value) below += step;
            word |= (value == value ? below + 1 : 0) << (column % 4 * 8);
        }
        output[at] = word;
    }
}

// Rows that have the same values get the same hash.
KERNEL hash_rows(Packing args, const void* __restrict__ source, u64* hashes) {
    FOR_EACH_OF_MANY(row, args.rows) {
        u64 hash = 0;
        for (u32 column = 0; column < args.columns; column++)
            hash = random_bits(hash, key_of(value_at(args, source, row, column)));
        hashes[row] = hash;
    }
}

// Counts, for each column, the pairs of the rows in `list` that have the same value.
KERNEL count_equal_pairs(Packing args, const void* __restrict__ source, READ_ONLY list, u64* pairs) {
    FOR_EACH_OF_MANY(item, u64(args.rows) * args.columns) {
        u64 column = item % args.columns, at = item / args.columns, equal = 0;
        u64 key = key_of(value_at(args, source, list[at], column));
        for (u32 earlier = 0; earlier < at; earlier++) equal += key_of(value_at(args, source, list[earlier], column)) == key;
        if (equal) atomicAdd(&pairs[column], equal);
    }
}
