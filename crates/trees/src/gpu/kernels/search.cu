// The kernels for one batch of nodes, from their rows to their best splits. They exist only in CUDA.
// ../search.rs writes their structs, and each search is that of a file in ../../split, to the bit.
// After a change, run scripts/ptx.py.

#include "math.cuh"

namespace search {

constexpr u32 NONE = 0xffffffff, MAX_PACKED_ROWS = 4095, NOISE_OFFSETS = 1 << 13, RARE = 256;
constexpr i64 MIN_LEVEL_ROWS = 10, ROWS_PER_RARE_ROW = 200, GROUP_BITS = 0x1ff;
constexpr double MIN_RELATIVE_GAIN = 1e-12, PRIOR_ROWS = 10.0, MAX_ESTIMATED_L2 = 1e12;

// `raw_cells` are those of the layout, and `cells` those of a histogram in which all columns are dense.
struct Shape {
    u32 rows, stride, tiles, raw_cells, cells, columns, categorical, unused;
};

struct Split {
    u32 first_task, node, left, unused, rule[RULE_WORDS];
};

// The histogram in `sibling` starts as the parent's.
struct Job {
    u32 first_task, node, slot, sibling;
};

struct Group {
    u64 stream;
    u32 first_member, members;
};

struct Member {
    double low, high;
    u32 slot, group, mask, unused;
};

enum Method { EXACT, SHARED, NOISY, RANDOM };

// It is followed by its splits, jobs, groups, members and masks of allowed columns.
struct Batch {
    double l2, level_penalty;
    i64 min_leaf;
    float deviation;
    u32 method, is_monotonic, serial, split_count, split_tasks, job_count, job_tasks, task_rows;
    u32 group_count, member_count, unused;

    __device__ const Split* splits() const { return (const Split*)(this + 1); }
    __device__ const Job* jobs() const { return (const Job*)(splits() + split_count); }
    __device__ const Group* groups() const { return (const Group*)(jobs() + job_count); }
    __device__ const Member* members() const { return (const Member*)(groups() + group_count); }
    __device__ bool allows(const Member& member, u32 column) const {
        const u32* masks = (const u32*)(members() + member_count);
        return member.mask == NONE || masks[member.mask + column / 32] >> column % 32 & 1;
    }
};

// `first` and `length` are its cumulative cells. The raw ones start at `source` in its panel, and a
// sparse column has `stored` of them.
struct Column {
    u32 index, is_categorical, first, length, panel_start, panel_cells, source, stored, first_bin, zero_bin;
    int direction;
};

struct Sums {
    i64 gradient, hessian, rows;

    __device__ Sums operator+(Sums other) const { return {gradient + other.gradient, hessian + other.hessian, rows + other.rows}; }
    __device__ Sums operator-(Sums other) const { return {gradient - other.gradient, hessian - other.hessian, rows - other.rows}; }
};

// A categorical column's rule is the set, and any other's the threshold.
struct Rule {
    u32 bin, missing_right, set[8];
};

struct Proposal {
    double rank;
    Rule rule;
};

// A gain of zero stands for no split.
struct Found {
    double gain;
    Sums left, total;
    u32 column, serial;
    Rule rule;
};

// One thread's space for a categorical column.
struct Scratch {
    double gradients[256], hessians[256];
    i64 rows[256], keys[257];
    float gains[256];
    unsigned short order[260];
};

static_assert(sizeof(Scratch) == 4 * 2436 && sizeof(Proposal) == 4 * 12, "search.rs allocates these");

// The last of so many `items` whose tasks start at or before `task`.
template <class Item> HELPER u32 owner_of(const Item* items, u32 count, u32 task) {
    u32 low = 0;
    for (u32 high = count; high - low > 1;) {
        u32 middle = (low + high) / 2;
        if (items[middle].first_task <= task) low = middle;
        else high = middle;
    }
    return low;
}

KERNEL divide_batch(Shape args, READ_ONLY table, const Batch* __restrict__ batch, u32* order, u32* nodes) {
    for (u32 task = blockIdx.x; task < batch->split_tasks; task += gridDim.x) {
        const Split& split = batch->splits()[owner_of(batch->splits(), batch->split_count, task)];
        u32 offset = (task - split.first_task) * THREADS * ROWS_PER_THREAD;
        divide_rows(args, table, split.node, offset, split.left, split.rule, order, nodes);
        __syncthreads();
    }
}

KERNEL sum_batch(Shape args, READ_ONLY table, const Batch* __restrict__ batch, const u64* __restrict__ words,
                 READ_ONLY order, READ_ONLY nodes, const Tile* __restrict__ tiles, u64* raw) {
    for (u64 item = blockIdx.x; item < u64(batch->job_tasks) * args.tiles; item += gridDim.x) {
        u32 task = item / args.tiles, index = owner_of(batch->jobs(), batch->job_count, task);
        const Job& job = batch->jobs()[index];
        const Tile& tile = tiles[item % args.tiles];
        u64* out = raw + 3 * (u64(index) * args.raw_cells + tile.panel_start) + tile.first;
        u32 offset = (task - job.first_task) * batch->task_rows;
        sum_tile(args, table, words, order, rows_of(nodes, job.node), offset, batch->task_rows, tile, 3, out);
        __syncthreads();
    }
}

HELPER Sums raw_cell(const i64* panel, const Column& column, u32 cell) {
    return {panel[cell], panel[column.panel_cells + cell], panel[2 * column.panel_cells + cell]};
}

// Writes each job's cumulative histogram, and subtracts it from its parent's.
KERNEL cumulate_batch(Shape args, const Batch* __restrict__ batch, const Column* __restrict__ columns,
                      const i64* __restrict__ raw, Sums* __restrict__ slots) {
    FOR_EACH(item, batch->job_count * args.columns) {
        const Job job = batch->jobs()[item / args.columns];
        const Column column = columns[item % args.columns];
        const i64* panel = raw + 3 * (u64(item / args.columns) * args.raw_cells + column.panel_start);
        Sums zeros = raw_cell(panel, column, 0), up_to = {};
        for (u32 cell = 0; cell < column.stored; cell++) zeros = zeros - raw_cell(panel, column, column.source + cell);
        for (u32 bin = 0; bin < column.length; bin++) {
            if (column.zero_bin == NONE) {
                up_to = up_to + raw_cell(panel, column, column.source + bin);
            } else if (bin == column.zero_bin) {
                up_to = up_to + zeros;
            } else if (bin - column.first_bin <= column.stored) {
                up_to = up_to + raw_cell(panel, column, column.source + bin - column.first_bin - (bin > column.zero_bin));
            }
            slots[u64(job.slot) * args.cells + column.first + bin] = up_to;
            if (job.sibling == NONE) continue;
            Sums& sibling = slots[u64(job.sibling) * args.cells + column.first + bin];
            sibling = sibling - up_to;
        }
    }
}

KERNEL clear_batch(Shape args, const Batch* __restrict__ batch, u64* raw) {
    FOR_EACH(cell, 3 * batch->job_count * args.raw_cells) raw[cell] = 0;
}

// One column of one node, with the scorer of its splits.
struct Node {
    const Sums* cells;
    Sums total;
    double l2, low, high, sign, unsplit, to_exceed;
    i64 min_leaf;
    bool is_monotonic;

    __device__ Node(const Shape& args, const Batch& batch, const Member& member, const Column& column, const Sums* slots)
        : cells(slots + u64(member.slot) * args.cells + column.first), total(cells[column.length - 1]),
          l2(batch.l2), low(member.low), high(member.high), sign(column.direction), unsplit(0.0), to_exceed(0.0),
          min_leaf(batch.min_leaf), is_monotonic(batch.is_monotonic) {
        double gradient = double(total.gradient);
        if (is_monotonic) to_exceed = loss_reduction(total) + fabs(loss_reduction(total)) * MIN_RELATIVE_GAIN;
        else unsplit = gradient * gradient / (double(total.hessian) + l2);
    }

    __device__ Sums bin_sums(u32 bin) const { return bin ? cells[bin] - cells[bin - 1] : cells[0]; }

    __device__ double step(Sums sums) const { return clamp(-double(sums.gradient) / (double(sums.hessian) + l2), low, high); }

    __device__ double loss_reduction(Sums sums) const {
        return -step(sums) * (2.0 * double(sums.gradient) + (double(sums.hessian) + l2) * step(sums));
    }

    __device__ double score(Sums left) const {
        Sums right = total - left;
        if (left.rows < min_leaf || right.rows < min_leaf) return 0.0;
        if (is_monotonic) {
            double gain = loss_reduction(left) + loss_reduction(right) - to_exceed;
            return sign * (step(right) - step(left)) >= 0.0 && gain > 0.0 ? gain : 0.0;
        }
        double g_left = double(left.gradient), h_left = double(left.hessian) + l2;
        double g_right = double(right.gradient), h_right = double(right.hessian) + l2;
        return (g_left * g_left * h_right + g_right * g_right * h_left) / (h_left * h_right);
    }

    __device__ double gain(Sums left) const {
        double gain = score(left) - unsplit;
        return gain > unsplit * MIN_RELATIVE_GAIN ? gain : 0.0;
    }

    // The CPU computes this in single precision for a node whose histogram is packed.
    __device__ float shared_gain(Sums left) const {
        if (is_monotonic || total.rows > MAX_PACKED_ROWS || l2 > MAX_ESTIMATED_L2) return float(gain(left));
        Sums right = total - left;
        if (left.rows < min_leaf || right.rows < min_leaf) return 0.0f;
        float g_left = float(left.gradient), h_left = float(left.hessian) + float(l2);
        float g_right = float(right.gradient), h_right = float(right.hessian) + float(l2);
        float whole = float(total.gradient) * float(total.gradient) / (float(total.hessian) + float(l2));
        float gain = (g_left * g_left * h_right + g_right * g_right * h_left) / (h_left * h_right) - whole;
        return gain > 0.0f ? gain : 0.0f;
    }
};

// One column of the members of one group.
struct GroupColumn {
    const Shape& args;
    const Batch& batch;
    const Group& group;
    const Column& column;
    const Sums* slots;

    __device__ bool allows(u32 member) const { return batch.allows(batch.members()[group.first_member + member], column.index); }
    __device__ Node node(u32 member) const { return Node(args, batch, batch.members()[group.first_member + member], column, slots); }
    __device__ u64 stream() const { return random_branch(group.stream, column.index); }
};

#define FOR_EACH_ALLOWED(member, of) \
    for (u32 member = 0; member < (of).group.members; member++) if ((of).allows(member))

// For shared rules, each threshold's total gain: with missing values on the left, and then on the right.
KERNEL sum_gains(Shape args, const Batch* __restrict__ batch, const Column* __restrict__ columns,
                 READ_ONLY column_of_cells, const Sums* __restrict__ slots, float* gains) {
    FOR_EACH(item, batch->method == EXACT ? 0 : batch->group_count * args.cells) {
        u32 group = item / args.cells, cell = item % args.cells;
        GroupColumn of = {args, *batch, batch->groups()[group], columns[column_of_cells[cell / 8]], slots};
        if (of.column.is_categorical) continue;
        float missing_left = 0.0f, missing_right = 0.0f;
        FOR_EACH_ALLOWED(member, of) {
            Node node = of.node(member);
            Sums left = node.cells[cell - of.column.first];
            float gain = node.shared_gain(left);
            missing_left += gain;
            missing_right += node.cells[0].rows ? node.shared_gain(left - node.cells[0]) : gain;
        }
        gains[2 * group * args.cells + cell] = missing_left;
        gains[(2 * group + 1) * args.cells + cell] = missing_right;
    }
}

HELPER float rank_of(const Batch& batch, float gain, float noise) {
    if (!(gain > 0.0f)) return 0.0f;
    return batch.method == SHARED ? gain : batch.method == NOISY ? sqrtf(gain) + batch.deviation * (noise + 8.0f) : noise + 8.0f;
}

// The rank of the threshold that is picked from `gains`, or 0. Its bin goes to `bin`.
HELPER float pick(const Batch& batch, const float* gains, u32 length, const float* noise, u64 draw, u32& bin) {
    noise += draw % NOISE_OFFSETS;
    float highest = 0.0f;
    u32 first = 0, last = 0;
    for (u32 at = 0; at < length; at++) {
        float rank = rank_of(batch, gains[at], noise[at]);
        if (rank > highest) highest = rank, first = last = at;
        else if (rank == highest && last + 1 == at) last = at;
    }
    bin = first == 0 ? 0 : first + (last - first) / 2;
    return batch.method == RANDOM && highest > 0.0f ? gains[first] : highest;
}

HELPER void propose_threshold(const GroupColumn& of, const float* gains, const float* noise, Proposal& best) {
    bool has_missing = false;
    FOR_EACH_ALLOWED(member, of) has_missing |= of.node(member).cells[0].rows > 0;
    for (u32 side = 0; side <= has_missing; side++) {
        u32 bin;
        float rank = pick(of.batch, gains + side * of.args.cells, of.column.length, noise, random_bits(of.stream(), side), bin);
        if (rank > best.rank) best.rank = rank, best.rule.bin = bin, best.rule.missing_right = side;
    }
    if (has_missing || best.rank == 0.0) return;
    i64 excess = 0;
    FOR_EACH_ALLOWED(member, of) excess += of.node(member).total.rows - 2 * of.node(member).cells[best.rule.bin].rows;
    best.rule.missing_right = excess > 0;
}

HELPER void best_threshold(const Node& node, u32 length, Proposal& best) {
    Sums missing = node.cells[0];
    double highest = 0.0;
    u32 first = 0, missing_right = 0;
    for (u32 side = 0; side <= (missing.rows > 0); side++) {
        for (u32 bin = 0; bin < length; bin++) {
            double score = node.score(side ? node.cells[bin] - missing : node.cells[bin]);
            if (score > highest) highest = score, first = bin, missing_right = side;
        }
    }
    u32 last = first;
    while (last + 1 < length && node.cells[last + 1].rows == node.cells[first].rows) last++;
    best.rank = highest;
    best.rule.bin = first == 0 ? 0 : first + (last - first) / 2;
    best.rule.missing_right = missing_right || (missing.rows == 0 && 2 * node.cells[first].rows < node.total.rows);
}

// Each group's best rule for each numeric column.
KERNEL search_thresholds(Shape args, const Batch* __restrict__ batch, const Column* __restrict__ columns,
                         const Sums* __restrict__ slots, const float* __restrict__ gains,
                         const float* __restrict__ noise, Proposal* proposals) {
    FOR_EACH(item, batch->group_count * args.columns) {
        u32 group = item / args.columns;
        GroupColumn of = {args, *batch, batch->groups()[group], columns[item % args.columns], slots};
        Proposal& best = proposals[item];
        best.rank = 0.0;
        if (of.column.is_categorical) continue;
        if (batch->method != EXACT) propose_threshold(of, gains + 2 * group * args.cells + of.column.first, noise, best);
        else if (of.allows(0)) best_threshold(of.node(0), of.column.length, best);
    }
}

// Inserts a level after the `count` sorted ones, and after any with the same key.
HELPER void insert_level(Scratch& scratch, u32& count, u32 level, i64 key) {
    u32 at = count++;
    for (; at > 0 && scratch.keys[at - 1] > key; at--)
        scratch.keys[at] = scratch.keys[at - 1], scratch.order[at] = scratch.order[at - 1];
    scratch.keys[at] = key, scratch.order[at] = level;
}

// Sends the first `taken` of the sorted levels left. Any other goes with the rare ones, or else to the
// larger side.
HELPER void write_set(const Scratch& scratch, u32 count, u32 taken, bool is_right_larger, Rule& rule) {
    bool others = is_right_larger;
    for (u32 at = 0; at < count; at++)
        if (scratch.order[at] == RARE) others = at >= taken;
    for (u32 word = 0; word < 8; word++) rule.set[word] = others ? NONE : 0;
    for (u32 at = 0; at < count; at++) {
        u32 level = scratch.order[at];
        if (level != RARE && (at >= taken) != others) rule.set[level / 32] ^= 1u << level % 32;
    }
}

HELPER void best_level_set(const Node& node, u32 length, double level_penalty, Scratch& scratch, Proposal& best) {
    i64 min_rows = min(node.min_leaf, MIN_LEVEL_ROWS);
    double shrinkage = PRIOR_ROWS / double(node.total.rows);
    double prior_gradient = double(node.total.gradient) * shrinkage, prior_hessian = double(node.total.hessian) * shrinkage;
    Sums rare = {};
    u32 count = 0;
    for (u32 bin = 0; bin <= length; bin++) {
        Sums sums = bin < length ? node.bin_sums(bin) : rare;
        if (sums.rows < (bin < length ? min_rows : 1)) {
            rare = bin < length ? rare + sums : rare;
            continue;
        }
        double mean = (double(sums.gradient) + prior_gradient) / (double(sums.hessian) + prior_hessian);
        u32 level = bin < length ? bin : RARE;
        insert_level(scratch, count, level, (order_key(mean) & ~GROUP_BITS) | level);
    }
    Sums left = {};
    double highest = 0.0;
    i64 left_rows = 0;
    u32 taken = 0;
    for (u32 at = 0; at < count; at++) {
        left = left + (scratch.order[at] == RARE ? rare : node.bin_sums(scratch.order[at]));
        double score = node.score(left);
        if (score > highest) highest = score, taken = at + 1, left_rows = left.rows;
    }
    if (taken == 0) return;
    best.rank = highest - level_penalty * double(count - 2);
    write_set(scratch, count, taken, 2 * left_rows < node.total.rows, best.rule);
}

HELPER void propose_level_set(const GroupColumn& of, const float* noise, Scratch& scratch, Proposal& best) {
    u32 length = of.column.length, count = 0;
    i64 rows = 0, rare_rows = 0;
    for (u32 bin = 0; bin < length; bin++)
        scratch.gradients[bin] = scratch.hessians[bin] = 0.0, scratch.rows[bin] = 0, scratch.gains[bin] = 0.0f;
    FOR_EACH_ALLOWED(member, of) {
        Node node = of.node(member);
        double mean = double(node.total.gradient) / double(node.total.hessian);
        rows += node.total.rows;
        for (u32 bin = 0; bin < length; bin++) {
            Sums sums = node.bin_sums(bin);
            scratch.gradients[bin] += double(sums.gradient) - mean * double(sums.hessian);
            scratch.hessians[bin] += double(sums.hessian);
            scratch.rows[bin] += sums.rows;
        }
    }
    i64 min_rows = min(max(of.batch.min_leaf, rows / ROWS_PER_RARE_ROW), MIN_LEVEL_ROWS);
    double hessian = 0.0, rare_gradient = 0.0, rare_hessian = 0.0;
    for (u32 bin = 0; bin < length; bin++) {
        hessian += scratch.hessians[bin];
        if (scratch.rows[bin] >= min_rows) continue;
        rare_gradient += scratch.gradients[bin], rare_hessian += scratch.hessians[bin], rare_rows += scratch.rows[bin];
    }
    for (u32 bin = 0; bin <= length; bin++) {
        bool is_rare = bin == length;
        if (is_rare ? rare_rows == 0 : scratch.rows[bin] < min_rows) continue;
        double key = (is_rare ? rare_gradient : scratch.gradients[bin]) /
                     ((is_rare ? rare_hessian : scratch.hessians[bin]) + PRIOR_ROWS * hessian / double(rows));
        if (of.batch.method == RANDOM) key = random_unit(of.stream(), 2 + bin);
        insert_level(scratch, count, is_rare ? RARE : bin, order_key(key));
    }
    FOR_EACH_ALLOWED(member, of) {
        Node node = of.node(member);
        Sums left = {};
        for (u32 at = 0; at < count; at++) {
            if (scratch.order[at] != RARE) left = left + node.bin_sums(scratch.order[at]);
            for (u32 bin = 0; scratch.order[at] == RARE && bin < length; bin++)
                if (scratch.rows[bin] < min_rows) left = left + node.bin_sums(bin);
            scratch.gains[at] += node.shared_gain(left);
        }
    }
    u32 last_left;
    best.rank = pick(of.batch, scratch.gains, count, noise, random_bits(of.stream(), 0), last_left);
    if (best.rank == 0.0) return;
    i64 left_rows = 0;
    for (u32 at = 0; at <= last_left; at++) left_rows += scratch.order[at] == RARE ? rare_rows : scratch.rows[scratch.order[at]];
    write_set(scratch, count, last_left + 1, 2 * left_rows < rows, best.rule);
}

// The same for each column that `categorical` lists.
KERNEL search_levels(Shape args, const Batch* __restrict__ batch, const Column* __restrict__ columns,
                     READ_ONLY categorical, const Sums* __restrict__ slots, const float* __restrict__ noise,
                     Scratch* scratches, Proposal* proposals) {
    FOR_EACH(item, batch->group_count * args.categorical) {
        u32 group = item / args.categorical, column = categorical[item % args.categorical];
        GroupColumn of = {args, *batch, batch->groups()[group], columns[column], slots};
        Scratch& scratch = scratches[blockIdx.x * THREADS + threadIdx.x];
        Proposal& best = proposals[group * args.columns + column];
        if (batch->method != EXACT) propose_level_set(of, noise, scratch, best);
        else if (of.allows(0)) best_level_set(of.node(0), of.column.length, batch->level_penalty, scratch, best);
    }
}

// Splits each member by the best rule of its group. Ties go to the first column.
KERNEL choose_splits(Shape args, const Batch* __restrict__ batch, const Column* __restrict__ columns,
                     const Sums* __restrict__ slots, const Proposal* __restrict__ proposals, Found* results) {
    FOR_EACH(index, batch->member_count) {
        const Member& member = batch->members()[index];
        const Proposal* of_group = proposals + member.group * args.columns;
        u32 winner = 0;
        double highest = 0.0;
        for (u32 column = 0; column < args.columns; column++)
            if (of_group[column].rank > highest) highest = of_group[column].rank, winner = column;
        const Column& column = columns[winner];
        Node node(args, *batch, member, column, slots);
        Found& found = results[index];
        found.gain = 0.0, found.total = node.total, found.column = winner, found.serial = batch->serial;
        if (highest == 0.0 || !batch->allows(member, column.index)) continue;
        const Rule& rule = of_group[winner].rule;
        Sums left = {};
        for (u32 bin = 0; column.is_categorical && bin < column.length; bin++)
            if (!(rule.set[bin / 32] >> bin % 32 & 1)) left = left + node.bin_sums(bin);
        if (!column.is_categorical) left = rule.missing_right ? node.cells[rule.bin] - node.cells[0] : node.cells[rule.bin];
        found.left = left, found.rule = rule;
        if (batch->method != EXACT) found.gain = node.gain(left);
        else if (highest > node.unsplit * (1.0 + MIN_RELATIVE_GAIN)) found.gain = highest - node.unsplit;
    }
}

}  // namespace search
