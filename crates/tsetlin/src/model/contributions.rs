//! Feature contributions and importance.
//!
//! A strict clause's score is divided equally among the features that it tests. A fuzzy clause
//! starts at its full vote, and what it loses is charged to the features whose literals are false.

use tabmill_base::memory::zeros;
use tabmill_base::{Context, PerWorker, Result};
use tabmill_learn::Contributions;
use tabmill_table::Features;

use super::TsetlinModel;
use super::simplify::Subject;
use crate::bits::{Literal, is_set};
use crate::clause_output::{PATCH_SHIFT, VOTE_MASK};
use crate::encoding::Test;
use crate::machine::Workspace;
use crate::patches::{ravel_index, unravel_index};

const ROWS_PER_TASK: usize = 4;

impl TsetlinModel {
    /// The feature that a literal tests in the first patch. A position literal counts for the first
    /// pixel.
    fn feature_of(&self, literal: Literal) -> usize {
        if let (Subject::Feature(feature), _) = self.test_of(literal.bit) { feature } else { 0 }
    }

    fn features_of(&self, clause: usize) -> Vec<usize> {
        let is_named =
            |literal: &Literal| matches!(self.test_of(literal.bit).0, Subject::Feature(_));
        let literals = || self.machine.clauses.literals(clause);
        let mut features: Vec<usize> =
            literals().filter(is_named).map(|literal| self.feature_of(literal)).collect();
        features.sort_unstable();
        features.dedup();
        if features.is_empty() { literals().take(1).map(|_| 0).collect() } else { features }
    }

    /// For each patch that a clause can vote on, how far its features are from those of the first
    /// patch.
    fn patch_offsets(&self, clause: usize) -> Vec<usize> {
        let Some(patches) = &self.machine.arch.patches else { return vec![0] };
        let mut spans = patches.starts.map(|count| 0..count);
        for literal in
            self.machine.clauses.literals(clause).filter(|_| !self.machine.arch.is_fuzzy())
        {
            if let (Subject::Axis(axis), Test::Above(position)) = self.test_of(literal.bit) {
                let span = &mut spans[axis];
                let next = position as usize + 1;
                *span = if literal.is_negated {
                    span.start..span.end.min(next)
                } else {
                    span.start.max(next)..span.end
                };
            }
        }
        let starts = (0..patches.count()).map(|patch| unravel_index(patch, patches.starts));
        let allowed = starts.filter(|start| (0..3).all(|axis| spans[axis].contains(&start[axis])));
        allowed
            .map(|start| ravel_index(start, patches.image.sides) * patches.image.channels)
            .collect()
    }

    /// Each feature's fraction of the variation in the clauses' scores.
    pub(super) fn feature_importance(&self) -> Vec<f64> {
        let mut importance = vec![0.0; self.encoding.fill_values.len()];
        for (clause, spread) in
            self.coverage.spreads.iter().enumerate().filter(|(_, spread)| **spread > 0.0)
        {
            let score = |(voter, weight_index): (usize, usize)| {
                (f64::from(self.machine.weights[weight_index]) * self.calibration.factors[voter])
                    .abs()
            };
            let features = self.features_of(clause);
            let offsets = self.patch_offsets(clause);
            let part = spread * self.machine.weight_indices(clause).map(score).sum::<f64>()
                / (features.len() * offsets.len()) as f64;
            offsets.iter().for_each(|offset| {
                features.iter().for_each(|feature| importance[feature + offset] += part)
            });
        }
        let total: f64 = importance.iter().sum();
        importance.iter().map(|value| if total > 0.0 { value / total } else { 0.0 }).collect()
    }

    pub(super) fn feature_contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        let machine = &self.machine;
        let arch = &self.machine.arch;
        let mut base = self.calibration.intercepts.clone();
        let outputs = base.len();
        let fuzzy_literals = f64::from(arch.fuzzy_literals);
        let add = |clause: usize, votes: f64, scores: &mut [f64]| {
            for (voter, weight_index) in machine.weight_indices(clause) {
                scores[self.calibration.output_of(voter)] += votes
                    * f64::from(machine.weights[weight_index])
                    * self.calibration.factors[voter];
            }
        };
        let non_empty: Vec<usize> =
            (0..arch.total_clauses()).filter(|&clause| machine.clauses.sizes[clause] > 0).collect();
        non_empty
            .iter()
            .filter(|_| arch.is_fuzzy())
            .for_each(|&clause| add(clause, fuzzy_literals, &mut base));
        let clause_features: Vec<Vec<usize>> =
            non_empty.iter().map(|&clause| self.features_of(clause)).collect();

        let rows = self.encoding.pack(features, features.rows(), context)?;
        let width = features.width() * outputs;
        let mut values = zeros(rows.rows() * width, "the contributions")?;
        let workspaces = PerWorker::<Workspace>::new(context);
        let tasks = values.chunks_mut(ROWS_PER_TASK * width).zip((0..).step_by(ROWS_PER_TASK));
        context.for_each(tasks, |(values, first), worker| {
            let workspace = &mut *workspaces.get(worker);
            let mut input_bits = vec![0; arch.words()];
            let mut failed = Vec::new();
            for (values, row) in values.chunks_mut(width).zip((first..).map(|row| rows.row(row))) {
                let clause_outputs = machine.evaluate(row, workspace);
                for (&clause, clause_features) in non_empty.iter().zip(&clause_features) {
                    let vote = f64::from(clause_outputs[clause] & VOTE_MASK);
                    let patch = (clause_outputs[clause] >> PATCH_SHIFT) as usize;
                    let (votes, credited) = if arch.is_fuzzy() {
                        match &arch.patches {
                            Some(patches) => patches.extract(row, patch, &mut input_bits),
                            None => input_bits.copy_from_slice(row),
                        }
                        let failing = machine.clauses.literals(clause).filter(|literal| {
                            is_set(&input_bits, literal.bit) == literal.is_negated
                        });
                        failed.clear();
                        failed.extend(failing.map(|literal| self.feature_of(literal)));
                        (vote - fuzzy_literals, &failed)
                    } else {
                        (vote, clause_features)
                    };
                    let offset = arch
                        .patches
                        .as_ref()
                        .map_or(0, |patches| patches.anchors[patch] * patches.image.channels);
                    for feature in credited.iter().filter(|_| votes != 0.0) {
                        add(
                            clause,
                            votes / credited.len() as f64,
                            &mut values[(feature + offset) * outputs..][..outputs],
                        );
                    }
                }
            }
        })?;
        Ok(Contributions { base, values })
    }
}
