// Tsetlin machines, for Vulkan and Metal. tsetlin.cu is the same program, and kernels.rs describes the
// buffers. Each 64-bit word of the CPU is two halves here: 32 bits, and their negations.

struct Arguments {
    words: u32,
    total_clauses: u32,
    n_clauses: u32,
    voters: u32,
    updates: u32,
    batch: u32,
    row_words: u32,
    unused: u32,
}

struct Plan {
    first_step: u32,
    steps: u32,
    is_predicting: u32,
    fuzzy_literals: u32,
    is_coalesced: u32,
    is_regression: u32,
    vote_margin: i32,
    max_state: u32,
    // Zero if the clauses are unweighted.
    max_weight: i32,
    over_budget_size: u32,
    key: u32,
    dropout_key: u32,
    dropout_limit: u32,
    unused: u32,
    // Zeros if there are no patches.
    starts: array<u32, 3>,
    sides: array<u32, 3>,
    tables: array<u32>,
}

struct Progress {
    // Batches are counted from `first`, so that their parity continues from the last chunk of steps.
    begun: atomic<u32>,
    evaluated: atomic<u32>,
    was_cut_short: atomic<u32>,
    first: u32,
    votes: array<atomic<i32>>,
}

@group(0) @binding(0) var<uniform> args: Arguments;
@group(0) @binding(1) var<storage, read> plan: Plan;
@group(0) @binding(2) var<storage, read> rows: array<u32>;
@group(0) @binding(3) var<storage, read> steps: array<u32>;
@group(0) @binding(4) var<storage, read_write> planes: array<u32>;
@group(0) @binding(5) var<storage, read_write> weights: array<i32>;
@group(0) @binding(6) var<storage, read_write> clause_outputs: array<u32>;
@group(0) @binding(7) var<storage, read_write> progress: Progress;

const VOTE_MASK = 0xfffu;
const OVER_BUDGET = 0x1000u;
const PATCH_SHIFT = 13u;
const NOISE_STARTS = 8192u;
const PIXEL = 3u;

fn draw(key: u32, index: u32) -> u32 {
    var z = key + index * 0x9e3779b9u;
    z = (z ^ (z >> 16u)) * 0x85ebca6bu;
    z = (z ^ (z >> 13u)) * 0xc2b2ae35u;
    return z ^ (z >> 16u);
}

fn all_if(flag: bool) -> u32 {
    return select(0u, 0xffffffffu, flag);
}

fn low_bits(count: u32) -> u32 {
    return select(0xffffffffu, (1u << (count & 31u)) - 1u, count < 32u);
}

fn plane_index(clause: u32, half_word: u32, plane: u32) -> u32 {
    let word = half_word / 2u;
    let first = word / 8u * 8u;
    let inner = first * 8u + plane * min(args.words - first, 8u) + word - first;
    return 2u * (clause * args.words * 8u + inner) + half_word % 2u;
}

fn included(clause: u32, half_word: u32) -> u32 {
    let mask_index = 2u * clause * args.words + half_word;
    return planes[select(plane_index(clause, half_word, 7u), mask_index, plan.is_predicting != 0u)];
}

fn source(bit: u32) -> u32 {
    return plan.tables[2u * args.words + bit];
}

// 32 bits of a row. Those beyond its end are never used.
fn read_bits(row: u32, start: u32) -> u32 {
    let next = rows[row + min(start / 32u + 1u, args.row_words - 1u)];
    return (rows[row + start / 32u] >> (start % 32u)) | ((next << 1u) << (31u - start % 32u));
}

// One input bit of each of the 32 patches that start side by side from `start`.
fn patch_bits(row: u32, bit: u32, start: vec3<u32>) -> u32 {
    let kind = source(bit) & 3u;
    let value = source(bit) >> 2u;
    if kind == PIXEL {
        return read_bits(row, value + (start.x * plan.sides[1] + start.y) * plan.sides[2] + start.z);
    }
    if kind == 2u {
        return ~low_bits(max(value + 1u, start.z) - start.z);
    }
    return all_if(start[kind] > value);
}

// A clause's best vote among the 32 patches from `start`, and the patches that give it.
fn best_patch_vote(clause: u32, row: u32, start: vec3<u32>) -> vec2<u32> {
    var patches = low_bits(plan.starts[2] - start.z);
    var counts = array<u32, 12>();
    let digits = 32u - countLeadingZeros(plan.fuzzy_literals - 1u);
    for (var offset = 0u; offset < 2u * args.words && patches != 0u; offset++) {
        for (var left = included(clause, offset) & plan.tables[offset]; left != 0u; left &= left - 1u) {
            var carry = patch_bits(row, offset / 2u * 32u + firstTrailingBit(left), start)
                ^ all_if(offset % 2u == 0u);
            for (var digit = 0u; digit < digits && carry != 0u; digit++) {
                counts[digit] ^= carry;
                carry &= ~counts[digit];
            }
            patches &= ~carry;
        }
    }
    var min_failures = 0u;
    for (var digit = digits; digit > 0u; digit--) {
        let lower = patches & ~counts[digit - 1u];
        min_failures += select(0u, 1u << (digit - 1u), lower == 0u);
        patches = select(lower, patches, lower == 0u);
    }
    return vec2(select(0u, plan.fuzzy_literals - min(min_failures, plan.fuzzy_literals), patches != 0u), patches);
}

// The first pass finds the best vote and counts its patches; the second finds the picked one.
fn convolve(clause: u32, row: u32, pick: u32) -> u32 {
    let per_line = (plan.starts[2] + 31u) / 32u;
    let pieces = plan.starts[0] * plan.starts[1] * per_line;
    var vote = 0u;
    var count = 0u;
    for (var iteration = 0u; iteration < 2u * pieces; iteration++) {
        if iteration == pieces {
            if vote == 0u || plan.is_predicting != 0u {
                break;
            }
            count = pick % count;
        }
        let line = iteration % pieces / per_line;
        let start = vec3(line / plan.starts[1], line % plan.starts[1], iteration % per_line * 32u);
        let best = best_patch_vote(clause, row, start);
        if best.x < vote {
            continue;
        }
        if iteration < pieces {
            count = select(count, 0u, best.x > vote) + countOneBits(best.y);
            vote = best.x;
        } else if count >= countOneBits(best.y) {
            count -= countOneBits(best.y);
        } else {
            var left = best.y;
            for (; count > 0u; count--) {
                left &= left - 1u;
            }
            return vote | ((line * plan.starts[2] + start.z + firstTrailingBit(left)) << PATCH_SHIFT);
        }
    }
    return vote;
}

// Software Vulkan ends all of a thread's loops after 65,535 steps, with no error. This detects it.
fn check_loops() {
    var iterations = 0u;
    for (var left = args.batch | 0x700000u; left > 0xffffu; left &= ~(1u << firstLeadingBit(left))) {
        iterations++;
    }
    if iterations < 3u {
        atomicStore(&progress.was_cut_short, 1u);
    }
}

fn has_weight_for(voter: u32, clause: u32) -> bool {
    return plan.is_coalesced != 0u || voter == clause / args.n_clauses;
}

fn is_dropped(clause: u32) -> bool {
    return draw(plan.dropout_key, clause) < plan.dropout_limit;
}

fn weight_index(batch: u32, voter: u32, clause: u32) -> u32 {
    return (batch % 2u * args.voters + voter) * args.n_clauses + clause % args.n_clauses;
}

// One thread for each step of the batch and each clause.
@compute @workgroup_size(256)
fn evaluate_clauses(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {
    let thread_index = id.y * grid.x * 256u + id.x;
    let batch = atomicLoad(&progress.begun);
    if thread_index == 0u {
        atomicStore(&progress.evaluated, batch + 1u);
    }
    let slot = thread_index / args.total_clauses;
    let clause = thread_index % args.total_clauses;
    let step = (batch - progress.first) * args.batch + slot;
    if slot >= args.batch || step >= plan.steps || is_dropped(clause) {
        return;
    }
    let is_learning = plan.is_predicting == 0u;
    let offset = step * (1u + 2u * args.updates);
    var row = step * args.row_words;
    var updates = vec2(0u, args.updates);
    if is_learning {
        row = steps[offset] * args.row_words;
    }
    if plan.is_coalesced == 0u {
        var update = clause / args.n_clauses;
        if args.updates < args.voters {
            update = select(1u, 0u, has_weight_for(steps[offset + 1u], clause));
            if !has_weight_for(steps[offset + 1u + 2u * update], clause) {
                return;
            }
        }
        updates = vec2(update, update + 1u);
    }

    var size = 0u;
    var failures = 0u;
    for (var word = 0u; word < args.words && failures < plan.fuzzy_literals; word++) {
        let masks = vec2(included(clause, 2u * word), included(clause, 2u * word + 1u));
        size += countOneBits(masks.x) + countOneBits(masks.y);
        if plan.starts[0] == 0u {
            failures += countOneBits(masks.x & plan.tables[2u * word] & ~rows[row + word]);
            failures += countOneBits(masks.y & plan.tables[2u * word + 1u] & rows[row + word]);
        }
    }
    var clause_output = plan.fuzzy_literals - min(failures, plan.fuzzy_literals);
    if !is_learning && size == 0u {
        return;
    }
    if plan.starts[0] != 0u {
        clause_output = convolve(clause, row, draw(draw(draw(plan.key, plan.first_step + step), 0u), clause));
    }
    if is_learning {
        clause_outputs[thread_index] = clause_output | select(0u, OVER_BUDGET, size >= plan.over_budget_size);
    }
    for (var update = updates.x; update < updates.y && (clause_output & VOTE_MASK) != 0u; update++) {
        var voter = update;
        if is_learning {
            voter = steps[offset + 1u + 2u * update];
        }
        let vote = i32(clause_output & VOTE_MASK) * weights[weight_index(batch, voter, clause)];
        atomicAdd(&progress.votes[(batch % 2u * args.batch + slot) * args.updates + update], vote);
    }
    check_loops();
}

// The draw below which a clause gets feedback.
fn feedback_threshold(error: i32) -> u32 {
    let span = u32(plan.vote_margin) * select(2u, 1u, plan.is_regression != 0u);
    return u32(abs(error)) * (0xffffffffu / span);
}

fn input_bits(row: u32, word: u32, clause_output: u32) -> u32 {
    if plan.starts[0] == 0u {
        return rows[row + word];
    }
    let patch_index = clause_output >> PATCH_SHIFT;
    let line = patch_index / plan.starts[2];
    let start = vec3(line / plan.starts[1], line % plan.starts[1], patch_index % plan.starts[2]);
    var bits = 0u;
    for (var bit = 0u; bit < 32u; bit++) {
        bits |= (patch_bits(row, 32u * word + bit, start) & 1u) << bit;
    }
    return bits;
}

// One thread for each half word of each clause. It holds its 32 automata through the whole batch.
@compute @workgroup_size(256)
fn commit_feedback(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {
    let thread_index = id.y * grid.x * 256u + id.x;
    let batch = atomicLoad(&progress.evaluated) - 1u;
    if thread_index == 0u {
        atomicStore(&progress.begun, batch + 1u);
    }
    let per_batch = args.batch * args.updates;
    for (var offset = thread_index; offset < per_batch; offset += grid.x * grid.y * 256u) {
        atomicStore(&progress.votes[(batch + 1u) % 2u * per_batch + offset], 0);
    }
    let clause = thread_index / (2u * args.words);
    let half_word = thread_index % (2u * args.words);
    if clause >= args.total_clauses {
        return;
    }
    if half_word == 0u {
        let first = select(clause / args.n_clauses, 0u, plan.is_coalesced != 0u);
        for (var voter = first; voter < args.voters && has_weight_for(voter, clause); voter++) {
            weights[weight_index(batch + 1u, voter, clause)] = weights[weight_index(batch, voter, clause)];
        }
    }
    if is_dropped(clause) {
        return;
    }

    var state = array<u32, 8>();
    var is_loaded = false;
    let first = (batch - progress.first) * args.batch;
    // This happens only if a launch of the other kernel was lost, which the host will notice.
    if first >= plan.steps {
        return;
    }
    var updates = vec2(0u, args.updates);
    if plan.is_coalesced == 0u && args.updates == args.voters {
        updates = vec2(clause / args.n_clauses, clause / args.n_clauses + 1u);
    }
    for (var slot = 0u; slot < min(args.batch, plan.steps - first); slot++) {
        let offset = (first + slot) * (1u + 2u * args.updates);
        let key = draw(plan.key, plan.first_step + first + slot);
        for (var update = updates.x; update < updates.y; update++) {
            let voter = steps[offset + 1u + 2u * update];
            let vote = atomicLoad(&progress.votes[batch % 2u * per_batch + slot * args.updates + update]);
            let min_value = select(-plan.vote_margin, 0, plan.is_regression != 0u);
            let error = bitcast<i32>(steps[offset + 2u + 2u * update]) - clamp(vote, min_value, plan.vote_margin);
            if !has_weight_for(voter, clause)
                || draw(draw(key, 1u + 2u * update), clause) >= feedback_threshold(error) {
                continue;
            }
            let clause_output = clause_outputs[slot * args.total_clauses + clause];
            let has_voted = (clause_output & VOTE_MASK) != 0u;
            let is_type_one = (error > 0) == (weights[weight_index(batch, voter, clause)] >= 0);
            if !has_voted && !is_type_one {
                continue;
            }
            if has_voted && half_word == 0u && plan.max_weight != 0 {
                let next = weight_index(batch + 1u, voter, clause);
                let moved = clamp(weights[next] + sign(error), -plan.max_weight, plan.max_weight);
                weights[next] = select(weights[next], moved, moved != 0 || plan.is_coalesced != 0u);
            }
            if !is_loaded {
                for (var plane = 0u; plane < 8u; plane++) {
                    state[plane] = planes[plane_index(clause, half_word, plane)];
                }
                is_loaded = true;
            }

            let start = draw(draw(key, 2u + 2u * update), clause) % NOISE_STARTS;
            var decrements = plan.tables[34u * args.words + 2u * start + half_word];
            var increments = 0u;
            let is_within_budget = (clause_output & OVER_BUDGET) == 0u;
            if has_voted && (!is_type_one || plan.fuzzy_literals > 1u || is_within_budget) {
                let bits = input_bits(steps[offset] * args.row_words, half_word / 2u, clause_output);
                let is_true = bits ^ all_if(half_word % 2u == 1u);
                let false_excluded = ~is_true & ~state[7];
                increments = select(false_excluded, is_true & all_if(is_within_budget), is_type_one);
                decrements = select(decrements & ~is_true, false_excluded, plan.fuzzy_literals > 1u)
                    & all_if(is_type_one);
            }
            var saturated = 0xffffffffu;
            for (var plane = 0u; plane < 8u; plane++) {
                saturated &= (state[plane] ^ decrements) | all_if(((plan.max_state >> plane) & 1u) == 0u);
            }
            var carry = (increments | decrements) & plan.tables[half_word] & ~saturated;
            for (var plane = 0u; plane < 8u; plane++) {
                state[plane] ^= carry;
                carry &= ~state[plane] ^ decrements;
            }
        }
    }
    for (var plane = 0u; plane < 8u && is_loaded; plane++) {
        planes[plane_index(clause, half_word, plane)] = state[plane];
    }
    check_loops();
}
