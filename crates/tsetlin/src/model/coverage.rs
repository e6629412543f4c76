//! How often each clause votes on the training rows, and the mean target of those rows.

use std::sync::{Mutex, PoisonError};

use tabmill_base::{Context, PerWorker, Result};
use tabmill_learn::Labels;

use crate::architecture::OutputKind;
use crate::bits::PackedRows;
use crate::machine::{Machine, Workspace};

/// Targets are summed as integers up to this, so that the order of the sums does not matter.
const QUANTIZATION_LEVELS: f64 = (1_u64 << 40) as f64;

#[derive(Clone, Debug)]
pub struct Coverage {
    /// For each clause, the fraction of the rows that it votes on.
    pub supports: Vec<f64>,
    /// For each clause, the standard deviation of its vote.
    pub spreads: Vec<f64>,
    /// For each weight, the mean of the voter's target over the rows that the clause votes on. For
    /// a class, that is the fraction of them in the class.
    pub means: Vec<f64>,
}

struct Sums {
    /// For each clause, the sums of its vote to the powers 0, 1 and 2, over the rows that it votes
    /// on.
    moments: Vec<[u64; 3]>,
    /// For each weight, the sum of the quantized targets.
    targets: Vec<u64>,
}

impl Coverage {
    /// Returns the coverage on `rows`, and their votes.
    pub fn measure(
        machine: &Machine,
        rows: &PackedRows,
        labels: &Labels,
        context: &Context<'_>,
    ) -> Result<(Self, Vec<i32>)> {
        let arch = &machine.arch;
        let count = rows.rows();
        let step = machine.task_rows();
        let target = |voter: usize, row: usize| match arch.output_kind {
            OutputKind::Classes => f64::from(labels.targets[row] == voter as f64),
            _ => labels.output_targets(voter)[row],
        };
        let range = |voter| {
            (0..count).fold([f64::MAX, f64::MIN], |[low, high], row| {
                [target(voter, row).min(low), target(voter, row).max(high)]
            })
        };
        let ranges: Vec<[f64; 2]> = (0..arch.voters).map(range).collect();
        let quantize = |(row, voter): (usize, usize)| {
            let [low, high] = ranges[voter];
            ((target(voter, row) - low) / (high - low) * QUANTIZATION_LEVELS) as u64
        };

        let zero_sums = || Sums {
            moments: vec![[0; 3]; arch.total_clauses()],
            targets: vec![0; machine.weights.len()],
        };
        let totals = Mutex::new(zero_sums());
        let workspaces = PerWorker::<Workspace>::new(context);
        let mut votes = vec![0; count * arch.voters];
        context.for_each(
            votes.chunks_mut(step * arch.voters).zip((0..).step_by(step)),
            |(votes, first), worker| {
                let mut task_sums = zero_sums();
                let span = first..count.min(first + step);
                let cells =
                    span.clone().flat_map(|row| (0..arch.voters).map(move |voter| (row, voter)));
                let quantized: Vec<u64> = cells.map(quantize).collect();
                machine.visit(
                    rows,
                    span,
                    &mut workspaces.get(worker),
                    context.simd,
                    |clause, row, vote| {
                        let sums = &mut task_sums.moments[clause];
                        let size = u64::from(vote);
                        *sums = [sums[0] + 1, sums[1] + size, sums[2] + size * size];
                        for (voter, weight_index) in machine.weight_indices(clause) {
                            let cell = (row - first) * arch.voters + voter;
                            task_sums.targets[weight_index] += quantized[cell];
                            votes[cell] += vote as i32 * machine.weights[weight_index];
                        }
                    },
                );
                let Sums { moments: clauses, targets } =
                    &mut *totals.lock().unwrap_or_else(PoisonError::into_inner);
                let sums = clauses.as_flattened_mut().iter_mut().chain(targets);
                sums.zip(task_sums.moments.as_flattened().iter().chain(&task_sums.targets))
                    .for_each(|(sum, part)| *sum += part);
            },
        )?;

        let Sums { moments: clauses, targets } =
            totals.into_inner().unwrap_or_else(PoisonError::into_inner);
        let moments = || clauses.iter().map(|sums| sums.map(|sum| sum as f64 / count as f64));
        let mean = |(weight_index, &sum): (usize, &u64)| {
            let voter = weight_index / arch.n_clauses;
            let [low, high] = ranges[weight_index / arch.n_clauses];
            let rows =
                clauses[arch.bank_of(voter) * arch.n_clauses + weight_index % arch.n_clauses][0];
            low + (high - low) * (sum as f64 / QUANTIZATION_LEVELS / rows.max(1) as f64)
        };
        let coverage = Self {
            supports: moments().map(|[support, ..]| support).collect(),
            spreads: moments()
                .map(|[_, mean, square]| (square - mean * mean).max(0.0).sqrt())
                .collect(),
            means: targets.iter().enumerate().map(mean).collect(),
        };
        Ok((coverage, votes))
    }
}
