// Tsetlin machines, for CUDA. tsetlin.wgsl is their twin, and kernels.rs describes the buffers. A word
// of the CPU's is two halves here: 32 bits, and their negations. After a change, run scripts/ptx.py.

typedef unsigned int u32;

#define KERNEL extern "C" __global__ void __launch_bounds__(256)
#define MEMBER __device__ __forceinline__

namespace tsetlin {

struct Arguments {
    u32 words, clauses, per_pool, voters, lessons, batch, row_words, unused;
};

struct Plan {
    u32 first_step, steps, is_predicting, tolerance, is_coalesced, has_values;
    int margin;
    u32 top;
    // Zero if the weights stay as they are.
    int heaviest;
    u32 full_at, key, dropout_key, dropout_limit, unused;
    // Zeros if there are no patches.
    u32 starts[3], sides[3];
};

// Batches are counted from `first`, so that their parity goes on from the last stretch.
struct Tally {
    u32 begun, evaluated, was_cut_short, first;
};

struct Start {
    u32 layer, line, column;
};

struct Found {
    u32 vote, patches;
};

constexpr u32 THREADS = 256, VOTE = 0xfff, FULL = 0x1000, PATCH_SHIFT = 13, NOISE_STARTS = 8192;
constexpr u32 PIXEL = 3, DIGITS = 12;

static MEMBER u32 draw(u32 key, u32 index) {
    u32 z = key + index * 0x9e3779b9u;
    z = (z ^ (z >> 16)) * 0x85ebca6bu;
    z = (z ^ (z >> 13)) * 0xc2b2ae35u;
    return z ^ (z >> 16);
}

static MEMBER u32 all_if(bool flag) { return flag ? ~0u : 0u; }
static MEMBER u32 low(u32 count) { return count < 32 ? (1u << count) - 1 : ~0u; }
static MEMBER u32 lowest_one(u32 word) { return __popc(~word & (word - 1)); }
static MEMBER int within(int value, int least, int most) { return value < least ? least : min(value, most); }

// One clause, and what it needs to look at a row.
struct Clause {
    const Arguments& given;
    const Plan& plan;
    const u32* tables;
    const u32* planes;
    u32 number;

    MEMBER u32 place(u32 half_word, u32 plane) const {
        u32 word = half_word / 2, first = word / 8 * 8;
        u32 inner = first * 8 + plane * min(given.words - first, 8u) + word - first;
        return 2 * (number * given.words * 8 + inner) + half_word % 2;
    }

    MEMBER u32 included(u32 half_word) const {
        return planes[plan.is_predicting ? 2 * number * given.words + half_word : place(half_word, 7)];
    }

    MEMBER u32 pool() const { return number / given.per_pool; }
    MEMBER bool is_weighed_by(u32 voter) const { return plan.is_coalesced || voter == pool(); }
    MEMBER bool is_dropped() const { return draw(plan.dropout_key, number) < plan.dropout_limit; }

    MEMBER u32 weight_at(u32 batch, u32 voter) const {
        return (batch % 2 * given.voters + voter) * given.per_pool + number % given.per_pool;
    }

    // A bit of the 32 patches that start side by side. Bits beyond the row's end are never used.
    MEMBER u32 across(const u32* row, u32 bit, Start start) const {
        u32 source = tables[2 * given.words + bit], kind = source & 3, value = source >> 2;
        if (kind == 2) return ~low(value + 1 - min(value + 1, start.column));
        if (kind != PIXEL) return all_if((kind ? start.line : start.layer) > value);
        u32 at = value + (start.layer * plan.sides[1] + start.line) * plan.sides[2] + start.column;
        u32 next = row[min(at / 32 + 1, given.row_words - 1)];
        return row[at / 32] >> at % 32 | next << 1 << (31 - at % 32);
    }

    // Its best vote among the 32 patches from `start`, and those that give it. Loops of a fixed
    // length keep the counts in registers.
    MEMBER Found nearest(const u32* row, Start start) const {
        u32 patches = low(plan.starts[2] - start.column), counts[DIGITS] = {};
        for (u32 at = 0; at < 2 * given.words && patches; at++)
            for (u32 left = included(at) & tables[at]; left; left &= left - 1) {
                u32 carry = across(row, at / 2 * 32 + lowest_one(left), start) ^ all_if(at % 2 == 0);
                for (u32 digit = 0; digit < DIGITS; digit++) {
                    if ((plan.tolerance - 1) >> digit == 0) break;
                    counts[digit] ^= carry;
                    carry &= ~counts[digit];
                }
                patches &= ~carry;
            }
        if (!patches) return {0, 0};
        u32 fewest = 0;
        for (u32 digit = DIGITS; digit-- > 0;)
            if (u32 lower = patches & ~counts[digit]) patches = lower;
            else fewest += 1 << digit;
        return {plan.tolerance - min(fewest, plan.tolerance), patches};
    }

    // The first pass finds the best vote and counts its patches; the second goes to the one picked.
    MEMBER u32 convolve(const u32* row, u32 pick) const {
        u32 per_line = (plan.starts[2] + 31) / 32, pieces = plan.starts[0] * plan.starts[1] * per_line;
        u32 vote = 0, count = 0;
        for (u32 turn = 0; turn < 2 * pieces; turn++) {
            if (turn == pieces) {
                if (!vote || plan.is_predicting) break;
                count = pick % count;
            }
            u32 line = turn % pieces / per_line, column = turn % per_line * 32;
            Found found = nearest(row, {line / plan.starts[1], line % plan.starts[1], column});
            u32 more = __popc(found.patches);
            if (found.vote < vote) continue;
            if (turn < pieces) {
                count = (found.vote > vote ? 0 : count) + more;
                vote = found.vote;
            } else if (count >= more) {
                count -= more;
            } else {
                for (; count; count--) found.patches &= found.patches - 1;
                return vote | (line * plan.starts[2] + column + lowest_one(found.patches)) << PATCH_SHIFT;
            }
        }
        return vote;
    }

    MEMBER u32 bits_seen(const u32* row, u32 word, u32 verdict) const {
        if (!plan.starts[0]) return row[word];
        u32 patch = verdict >> PATCH_SHIFT, line = patch / plan.starts[2], bits = 0;
        Start start = {line / plan.starts[1], line % plan.starts[1], patch % plan.starts[2]};
        for (u32 bit = 0; bit < 32; bit++) bits |= (across(row, 32 * word + bit, start) & 1) << bit;
        return bits;
    }
};

static MEMBER u32 own_number() { return (blockIdx.y * gridDim.x + blockIdx.x) * THREADS + threadIdx.x; }

// A thread for each step of the batch and each clause.
KERNEL evaluate_clauses(Arguments given, const Plan* __restrict__ head, const u32* __restrict__ rows,
                        const u32* __restrict__ steps, const u32* __restrict__ planes,
                        const int* __restrict__ weights, u32* __restrict__ verdicts, Tally* tally) {
    const Plan plan = *head;
    u32 own = own_number(), batch = tally->begun, slot = own / given.clauses;
    if (own == 0) tally->evaluated = batch + 1;
    const Clause clause = {given, plan, (const u32*)(head + 1), planes, own % given.clauses};
    u32 step = (batch - tally->first) * given.batch + slot;
    if (slot >= given.batch || step >= plan.steps || clause.is_dropped()) return;
    const u32* lessons = steps + step * (1 + 2 * given.lessons) + 1;
    const u32* row = rows + (plan.is_predicting ? step : lessons[-1]) * given.row_words;
    u32 first = 0, end = given.lessons;
    if (!plan.is_coalesced) {
        first = given.lessons == given.voters ? clause.pool() : lessons[0] != clause.pool();
        if (given.lessons < given.voters && lessons[2 * first] != clause.pool()) return;
        end = first + 1;
    }

    u32 size = 0, failures = 0;
    for (u32 word = 0; word < given.words && failures < plan.tolerance; word++) {
        u32 plain = clause.included(2 * word), negated = clause.included(2 * word + 1);
        size += __popc(plain) + __popc(negated);
        if (plan.starts[0]) continue;
        failures += __popc(plain & clause.tables[2 * word] & ~row[word]);
        failures += __popc(negated & clause.tables[2 * word + 1] & row[word]);
    }
    u32 verdict = plan.tolerance - min(failures, plan.tolerance);
    if (plan.is_predicting && !size) return;
    if (plan.starts[0])
        verdict = clause.convolve(row, draw(draw(draw(plan.key, plan.first_step + step), 0), clause.number));
    if (!plan.is_predicting) verdicts[own] = verdict | (size >= plan.full_at ? FULL : 0);
    int* votes = (int*)(tally + 1) + (batch % 2 * given.batch + slot) * given.lessons;
    for (u32 lesson = first; lesson < end && verdict & VOTE; lesson++) {
        u32 voter = plan.is_predicting ? lesson : lessons[2 * lesson];
        atomicAdd(votes + lesson, int(verdict & VOTE) * weights[clause.weight_at(batch, voter)]);
    }
}

// The draw below which a clause gets feedback.
static MEMBER u32 limit(const Plan& plan, int error) {
    return u32(error < 0 ? -error : error) * (~0u / (plan.margin * (plan.has_values ? 1u : 2u)));
}

// A thread for each half word of each clause. It holds its 32 automata through the whole batch.
KERNEL commit_feedback(Arguments given, const Plan* __restrict__ head, const u32* __restrict__ rows,
                       const u32* __restrict__ steps, u32* planes, int* weights,
                       const u32* __restrict__ verdicts, Tally* tally) {
    const Plan plan = *head;
    u32 own = own_number(), batch = tally->evaluated - 1, per_batch = given.batch * given.lessons;
    if (own == 0) tally->begun = batch + 1;
    int* votes = (int*)(tally + 1);
    for (u32 at = own; at < per_batch; at += gridDim.x * gridDim.y * THREADS)
        votes[(batch + 1) % 2 * per_batch + at] = 0;
    const Clause clause = {given, plan, (const u32*)(head + 1), planes, own / (2 * given.words)};
    u32 half_word = own % (2 * given.words);
    if (clause.number >= given.clauses) return;
    for (u32 voter = clause.pool(); !half_word && voter < given.voters && clause.is_weighed_by(voter); voter++)
        weights[clause.weight_at(batch + 1, voter)] = weights[clause.weight_at(batch, voter)];
    if (clause.is_dropped()) return;

    u32 state[8], first = (batch - tally->first) * given.batch;
    // Only if the other kernel was dropped, which the host will notice.
    if (first >= plan.steps) return;
    bool is_loaded = false, has_one_lesson = !plan.is_coalesced && given.lessons == given.voters;
    u32 first_lesson = has_one_lesson ? clause.pool() : 0, end = has_one_lesson ? first_lesson + 1 : given.lessons;
    for (u32 slot = 0; slot < min(given.batch, plan.steps - first); slot++) {
        const u32* lessons = steps + (first + slot) * (1 + 2 * given.lessons) + 1;
        u32 key = draw(plan.key, plan.first_step + first + slot);
        for (u32 lesson = first_lesson; lesson < end; lesson++) {
            u32 voter = lessons[2 * lesson];
            if (!clause.is_weighed_by(voter)) continue;
            int vote = votes[batch % 2 * per_batch + slot * given.lessons + lesson];
            int error = int(lessons[2 * lesson + 1]) - within(vote, plan.has_values ? 0 : -plan.margin, plan.margin);
            if (draw(draw(key, 1 + 2 * lesson), clause.number) >= limit(plan, error)) continue;
            u32 verdict = verdicts[slot * given.clauses + clause.number];
            bool has_voted = verdict & VOTE, has_room = !(verdict & FULL);
            bool is_type_one = (error > 0) == (weights[clause.weight_at(batch, voter)] >= 0);
            if (!has_voted && !is_type_one) continue;
            if (has_voted && !half_word && plan.heaviest) {
                int& weight = weights[clause.weight_at(batch + 1, voter)];
                int moved = within(weight + (error > 0 ? 1 : -1), -plan.heaviest, plan.heaviest);
                if (moved || plan.is_coalesced) weight = moved;
            }
            if (!is_loaded)
                for (u32 plane = 0; plane < 8; plane++) state[plane] = planes[clause.place(half_word, plane)];
            is_loaded = true;

            u32 start = draw(draw(key, 2 + 2 * lesson), clause.number) % NOISE_STARTS;
            u32 falls = clause.tables[34 * given.words + 2 * start + half_word], rises = 0;
            if (has_voted && (!is_type_one || plan.tolerance > 1 || has_room)) {
                u32 bits = clause.bits_seen(rows + lessons[-1] * given.row_words, half_word / 2, verdict);
                u32 holds = bits ^ all_if(half_word % 2), false_excluded = ~holds & ~state[7];
                rises = is_type_one ? holds & all_if(has_room) : false_excluded;
                falls = !is_type_one ? 0 : plan.tolerance > 1 ? false_excluded : falls & ~holds;
            }
            u32 at_end = ~0u;
            for (u32 plane = 0; plane < 8; plane++)
                at_end &= (state[plane] ^ falls) | all_if(!(plan.top >> plane & 1));
            u32 carry = (rises | falls) & clause.tables[half_word] & ~at_end;
            for (u32 plane = 0; plane < 8; plane++) {
                state[plane] ^= carry;
                carry &= ~state[plane] ^ falls;
            }
        }
    }
    if (is_loaded)
        for (u32 plane = 0; plane < 8; plane++) planes[clause.place(half_word, plane)] = state[plane];
}

}  // namespace tsetlin
