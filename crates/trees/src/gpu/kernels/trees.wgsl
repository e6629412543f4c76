// The tree kernels for Vulkan and Metal. trees.cu has the same kernels, and mod.rs describes the buffers.
// They use only integers, and only 32-bit atomics.

struct Arguments {
    rows: u32,
    // The words of one row's dense bins.
    stride: u32,
    first_task: u32,
    task_rows: u32,
    first_tile: u32,
    first_cell: u32,
    trees: u32,
    serial: u32,
}

@group(0) @binding(0) var<uniform> args: Arguments;
@group(0) @binding(1) var<storage, read> table: array<u32>;
@group(0) @binding(2) var<storage, read> plan: array<u32>;
@group(0) @binding(3) var<storage, read> words: array<vec2<u32>>;
@group(0) @binding(4) var<storage, read_write> order: array<u32>;
@group(0) @binding(5) var<storage, read_write> nodes: array<atomic<u32>>;
@group(0) @binding(6) var<storage, read> tiles: array<u32>;
@group(0) @binding(7) var<storage, read_write> output: array<atomic<u32>>;

const THREADS = 256u;
const ROWS_PER_THREAD = 8u;
const TILE_CELLS = 4096u;
const TILE_WORDS = 22u;
const RULE_WORDS = 10u;
const LEAF = 0x80000000u;

var<workgroup> counted: array<atomic<u32>, 2>;
var<workgroup> reserved: array<u32, 2>;
var<workgroup> sums: array<atomic<u32>, 2 * TILE_CELLS>;

// The row's sparse entries from the first whose cell is at least `cell`.
fn entries_from(row: u32, cell: u32) -> vec2<u32> {
    let starts = args.rows * args.stride + row;
    let end = table[starts + 1u];
    var low = table[starts];
    var high = end;
    while low < high {
        let middle = low + (high - low) / 2u;
        if table[middle] < cell { low = middle + 1u; } else { high = middle; }
    }
    return vec2(low, end);
}

fn goes_right(row: u32, rule: u32) -> u32 {
    let place = plan[rule];
    let cells = plan[rule + 1u];
    var bit = 255u;
    if cells == 0u {
        bit = (table[row * args.stride + place / 4u] >> (place % 4u * 8u)) & 255u;
    } else {
        let found = entries_from(row, place);
        if found.x < found.y && table[found.x] - place < cells { bit = table[found.x] - place; }
    }
    return (plan[rule + 2u + bit / 32u] >> (bit % 32u)) & 1u;
}

// Where a node's rows start in `order`, and how many there are.
fn rows_of(node: u32) -> vec2<u32> {
    let anchor = atomicLoad(&nodes[2u * node]);
    let count = atomicLoad(&nodes[2u * node + 1u]);
    return vec2(select(anchor, anchor - count, node > 0u && node % 2u == 0u), count);
}

// Reserves slots for each thread's rows in node `left` and its sibling. All threads must call it.
fn reserve(lane: u32, left: u32, wanted: vec2<u32>) -> vec2<u32> {
    if lane < 2u { atomicStore(&counted[lane], 0u); }
    workgroupBarrier();
    let within_group = vec2(atomicAdd(&counted[0], wanted.x), atomicAdd(&counted[1], wanted.y));
    workgroupBarrier();
    if lane < 2u {
        reserved[lane] = atomicAdd(&nodes[2u * (left + lane) + 1u], atomicLoad(&counted[lane]));
    }
    workgroupBarrier();
    return within_group + vec2(reserved[0], reserved[1]);
}

// Puts the in-bag rows, whose packed word is not zero, in the root.
@compute @workgroup_size(THREADS)
fn fill_root(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let first = (group.x * THREADS + lane) * ROWS_PER_THREAD;
    var taken = 0u;
    for (var k = 0u; k < ROWS_PER_THREAD && first + k < args.rows; k++) {
        taken |= (words[first + k].x & 1u) << k;
    }
    var at = reserve(lane, 0u, vec2(countOneBits(taken), 0u)).x;
    for (var k = 0u; k < ROWS_PER_THREAD; k++) {
        if ((taken >> k) & 1u) == 1u {
            order[at] = first + k;
            at++;
        }
    }
}

// Partitions a node's rows into the other half of `order`, filling their range from both ends.
@compute @workgroup_size(THREADS)
fn divide_nodes(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let task = 4u * (args.first_task + group.x);
    let parent = rows_of(plan[task]);
    let first = plan[task + 1u] + lane * ROWS_PER_THREAD;
    let left = plan[task + 2u];
    let start = select(parent.x - args.rows, parent.x + args.rows, parent.x < args.rows);
    if first == 0u {
        atomicStore(&nodes[2u * left], start);
        atomicStore(&nodes[2u * left + 2u], start + parent.y);
    }
    let count = min(parent.y - min(first, parent.y), ROWS_PER_THREAD);
    var sides = 0u;
    for (var k = 0u; k < count; k++) {
        sides |= goes_right(order[parent.x + first + k], plan[task + 3u]) << k;
    }
    var at = reserve(lane, left, vec2(count - countOneBits(sides), countOneBits(sides)));
    for (var k = 0u; k < count; k++) {
        let row = order[parent.x + first + k];
        if ((sides >> k) & 1u) == 1u {
            at.y++;
            order[start + parent.y - at.y] = row;
        } else {
            order[start + at.x] = row;
            at.x++;
        }
    }
}

// A 64-bit addition in two halves. The addition that wraps the low half carries, in any order.
fn add_shared(cell: u32, word: vec2<u32>) {
    let before = atomicAdd(&sums[cell], word.x);
    atomicAdd(&sums[TILE_CELLS + cell], word.y + u32(before + word.x < before));
}

fn add_output(cell: u32, low: u32, high: u32) {
    let before = atomicAdd(&output[2u * cell], low);
    let rest = high + u32(before + low < before);
    if rest != 0u { atomicAdd(&output[2u * cell + 1u], rest); }
}

// Four threads share a row, and each takes the four columns of one word.
fn add_dense_rows(lane: u32, tile: u32, start: u32, count: u32) {
    let part = lane % 4u;
    let columns = min(tiles[tile + 5u] - min(4u * part, tiles[tile + 5u]), 4u);
    let at = tile + 6u + 4u * part;
    let firsts = vec4(tiles[at], tiles[at + 1u], tiles[at + 2u], tiles[at + 3u]);
    let offset = tiles[tile + 4u] + part;
    for (var position = lane / 4u; columns > 0u && position < count; position += THREADS / 4u) {
        let row = order[start + position];
        let word = words[row];
        let bins = table[row * args.stride + offset];
        add_shared(firsts.x + (bins & 255u), word);
        if columns > 1u { add_shared(firsts.y + ((bins >> 8u) & 255u), word); }
        if columns > 2u { add_shared(firsts.z + ((bins >> 16u) & 255u), word); }
        if columns > 3u { add_shared(firsts.w + (bins >> 24u), word); }
    }
}

fn add_sparse_rows(lane: u32, tile: u32, start: u32, count: u32) {
    let first = tiles[tile] + tiles[tile + 2u];
    let cells = tiles[tile + 3u];
    for (var position = lane; position < count; position += THREADS) {
        let row = order[start + position];
        let found = entries_from(row, first);
        for (var entry = found.x; entry < found.y && table[entry] - first < cells; entry++) {
            add_shared(table[entry] - first, words[row]);
        }
    }
}

// Sums one tile over some rows of a node in shared memory, and adds that to the node's histogram.
@compute @workgroup_size(THREADS)
fn sum_histograms(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let task = 4u * (args.first_task + group.x);
    let tile = TILE_WORDS * (args.first_tile + group.y);
    let node = rows_of(plan[task]);
    let first = min(plan[task + 1u], node.y);
    let count = min(node.y - first, args.task_rows);
    let cells = select(0u, tiles[tile + 3u], count > 0u);
    for (var cell = lane; cell < cells; cell += THREADS) {
        atomicStore(&sums[cell], 0u);
        atomicStore(&sums[TILE_CELLS + cell], 0u);
    }
    workgroupBarrier();
    if tiles[tile + 5u] > 0u {
        add_dense_rows(lane, tile, node.x + first, count);
    } else {
        add_sparse_rows(lane, tile, node.x + first, count);
    }
    workgroupBarrier();
    let planes = plan[task + 3u];
    let plane = tiles[tile + 1u];
    let start = plan[task + 2u] + (tiles[tile] - args.first_cell) * planes + tiles[tile + 2u];
    for (var cell = lane; cell < cells; cell += THREADS) {
        let low = atomicLoad(&sums[cell]);
        let high = atomicLoad(&sums[TILE_CELLS + cell]);
        if low != 0u && planes == 1u {
            add_output(start + cell, low, high);
        } else if low != 0u {
            let gradient = bitcast<i32>(high) >> 6u;
            add_output(start + cell, bitcast<u32>(gradient), bitcast<u32>(gradient >> 31u));
            add_output(start + plane + cell, ((high & 63u) << 20u) | (low >> 12u), 0u);
            add_output(start + 2u * plane + cell, low & 4095u, 0u);
        }
    }
}

fn leaf_of(row: u32, tree: u32) -> u32 {
    var link = select(LEAF, plan[tree], row < args.rows);
    while link < LEAF {
        link = plan[link + RULE_WORDS + goes_right(row, link)];
    }
    return link - LEAF;
}

// Writes, tree after tree, the leaves of two rows to each word, and then the call's serial number.
@compute @workgroup_size(THREADS)
fn find_leaves(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let pair = group.x * THREADS + lane;
    let pairs = (args.rows + 1u) / 2u;
    if pair == 0u && group.y == 0u { atomicStore(&output[args.trees * pairs], args.serial); }
    if pair < pairs {
        let both = leaf_of(2u * pair, group.y) | (leaf_of(2u * pair + 1u, group.y) << 16u);
        atomicStore(&output[group.y * pairs + pair], both);
    }
}
