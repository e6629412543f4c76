// Kernel matrices and their products, for Vulkan and Metal. gp.cu is their twin, and kernels.rs
// describes the buffers.

struct Arguments {
    rows: u32,
    columns: u32,
    // The columns that this dispatch starts at, and that each group along y takes.
    first: u32,
    stretch: u32,
    leaves: u32,
    terms: u32,
    unused: vec2<u32>,
}

@group(0) @binding(0) var<uniform> given: Arguments;
@group(0) @binding(1) var<storage, read> program: array<u32>;
@group(0) @binding(2) var<storage, read> points: array<f32>;
@group(0) @binding(3) var<storage, read> others: array<f32>;
@group(0) @binding(4) var<storage, read_write> output: array<f32>;
@group(0) @binding(5) var<storage, read> weights: array<vec4<f32>>;

const LINEAR = 5u;

fn number(word: u32) -> f32 {
    return bitcast<f32>(program[word]);
}

fn decay(x: f32) -> f32 {
    return select(0.0, exp(-min(x, 28.0)), x < 28.0);
}

// WGSL promises `log` only an absolute error near 1, so small arguments get a series.
fn log_one_plus(x: f32) -> f32 {
    let s = x / (2.0 + x);
    let q = s * s;
    let series = 2.0 * s * (1.0 + q * (1.0 / 3.0 + q * (0.2 + q * (1.0 / 7.0 + q * (1.0 / 9.0 + q / 11.0)))));
    return select(log(1.0 + x), series, x < 0.75);
}

fn leaf_value(leaf: u32, row: u32, column: u32) -> f32 {
    let shape = program[4u * leaf];
    let caps = 4u * given.leaves + 2u * given.terms;
    var sum = 0.0;
    for (var axis = program[4u * leaf + 1u]; axis < program[4u * leaf + 2u]; axis++) {
        let own = points[axis * given.rows + row];
        let other = others[axis * given.columns + column];
        let cap = number(caps + axis);
        let squared = min((own - other) * (own - other), cap);
        sum += select(squared, select(own * other, 1.0 - squared, cap == 1.0), shape == LINEAR);
    }
    let alpha = number(4u * leaf + 3u);
    let s = sqrt(clamp(sum, 0.0, 1e6) * (2.0 * f32(shape) - 1.0));
    switch shape {
        case 0u: { return decay(0.5 * sum); }
        case 1u: { return decay(s); }
        case 2u: { return (1.0 + s) * decay(s); }
        case 3u: { return (1.0 + s + s * s / 3.0) * decay(s); }
        case 4u: { return decay(alpha * log_one_plus(0.5 * sum / alpha)); }
        default: { return sum; }
    }
}

fn covariance(row: u32, column: u32) -> f32 {
    if given.leaves == 1u {
        return number(5u) * leaf_value(0u, row, column);
    }
    var values: array<f32, 16>;
    for (var leaf = 0u; leaf < given.leaves; leaf++) {
        values[leaf] = leaf_value(leaf, row, column);
    }
    var sum = 0.0;
    for (var term = 0u; term < given.terms; term++) {
        let place = 4u * given.leaves + 2u * term;
        var product = number(place + 1u);
        for (var left = program[place]; left != 0u; left &= left - 1u) {
            product *= values[firstTrailingBit(left)];
        }
        sum += product;
    }
    return sum;
}

@compute @workgroup_size(256)
fn fill_covariances(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= given.rows {
        return;
    }
    let start = given.first + id.y * given.stretch;
    for (var column = start; column < min(start + given.stretch, given.columns); column++) {
        output[column * given.rows + id.x] = covariance(id.x, column);
    }
}

@compute @workgroup_size(256)
fn weigh_covariances(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= given.rows {
        return;
    }
    var sums = mat4x4<f32>();
    let start = given.first + id.y * given.stretch;
    for (var column = start; column < min(start + given.stretch, given.columns); column++) {
        let at = 4u * column;
        let own = mat4x4(weights[at], weights[at + 1u], weights[at + 2u], weights[at + 3u]);
        sums += own * covariance(id.x, column);
    }
    for (var side = 0u; side < 16u; side++) {
        output[(16u * id.y + side) * given.rows + id.x] += sums[side / 4u][side % 4u];
    }
}
