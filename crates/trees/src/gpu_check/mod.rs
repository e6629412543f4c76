//! Runs the GPU kernels and their CPU counterparts on synthetic tables, to test a GPU and to time
//! it.

mod arrays;

use std::sync::Arc;
use std::time::Instant;

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Error, ErrorKind, Result, Silent};
use tabmill_device::{Cost, DeviceHandle, Gpu, KernelSet, LinearCost, Measurement, Timing};
use tabmill_learn::{Labels, Loss, MaxDerivatives, Metric, Target, Task};
use tabmill_table::bins::{BinMatrix, Binning, Layout, MAX_BINS, MemoryBudget};
use tabmill_table::{Column, Features, Rows, Schema, SparseMatrix, Value};

use crate::config::parameters::Growth;
use crate::config::{GrowerConfig, SplitSelection};
use crate::constraints::Constraints;
use crate::gpu::costs::{HISTOGRAM, LEAVES, PARTITION, PREDICT, RESIDENT, ROOT, TRANSFER};
use crate::gpu::{GpuTable, TreeSize};
use crate::grower::Grower;
use crate::histogram::Histogram;
use crate::histogram::quantize::{MAX_PACKED_ROWS, PreciseSums, Quantizer};
use crate::predict::TreeEnsemble;
use crate::split::SplitParams;
use crate::store::{
    FoldObjective, HistogramRequest, LocalStore, NodeId, NodeSplit, ResidentJob, ResidentStore,
    RowSample, RowStore, TableView, TreeStart,
};
use crate::tree::rule::SplitRule;
use crate::tree::{Split, Tree};

pub static KERNELS: KernelSet = KernelSet { name: "trees", needs_cuda: false, self_test, measure };

const HELD_OUT: [usize; 2] = [1, 2];
const CATEGORICAL: usize = 1;
const LEVELS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
const MIDDLE_SPLIT: SplitRule = SplitRule::Above { bin: 100, missing_right: false };

/// One table with two row stores and their devices: first the CPU's, and then the GPU's.
struct StorePair<'a> {
    features: &'a Features<'a>,
    binning: &'a Binning,
    sides: [(LocalStore<'a>, &'a DeviceHandle); 2],
    start: TreeStart,
    view: TableView<'a, 'a>,
    layout: &'a Layout,
    objective: &'a FoldObjective<'a>,
}

/// Builds a table of `dense` columns, one of them categorical, and a last, sparse one with a value
/// in every seventh row.
fn with_store_pair<T>(
    gpu: &Arc<Gpu>,
    rows: usize,
    dense: usize,
    context: &Context<'_>,
    work: impl FnOnce(StorePair<'_>) -> Result<T>,
) -> Result<T> {
    let stream = Stream::new(0, Purpose::ValueSample);
    let values = |column: usize| {
        (0..rows as u64).map(move |row| stream.branch(column as u64).bits(row) as u8)
    };
    let level = |value: u8| Value::Text(LEVELS[usize::from(value) % LEVELS.len()]);
    let column = |column: usize| match column {
        CATEGORICAL => Column::values(column.to_string(), values(column).map(level)),
        _ => Column::numbers(column.to_string(), values(column).collect::<Vec<_>>()),
    };
    let stored: Vec<u32> = (0..rows as u32).step_by(7).collect();
    let entries: Vec<u8> = values(dense).take(stored.len()).collect();
    let sparse =
        SparseMatrix::from_columns(rows, vec![0, stored.len()], stored.into(), entries.into())?;
    let columns: Vec<_> = (0..dense).map(column).chain(sparse.into_columns(["s".into()])).collect();
    let columns: Vec<_> = columns.iter().collect();
    let all = Rows::Span(0..rows);
    let (schema, features, _) =
        Schema::infer(&columns, all, &Default::default(), &Default::default(), context)?;
    let binning = Binning::fit(&schema, &features, MAX_BINS, context)?.0;
    let layout = Layout::new(&binning, &schema, &features, 1);
    let host = BinMatrix::new(
        &binning,
        &layout,
        &features,
        true,
        MemoryBudget { bytes: 0, spill: None },
        context,
    )?;
    let table = GpuTable::upload(&mut gpu.queue()?, &host, None, context)?;

    // Splits on both kinds of columns help, some only a little, and the order of the levels matters.
    let targets = values(dense + 1).zip(values(CATEGORICAL)).zip(values(0));
    let targets = targets
        .map(|((noise, level), number)| [noise, 15 * (level % 8), number / 8].map(f64::from))
        .map(|terms| terms.iter().sum())
        .collect();
    let labels = Labels { targets, ..Labels::default() };
    let loss = Loss::new(&Target::new(vec![String::new()], Task::Regression), &labels);
    let objective = FoldObjective {
        loss: &loss,
        joint: None,
        base_scores: vec![99.0],
        weight_unit: 1.0,
        mean_weight: None,
        min_weight: 0.0,
        class_weights: &[],
    };
    let view =
        TableView { host: Some(&host), gpu: Some(&table), labels: &labels, held_out: &HELD_OUT };
    let devices = [DeviceHandle::default(), DeviceHandle::on_gpu(gpu)];
    let store = |device| LocalStore::new(&[view], &layout, device, &objective, context);
    let mut sides = [(store(&devices[0])?, &devices[0]), (store(&devices[1])?, &devices[1])];
    sides[1].0.begin_round()?;
    let start = TreeStart {
        output: 0,
        quantizer: Quantizer::new(sides[0].0.begin_round()?[0]),
        noise: stream,
        sample: None,
    };
    work(StorePair {
        features: &features,
        binning: &binning,
        sides,
        start,
        view,
        layout: &layout,
        objective: &objective,
    })
}

fn histogram(store: &mut LocalStore<'_>, node: NodeId, rows: u64) -> Result<Histogram> {
    let mut histogram = Histogram::new();
    store.fill_histograms(&mut [HistogramRequest { node, rows, histogram: &mut histogram }])?;
    Ok(histogram)
}

fn require(is_same: bool, what: &str) -> Result<()> {
    let message = format!("its {what} differ from the CPU's");
    if is_same { Ok(()) } else { Err(Error::new(ErrorKind::Device, message)) }
}

impl<'a> StorePair<'a> {
    fn agree<T: PartialEq>(
        &mut self,
        what: &str,
        step: impl Fn(&mut LocalStore<'_>) -> Result<T>,
    ) -> Result<()> {
        let [(cpu, _), (gpu, _)] = &mut self.sides;
        require(step(cpu)? == step(gpu)?, what)
    }

    /// A store that stays on the GPU, for trees of up to so many `leaves`.
    fn resident(&self, gpu: &Arc<Gpu>, leaves: usize) -> Result<ResidentStore<'a>> {
        let Self { layout, objective, .. } = *self;
        let loss = objective.loss.for_kernel().expect("the squared error has a kernel");
        let size = TreeSize { leaves, histograms: 2 * leaves };
        let job =
            ResidentJob { layout, objective, loss, metric: Metric::Rmse, directions: &[], size };
        ResidentStore::new(gpu, &[self.view], job, &Context::new(Some(1), &Silent)?)
    }

    /// Boosts a tree by each method of search, on the CPU and in a store that stays on the GPU, and
    /// predicts with them.
    fn test_resident(&mut self, gpu: &Arc<Gpu>) -> Result<()> {
        const DEPTH: usize = 3;
        let context = &Context::new(Some(1), &Silent)?;
        let mut resident = self.resident(gpu, 1 << DEPTH)?;
        let plain = SplitSelection::default();
        let mut rounds = Vec::new();
        for (growth, selection) in [
            (Growth::Leafwise, plain),
            (Growth::Symmetric, plain),
            (Growth::Symmetric, SplitSelection { split_noise: 1.0, ..plain }),
            (Growth::Leafwise, SplitSelection { extra_trees: true, ..plain }),
        ] {
            let config = grower_config(growth, DEPTH, selection);
            let round = |store: &mut dyn RowStore| {
                let grown = boost(store, config, self.layout, self.start, context)?;
                store.held_out_scores(0).map(|scores| (grown, scores))
            };
            let expected = round(&mut self.sides[0].0)?;
            require(expected == round(&mut resident)?, "trees")?;
            rounds.push(vec![expected.0.0]);
        }
        let ensemble = TreeEnsemble::new(self.binning.clone(), vec![], vec![0.5], rounds);
        let predict = |side: usize| {
            ensemble.predict_batch(self.features, &Rows::Span(0..300), self.sides[side].1, context)
        };
        require(predict(0)? == predict(1)?, "predictions")
    }
}

fn grower_config(growth: Growth, max_depth: usize, selection: SplitSelection) -> GrowerConfig {
    GrowerConfig {
        growth,
        max_leaf_nodes: 1 << max_depth,
        max_depth,
        max_features: 1.0,
        selection,
        is_fully_grown: false,
        penalizes_levels: false,
    }
}

/// Runs one round, with arbitrary leaf values. Returns the tree and the sums that led to it.
fn boost(
    store: &mut dyn RowStore,
    config: GrowerConfig,
    layout: &Layout,
    start: TreeStart,
    context: &Context<'_>,
) -> Result<(Tree, Vec<MaxDerivatives>, Vec<PreciseSums>)> {
    let constraints = Constraints::default();
    let params = SplitParams { min_samples_leaf: 1, ..SplitParams::default() };
    let peaks = store.begin_round()?;
    let rows = store.begin_tree(TreeStart { quantizer: Quantizer::new(peaks[0]), ..start })?;
    let mut grower = Grower::new(config, &constraints, layout, usize::MAX, context);
    let (mut tree, leaves) = grower.grow(store, rows, params, start.noise)?;
    let sums = store.leaf_sums(&leaves)?;
    tree.values = (0..leaves.len()).map(|leaf| (leaf % 5) as f64 - 2.5).collect();
    store.end_tree(&tree.values)?;
    Ok((tree, peaks, sums))
}

/// Runs each kernel on a table just large enough for wide sums and a second tile.
fn self_test(gpu: &Arc<Gpu>) -> Result<()> {
    const ROWS: usize = MAX_PACKED_ROWS + 100;
    const DENSE: usize = 18;
    with_store_pair(gpu, ROWS, DENSE, &Context::new(Some(1), &Silent)?, |mut stores| {
        let start = stores.start;
        let sample = Some(RowSample { stream: start.noise.branch(1), fraction: 0.7 });
        stores.agree("samples of rows", |store| {
            let rows = store.begin_tree(TreeStart { sample, ..start })?;
            let sums = (histogram(store, 0, rows)?, store.squared_gradients(&[0])?);
            // Sampling on the host clears the derivatives of the other rows.
            store.begin_round().map(|_| (rows, sums))
        })?;
        stores.agree("histograms", |store| {
            store.begin_tree(start).and_then(|rows| histogram(store, 0, rows))
        })?;
        let odd = SplitRule::Among((1..=u8::MAX).step_by(2).collect());
        for (node, column, rule) in [(0, DENSE, MIDDLE_SPLIT), (1, DENSE - 1, odd)] {
            let split = [NodeSplit { node, rows: ROWS as u64, column, rule }];
            stores.sides.iter_mut().try_for_each(|(store, _)| store.split(&split))?;
        }
        for node in 2..5 {
            // A request must state its node's rows. The CPU's count is in the sparse panel's first
            // cell.
            let rows =
                histogram(&mut stores.sides[0].0, node, ROWS as u64)?[1].cells(0..1).rows_at(0);
            stores.agree("partitions", |store| histogram(store, node, rows as u64))?;
        }
        stores.agree("leaves", |store| store.leaf_sums(&[3, 2, 4]))?;
        if gpu.is_cuda() { stores.test_resident(gpu) } else { Ok(()) }
    })?;
    if gpu.is_cuda() { arrays::self_test(gpu) } else { Ok(()) }
}

static TIMED: [&Cost; 6] = [&ROOT, &PARTITION, &HISTOGRAM, &LEAVES, &TRANSFER, &PREDICT];
const TIMED_COLUMNS: usize = 32;
const TIMED_TREES: usize = 16;
const TRANSFERRED_WORDS_PER_ROW: usize = 4;

/// Times each kernel at two sizes, and takes the best of a few runs.
fn measure(gpu: &Arc<Gpu>, context: &Context<'_>) -> Result<Vec<Timing>> {
    let time_at = |rows: usize| {
        with_store_pair(gpu, rows, TIMED_COLUMNS, context, |mut stores| {
            let units = [1, 1, TIMED_COLUMNS, 1, 4 * TRANSFERRED_WORDS_PER_ROW, TIMED_TREES]
                .map(|n| (n * rows) as f64);
            let mut best = [units.map(|units| Measurement { units, seconds: f64::INFINITY }); 2];
            for side in [0, 1].repeat(4) {
                let seconds = stores.time(side, context)?;
                for (best, seconds) in best[side].iter_mut().zip(seconds) {
                    best.seconds = best.seconds.min(seconds);
                }
            }
            Ok(best)
        })
    };
    let few = time_at(1 << 10)?;
    let many = time_at(1 << 19)?;
    let timing = |(kernel, cost): (usize, &&Cost)| {
        let [cpu, gpu] =
            [0, 1].map(|side| LinearCost::from_measurements(few[side][kernel], many[side][kernel]));
        Timing::new(cost, context.threads(), cpu, gpu)
    };
    let mut timings = Vec::from_iter(TIMED.iter().enumerate().map(timing));
    if gpu.is_cuda() {
        let [few, many] =
            [time_resident(gpu, 1 << 10, context)?, time_resident(gpu, 1 << 19, context)?];
        let [cpu, gpu] = [0, 1].map(|side| LinearCost::from_measurements(few[side], many[side]));
        timings.push(Timing::new(&RESIDENT, context.threads(), cpu, gpu));
    }
    Ok(timings)
}

/// Times a level of a symmetric tree, on the CPU and in a store that stays on the GPU.
fn time_resident(gpu: &Arc<Gpu>, rows: usize, context: &Context<'_>) -> Result<[Measurement; 2]> {
    const DEPTH: usize = 4;
    with_store_pair(gpu, rows, TIMED_COLUMNS, context, |mut stores| {
        let config = grower_config(Growth::Symmetric, DEPTH, SplitSelection::default());
        let mut resident = stores.resident(gpu, 1 << DEPTH)?;
        let time = |store: &mut dyn RowStore| -> Result<_> {
            let mut round =
                || seconds(|| boost(store, config, stores.layout, stores.start, context));
            // Each level after the root sums about half of the rows.
            let units = (rows * TIMED_COLUMNS * (DEPTH + 1) / 2 / DEPTH) as f64;
            Ok(Measurement { units, seconds: round()?.min(round()?) / DEPTH as f64 })
        };
        Ok([time(&mut stores.sides[0].0)?, time(&mut resident)?])
    })
}

fn seconds<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let started = Instant::now();
    work().map(|_| started.elapsed().as_secs_f64())
}

impl StorePair<'_> {
    /// Times each of [`TIMED`] in seconds, on the CPU if `side` is 0 and on the GPU if it is 1.
    fn time(&mut self, side: usize, context: &Context<'_>) -> Result<[f64; 6]> {
        let (store, device) = &mut self.sides[side];
        let rows = self.features.len();
        let root = seconds(|| store.begin_tree(self.start).and_then(|_| store.wait()))?;
        let histograms = seconds(|| histogram(store, 0, (rows - HELD_OUT.len()) as u64))?;
        let split = [NodeSplit { node: 0, rows: rows as u64, column: 0, rule: MIDDLE_SPLIT }];
        let partition = seconds(|| store.split(&split).and_then(|()| store.wait()))?;
        let leaves = seconds(|| store.leaf_sums(&[1, 2]))?;
        let transfer = device.try_on_gpu(|gpu| {
            let mut queue = gpu.queue()?;
            let words = rows * TRANSFERRED_WORDS_PER_ROW;
            let buffer = queue.buffer_from(&vec![0; words])?;
            // The first read also allocates.
            queue.read(&buffer, words, |_| ())?;
            seconds(|| queue.read(&buffer, words, <[u8]>::to_vec))
        })?;
        let split = |k: u32| Split {
            leaf: k + 1 - (1 << (k + 1).ilog2()),
            column: k % 32,
            rule: MIDDLE_SPLIT,
        };
        let (splits, ones) = ((0..63).map(split).collect(), vec![1.0; 64]);
        let tree = Tree { splits, values: ones.clone(), rows: ones, ..Tree::default() };
        let ensemble = TreeEnsemble::new(
            self.binning.clone(),
            vec![],
            vec![0.0],
            vec![vec![tree]; TIMED_TREES],
        );
        let predict = seconds(|| {
            ensemble.predict_batch(self.features, self.features.rows(), device, context)
        })?;
        Ok([root, partition, histograms, leaves, transfer.unwrap_or(0.0), predict])
    }
}
