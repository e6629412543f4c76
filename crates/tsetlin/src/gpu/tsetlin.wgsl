// Tsetlin machines, for Vulkan and Metal. tsetlin.cu is their twin, and kernels.rs describes the
// buffers. A word of the CPU's is two halves here: 32 bits, and their negations.

struct Arguments {
    words: u32,
    clauses: u32,
    per_pool: u32,
    voters: u32,
    lessons: u32,
    batch: u32,
    row_words: u32,
    unused: u32,
}

struct Plan {
    first_step: u32,
    steps: u32,
    is_predicting: u32,
    tolerance: u32,
    is_coalesced: u32,
    has_values: u32,
    margin: i32,
    top: u32,
    // Zero if the weights stay as they are.
    heaviest: i32,
    full_at: u32,
    key: u32,
    dropout_key: u32,
    dropout_limit: u32,
    unused: u32,
    // Zeros if there are no patches.
    starts: array<u32, 3>,
    sides: array<u32, 3>,
    tables: array<u32>,
}

struct Tally {
    // Batches are counted from `first`, so that their parity goes on from the last stretch.
    begun: atomic<u32>,
    evaluated: atomic<u32>,
    was_cut_short: atomic<u32>,
    first: u32,
    votes: array<atomic<i32>>,
}

@group(0) @binding(0) var<uniform> given: Arguments;
@group(0) @binding(1) var<storage, read> plan: Plan;
@group(0) @binding(2) var<storage, read> rows: array<u32>;
@group(0) @binding(3) var<storage, read> steps: array<u32>;
@group(0) @binding(4) var<storage, read_write> planes: array<u32>;
@group(0) @binding(5) var<storage, read_write> weights: array<i32>;
@group(0) @binding(6) var<storage, read_write> verdicts: array<u32>;
@group(0) @binding(7) var<storage, read_write> tally: Tally;

const VOTE = 0xfffu;
const FULL = 0x1000u;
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

fn low(count: u32) -> u32 {
    return select(0xffffffffu, (1u << (count & 31u)) - 1u, count < 32u);
}

fn place(clause: u32, half_word: u32, plane: u32) -> u32 {
    let word = half_word / 2u;
    let first = word / 8u * 8u;
    let within = first * 8u + plane * min(given.words - first, 8u) + word - first;
    return 2u * (clause * given.words * 8u + within) + half_word % 2u;
}

fn included(clause: u32, half_word: u32) -> u32 {
    let of_masks = 2u * clause * given.words + half_word;
    return planes[select(place(clause, half_word, 7u), of_masks, plan.is_predicting != 0u)];
}

fn source(bit: u32) -> u32 {
    return plan.tables[2u * given.words + bit];
}

// 32 bits of a row. Those beyond its end are never used.
fn window(row: u32, start: u32) -> u32 {
    let next = rows[row + min(start / 32u + 1u, given.row_words - 1u)];
    return (rows[row + start / 32u] >> (start % 32u)) | ((next << 1u) << (31u - start % 32u));
}

// A bit of the 32 patches that start side by side from `start`.
fn across(row: u32, bit: u32, start: vec3<u32>) -> u32 {
    let kind = source(bit) & 3u;
    let value = source(bit) >> 2u;
    if kind == PIXEL {
        return window(row, value + (start.x * plan.sides[1] + start.y) * plan.sides[2] + start.z);
    }
    if kind == 2u {
        return ~low(max(value + 1u, start.z) - start.z);
    }
    return all_if(start[kind] > value);
}

// A clause's best vote among the 32 patches from `start`, and those that give it.
fn nearest(clause: u32, row: u32, start: vec3<u32>) -> vec2<u32> {
    var patches = low(plan.starts[2] - start.z);
    var counts = array<u32, 12>();
    let digits = 32u - countLeadingZeros(plan.tolerance - 1u);
    for (var at = 0u; at < 2u * given.words && patches != 0u; at++) {
        for (var left = included(clause, at) & plan.tables[at]; left != 0u; left &= left - 1u) {
            var carry = across(row, at / 2u * 32u + firstTrailingBit(left), start) ^ all_if(at % 2u == 0u);
            for (var digit = 0u; digit < digits && carry != 0u; digit++) {
                counts[digit] ^= carry;
                carry &= ~counts[digit];
            }
            patches &= ~carry;
        }
    }
    var fewest = 0u;
    for (var digit = digits; digit > 0u; digit--) {
        let lower = patches & ~counts[digit - 1u];
        fewest += select(0u, 1u << (digit - 1u), lower == 0u);
        patches = select(lower, patches, lower == 0u);
    }
    return vec2(select(0u, plan.tolerance - min(fewest, plan.tolerance), patches != 0u), patches);
}

// The first pass finds the best vote and counts its patches; the second goes to the one picked.
fn convolve(clause: u32, row: u32, pick: u32) -> u32 {
    let per_line = (plan.starts[2] + 31u) / 32u;
    let pieces = plan.starts[0] * plan.starts[1] * per_line;
    var vote = 0u;
    var count = 0u;
    for (var turn = 0u; turn < 2u * pieces; turn++) {
        if turn == pieces {
            if vote == 0u || plan.is_predicting != 0u {
                break;
            }
            count = pick % count;
        }
        let line = turn % pieces / per_line;
        let start = vec3(line / plan.starts[1], line % plan.starts[1], turn % per_line * 32u);
        let found = nearest(clause, row, start);
        if found.x < vote {
            continue;
        }
        if turn < pieces {
            count = select(count, 0u, found.x > vote) + countOneBits(found.y);
            vote = found.x;
        } else if count >= countOneBits(found.y) {
            count -= countOneBits(found.y);
        } else {
            var left = found.y;
            for (; count > 0u; count--) {
                left &= left - 1u;
            }
            return vote | ((line * plan.starts[2] + start.z + firstTrailingBit(left)) << PATCH_SHIFT);
        }
    }
    return vote;
}

// Software Vulkan ends all of a thread's loops after 65,535 steps, without a word.
fn check_loops() {
    var turns = 0u;
    for (var left = given.batch | 0x700000u; left > 0xffffu; left &= ~(1u << firstLeadingBit(left))) {
        turns++;
    }
    if turns < 3u {
        atomicStore(&tally.was_cut_short, 1u);
    }
}

fn weighs(voter: u32, clause: u32) -> bool {
    return plan.is_coalesced != 0u || voter == clause / given.per_pool;
}

fn is_dropped(clause: u32) -> bool {
    return draw(plan.dropout_key, clause) < plan.dropout_limit;
}

fn weight_at(batch: u32, voter: u32, clause: u32) -> u32 {
    return (batch % 2u * given.voters + voter) * given.per_pool + clause % given.per_pool;
}

// A thread for each step of the batch and each clause.
@compute @workgroup_size(256)
fn evaluate_clauses(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {
    let own = id.y * grid.x * 256u + id.x;
    let batch = atomicLoad(&tally.begun);
    if own == 0u {
        atomicStore(&tally.evaluated, batch + 1u);
    }
    let slot = own / given.clauses;
    let clause = own % given.clauses;
    let step = (batch - tally.first) * given.batch + slot;
    if slot >= given.batch || step >= plan.steps || is_dropped(clause) {
        return;
    }
    let is_learning = plan.is_predicting == 0u;
    let at = step * (1u + 2u * given.lessons);
    var row = step * given.row_words;
    var lessons = vec2(0u, given.lessons);
    if is_learning {
        row = steps[at] * given.row_words;
    }
    if plan.is_coalesced == 0u {
        var lesson = clause / given.per_pool;
        if given.lessons < given.voters {
            lesson = select(1u, 0u, weighs(steps[at + 1u], clause));
            if !weighs(steps[at + 1u + 2u * lesson], clause) {
                return;
            }
        }
        lessons = vec2(lesson, lesson + 1u);
    }

    var size = 0u;
    var failures = 0u;
    for (var word = 0u; word < given.words && failures < plan.tolerance; word++) {
        let masks = vec2(included(clause, 2u * word), included(clause, 2u * word + 1u));
        size += countOneBits(masks.x) + countOneBits(masks.y);
        if plan.starts[0] == 0u {
            failures += countOneBits(masks.x & plan.tables[2u * word] & ~rows[row + word]);
            failures += countOneBits(masks.y & plan.tables[2u * word + 1u] & rows[row + word]);
        }
    }
    var verdict = plan.tolerance - min(failures, plan.tolerance);
    if !is_learning && size == 0u {
        return;
    }
    if plan.starts[0] != 0u {
        verdict = convolve(clause, row, draw(draw(draw(plan.key, plan.first_step + step), 0u), clause));
    }
    if is_learning {
        verdicts[own] = verdict | select(0u, FULL, size >= plan.full_at);
    }
    for (var lesson = lessons.x; lesson < lessons.y && (verdict & VOTE) != 0u; lesson++) {
        var voter = lesson;
        if is_learning {
            voter = steps[at + 1u + 2u * lesson];
        }
        let vote = i32(verdict & VOTE) * weights[weight_at(batch, voter, clause)];
        atomicAdd(&tally.votes[(batch % 2u * given.batch + slot) * given.lessons + lesson], vote);
    }
    check_loops();
}

// The draw below which a clause gets feedback.
fn limit(error: i32) -> u32 {
    let span = u32(plan.margin) * select(2u, 1u, plan.has_values != 0u);
    return u32(abs(error)) * (0xffffffffu / span);
}

fn bits_seen(row: u32, word: u32, verdict: u32) -> u32 {
    if plan.starts[0] == 0u {
        return rows[row + word];
    }
    let number = verdict >> PATCH_SHIFT;
    let line = number / plan.starts[2];
    let start = vec3(line / plan.starts[1], line % plan.starts[1], number % plan.starts[2]);
    var bits = 0u;
    for (var bit = 0u; bit < 32u; bit++) {
        bits |= (across(row, 32u * word + bit, start) & 1u) << bit;
    }
    return bits;
}

// A thread for each half word of each clause. It holds its 32 automata through the whole batch.
@compute @workgroup_size(256)
fn commit_feedback(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {
    let own = id.y * grid.x * 256u + id.x;
    let batch = atomicLoad(&tally.evaluated) - 1u;
    if own == 0u {
        atomicStore(&tally.begun, batch + 1u);
    }
    let per_batch = given.batch * given.lessons;
    for (var at = own; at < per_batch; at += grid.x * grid.y * 256u) {
        atomicStore(&tally.votes[(batch + 1u) % 2u * per_batch + at], 0);
    }
    let clause = own / (2u * given.words);
    let half_word = own % (2u * given.words);
    if clause >= given.clauses {
        return;
    }
    if half_word == 0u {
        let first = select(clause / given.per_pool, 0u, plan.is_coalesced != 0u);
        for (var voter = first; voter < given.voters && weighs(voter, clause); voter++) {
            weights[weight_at(batch + 1u, voter, clause)] = weights[weight_at(batch, voter, clause)];
        }
    }
    if is_dropped(clause) {
        return;
    }

    var state = array<u32, 8>();
    var is_loaded = false;
    let first = (batch - tally.first) * given.batch;
    // Only if the other kernel was dropped, which the host will notice.
    if first >= plan.steps {
        return;
    }
    var lessons = vec2(0u, given.lessons);
    if plan.is_coalesced == 0u && given.lessons == given.voters {
        lessons = vec2(clause / given.per_pool, clause / given.per_pool + 1u);
    }
    for (var slot = 0u; slot < min(given.batch, plan.steps - first); slot++) {
        let at = (first + slot) * (1u + 2u * given.lessons);
        let key = draw(plan.key, plan.first_step + first + slot);
        for (var lesson = lessons.x; lesson < lessons.y; lesson++) {
            let voter = steps[at + 1u + 2u * lesson];
            let vote = atomicLoad(&tally.votes[batch % 2u * per_batch + slot * given.lessons + lesson]);
            let least = select(-plan.margin, 0, plan.has_values != 0u);
            let error = bitcast<i32>(steps[at + 2u + 2u * lesson]) - clamp(vote, least, plan.margin);
            if !weighs(voter, clause) || draw(draw(key, 1u + 2u * lesson), clause) >= limit(error) {
                continue;
            }
            let verdict = verdicts[slot * given.clauses + clause];
            let has_voted = (verdict & VOTE) != 0u;
            let is_type_one = (error > 0) == (weights[weight_at(batch, voter, clause)] >= 0);
            if !has_voted && !is_type_one {
                continue;
            }
            if has_voted && half_word == 0u && plan.heaviest != 0 {
                let next = weight_at(batch + 1u, voter, clause);
                let moved = clamp(weights[next] + sign(error), -plan.heaviest, plan.heaviest);
                weights[next] = select(weights[next], moved, moved != 0 || plan.is_coalesced != 0u);
            }
            if !is_loaded {
                for (var plane = 0u; plane < 8u; plane++) {
                    state[plane] = planes[place(clause, half_word, plane)];
                }
                is_loaded = true;
            }

            let start = draw(draw(key, 2u + 2u * lesson), clause) % NOISE_STARTS;
            var falls = plan.tables[34u * given.words + 2u * start + half_word];
            var rises = 0u;
            let has_room = (verdict & FULL) == 0u;
            if has_voted && (!is_type_one || plan.tolerance > 1u || has_room) {
                let bits = bits_seen(steps[at] * given.row_words, half_word / 2u, verdict);
                let holds = bits ^ all_if(half_word % 2u == 1u);
                let false_excluded = ~holds & ~state[7];
                rises = select(false_excluded, holds & all_if(has_room), is_type_one);
                falls = select(falls & ~holds, false_excluded, plan.tolerance > 1u) & all_if(is_type_one);
            }
            var at_end = 0xffffffffu;
            for (var plane = 0u; plane < 8u; plane++) {
                at_end &= (state[plane] ^ falls) | all_if(((plan.top >> plane) & 1u) == 0u);
            }
            var carry = (rises | falls) & plan.tables[half_word] & ~at_end;
            for (var plane = 0u; plane < 8u; plane++) {
                state[plane] ^= carry;
                carry &= ~state[plane] ^ falls;
            }
        }
    }
    for (var plane = 0u; plane < 8u && is_loaded; plane++) {
        planes[place(clause, half_word, plane)] = state[plane];
    }
    check_loops();
}
