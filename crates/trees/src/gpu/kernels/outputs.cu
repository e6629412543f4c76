// The kernel that turns raw scores into what a model answers, which exists only in CUDA. It repeats
// Target::inverse_link_row and Target::predict_class. After a change, run scripts/ptx.py.

#include "matrix.cuh"

namespace outputs {

enum Link { IDENTITY, LOG, LOGISTIC, SOFTMAX, PROBABILITY, PROBABILITIES };
enum Answer { RAW, RESPONSES, CLASSES };

struct Shape {
    u32 rows, outputs, width, link, answer, is_reversed, has_threshold, positive;
};

// The costs of the classes follow it.
struct Decision {
    double score_sum, threshold;
};

constexpr double MAX_LOG_ODDS = 36.0, MIN_PROBABILITY = 1e-15, LOWEST = -1.7976931348623157e308;

// One response of a row, before those of several classes are normalised.
HELPER double response(u32 link, const double* scores, u32 index, double highest) {
    bool is_binary = link == LOGISTIC || link == PROBABILITY;
    double score = scores[is_binary ? 0 : index];
    if (link == IDENTITY) return score;
    if (link == LOG) return score < LOWEST ? 0.0 : own_exp(score);
    if (link == LOGISTIC) return sigmoid(clamp(index ? score : -score, -MAX_LOG_ODDS, MAX_LOG_ODDS));
    if (link == SOFTMAX) return own_exp(score - highest > -MAX_LOG_ODDS ? score - highest : -MAX_LOG_ODDS);
    return clamp(is_binary && index == 0 ? 1.0 - score : score, MIN_PROBABILITY, 1.0 - MIN_PROBABILITY);
}

KERNEL write_answers(Shape args, const double* __restrict__ all_scores, const Decision* __restrict__ decision,
                     void* output) {
    const double* costs = (const double*)(decision + 1);
    double* numbers = (double*)output;
    FOR_EACH_OF_MANY(row, args.rows) {
        const double* scores = all_scores + row * args.outputs;
        double highest = LOWEST, total = 1.0, best = LOWEST;
        for (u32 k = 0; k < args.outputs; k++) {
            if (args.answer == RAW) numbers[row * args.outputs + k] = args.is_reversed ? decision->score_sum - scores[k] : scores[k];
            if (scores[k] > highest) highest = scores[k];
        }
        if (args.answer == RAW) continue;
        if (args.link == SOFTMAX || args.link == PROBABILITIES) {
            total = 0.0;
            for (u32 k = 0; k < args.width; k++) total += response(args.link, scores, k, highest);
        }
        i64 chosen = 0;
        for (u32 k = 0; k < args.width; k++) {
            double value = response(args.link, scores, k, highest) / total;
            if (args.answer == RESPONSES) numbers[row * args.width + k] = value;
            else if (args.has_threshold && k == args.positive) chosen = value >= decision->threshold ? k : 1 - k;
            else if (!args.has_threshold && value * costs[k] > best) chosen = k, best = value * costs[k];
        }
        if (args.answer == CLASSES) ((i64*)output)[row] = chosen;
    }
}

}  // namespace outputs
