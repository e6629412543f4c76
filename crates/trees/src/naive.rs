//! An exact reference grower with no bins, histograms or quantization, and the tests that compare
//! the real grower with it.

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Silent, Simd};
use tabmill_device::DeviceHandle;
use tabmill_learn::parameters::{Setting, json};
use tabmill_learn::{FitInput, LabelledData, LabelledRows, Loss, SpecialColumns, Stored, Task};
use tabmill_table::bins::{BinMatrix, Binning, Layout, MemoryBudget};
use tabmill_table::{Column, Declared, Rows, Schema, Value};

use tabmill_learn::Family;

use crate::Boost;
use crate::config::parameters::Growth;
use crate::config::{GrowerConfig, SplitSelection};
use crate::grower::Grower;
use crate::histogram::quantize::Quantizer;
use crate::split::SplitParams;
use crate::store::{FoldObjective, LocalStore, RowStore, TableView, TreeStart};

struct SyntheticData {
    columns: Vec<Vec<f64>>,
    /// The columns from this index on are categorical.
    first_categorical: usize,
    targets: Vec<f64>,
    weights: Vec<f64>,
}

impl SyntheticData {
    /// Generates `numeric` columns with `values` distinct values and some missing ones, followed by
    /// `categorical` columns of five levels.
    fn new(seed: u64, rows: usize, numeric: usize, categorical: usize, values: u64) -> Self {
        let stream = Stream::new(seed, Purpose::RowSample);
        let column = |index: usize| {
            let draw = move |row: usize| stream.branch(index as u64).bits(row as u64);
            let cell = move |row| match draw(row) {
                bits if index >= numeric => (bits % 5) as f64,
                bits if index % 2 == 1 && bits >> 61 == 0 => f64::NAN,
                bits => (bits % values) as f64 / values as f64,
            };
            (0..rows).map(cell).collect::<Vec<f64>>()
        };
        let columns: Vec<_> = (0..numeric + categorical).map(column).collect();
        let noise = |purpose: u64, row: usize| stream.branch(1000 + purpose).unit(row as u64);
        let signal = |row: usize| {
            columns.iter().map(|column| (5.0 * column[row].max(-1.0)).sin()).sum::<f64>()
        };
        let targets = (0..rows).map(|row| signal(row) + noise(0, row)).collect();
        let weights = (0..rows).map(|row| 1.0 + (3.0 * noise(1, row)).floor()).collect();
        Self { columns, first_categorical: numeric, targets, weights }
    }

    fn with_input<T>(
        &self,
        task: Task,
        context: &Context<'_>,
        work: impl FnOnce(FitInput<'_>) -> T,
    ) -> T {
        let column = |(index, values): (usize, &Vec<f64>)| match index < self.first_categorical {
            true => Column::numbers(index.to_string(), values.clone()),
            false => Column::values(
                index.to_string(),
                values.iter().map(|&level| Value::from(["a", "b", "c", "d", "e"][level as usize])),
            ),
        };
        let columns: Vec<_> = self.columns.iter().enumerate().map(column).collect();
        let y = Column::numbers("y", &self.targets[..]);
        let w = Column::numbers("w", &self.weights[..]);
        let special_columns = SpecialColumns { weight: Some(w), ..SpecialColumns::from_target(y) };
        let (target, labelled) =
            LabelledRows::infer(&special_columns, Some(task), None, &Default::default()).unwrap();
        let columns: Vec<_> = columns.iter().collect();
        let (schema, features, _) = Schema::infer(
            &columns,
            Rows::Span(0..self.targets.len()),
            &Declared::default(),
            &Default::default(),
            context,
        )
        .unwrap();
        let train = LabelledData { features: &features, labels: &labelled.labels };
        work(FitInput::new(&schema, &target, train))
    }

    /// Fits the real booster, and returns its scores for the training rows and its stored model.
    fn fit(&self, task: Task, settings: &Setting, context: &Context<'_>) -> (Vec<f64>, Stored) {
        self.with_input(task, context, |input| {
            let learner = Boost.learner(settings.as_object().unwrap()).unwrap();
            let folds = learner.validation_policy(input).split(input, &mut Vec::new());
            let predictor = learner
                .fit(input.with_folds(&folds), &DeviceHandle::default(), context)
                .unwrap()
                .predictor;
            let features = input.train.features;
            (
                predictor
                    .predict(features, features.rows(), &DeviceHandle::default(), context)
                    .unwrap(),
                predictor.store(),
            )
        })
    }

    /// Every possible split of `rows`: each threshold with missing values on either side, and each
    /// subset of levels.
    fn all_splits(&self, rows: &[usize]) -> Vec<(Vec<usize>, Vec<usize>)> {
        let mut splits = Vec::new();
        for (number, column) in self.columns.iter().enumerate() {
            let mut divide = |goes_left: &dyn Fn(f64) -> bool| {
                splits.push(rows.iter().partition(|&&row| goes_left(column[row])))
            };
            if number >= self.first_categorical {
                (0..32).for_each(|set| divide(&|level| set >> level as u32 & 1 == 1));
                continue;
            }
            for cut in rows.iter().map(|&row| column[row]) {
                divide(&|value| value <= cut);
                divide(&|value| value <= cut || value.is_nan());
            }
        }
        splits
    }

    /// The leaves of the exact greedy tree, each with its full Newton step.
    fn grow(
        &self,
        derivatives: &[[f64; 2]],
        grower_config: GrowerConfig,
        min_samples_leaf: usize,
        l2: f64,
    ) -> Vec<(Vec<usize>, f64)> {
        let sum =
            |rows: &[usize], i: usize| rows.iter().map(|&row| derivatives[row][i]).sum::<f64>();
        let score = |rows: &[usize]| sum(rows, 0).powi(2) / (sum(rows, 1) + l2);
        let mut leaves = vec![((0..derivatives.len()).collect::<Vec<_>>(), 0)];
        for _ in (0..grower_config.max_depth).filter(|_| grower_config.growth == Growth::Symmetric)
        {
            let all: Vec<usize> = (0..derivatives.len()).collect();
            let divide = |(left, _): (Vec<usize>, _)| {
                let mut total = 0.0;
                let mut next = Vec::new();
                for (rows, _) in &leaves {
                    let (left, right): (Vec<_>, Vec<_>) =
                        rows.iter().partition(|row| left.binary_search(row).is_ok());
                    let gain = score(&left) + score(&right) - score(rows);
                    let is_split = left.len().min(right.len()) >= min_samples_leaf && gain > 1e-9;
                    total += if is_split { gain } else { 0.0 };
                    next.extend(if is_split { vec![left, right] } else { vec![rows.clone()] });
                }
                (total, next)
            };
            let best =
                self.all_splits(&all).into_iter().map(divide).max_by(|a, b| a.0.total_cmp(&b.0));
            leaves =
                best.unwrap().1.into_iter().map(|rows| (rows, grower_config.max_depth)).collect();
        }
        while leaves.len() < grower_config.max_leaf_nodes {
            let mut candidates = Vec::new();
            for (leaf, (rows, depth)) in
                leaves.iter().enumerate().filter(|(_, leaf)| leaf.1 < grower_config.max_depth)
            {
                let level =
                    if grower_config.growth == Growth::Depthwise { -(*depth as i32) } else { 0 };
                for (left, right) in self.all_splits(rows) {
                    let gain = score(&left) + score(&right) - score(rows);
                    if left.len().min(right.len()) >= min_samples_leaf && gain > 1e-9 {
                        candidates.push(((level, gain), leaf, [left, right]));
                    }
                }
            }
            let Some((_, leaf, sides)) =
                candidates.into_iter().max_by(|a, b| a.0.partial_cmp(&b.0).unwrap())
            else {
                break;
            };
            let depth = leaves.swap_remove(leaf).1 + 1;
            leaves.extend(sides.map(|rows| (rows, depth)));
        }
        leaves
            .into_iter()
            .map(|(rows, _)| (rows.clone(), -sum(&rows, 0) / (sum(&rows, 1) + l2)))
            .collect()
    }

    fn boost(
        &self,
        task: Task,
        rounds: usize,
        grower_config: GrowerConfig,
        min_samples_leaf: usize,
        l2: f64,
    ) -> Vec<f64> {
        let total = |of: &dyn Fn(usize) -> f64| {
            (0..self.targets.len()).map(|r| self.weights[r] * of(r)).sum::<f64>()
        };
        let mean = total(&|row| self.targets[row]) / total(&|_| 1.0);
        let base = if task == Task::Binary { (mean / (1.0 - mean)).ln() } else { mean };
        let mut scores = vec![base; self.targets.len()];
        for _ in 0..rounds {
            let derive = |(row, &score): (usize, &f64)| {
                let p = 1.0 / (1.0 + (-score).exp());
                let (response, hessian) =
                    if task == Task::Binary { (p, p * (1.0 - p)) } else { (score, 1.0) };
                [(response - self.targets[row]) * self.weights[row], hessian * self.weights[row]]
            };
            let derivatives: Vec<_> = scores.iter().enumerate().map(derive).collect();
            for (rows, step) in self.grow(&derivatives, grower_config, min_samples_leaf, l2) {
                rows.iter().for_each(|&row| scores[row] += 0.5 * step);
            }
        }
        scores
    }
}

fn context(threads: usize) -> Context<'static> {
    Context::new(Some(threads), &Silent).unwrap()
}

/// Rounding may swap two splits of almost equal gain, so a rare table is allowed to differ.
fn assert_agrees(
    task: Task,
    numeric: usize,
    categorical: usize,
    rounds: usize,
    grower_config: GrowerConfig,
    min_samples_leaf: usize,
    l2: f64,
) {
    let settings = json!({
        "n_estimators": rounds, "learning_rate": 0.5, "early_stopping": false, "growth": grower_config.growth,
        "max_leaf_nodes": grower_config.max_leaf_nodes, "max_depth": grower_config.max_depth,
        "min_samples_leaf": min_samples_leaf, "l2_regularization": l2, "split_noise": 0, "categorical": "native",
    });
    let differs = |&seed: &u64| {
        let mut data = SyntheticData::new(seed, 150, numeric, categorical, 40);
        if task == Task::Binary {
            data.targets.iter_mut().for_each(|target| *target = f64::from(*target > 0.8));
        }
        let mean_logarithm = data.weights.iter().map(|weight| weight.ln()).sum::<f64>() / 150.0;
        let ours = data.fit(task, &settings, &context(1)).0;
        let naive =
            data.boost(task, rounds, grower_config, min_samples_leaf, l2 * mean_logarithm.exp());
        ours.iter().zip(naive).any(|(ours, naive)| (ours - naive).abs() > 1e-6)
    };
    let different: Vec<u64> = (0..20).filter(differs).collect();
    assert!(different.len() <= 1, "tables {different:?} differ");
}

const LEAFWISE: GrowerConfig = GrowerConfig {
    growth: Growth::Leafwise,
    max_leaf_nodes: 7,
    max_depth: 99,
    max_features: 1.0,
    is_fully_grown: false,
    penalizes_levels: false,
    selection: SplitSelection {
        split_noise: 0.0,
        extra_trees: false,
        split_significance: None,
        bonferroni: false,
    },
};

#[test]
fn leafwise_regression_agrees_with_the_exact_grower() {
    assert_agrees(Task::Regression, 3, 0, 3, LEAFWISE, 5, 1.0);
}

#[test]
fn depthwise_classification_agrees_with_the_exact_grower() {
    let grower_config =
        GrowerConfig { growth: Growth::Depthwise, max_leaf_nodes: 6, max_depth: 3, ..LEAFWISE };
    assert_agrees(Task::Binary, 3, 0, 2, grower_config, 12, 0.5);
}

#[test]
fn symmetric_trees_agree_with_the_exact_grower() {
    let grower_config =
        GrowerConfig { growth: Growth::Symmetric, max_leaf_nodes: 8, max_depth: 3, ..LEAFWISE };
    assert_agrees(Task::Regression, 3, 0, 2, grower_config, 6, 1.0);
}

#[test]
fn a_categorical_split_is_the_best_of_all_sets_of_levels() {
    for growth in [Growth::Leafwise, Growth::Symmetric] {
        assert_agrees(
            Task::Regression,
            0,
            1,
            1,
            GrowerConfig { growth, max_leaf_nodes: 2, max_depth: 1, ..LEAFWISE },
            1,
            0.0,
        );
    }
}

#[test]
fn threads_and_simd_do_not_change_the_model() {
    // Enough rows for wide histograms in several blocks, and enough columns for two panels.
    let data = SyntheticData::new(0, 30_000, 66, 3, 1000);
    for settings in [
        json!({ "n_estimators": 3, "max_leaf_nodes": 80, "subsample": 0.8, "max_features": 0.7 }),
        json!({ "n_estimators": 2, "early_stopping": false, "categorical": "statistics", "max_bins": 300 }),
    ] {
        let expected = data.fit(Task::Regression, &settings, &{
            let mut context = context(1);
            context.simd = Simd::PORTABLE;
            context
        });
        for (threads, simd) in
            [1, 2, 7].into_iter().zip(Simd::supported().into_iter().rev().cycle())
        {
            let mut context = context(threads);
            context.simd = simd;
            assert!(
                data.fit(Task::Regression, &settings, &context) == expected,
                "{threads} threads, {}",
                simd.name()
            );
        }
    }
}

#[test]
fn subtracting_histograms_gives_the_tree_that_summing_all_of_them_does() {
    let data = SyntheticData::new(1, 20_000, 4, 1, 300);
    let context = context(2);
    data.with_input(Task::Regression, &context, |FitInput { schema, target, train, .. }| {
        let binning = Binning::fit(schema, train.features, 255, &context).unwrap().0;
        let layout = Layout::new(&binning, schema, train.features, 20);
        let room = MemoryBudget { bytes: 0, spill: None };
        let bins = BinMatrix::new(&binning, &layout, train.features, true, room, &context).unwrap();
        let view = TableView { host: Some(&bins), gpu: None, labels: train.labels, held_out: &[] };
        let loss = Loss::new(target, train.labels);
        let device = DeviceHandle::default();
        let unconstrained = Default::default();
        let objective = FoldObjective {
            mean_weight: None,
            min_weight: 0.0,
            loss: &loss,
            joint: None,
            base_scores: vec![0.0],
            weight_unit: 1.0,
            class_weights: &[],
        };
        let mut store = LocalStore::new(&[view], &layout, &device, &objective, &context).unwrap();
        let quantizer = Quantizer::new(store.begin_round().unwrap()[0]);
        let stream = Stream::new(0, Purpose::Rounding);
        let trees = [usize::MAX, 50 * layout.cells(), 0].map(|histogram_bytes| {
            let rows = store
                .begin_tree(TreeStart { output: 0, quantizer, noise: stream, sample: None })
                .unwrap();
            let mut grower = Grower::new(
                GrowerConfig { max_leaf_nodes: 50, ..LEAFWISE },
                &unconstrained,
                &layout,
                histogram_bytes,
                &context,
            );
            grower
                .grow(
                    &mut store,
                    rows,
                    SplitParams {
                        min_samples_leaf: 20,
                        l2_regularization: 1.0,
                        level_penalty: 0.0,
                    },
                    stream,
                )
                .unwrap()
                .0
        });
        assert_eq!(trees[0].splits.len(), 49);
        assert!(trees[1] == trees[0] && trees[2] == trees[0]);
    });
}
