//! Sharing the scores out among the features.
//!
//! A strict clause's score goes in equal parts to the features that it names. A fuzzy one starts at
//! its full vote, and what it loses goes to the features that fail.

use tabmill_base::memory::zeros;
use tabmill_base::{Context, PerWorker, Result};
use tabmill_learn::Contributions;
use tabmill_table::Features;

use super::Tsetlin;
use super::machine::Bench;
use super::merge::Subject;
use crate::bits::{Literal, is_set};
use crate::clauses::{PATCH_SHIFT, VOTE};
use crate::encoding::Test;
use crate::patches::{number, point};

const ROWS_PER_TASK: usize = 4;

impl Tsetlin {
    /// The feature that answers for a literal in the first patch. A position goes to its first pixel.
    fn owner(&self, literal: Literal) -> usize {
        if let (Subject::Feature(feature), _) = self.meaning(literal.bit) { feature } else { 0 }
    }

    fn owners(&self, clause: usize) -> Vec<usize> {
        let is_named = |own: &Literal| matches!(self.meaning(own.bit).0, Subject::Feature(_));
        let literals = || self.machine.clauses.literals(clause);
        let mut owners: Vec<usize> =
            literals().filter(is_named).map(|own| self.owner(own)).collect();
        owners.sort_unstable();
        owners.dedup();
        if owners.is_empty() { literals().take(1).map(|_| 0).collect() } else { owners }
    }

    /// By how many features those of each patch that a clause may vote on lie further than the first's.
    fn shifts(&self, clause: usize) -> Vec<usize> {
        let Some(patches) = &self.machine.design.patches else { return vec![0] };
        let mut spans = patches.starts.map(|count| 0..count);
        for literal in
            self.machine.clauses.literals(clause).filter(|_| !self.machine.design.is_fuzzy())
        {
            if let (Subject::Axis(axis), Test::Above(place)) = self.meaning(literal.bit) {
                let span = &mut spans[axis];
                let next = place as usize + 1;
                *span = if literal.is_negated {
                    span.start..span.end.min(next)
                } else {
                    span.start.max(next)..span.end
                };
            }
        }
        let starts = (0..patches.count()).map(|own| point(own, patches.starts));
        let allowed = starts.filter(|start| (0..3).all(|axis| spans[axis].contains(&start[axis])));
        allowed.map(|start| number(start, patches.image.sides) * patches.image.channels).collect()
    }

    /// Each feature's share of how much the clauses' scores vary.
    pub(super) fn shares(&self) -> Vec<f64> {
        let mut shares = vec![0.0; self.encoding.fills.len()];
        for (clause, spread) in self.coverage.spreads.iter().enumerate().filter(|own| *own.1 > 0.0)
        {
            let score = |(voter, at): (usize, usize)| {
                (f64::from(self.machine.weights[at]) * self.scale.factors[voter]).abs()
            };
            let owners = self.owners(clause);
            let shifts = self.shifts(clause);
            let part = spread * self.machine.weighers(clause).map(score).sum::<f64>()
                / (owners.len() * shifts.len()) as f64;
            shifts
                .iter()
                .for_each(|shift| owners.iter().for_each(|owner| shares[owner + shift] += part));
        }
        let total: f64 = shares.iter().sum();
        shares.iter().map(|share| if total > 0.0 { share / total } else { 0.0 }).collect()
    }

    pub(super) fn shared_out(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        let machine = &self.machine;
        let design = &self.machine.design;
        let mut base = self.scale.start.clone();
        let outputs = base.len();
        let tolerance = f64::from(design.tolerance);
        let add = |clause: usize, votes: f64, scores: &mut [f64]| {
            for (voter, at) in machine.weighers(clause) {
                scores[self.scale.output_of(voter)] +=
                    votes * f64::from(machine.weights[at]) * self.scale.factors[voter];
            }
        };
        let used: Vec<usize> =
            (0..design.clauses()).filter(|&own| machine.clauses.sizes[own] > 0).collect();
        used.iter()
            .filter(|_| design.is_fuzzy())
            .for_each(|&clause| add(clause, tolerance, &mut base));
        let named: Vec<Vec<usize>> = used.iter().map(|&clause| self.owners(clause)).collect();

        let rows = self.encoding.pack(features, features.rows(), context)?;
        let width = features.width() * outputs;
        let mut values = zeros(rows.rows() * width, "the contributions")?;
        let benches = PerWorker::<Bench>::new(context);
        let tasks = values.chunks_mut(ROWS_PER_TASK * width).zip((0..).step_by(ROWS_PER_TASK));
        context.for_each(tasks, |(values, first), worker| {
            let bench = &mut *benches.get(worker);
            let mut seen = vec![0; design.words()];
            let mut failed = Vec::new();
            for (values, row) in values.chunks_mut(width).zip((first..).map(|row| rows.row(row))) {
                let verdicts = machine.judge(row, bench);
                for (&clause, named) in used.iter().zip(&named) {
                    let vote = f64::from(verdicts[clause] & VOTE);
                    let patch = (verdicts[clause] >> PATCH_SHIFT) as usize;
                    let (votes, owners) = if design.is_fuzzy() {
                        match &design.patches {
                            Some(patches) => patches.cut(row, patch, &mut seen),
                            None => seen.copy_from_slice(row),
                        }
                        let failing = machine
                            .clauses
                            .literals(clause)
                            .filter(|own| is_set(&seen, own.bit) == own.is_negated);
                        failed.clear();
                        failed.extend(failing.map(|own| self.owner(own)));
                        (vote - tolerance, &failed)
                    } else {
                        (vote, named)
                    };
                    let shift = design
                        .patches
                        .as_ref()
                        .map_or(0, |own| own.anchors[patch] * own.image.channels);
                    for owner in owners.iter().filter(|_| votes != 0.0) {
                        add(
                            clause,
                            votes / owners.len() as f64,
                            &mut values[(owner + shift) * outputs..][..outputs],
                        );
                    }
                }
            }
        })?;
        Ok(Contributions { base, values })
    }
}
