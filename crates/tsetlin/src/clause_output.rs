//! The output of one clause on one row, packed into a `u32` that the GPU kernels share.
//!
//! From the lowest bit up it holds the vote, whether the clause is over its literal budget, and the
//! index of the patch that it voted on.

pub const VOTE_MASK: u32 = 0xfff;
pub const OVER_BUDGET: u32 = 1 << 12;
pub const PATCH_SHIFT: u32 = 13;
pub const MAX_PATCHES: usize = 1 << (32 - PATCH_SHIFT);
