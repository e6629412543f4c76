//! The kernels, and the buffers that they share. All are arrays of 32-bit words.
//!
//! | Buffer | Holds |
//! |---|---|
//! | `table` | A shard's dense bins, row after row. With sparse columns, these are followed by the start of each row's entries, and by the entries: sorted histogram cells. |
//! | `words` | Each row's packed derivatives, or zero if the tree is not grown on it |
//! | `order` | Two halves of row numbers. A node's children take its place in the other half. |
//! | `nodes` | For each node an anchor in `order` and a count. A right child's rows end at its anchor, and others start there. |
//! | `tiles` | The runs of cells that fit shared memory, as `histograms.rs` writes them |
//! | `plan` | Tasks of four words, or the root of each tree; and the rules that they point to |
//!
//! A rule is a location, a count of cells and a set of 256 bits. With no cells, the location is a
//! byte of the row, whose bin picks the bit. Otherwise the row's entry among those cells picks it,
//! and bit 255 stands for no entry. In a tree, two links follow: each to a rule, or with the top
//! bit set to a leaf.

use tabmill_base::Result;
use tabmill_device::{Buffer, Kernel, Launch, Replay};

const WGSL: &str = include_str!("trees.wgsl");
const SAMPLING_WGSL: &str = include_str!("sampling.wgsl");
/// This is a static because loaded modules are cached by the address of their source.
static PTX: &str = include_str!("trees.ptx");
static ARRAYS_PTX: &str = include_str!("arrays.ptx");
static EDGES_PTX: &str = include_str!("edges.ptx");
static OUTPUTS_PTX: &str = include_str!("outputs.ptx");
static SCORES_PTX: &str = include_str!("scores.ptx");
static SEARCH_PTX: &str = include_str!("search.ptx");

/// Enough groups to fill any GPU. The kernels for CUDA alone loop over whatever work is beyond them.
const MAX_LOOPING_GROUPS: usize = 2048;

const TABLE: u32 = 1;
const PLAN: u32 = 2;
const WORDS: u32 = 3;
const ORDER: u32 = 4;
const NODES: u32 = 5;
const TILES: u32 = 6;
const OUTPUT: u32 = 7;

/// The number of rows that one workgroup lists or partitions.
pub const GROUP_ROWS: usize = 8 * Kernel::THREADS;
pub const TASK_WORDS: usize = 4;
pub const RULE_WORDS: usize = 10;
pub const LEAF: u32 = 1 << 31;

const fn kernel(name: &'static str, bindings: &'static [u32]) -> Kernel {
    Kernel { name, wgsl: WGSL, bindings, ptx: PTX }
}

pub static FILL_ROOT: Kernel = kernel("fill_root", &[WORDS, ORDER, NODES]);
/// A task is a node, its first row, its left child and its rule.
pub static DIVIDE_NODES: Kernel = kernel("divide_nodes", &[TABLE, PLAN, ORDER, NODES]);
/// A task is a node, its first row, its first cell in the output and its number of planes.
pub static SUM_HISTOGRAMS: Kernel =
    kernel("sum_histograms", &[TABLE, PLAN, WORDS, ORDER, NODES, TILES, OUTPUT]);
pub static FIND_LEAVES: Kernel = kernel("find_leaves", &[TABLE, PLAN, OUTPUT]);

pub static SAMPLE_ROWS: Kernel =
    Kernel { name: "sample_rows", wgsl: SAMPLING_WGSL, bindings: &[1, 2, 3, 4, 5], ptx: "" };
pub static SUM_LEAVES: Kernel =
    Kernel { name: "sum_leaves", wgsl: SAMPLING_WGSL, bindings: &[1, 2, 3, 4, 5, 6], ptx: "" };

pub static ADD_TREES: Kernel = Kernel::for_cuda("add_trees", PTX, 6);
pub static PACK_BINS: Kernel = Kernel::for_cuda("pack_bins", ARRAYS_PTX, 5);
pub static BIN_VALUES: Kernel = Kernel::for_cuda("bin_values", ARRAYS_PTX, 3);
pub static HASH_ROWS: Kernel = Kernel::for_cuda("hash_rows", ARRAYS_PTX, 2);
pub static COUNT_EQUAL_PAIRS: Kernel = Kernel::for_cuda("count_equal_pairs", ARRAYS_PTX, 3);
pub static FIND_EXTREMES: Kernel = Kernel::for_cuda("find_extremes", EDGES_PTX, 2);
pub static GATHER_KEYS: Kernel = Kernel::for_cuda("gather_keys", EDGES_PTX, 4);
pub static MERGE_KEYS: Kernel = Kernel::for_cuda("merge_keys", EDGES_PTX, 2);
pub static CHOOSE_EDGES: Kernel = Kernel::for_cuda("choose_edges", EDGES_PTX, 3);
pub static WRITE_ANSWERS: Kernel = Kernel::for_cuda("write_answers", OUTPUTS_PTX, 3);
pub static COMPUTE_DERIVATIVES: Kernel = Kernel::for_cuda("compute_derivatives", SCORES_PTX, 6);
pub static QUANTIZE_ROWS: Kernel = Kernel::for_cuda("quantize_rows", SCORES_PTX, 5);
pub static ASSIGN_LEAVES: Kernel = Kernel::for_cuda("assign_leaves", SCORES_PTX, 8);
pub static ADD_LEAF_VALUES: Kernel = Kernel::for_cuda("add_leaf_values", SCORES_PTX, 4);
pub static SCORE_HELD_OUT: Kernel = Kernel::for_cuda("score_held_out", SCORES_PTX, 6);
pub static DIVIDE_BATCH: Kernel = Kernel::for_cuda("divide_batch", SEARCH_PTX, 4);
pub static SUM_BATCH: Kernel = Kernel::for_cuda("sum_batch", SEARCH_PTX, 7);
pub static CUMULATE_BATCH: Kernel = Kernel::for_cuda("cumulate_batch", SEARCH_PTX, 4);
pub static CLEAR_BATCH: Kernel = Kernel::for_cuda("clear_batch", SEARCH_PTX, 2);
pub static SUM_GAINS: Kernel = Kernel::for_cuda("sum_gains", SEARCH_PTX, 5);
pub static SEARCH_THRESHOLDS: Kernel = Kernel::for_cuda("search_thresholds", SEARCH_PTX, 6);
pub static SEARCH_LEVELS: Kernel = Kernel::for_cuda("search_levels", SEARCH_PTX, 6);
pub static CHOOSE_SPLITS: Kernel = Kernel::for_cuda("choose_splits", SEARCH_PTX, 5);

/// The groups of a looping kernel that has work for so many `threads`.
pub fn groups_for(threads: usize) -> usize {
    threads.div_ceil(Kernel::THREADS).min(MAX_LOOPING_GROUPS)
}

pub fn launch(kernel: &'static Kernel, buffers: &[&Buffer], groups: usize) -> Launch {
    Launch { kernel, buffers: buffers.iter().copied().cloned().collect(), groups: [groups, 1] }
}

/// Launches that are replayed as one graph.
pub fn graph(launches: impl IntoIterator<Item = Launch>, arguments: &[usize]) -> Result<Replay> {
    let has_work = |launch: &Launch| launch.groups[0] > 0;
    Replay::new(launches.into_iter().filter(has_work).collect(), arguments, 1)
}

#[cfg(test)]
mod tests {
    use naga::back::msl;
    use naga::valid::{Capabilities, ValidationFlags, Validator};

    use super::*;

    #[test]
    fn every_wgsl_kernel_translates_to_metal_with_no_optional_feature() {
        translate(&[&FILL_ROOT, &DIVIDE_NODES, &SUM_HISTOGRAMS, &FIND_LEAVES]);
        translate(&[&SAMPLE_ROWS, &SUM_LEAVES]);
    }

    fn translate(kernels: &[&Kernel]) {
        let module = naga::front::wgsl::parse_str(kernels[0].wgsl).unwrap();
        let mut validator = Validator::new(ValidationFlags::all(), Capabilities::empty());
        let info = validator.validate(&module).unwrap();
        let options = msl::Options { lang_version: (2, 0), ..Default::default() };
        let (source, translation) =
            msl::write_string(&module, &info, &options, &Default::default()).unwrap();
        let names: Vec<String> =
            translation.entry_point_names.into_iter().map(Result::unwrap).collect();
        assert!(names.iter().eq(kernels.iter().map(|kernel| kernel.name)));
        assert!(names.iter().all(|name| source.contains(&format!("kernel void {name}("))));
    }
}
