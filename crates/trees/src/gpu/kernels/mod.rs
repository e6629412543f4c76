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

use tabmill_device::Kernel;

const WGSL: &str = include_str!("trees.wgsl");
/// This is a static because loaded modules are cached by the address of their source.
static PTX: &str = include_str!("trees.ptx");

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
/// For CUDA only.
pub static PACK_BINS: Kernel = kernel("pack_bins", &[1, 2, 3, 4, 5]);

#[cfg(test)]
mod tests {
    use naga::back::msl;
    use naga::valid::{Capabilities, ValidationFlags, Validator};

    use super::*;

    #[test]
    fn every_wgsl_kernel_translates_to_metal_with_no_optional_feature() {
        let module = naga::front::wgsl::parse_str(WGSL).unwrap();
        let mut validator = Validator::new(ValidationFlags::all(), Capabilities::empty());
        let info = validator.validate(&module).unwrap();
        let options = msl::Options { lang_version: (2, 0), ..Default::default() };
        let (source, translation) =
            msl::write_string(&module, &info, &options, &Default::default()).unwrap();
        let kernels = [&FILL_ROOT, &DIVIDE_NODES, &SUM_HISTOGRAMS, &FIND_LEAVES];
        let names: Vec<String> =
            translation.entry_point_names.into_iter().map(Result::unwrap).collect();
        assert_eq!(names, kernels.map(|kernel| kernel.name));
        assert!(names.iter().all(|name| source.contains(&format!("kernel void {name}("))));
    }
}
