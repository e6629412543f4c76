//! The training loop. The networks of all folds advance epoch by epoch together, so that their mean
//! validation score decides when to stop.

mod backprop;
mod fold_model;
mod muon;
mod parametrization;

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Error, PerWorker, Progress, Result};
use tabmill_learn::{FitInput, Labels};

use self::backprop::{Backprop, Batch, Dropout};
use self::fold_model::{FoldModel, OptimizerSettings};
use self::parametrization::Parametrization;
use crate::encoder::{EncodedRows, Encoder};
use crate::network::{Network, Shape};
use crate::parameters::{Optimizer, Parameters};

/// A larger batch is split among threads. The split does not depend on the number of threads.
const ROWS_PER_TASK: usize = 128;
/// The moving average of the weights spans about this many epochs, within the limits below.
const AVERAGING_EPOCHS: f32 = 3.0;
const MIN_AVERAGING_STEPS: f32 = 30.0;
const MAX_AVERAGING_STEPS: f32 = 1000.0;

pub struct TrainLoop<'a> {
    pub params: &'a Parameters,
    pub input: FitInput<'a>,
    pub context: &'a Context<'a>,
    pub shape: Shape,
    pub encoder: &'a Encoder,
    pub encoded: &'a EncodedRows,
    /// A network's output is multiplied by its scale and added to its offset to give the raw score.
    pub offsets: Vec<f64>,
    pub output_scales: Vec<f64>,
}

/// Rows that are scored after each epoch.
pub struct EvalSet<'a> {
    pub name: String,
    pub encoded: &'a EncodedRows,
    /// One for each network.
    pub folds: Vec<EvalFold>,
}

/// The rows that one network is scored on.
pub struct EvalFold {
    pub rows: Vec<usize>,
    pub labels: Labels,
}

/// The networks of the best epoch, or without early stopping of the last.
#[derive(Default)]
pub struct TrainResult {
    pub networks: Vec<Network>,
    pub epochs: usize,
    /// The raw scores of the last evaluation set, fold after fold.
    pub scores: Vec<f64>,
    pub history: Vec<(String, Vec<f64>)>,
}

/// The offset and the scale of each output: the raw score of the constant model, and in regression
/// the target's standard deviation.
pub fn target_scaling(
    input @ FitInput { target, train, .. }: FitInput<'_>,
) -> (Vec<f64>, Vec<f64>) {
    let labels = train.labels;
    let rows = 0..train.labels.rows();
    let offsets = input.constant_scores();
    let spread = |(output, offset): (usize, &f64)| {
        let error = |row: usize| labels.output_targets(output)[row] - offset;
        let largest = rows.clone().map(|row| error(row).abs()).fold(f64::MIN_POSITIVE, f64::max);
        let squares = rows.clone().map(|row| labels.weight(row) * (error(row) / largest).powi(2));
        largest
            * (squares.sum::<f64>() / rows.clone().map(|row| labels.weight(row)).sum::<f64>())
                .sqrt()
    };
    let scales = match target.task.has_probabilities() {
        true => vec![1.0; offsets.len()],
        false => offsets.iter().enumerate().map(spread).collect(),
    };
    (offsets, scales)
}

impl TrainLoop<'_> {
    /// Trains one network on each list of rows. With a `patience`, the last evaluation set decides
    /// when to stop.
    pub fn run(
        &self,
        mut train_rows: Vec<Vec<usize>>,
        eval_sets: &[EvalSet<'_>],
        patience: Option<usize>,
    ) -> Result<TrainResult> {
        let Self { params, context, shape, encoder, .. } = self;
        let metric = self.input.metric;
        let stream = Stream::new(self.input.seed, Purpose::Weights);
        let parametrization = Parametrization::new(encoder, self.encoded);
        let start = |fold| {
            FoldModel::new(
                shape,
                &parametrization,
                encoder.embedding_count(),
                stream.branch(fold as u64),
            )
        };
        let mut models: Vec<_> = (0..train_rows.len()).map(start).collect();
        let max_epochs = params.max_epochs(patience.is_some());
        let mut history: Vec<_> =
            eval_sets.iter().map(|eval_set| (eval_set.name.clone(), Vec::new())).collect();
        let mut best = TrainResult::default();
        let mut best_loss = f64::INFINITY;
        let workspaces = PerWorker::new(context);
        for epoch in 1..=max_epochs {
            let stream = Stream::new(self.input.seed, Purpose::Shuffle).branch(epoch as u64);
            self.epoch(&mut models, &mut train_rows, &parametrization, &workspaces, stream)?;
            let networks: Vec<_> =
                models.iter().map(|model| model.averaged_network(&parametrization)).collect();
            if !networks.iter().all(|network| {
                network
                    .weights
                    .iter()
                    .chain(network.embeddings.as_flattened())
                    .all(|value| value.abs() < 1e6)
            }) {
                return Err(Error::parameter(format!(
                    "training diverged in epoch {epoch}. Lower learning_rate"
                )));
            }
            let mut scores = Vec::new();
            for (eval_set, (_, history)) in eval_sets.iter().zip(&mut history) {
                let score;
                (scores, score) = self.evaluate(eval_set, &networks, &workspaces)?;
                history.push(score);
            }
            let latest: Vec<_> =
                history.iter().map(|(name, values)| (&**name, values[epoch - 1])).collect();
            context.report(Progress::round(
                "training",
                epoch,
                max_epochs,
                &metric.to_string(),
                &latest,
            ));
            let loss = latest
                .last()
                .filter(|_| patience.is_some())
                .map(|&(_, score)| metric.as_loss(score));
            if loss.is_some_and(f64::is_nan) {
                return Err(metric.undefined_error());
            }
            if loss.is_none_or(|loss| loss < best_loss) {
                best_loss = loss.unwrap_or(best_loss);
                best = TrainResult { networks, epochs: epoch, scores, ..best };
            }
            if context.has_enough()
                || patience.is_some_and(|patience| epoch >= best.epochs + patience)
            {
                break;
            }
        }
        Ok(TrainResult { history, ..best })
    }

    fn epoch(
        &self,
        models: &mut [FoldModel],
        train_rows: &mut [Vec<usize>],
        parametrization: &Parametrization<'_>,
        workspaces: &PerWorker<Backprop>,
        stream: Stream,
    ) -> Result<()> {
        let Self { params, context, .. } = self;
        let labels = self.input.train.labels;
        for (rows, fold) in train_rows.iter_mut().zip(0..) {
            stream.branch(fold).shuffle(rows);
        }
        let batch_size = params.batch_size_for(labels.rows());
        let lengths = train_rows.iter().map(Vec::len);
        let steps =
            lengths.clone().max().unwrap_or(1).div_ceil(batch_size).min(lengths.min().unwrap_or(1));
        let averaging_steps =
            (AVERAGING_EPOCHS * steps as f32).clamp(MIN_AVERAGING_STEPS, MAX_AVERAGING_STEPS);
        let muon_layers = if params.optimizer == Optimizer::Muon { self.shape.n_layers } else { 0 };
        let settings = OptimizerSettings {
            muon_layers: (0..muon_layers).map(|index| self.shape.layer(index)).collect(),
            learning_rate: params.learning_rate as f32,
            weight_decay: params.weight_decay_for(labels.rows()) as f32,
            averaging_steps,
        };
        let total: f64 = (0..labels.rows()).map(|row| labels.weight(row)).sum();
        let loss_scale = labels.rows() as f64 / total / (batch_size * self.shape.n_members) as f64;
        let dropout = Dropout { input: params.input_dropout, hidden: params.dropout };
        let parts = batch_size.div_ceil(ROWS_PER_TASK).min(16);
        let mut gradients = vec![Network::default(); models.len() * parts];
        for step in 0..steps {
            context.for_each(gradients.iter_mut().enumerate(), |(task, gradient), worker| {
                let fold_rows = &train_rows[task / parts];
                let piece = step * parts + task % parts;
                let rows = &fold_rows[piece * fold_rows.len() / (steps * parts)
                    ..(piece + 1) * fold_rows.len() / (steps * parts)];
                let stream = stream.branch(u64::MAX - task as u64).branch(step as u64);
                let batch = self.batch(self.encoded, rows, dropout, stream);
                let backprop = &mut *workspaces.get(worker);
                let network = &models[task / parts].network;
                if rows.is_empty() {
                    *gradient = Network {
                        weights: vec![0.0; network.weights.len()],
                        embeddings: vec![Default::default(); network.embeddings.len()],
                    };
                    return;
                }
                backprop.forward(network, batch);
                self.loss_gradient(rows, loss_scale, &mut backprop.scores);
                backprop.backward(network, batch, gradient);
            })?;
            context.for_each(
                models.iter_mut().zip(gradients.chunks_mut(parts)),
                |(model, parts), _| {
                    context.simd.run(
                        #[inline(always)]
                        || model.step(parts, parametrization, &settings),
                    );
                },
            )?;
        }
        Ok(())
    }

    fn batch<'b>(
        &'b self,
        encoded: &'b EncodedRows,
        rows: &'b [usize],
        dropout: Dropout,
        dropout_stream: Stream,
    ) -> Batch<'b> {
        Batch {
            shape: &self.shape,
            encoder: self.encoder,
            encoded,
            rows,
            dropout,
            dropout_stream,
            simd: self.context.simd,
        }
    }

    /// Replaces each member's scores by the gradient of its loss, times `loss_scale` and the row's
    /// weight.
    fn loss_gradient(&self, rows: &[usize], loss_scale: f64, scores: &mut [f32]) {
        let target = self.input.target;
        let labels = self.input.train.labels;
        let outputs = self.shape.outputs;
        let mut raw = vec![0.0; outputs];
        let mut responses = vec![0.0; target.response_count()];
        for (line, scores) in scores.chunks_mut(outputs).enumerate() {
            let row = rows[line / self.shape.n_members];
            raw.iter_mut().enumerate().for_each(|(output, raw_score)| {
                *raw_score = self.raw_score(output, scores[output].into())
            });
            target.inverse_link_row(&raw, &mut responses);
            // A binary task has only one score, that of the second class.
            for (output, (score, response)) in
                scores.iter_mut().zip(&responses[responses.len() - outputs..]).enumerate()
            {
                let expected = match target.task.has_classes() && outputs > 1 {
                    true => f64::from(labels.targets[row] == output as f64),
                    false => labels.output_targets(output)[row],
                };
                let error =
                    (response - expected) / self.output_scales[output].max(f64::MIN_POSITIVE);
                *score = (error * labels.weight(row) * loss_scale) as f32;
            }
        }
    }

    fn raw_score(&self, output: usize, score: f64) -> f64 {
        self.offsets[output] + self.output_scales[output] * score
    }

    /// The raw scores of an evaluation set, and the mean of the metric over its folds.
    fn evaluate(
        &self,
        eval_set: &EvalSet<'_>,
        networks: &[Network],
        workspaces: &PerWorker<Backprop>,
    ) -> Result<(Vec<f64>, f64)> {
        let FitInput { target, metric, .. } = self.input;
        let Shape { n_members: members, outputs, .. } = self.shape;
        let tasks = eval_set.folds.iter().zip(networks).flat_map(|(fold, network)| {
            fold.rows.chunks(ROWS_PER_TASK).map(move |rows| (rows, network))
        });
        let parts = self.context.map(tasks, |(rows, network), worker| {
            let backprop = &mut *workspaces.get(worker);
            backprop.forward(
                network,
                self.batch(
                    eval_set.encoded,
                    rows,
                    Dropout::default(),
                    Stream::new(0, Purpose::Dropout),
                ),
            );
            let mean = |index: usize| {
                let member_scores =
                    &backprop.scores[index / outputs * members * outputs..][..members * outputs];
                let sum: f32 = member_scores[index % outputs..].iter().step_by(outputs).sum();
                self.raw_score(index % outputs, f64::from(sum) / members as f64)
            };
            (0..rows.len() * outputs).map(mean).collect::<Vec<_>>()
        })?;
        let scores = parts.concat();
        let mut fold_metrics = Vec::new();
        let mut start = 0;
        for EvalFold { rows, labels } in &eval_set.folds {
            let responses =
                target.inverse_link(&scores[start..][..rows.len() * outputs], self.context)?;
            fold_metrics.extend(metric.score(target, labels, &responses, self.context)?);
            start += rows.len() * outputs;
        }
        Ok((scores, fold_metrics.iter().sum::<f64>() / fold_metrics.len() as f64))
    }
}
