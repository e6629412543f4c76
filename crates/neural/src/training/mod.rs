//! The epochs of a network for each fold, all in step, so that their mean decides when to stop.

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Error, PerWorker, Progress, Result};
use tabmill_learn::{Training, Truth};

use crate::inputs::{Encoded, Inputs};
use crate::parameters::Parameters;
use crate::passes::{Batch, Network, Passes};
use crate::shape::Shape;
use crate::student::{Pace, Student};
use crate::vectors::Vectors;

/// A larger batch is shared among threads. The parts are the same for any number of those.
const ROWS_PER_TASK: usize = 128;
/// The running mean of the weights goes back about so many epochs, and so many steps.
const EPOCHS_OF_MEMORY: f32 = 3.0;
const STEPS_OF_MEMORY: [f32; 2] = [30.0, 1000.0];

pub struct Course<'a> {
    pub given: &'a Parameters,
    pub training: Training<'a>,
    pub context: &'a Context<'a>,
    pub shape: Shape,
    pub inputs: &'a Inputs,
    pub encoded: &'a Encoded,
    pub offsets: Vec<f64>,
    pub units: Vec<f64>,
}

/// Rows that a network is scored on.
pub struct Exam<'a> {
    pub name: String,
    pub encoded: &'a Encoded,
    /// For each network.
    pub parts: Vec<(Vec<usize>, Truth)>,
}

#[derive(Default)]
pub struct Outcome {
    pub networks: Vec<Network>,
    pub epochs: usize,
    /// The raw scores of the last exam, part after part.
    pub scores: Vec<f64>,
    pub history: Vec<(String, Vec<f64>)>,
}

/// The raw score of each output that no feature has moved, and the spread of a quantity about it.
pub fn scales(training @ Training { target, examples, .. }: Training<'_>) -> (Vec<f64>, Vec<f64>) {
    let truth = examples.truth;
    let rows = 0..examples.truth.rows();
    let offsets = training.constant_scores();
    let spread = |(output, offset): (usize, &f64)| {
        let error = |row: usize| truth.of_output(output)[row] - offset;
        let largest = rows.clone().map(|row| error(row).abs()).fold(f64::MIN_POSITIVE, f64::max);
        let squares = rows.clone().map(|row| truth.weight(row) * (error(row) / largest).powi(2));
        largest
            * (squares.sum::<f64>() / rows.clone().map(|row| truth.weight(row)).sum::<f64>()).sqrt()
    };
    let units = match target.task.has_probabilities() {
        true => vec![1.0; offsets.len()],
        false => offsets.iter().enumerate().map(spread).collect(),
    };
    (offsets, units)
}

impl Course<'_> {
    /// Trains a network on each list of rows. With a `patience`, the last exam ends it.
    pub fn run(
        &self,
        mut lists: Vec<Vec<usize>>,
        exams: &[Exam<'_>],
        patience: Option<usize>,
    ) -> Result<Outcome> {
        let Self { given, context, shape, inputs, .. } = self;
        let metric = self.training.metric;
        let draws = Stream::new(self.training.seed, Purpose::Weights);
        let vectors = Vectors::new(inputs, self.encoded);
        let start =
            |number| Student::new(shape, &vectors, inputs.vectors(), draws.branch(number as u64));
        let mut students: Vec<_> = (0..lists.len()).map(start).collect();
        let limit = given.most_epochs(patience.is_some());
        let mut history: Vec<_> =
            exams.iter().map(|exam| (exam.name.clone(), Vec::new())).collect();
        let mut best = Outcome::default();
        let mut least = f64::INFINITY;
        let spaces = PerWorker::new(context);
        for epoch in 1..=limit {
            let draws = Stream::new(self.training.seed, Purpose::Shuffle).branch(epoch as u64);
            self.epoch(&mut students, &mut lists, (&vectors, &spaces), draws)?;
            let networks: Vec<_> = students.iter().map(|own| own.mean(&vectors)).collect();
            if !networks.iter().all(|own| {
                own.weights.iter().chain(own.table.as_flattened()).all(|own| own.abs() < 1e6)
            }) {
                return Err(Error::parameter(format!(
                    "training diverged in epoch {epoch}. Lower learning_rate"
                )));
            }
            let mut scores = Vec::new();
            for (exam, (_, history)) in exams.iter().zip(&mut history) {
                let score;
                (scores, score) = self.sit(exam, &networks, &spaces)?;
                history.push(score);
            }
            let latest: Vec<_> =
                history.iter().map(|(name, all)| (&**name, all[epoch - 1])).collect();
            context.report(Progress::round(
                "training",
                [epoch, limit],
                &metric.to_string(),
                &latest,
            ));
            let loss =
                latest.last().filter(|_| patience.is_some()).map(|own| metric.as_loss(own.1));
            if loss.is_some_and(f64::is_nan) {
                return Err(metric.cannot_stop());
            }
            if loss.is_none_or(|loss| loss < least) {
                (least, best) =
                    (loss.unwrap_or(least), Outcome { networks, epochs: epoch, scores, ..best });
            }
            if context.has_enough() || patience.is_some_and(|own| epoch >= best.epochs + own) {
                break;
            }
        }
        Ok(Outcome { history, ..best })
    }

    fn epoch(
        &self,
        students: &mut [Student],
        lists: &mut [Vec<usize>],
        (vectors, spaces): (&Vectors<'_>, &PerWorker<Passes>),
        draws: Stream,
    ) -> Result<()> {
        let Self { given, context, .. } = self;
        let truth = self.training.examples.truth;
        for (list, number) in lists.iter_mut().zip(0..) {
            draws.branch(number).shuffle(list);
        }
        let batch = given.batch(truth.rows());
        let lengths = lists.iter().map(Vec::len);
        let steps =
            lengths.clone().max().unwrap_or(1).div_ceil(batch).min(lengths.min().unwrap_or(1));
        let memory =
            (EPOCHS_OF_MEMORY * steps as f32).clamp(STEPS_OF_MEMORY[0], STEPS_OF_MEMORY[1]);
        let pace =
            Pace { rate: given.learning_rate as f32, decay: given.weight_decay as f32, memory };
        let total: f64 = (0..truth.rows()).map(|row| truth.weight(row)).sum();
        let share = truth.rows() as f64 / total / (batch * self.shape.members) as f64;
        let parts = batch.div_ceil(ROWS_PER_TASK).min(16);
        let mut gradients = vec![Network::default(); students.len() * parts];
        for step in 0..steps {
            context.for_each(gradients.iter_mut().enumerate(), |(task, gradient), worker| {
                let list = &lists[task / parts];
                let piece = step * parts + task % parts;
                let rows = &list[piece * list.len() / (steps * parts)
                    ..(piece + 1) * list.len() / (steps * parts)];
                let draws = draws.branch(u64::MAX - task as u64).branch(step as u64);
                let batch = self.batch(self.encoded, rows, (given.dropout, draws));
                let passes = &mut *spaces.get(worker);
                let network = &students[task / parts].network;
                if rows.is_empty() {
                    *gradient = Network {
                        weights: vec![0.0; network.weights.len()],
                        table: vec![Default::default(); network.table.len()],
                    };
                    return;
                }
                passes.forward(network, batch);
                self.differentiate(rows, share, &mut passes.scores);
                passes.back(network, batch, gradient);
            })?;
            context.for_each(
                students.iter_mut().zip(gradients.chunks_mut(parts)),
                |(own, parts), _| {
                    context.simd.run(
                        #[inline(always)]
                        || own.step(parts, vectors, &pace),
                    );
                },
            )?;
        }
        Ok(())
    }

    fn batch<'b>(
        &'b self,
        encoded: &'b Encoded,
        rows: &'b [usize],
        dropout: (f64, Stream),
    ) -> Batch<'b> {
        Batch {
            shape: &self.shape,
            inputs: self.inputs,
            encoded,
            rows,
            dropout,
            simd: self.context.simd,
        }
    }

    /// Replaces each member's scores by its loss's gradient, of which a row of weight 1 has a `share`.
    fn differentiate(&self, rows: &[usize], share: f64, scores: &mut [f32]) {
        let target = self.training.target;
        let truth = self.training.examples.truth;
        let outputs = self.shape.outputs;
        let mut raw = vec![0.0; outputs];
        let mut responses = vec![0.0; target.responses()];
        for (line, scores) in scores.chunks_mut(outputs).enumerate() {
            let row = rows[line / self.shape.members];
            raw.iter_mut()
                .enumerate()
                .for_each(|(output, own)| *own = self.raw(output, scores[output].into()));
            target.respond_to_row(&raw, &mut responses);
            // Of two classes, the only score is that of the second.
            for (output, (score, response)) in
                scores.iter_mut().zip(&responses[responses.len() - outputs..]).enumerate()
            {
                let right = match target.task.has_classes() && outputs > 1 {
                    true => f64::from(truth.targets[row] == output as f64),
                    false => truth.of_output(output)[row],
                };
                let error = (response - right) / self.units[output].max(f64::MIN_POSITIVE);
                *score = (error * truth.weight(row) * share) as f32;
            }
        }
    }

    fn raw(&self, output: usize, score: f64) -> f64 {
        self.offsets[output] + self.units[output] * score
    }

    /// The raw scores of an exam's rows, and the mean of the metric over its parts.
    fn sit(
        &self,
        exam: &Exam<'_>,
        networks: &[Network],
        spaces: &PerWorker<Passes>,
    ) -> Result<(Vec<f64>, f64)> {
        let Training { target, metric, .. } = self.training;
        let Shape { members, outputs, .. } = self.shape;
        let tasks = exam.parts.iter().zip(networks).flat_map(|((rows, _), network)| {
            rows.chunks(ROWS_PER_TASK).map(move |rows| (rows, network))
        });
        let parts = self.context.map(tasks, |(rows, network), worker| {
            let passes = &mut *spaces.get(worker);
            passes.forward(
                network,
                self.batch(exam.encoded, rows, (0.0, Stream::new(0, Purpose::Dropout))),
            );
            let mean = |place: usize| {
                let all =
                    &passes.scores[place / outputs * members * outputs..][..members * outputs];
                let sum: f32 = all[place % outputs..].iter().step_by(outputs).sum();
                self.raw(place % outputs, f64::from(sum) / members as f64)
            };
            (0..rows.len() * outputs).map(mean).collect::<Vec<_>>()
        })?;
        let scores = parts.concat();
        let mut found = Vec::new();
        let mut start = 0;
        for (rows, truth) in &exam.parts {
            let responses =
                target.respond(&scores[start..][..rows.len() * outputs], self.context)?;
            found.extend(metric.score(target, truth, &responses, self.context)?);
            start += rows.len() * outputs;
        }
        Ok((scores, found.iter().sum::<f64>() / found.len() as f64))
    }
}
