//! How often each clause votes on the training rows, and what those rows are.

use std::sync::{Mutex, PoisonError};

use tabmill_base::{Context, PerWorker, Result};
use tabmill_learn::Truth;

use super::machine::{Bench, Machine};
use crate::bits::Packed;
use crate::design::Aim;

/// Targets are summed as whole numbers up to this, so that the order of the sums does not matter.
const LEVELS: f64 = (1_u64 << 40) as f64;

#[derive(Clone, Debug)]
pub struct Coverage {
    /// For each clause, the share of the rows that it votes on.
    pub supports: Vec<f64>,
    /// The standard deviation of its vote.
    pub spreads: Vec<f64>,
    /// For each weight, the mean over those rows of the voter's target, or the share in its class.
    pub means: Vec<f64>,
}

/// For each clause its rows, votes and squared votes; and for each weight, the targets.
struct Sums(Vec<[u64; 3]>, Vec<u64>);

impl Coverage {
    /// With the votes of the rows.
    pub fn measure(
        machine: &Machine,
        rows: &Packed,
        truth: &Truth,
        context: &Context<'_>,
    ) -> Result<(Self, Vec<i32>)> {
        let design = &machine.design;
        let count = rows.rows();
        let step = machine.task_rows();
        let target = |voter: usize, row: usize| match design.aim {
            Aim::Classes => f64::from(truth.targets[row] == voter as f64),
            _ => truth.of_output(voter)[row],
        };
        let range = |voter| {
            (0..count).fold([f64::MAX, f64::MIN], |[low, high], row| {
                [target(voter, row).min(low), target(voter, row).max(high)]
            })
        };
        let ranges: Vec<[f64; 2]> = (0..design.voters).map(range).collect();
        let level = |(row, voter): (usize, usize)| {
            let [low, high] = ranges[voter];
            ((target(voter, row) - low) / (high - low) * LEVELS) as u64
        };

        let blank = || Sums(vec![[0; 3]; design.clauses()], vec![0; machine.weights.len()]);
        let all = Mutex::new(blank());
        let benches = PerWorker::<Bench>::new(context);
        let mut votes = vec![0; count * design.voters];
        context.for_each(
            votes.chunks_mut(step * design.voters).zip((0..).step_by(step)),
            |(votes, first), worker| {
                let mut own = blank();
                let span = first..count.min(first + step);
                let cells =
                    span.clone().flat_map(|row| (0..design.voters).map(move |voter| (row, voter)));
                let levels: Vec<u64> = cells.map(level).collect();
                machine.visit(
                    rows,
                    span,
                    (&mut benches.get(worker), context.simd),
                    |clause, row, vote| {
                        let sums = &mut own.0[clause];
                        let size = u64::from(vote);
                        *sums = [sums[0] + 1, sums[1] + size, sums[2] + size * size];
                        for (voter, at) in machine.weighers(clause) {
                            let cell = (row - first) * design.voters + voter;
                            own.1[at] += levels[cell];
                            votes[cell] += vote as i32 * machine.weights[at];
                        }
                    },
                );
                let Sums(clauses, targets) =
                    &mut *all.lock().unwrap_or_else(PoisonError::into_inner);
                let sums = clauses.as_flattened_mut().iter_mut().chain(targets);
                sums.zip(own.0.as_flattened().iter().chain(&own.1))
                    .for_each(|(sum, own)| *sum += own);
            },
        )?;

        let Sums(clauses, targets) = all.into_inner().unwrap_or_else(PoisonError::into_inner);
        let shares = || clauses.iter().map(|sums| sums.map(|sum| sum as f64 / count as f64));
        let mean = |(at, &sum): (usize, &u64)| {
            let voter = at / design.per_pool;
            let [low, high] = ranges[at / design.per_pool];
            let rows = clauses[design.pool_of(voter) * design.per_pool + at % design.per_pool][0];
            low + (high - low) * (sum as f64 / LEVELS / rows.max(1) as f64)
        };
        let coverage = Self {
            supports: shares().map(|own| own[0]).collect(),
            spreads: shares()
                .map(|[_, mean, square]| (square - mean * mean).max(0.0).sqrt())
                .collect(),
            means: targets.iter().enumerate().map(mean).collect(),
        };
        Ok((coverage, votes))
    }
}
