//! The rows of a batch that are predicted together.

pub const BLOCK_ROWS: usize = 512;

/// One byte for each row of a block.
#[derive(Clone)]
#[repr(align(64))]
pub struct BlockBins(pub [u8; BLOCK_ROWS]);

/// One output's score for each row of a block.
#[repr(align(64))]
pub struct BlockScores(pub [f64; BLOCK_ROWS]);
