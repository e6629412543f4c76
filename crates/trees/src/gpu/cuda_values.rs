//! A matrix that lies on a CUDA device, and that is binned and compared there.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{cast_slice, pod_collect_to_vec, pod_read_unaligned};
use tabmill_base::Result;
use tabmill_device::{Buffer, Gpu, Kernel, Queue};
use tabmill_table::bins::{Binning, ColumnBins, Edges, MAX_BINS, RowComparison};

use super::kernels::{self, groups_for};
use super::{BinArray, CudaBins};

/// Bounds the memory of the two buffers in which keys are sorted.
const MAX_SORTED_KEYS: usize = 1 << 23;
/// The keys that are added to each column's sample.
const EXTREMES: usize = 4;
/// The size of a `ColumnEdges` of `kernels/edges.cu`.
const COLUMN_EDGES_WORDS: usize = 2 * MAX_BINS + 2;

/// The matrix. If it is another library's, its owner must keep it alive.
#[derive(Clone)]
pub struct CudaValues {
    pub(crate) gpu: Arc<Gpu>,
    pub(crate) source: Buffer,
    pub(crate) shape: [usize; 2],
    item_bytes: usize,
    /// The number of items from one row to the next, and from one column to the next.
    steps: [usize; 2],
}

/// The bins of one column.
pub(crate) struct ChosenBins {
    pub bins: ColumnBins,
    /// Whether the sampled values are whole numbers that all differ, as identifiers are.
    pub has_distinct_integers: bool,
}

impl CudaValues {
    pub(crate) fn new(gpu: Arc<Gpu>, source: Buffer, array: BinArray) -> Self {
        let BinArray { shape, item_bytes, .. } = array;
        Self { gpu, source, shape, item_bytes, steps: array.steps() }
    }

    /// So many `rows` of `bins`, as a matrix of bytes.
    pub(crate) fn of_bins(bins: &CudaBins, rows: usize) -> Self {
        let columns = bins.counts.len();
        let (gpu, source) = (bins.gpu.clone(), bins.rows.clone());
        let steps = [columns.next_multiple_of(4), 1];
        Self { gpu, source, shape: [rows, columns], item_bytes: 1, steps }
    }

    /// Runs a kernel over so many `rows` and some `columns`, with the matrix as its first buffer.
    fn run(
        &self,
        queue: &mut Queue,
        kernel: &Kernel,
        (rows, columns): (usize, Range<usize>),
        buffers: &[&Buffer],
    ) -> Result<()> {
        let ([row_step, column_step], width) = (self.steps, columns.len());
        let stride = width.div_ceil(4);
        let arguments =
            [rows, stride, width, self.item_bytes, row_step, column_step, 0, columns.start];
        let groups = groups_for((rows * width).div_ceil(16));
        queue.run(kernel, &arguments, &[&[&self.source], buffers].concat(), [groups, 1])
    }

    /// The bins under a `binning` whose columns all have edges.
    pub(crate) fn bins(&self, binning: &Binning) -> Result<CudaBins> {
        let [rows, columns] = self.shape;
        let mut edges = vec![f64::INFINITY; columns * MAX_BINS];
        for (padded, rule) in edges.chunks_mut(MAX_BINS).zip(&binning.columns) {
            let ColumnBins::Edges(own) = rule else { unreachable!("the columns are numeric") };
            padded[..own.values().len()].copy_from_slice(own.values());
        }
        let mut queue = self.gpu.queue()?;
        let edges = queue.buffer_from(cast_slice(&edges))?;
        let output = queue.buffer(rows * columns.div_ceil(4))?;
        self.run(&mut queue, &kernels::BIN_VALUES, (rows, 0..columns), &[&edges, &output])?;
        queue.wait()?;
        let counts = binning.columns.iter().map(|column| column.count() as u32).collect();
        Ok(CudaBins { gpu: self.gpu.clone(), rows: output, counts })
    }

    /// For each column, the bins that [`Binning::fit`] would choose. Only their edges are copied.
    pub(crate) fn choose_bins(&self, max_bins: usize) -> Result<Vec<ChosenBins>> {
        let [rows, columns] = self.shape;
        let sample = Vec::from_iter(Binning::sampled_rows(rows).map(|row| row as u32));
        let length = sample.len() + EXTREMES;
        let at_once = (MAX_SORTED_KEYS / length).min(columns);
        let queue = &mut self.gpu.queue()?;
        let list = queue.buffer_from(&sample)?;
        let extremes = queue.buffer(2 * EXTREMES * at_once)?;
        let mut keys = [queue.buffer(2 * length * at_once)?, queue.buffer(2 * length * at_once)?];
        let output = queue.buffer(COLUMN_EDGES_WORDS * at_once)?;
        let mut chosen = Vec::new();
        for first in (0..columns).step_by(at_once) {
            let some = first..columns.min(first + at_once);
            let count = some.len();
            queue.clear(&extremes, extremes.words())?;
            self.run(queue, &kernels::FIND_EXTREMES, (rows, some.clone()), &[&extremes])?;
            let buffers = [&list, &extremes, &keys[0]];
            self.run(queue, &kernels::GATHER_KEYS, (sample.len(), some), &buffers)?;
            for width in (0..).map(|pass| 1 << pass).take_while(|&width| width < length) {
                let groups = [groups_for((length * count).div_ceil(8)), 1];
                let buffers = [&keys[0], &keys[1]];
                queue.run(&kernels::MERGE_KEYS, &[length, count, width], &buffers, groups)?;
                keys.swap(0, 1);
            }
            let buffers = [&keys[0], &extremes, &output];
            let arguments = [length, count, 0, max_bins];
            queue.run(&kernels::CHOOSE_EDGES, &arguments, &buffers, [groups_for(count), 1])?;
            let found = queue.read(&output, COLUMN_EDGES_WORDS * count, |bytes| {
                Option::<Vec<_>>::from_iter(bytes.chunks(4 * COLUMN_EDGES_WORDS).map(parse_column))
            })?;
            chosen.extend(found.ok_or_else(|| queue.wrong_result("its bins are not in order"))?);
        }
        Ok(chosen)
    }
}

fn parse_column(bytes: &[u8]) -> Option<ChosenBins> {
    let (edges, rest) = bytes.split_at(8 * MAX_BINS);
    let [count, has_distinct_integers]: [u32; 2] = pod_read_unaligned(rest);
    let edges = Edges::checked(pod_collect_to_vec(edges.get(..8 * count as usize)?))?;
    let has_distinct_integers = has_distinct_integers != 0;
    Some(ChosenBins { bins: ColumnBins::Edges(edges), has_distinct_integers })
}

impl RowComparison for CudaValues {
    fn hashes(&self) -> Result<Vec<u64>> {
        let [rows, columns] = self.shape;
        let mut queue = self.gpu.queue()?;
        let hashes = queue.buffer(2 * rows)?;
        self.run(&mut queue, &kernels::HASH_ROWS, (rows, 0..columns), &[&hashes])?;
        queue.read(&hashes, 2 * rows, pod_collect_to_vec)
    }

    fn equal_pairs(&self, rows: &[usize]) -> Result<Vec<u64>> {
        let columns = self.shape[1];
        let mut queue = self.gpu.queue()?;
        let list = queue.buffer_from(&Vec::from_iter(rows.iter().map(|&row| row as u32)))?;
        let pairs = queue.buffer_from(&vec![0; 2 * columns])?;
        let shape = (rows.len(), 0..columns);
        self.run(&mut queue, &kernels::COUNT_EQUAL_PAIRS, shape, &[&list, &pairs])?;
        queue.read(&pairs, 2 * columns, pod_collect_to_vec)
    }
}
