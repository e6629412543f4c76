// The kernels that choose the bins of another library's matrix, which exist only in CUDA. They repeat
// Binning::fit. After a change, run scripts/ptx.py.

#include "matrix.cuh"

namespace edges {

constexpr u32 CHUNK_ROWS = 256, EXTREMES = 4;
constexpr double HIGHEST = 1.7976931348623157e308;
constexpr u64 INFINITY_KEY = 0xfff0000000000000, MINUS_INFINITY_KEY = ~INFINITY_KEY;

// The keys of a column's largest finite value, of its smallest as their complement, and of each
// infinity that it has. Zero stands for none.
struct Extremes {
    u64 highest, lowest, below, above;
};

// The keys of one column follow those of the one before.
struct Keys {
    u32 length, columns, width, bins, unused[4];
};

struct ColumnEdges {
    double edges[MAX_EDGES];
    u32 count, has_distinct_integers;
};

KERNEL find_extremes(Packing args, const void* __restrict__ source, Extremes* extremes) {
    FOR_EACH_OF_MANY(item, (u64(args.rows) + CHUNK_ROWS - 1) / CHUNK_ROWS * args.columns) {
        u64 column = item % args.columns, first = item / args.columns * CHUNK_ROWS;
        Extremes own = {};
        for (u64 row = first; row < min(first + CHUNK_ROWS, u64(args.rows)); row++) {
            u64 key = key_of(value_at(args, source, row, args.first_column + column));
            if (key == MINUS_INFINITY_KEY) own.below = key;
            else if (key == INFINITY_KEY) own.above = key;
            else if (key != MISSING_KEY) own.highest = max(own.highest, key), own.lowest = max(own.lowest, ~key);
        }
        Extremes* out = extremes + column;
        atomicMax(&out->highest, own.highest), atomicMax(&out->lowest, own.lowest);
        if (own.below | own.above) atomicMax(&out->below, own.below), atomicMax(&out->above, own.above);
    }
}

HELPER u64 extreme_key(const Extremes& found, u32 which) {
    u64 lowest = ~found.lowest == found.highest ? MISSING_KEY : ~found.lowest;
    u64 key = which == 0 ? lowest : which == 1 ? found.highest : which == 2 ? found.below : found.above;
    return key ? key : MISSING_KEY;
}

// Lists the keys of the rows in `list`, and then once each those of the column's extremes.
KERNEL gather_keys(Packing args, const void* __restrict__ source, READ_ONLY list,
                   const Extremes* __restrict__ extremes, u64* keys) {
    u32 length = args.rows + EXTREMES;
    FOR_EACH(item, length * args.columns) {
        u32 at = item % length, column = item / length;
        keys[item] = at < args.rows ? key_of(value_at(args, source, list[at], args.first_column + column))
                                    : extreme_key(extremes[column], at - args.rows);
    }
}

// Merges pairs of sorted runs of `width` keys. A key's place follows from its rank in the other run.
KERNEL merge_keys(Keys args, const u64* __restrict__ from, u64* to) {
    FOR_EACH(item, args.length * args.columns) {
        u32 at = item % args.length, column = item - at, start = at - at % (2 * args.width);
        u32 middle = min(start + args.width, args.length), end = min(middle + args.width, args.length);
        bool is_left = at < middle;
        u64 key = from[item];
        u32 low = is_left ? middle : start, high = is_left ? end : middle;
        while (low < high) {
            u32 probe = (low + high) / 2;
            u64 other = from[column + probe];
            if (other < key || (other == key && !is_left)) low = probe + 1;
            else high = probe;
        }
        to[item + low - middle] = key;
    }
}

struct Run {
    u64 key;
    u32 rows, end;
};

// The run of equal keys from `start` on. An extreme's own key counts only if the sample lacks it.
HELPER Run run_at(const u64* keys, u32 length, const Extremes& found, u32 start) {
    Run run = {start < length ? keys[start] : MISSING_KEY, 0, start};
    if (run.key == MISSING_KEY) return run;
    while (run.end < length && keys[run.end] == run.key) run.end++;
    bool is_extreme = run.key == found.highest || run.key == ~found.lowest || run.key == found.below || run.key == found.above;
    run.rows = max(run.end - start - is_extreme, 1u);
    return run;
}

HELPER bool is_infinite(const Run& run) { return run.key == INFINITY_KEY || run.key == MINUS_INFINITY_KEY; }

HELPER double between(const Run& lower, const Run& upper) {
    double low = value_of(lower.key), high = value_of(upper.key);
    bool are_small = fabs(low) <= HIGHEST / 2.0 && fabs(high) <= HIGHEST / 2.0;
    double middle = are_small ? (low + high) / 2.0 : low / 2.0 + high / 2.0;
    return upper.key == INFINITY_KEY ? HIGHEST : middle < high ? middle : low;
}

// One thread walks each column's sorted keys, as edges::choose does.
KERNEL choose_edges(Keys args, const u64* __restrict__ sorted, const Extremes* __restrict__ extremes,
                    ColumnEdges* output) {
    FOR_EACH(column, args.columns) {
        const u64* keys = sorted + column * args.length;
        Extremes found = extremes[column];
        auto after = [&](u32 start) { return run_at(keys, args.length, found, start); };
        u64 bins = args.bins, runs = 0, total = 0;
        bool are_integers = true;
        for (Run run = after(0); run.rows; run = after(run.end)) {
            runs++, total += run.rows;
            are_integers &= value_of(run.key) == floor(value_of(run.key));
        }
        auto needs_bin = [&](const Run& run) { return run.rows * bins >= total || is_infinite(run); };
        u64 separate_left = 0, rows_left = 0, filled = 0, count = 0;
        for (Run run = after(0); run.rows; run = after(run.end)) {
            if (needs_bin(run)) separate_left++;
            else rows_left += run.rows;
        }
        for (Run run = after(0), next = after(run.end); next.rows; run = next, next = after(next.end)) {
            if (needs_bin(run)) separate_left--;
            else filled += run.rows;
            u64 bins_left = bins - count, shared_left = bins_left - min(bins_left, separate_left);
            bool is_full = shared_left > 1 && filled * shared_left >= rows_left;
            bool can_spare = shared_left > 0 && (rows_left - filled) * bins <= (shared_left - 1) * total * 2;
            bool separates_next = is_infinite(next) || (needs_bin(next) && can_spare);
            bool is_reserved = bins_left == 2 && found.above && !is_infinite(next);
            if (runs <= bins || (bins_left > 1 && !is_reserved && (is_full || needs_bin(run) || separates_next))) {
                output[column].edges[count++] = between(run, next);
                rows_left -= filled, filled = 0;
            }
        }
        output[column].count = count;
        output[column].has_distinct_integers = are_integers && runs == total && total + EXTREMES >= args.length;
    }
}

}  // namespace edges
