// Row sampling, quantization and leaf sums for Vulkan and Metal: the steps of scores.cu that need no
// double precision. Floats are only read as bits, and a pair of words is a 64-bit integer.

struct Arguments {
    rows: u32,
    first_row: u32,
    leaves: u32,
}

// ../sampling.rs writes this.
struct Tree {
    // The powers of two that scale a gradient and a hessian below 1.
    exponents: vec2<i32>,
    noise: vec2<u32>,
    stream: vec2<u32>,
    // A row is drawn if its 53 random bits are below this.
    limit: vec2<u32>,
}

@group(0) @binding(0) var<uniform> args: Arguments;
@group(0) @binding(1) var<storage, read> tree: Tree;
@group(0) @binding(2) var<storage, read> derivatives: array<vec2<u32>>;
// Each row's weight in a leaf's total, which is zero only if it is held out.
@group(0) @binding(3) var<storage, read> steps: array<vec2<u32>>;
@group(0) @binding(4) var<storage, read_write> words: array<vec2<u32>>;
@group(0) @binding(5) var<storage, read_write> totals: array<atomic<u32>>;
// The leaves of two rows in each word.
@group(0) @binding(6) var<storage, read> leaves: array<u32>;

const THREADS = 256u;
const ROWS_PER_THREAD = 8u;
const SHARED_CELLS = 3072u;

var<workgroup> sums: array<atomic<u32>, 2 * SHARED_CELLS>;

fn add(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return vec2(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x));
}

fn multiply(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let low = vec2(a.x, b.x) & vec2(0xffffu);
    let high = vec2(a.x, b.x) >> vec2(16u);
    let mixed = low * high.yx;
    let outer = vec2(low.x * low.y, high.x * high.y + a.x * b.y + a.y * b.x);
    return add(add(outer, vec2(mixed.x << 16u, mixed.x >> 16u)), vec2(mixed.y << 16u, mixed.y >> 16u));
}

// `count` is from 1 to 31.
fn shift_right(a: vec2<u32>, count: u32) -> vec2<u32> {
    return vec2((a.x >> count) | (a.y << (32u - count)), a.y >> count);
}

// Stream::unit(position) < fraction.
fn is_drawn(position: u32) -> bool {
    var z = add(tree.stream, multiply(vec2(position + 1u, 0u), vec2(0x7f4a7c15u, 0x9e3779b9u)));
    z = multiply(z ^ shift_right(z, 30u), vec2(0x1ce4e5b9u, 0xbf58476du));
    z = multiply(z ^ shift_right(z, 27u), vec2(0x133111ebu, 0x94d049bbu));
    z = shift_right(z ^ shift_right(z, 31u), 11u);
    return z.y < tree.limit.y || (z.y == tree.limit.y && z.x < tree.limit.x);
}

// Stream::noise.
fn rounding_noise(position: u32) -> u32 {
    var z = (position + tree.noise.x) * 0x9e3779b1u;
    z = (z ^ (z >> 15u) ^ tree.noise.y) * 0x85ebca6bu;
    return ((z ^ (z >> 13u)) * 0xc2b2ae35u) >> 16u;
}

// The float with these `bits` times 2 to the `power`, rounded to the nearest integer, ties to even.
fn scaled(bits: u32, power: i32) -> vec2<u32> {
    let exponent = (bits >> 23u) & 255u;
    let mantissa = (bits & 0x7fffffu) | (u32(exponent > 0u) << 23u);
    let shift = i32(max(exponent, 1u)) - 150 + power;
    var size = vec2(mantissa, 0u);
    if shift > 0 {
        size = vec2(mantissa << u32(shift), mantissa >> u32(32 - shift));
    } else if shift < 0 {
        let dropped = u32(min(-shift, 26));
        size.x = (mantissa + (1u << (dropped - 1u)) - 1u + ((mantissa >> dropped) & 1u)) >> dropped;
    }
    return select(size, add(~size, vec2(1u, 0u)), bits >= 0x80000000u);
}

// The addition that wraps the low half carries, in any order.
fn add_shared(cell: u32, value: vec2<u32>) {
    let before = atomicAdd(&sums[cell], value.x);
    atomicAdd(&sums[SHARED_CELLS + cell], value.y + u32(before + value.x < before));
}

fn add_total(index: u32, low: u32, high: u32) {
    let before = atomicAdd(&totals[2u * index], low);
    atomicAdd(&totals[2u * index + 1u], high + u32(before + low < before));
}

// The two halves of a value are totalled apart, since their sum would overflow.
fn add_halves(cell: u32, value: vec2<u32>) {
    add_total(2u * cell, value.x, 0u);
    add_total(2u * cell + 1u, value.y, bitcast<u32>(bitcast<i32>(value.y) >> 31u));
}

fn clear_shared(lane: u32, cells: u32) {
    for (var cell = lane; cell < cells; cell += THREADS) {
        atomicStore(&sums[cell], 0u);
        atomicStore(&sums[SHARED_CELLS + cell], 0u);
    }
    workgroupBarrier();
}

fn flush_shared(lane: u32, cells: u32) {
    workgroupBarrier();
    for (var cell = lane; cell < cells; cell += THREADS) {
        let sum = vec2(atomicLoad(&sums[cell]), atomicLoad(&sums[SHARED_CELLS + cell]));
        if any(sum != vec2(0u)) { add_halves(cell, sum); }
    }
}

// Packs the derivatives of the rows that are drawn, and totals their number and squared gradients.
@compute @workgroup_size(THREADS)
fn sample_rows(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    clear_shared(lane, 2u);
    let end = min(args.rows, (group.x + 1u) * THREADS * ROWS_PER_THREAD);
    var own = vec2(0u);
    for (var row = group.x * THREADS * ROWS_PER_THREAD + lane; row < end; row += THREADS) {
        var word = vec2(0u);
        if any(steps[row] != vec2(0u)) && is_drawn(args.first_row + row) {
            let pair = derivatives[row];
            let noisy = scaled(pair.x, tree.exponents.x + 29).x + rounding_noise(args.first_row + row);
            let gradient = bitcast<i32>(noisy) >> 16u;
            let hessian = max(bitcast<i32>(scaled(pair.y, tree.exponents.y + 14).x), 1);
            word = vec2((u32(hessian) << 12u) | 1u, bitcast<u32>(gradient) << 6u);
            own += vec2(1u, u32(gradient * gradient));
        }
        words[row] = word;
    }
    add_shared(0u, vec2(own.x, 0u));
    add_shared(1u, vec2(own.y, 0u));
    flush_shared(lane, 2u);
}

// Leaves beyond the shared memory have few rows each, so they add to the totals directly.
fn add_to_leaf(cell: u32, value: vec2<u32>) {
    if cell < SHARED_CELLS { add_shared(cell, value); } else { add_halves(cell, value); }
}

// Totals the precise gradients, the precise hessians and the weights of each leaf's drawn rows.
@compute @workgroup_size(THREADS)
fn sum_leaves(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let cells = min(3u * args.leaves, SHARED_CELLS);
    clear_shared(lane, cells);
    let end = min(args.rows, (group.x + 1u) * THREADS * ROWS_PER_THREAD);
    for (var row = group.x * THREADS * ROWS_PER_THREAD + lane; row < end; row += THREADS) {
        if words[row].x != 0u {
            let cell = 3u * ((leaves[row / 2u] >> (row % 2u * 16u)) & 0xffffu);
            add_to_leaf(cell, scaled(derivatives[row].x, tree.exponents.x + 46));
            add_to_leaf(cell + 1u, scaled(derivatives[row].y, tree.exponents.y + 46));
            add_to_leaf(cell + 2u, steps[row]);
        }
    }
    flush_shared(lane, cells);
}
