// Runs the CUDA kernels' own source on the CPU. The threads of a block are fibres that take turns
// between barriers, in an order that changes. That checks their logic, not the behaviour of warps.

#include <ucontext.h>

#include <algorithm>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

struct Index {
    unsigned x, y;
};
static Index threadIdx, blockIdx, gridDim;

static ucontext_t scheduler;
static struct Fibre {
    ucontext_t context;
    bool has_ended;
    char stack[16384];
} fibres[1024];

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static
#define __popc __builtin_popcount
using std::min;

static void __syncthreads() { swapcontext(&fibres[threadIdx.x].context, &scheduler); }

template <class T> static T atomicAdd(T* place, T value) {
    return std::exchange(*place, *place + value);
}

template <class T> static T atomicMax(T* place, T value) {
    return std::exchange(*place, std::max(*place, value));
}

#include "trees.cu"

using Call = std::function<void()>;

// Copies a launch's parameters, as the driver does, for a call that is made later.
template <class... Parameter> static auto binder(void (*kernel)(Parameter...)) {
    return [kernel](void** given) -> Call {
        std::tuple<Parameter...> values{*static_cast<Parameter*>(*given++)...};
        return [=] { std::apply(kernel, values); };
    };
}

#define ENTRY(name) {#name, binder(name)}
static const std::map<std::string, std::function<Call(void**)>> kernels = {
    ENTRY(fill_root), ENTRY(divide_nodes), ENTRY(sum_histograms), ENTRY(find_leaves),
    ENTRY(pack_bins),
};

static const Call* running;

static void run_block(unsigned threads, std::minstd_rand& random) {
    std::vector<unsigned> waiting;
    for (unsigned thread = 0; thread < threads; thread++) {
        Fibre& fibre = fibres[thread];
        if (!fibre.context.uc_link) getcontext(&fibre.context);
        fibre.context.uc_stack = {fibre.stack, 0, sizeof fibre.stack};
        fibre.context.uc_link = &scheduler;
        fibre.has_ended = false;
        makecontext(&fibre.context, [] { (*running)(), fibres[threadIdx.x].has_ended = true; }, 0);
        waiting.push_back(thread);
    }
    while (!waiting.empty()) {
        std::shuffle(waiting.begin(), waiting.end(), random);
        for (unsigned thread : waiting) swapcontext(&scheduler, &fibres[threadIdx.x = thread].context);
        size_t ended = std::erase_if(waiting, [](unsigned thread) { return fibres[thread].has_ended; });
        // On a GPU, a barrier that only some threads reach may hang.
        if (ended && !waiting.empty()) abort();
    }
}

static void run_grid(const Call& call, Index grid, unsigned threads) {
    static std::minstd_rand random;
    std::vector<Index> blocks;
    for (unsigned y = 0; y < grid.y; y++)
        for (unsigned x = 0; x < grid.x; x++) blocks.push_back({x, y});
    std::shuffle(blocks.begin(), blocks.end(), random);
    running = &call, gridDim = grid;
    for (Index block : blocks) blockIdx = block, run_block(threads, random);
}
