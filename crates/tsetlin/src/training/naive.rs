//! A naive implementation of training for the tests: one automaton at a time, with one byte for
//! each.

use bytemuck::cast_slice;
use tabmill_base::{Context, Silent, Simd};

use super::threads;
use crate::architecture::Architecture;
use crate::automata::{Automata, PLANES, plane_index};
use crate::bits::{Literal, is_set};
use crate::epoch::{EpochRng, NOISE_STARTS, Steps, TrainJob, draw, feedback_threshold};
use crate::synthetic::SyntheticProblem;

#[derive(Clone, Debug, PartialEq)]
struct NaiveMachine {
    /// For each clause and bit, the states of the bit and of its negation.
    states: Vec<Vec<[u8; 2]>>,
    weights: Vec<i32>,
}

impl NaiveMachine {
    fn from_automata(arch: &Architecture, automata: &Automata) -> Self {
        let words = arch.words();
        let state = |planes: &[u64], bit, is_negated| {
            let position = Literal { bit, is_negated }.position();
            let digit = |plane| {
                (planes[plane_index(words, position / 64, plane)] >> (position % 64) & 1) << plane
            };
            (0..PLANES).map(digit).sum::<u64>() as u8
        };
        let clause = |planes: &[_]| {
            let both =
                |bit| [false, true].map(|is_negated| state(cast_slice(planes), bit, is_negated));
            (0..arch.bits()).map(both).collect()
        };
        Self {
            states: automata.planes.chunks(words).map(clause).collect(),
            weights: automata.weights.clone(),
        }
    }
}

/// The bits of each patch of a row, or of the row itself.
pub fn clause_inputs(arch: &Architecture, row: &[u32]) -> Vec<Vec<bool>> {
    let Some(patches) = &arch.patches else {
        return vec![(0..arch.row_bits).map(|bit| is_set(row, bit)).collect()];
    };
    let points = |[depth, height, width]: [usize; 3]| {
        (0..depth)
            .flat_map(move |z| (0..height).flat_map(move |y| (0..width).map(move |x| [z, y, x])))
    };
    let [depth, height, width] = patches.image.sides;
    let starts = [0, 1, 2].map(|axis| patches.image.sides[axis] - patches.sides[axis] + 1);
    let patch_bits = |start: [usize; 3]| {
        let mut bits = Vec::new();
        for plane in 0..arch.row_bits / (depth * height * width) {
            bits.extend(points(patches.sides).map(|[z, y, x]| {
                is_set(
                    row,
                    ((plane * depth + start[0] + z) * height + start[1] + y) * width + start[2] + x,
                )
            }));
        }
        (0..3).for_each(|axis| {
            bits.extend((1..starts[axis]).map(|position| start[axis] >= position))
        });
        bits
    };
    points(starts).map(patch_bits).collect()
}

fn is_literal_set(words: &[u64], bit: usize, side: usize) -> bool {
    let position = Literal { bit, is_negated: side == 1 }.position();
    words[position / 64] >> (position % 64) & 1 == 1
}

fn train_batch(job: TrainJob<'_>, rng: &EpochRng, batch: Steps<'_>, machine: &mut NaiveMachine) {
    let TrainJob { arch, hyper, rows, .. } = job;
    let frozen = machine.clone();
    let literals = || (0..arch.bits()).flat_map(|bit| [(bit, 0), (bit, 1)]);
    for step in batch.iter() {
        let inputs = clause_inputs(arch, rows.row(step.row));
        let evaluate = |clause: usize| {
            let included =
                || literals().filter(|&(bit, side)| frozen.states[clause][bit][side] >= 128);
            let vote = |bits: &Vec<bool>| {
                let fails = |&(bit, side): &_| {
                    is_literal_set(&rng.active, bit, side) && bits[bit] == (side == 1)
                };
                arch.fuzzy_literals.saturating_sub(included().filter(fails).count() as u32)
            };
            let votes: Vec<u32> = inputs.iter().map(vote).collect();
            let max_vote = *votes.iter().max().unwrap();
            let best: Vec<_> =
                inputs.iter().zip(votes).filter(|&(_, vote)| vote == max_vote).collect();
            let bits = best[draw(rng.patch_key(step.index), clause as u32) as usize % best.len()].0;
            (max_vote as i32, bits, included().count() as u32 >= hyper.over_budget_size)
        };
        for (update, &[voter, target_vote]) in step.updates.iter().enumerate() {
            let first = arch.bank_of(voter as usize) * arch.n_clauses;
            let kept = (first..first + arch.n_clauses).filter(|&clause| !rng.is_dropped(clause));
            let outputs: Vec<_> = kept
                .map(|clause| {
                    (clause, voter as usize * arch.n_clauses + clause - first, evaluate(clause))
                })
                .collect();
            let vote = outputs
                .iter()
                .map(|&(_, weight_index, (vote, ..))| vote * frozen.weights[weight_index])
                .sum();
            let (increases, threshold) =
                feedback_threshold(arch.output_kind, hyper.vote_margin, target_vote as i32, vote);
            let [feedback_key, noise_key] = rng.update_keys(step.index, update);
            for (clause, weight_index, (vote, bits, is_over_budget)) in outputs {
                if draw(feedback_key, clause as u32) >= threshold {
                    continue;
                }
                let is_type_one = increases == (frozen.weights[weight_index] >= 0);
                let weight = &mut machine.weights[weight_index];
                if vote > 0 && arch.coalesced {
                    *weight += if increases { 1 } else { -1 };
                } else if vote > 0 && hyper.weighted {
                    *weight =
                        weight.signum() * (weight.abs() + if is_type_one { 1 } else { -1 }).max(1);
                }
                let noise = &rng.noise[draw(noise_key, clause as u32) as usize % NOISE_STARTS..];
                for (bit, side) in
                    literals().filter(|&(bit, side)| is_literal_set(&rng.active, bit, side))
                {
                    let state = &mut machine.states[clause][bit][side];
                    let is_true = bits[bit] != (side == 1);
                    let noise_bit = i32::from(is_literal_set(noise, bit, side));
                    let false_excluded = i32::from(!is_true && *state < 128);
                    let change = match (is_type_one, vote > 0) {
                        (false, false) => 0,
                        (false, true) => false_excluded,
                        (true, true) if arch.is_fuzzy() => {
                            i32::from(is_true && !is_over_budget) - false_excluded
                        }
                        (true, true) if is_true && !is_over_budget => 1,
                        (true, _) => -noise_bit,
                    };
                    let max_state = i32::from(hyper.max_state);
                    *state = (i32::from(*state) + change).clamp(255 - max_state, max_state) as u8;
                }
            }
        }
    }
}

#[test]
fn the_fast_path_equals_the_plain_one_state_for_state() {
    for (index, problem) in SyntheticProblem::all(40).iter().enumerate() {
        let job = problem.job();
        let arch = &problem.arch;
        let start = Automata::new(arch, 0).unwrap();
        let mut naive = NaiveMachine::from_automata(arch, &start);
        let train_rows = problem.row_indices();
        assert!(naive.states.concat().concat().iter().all(|&state| state == 127));
        let epochs = [0, 1].map(|epoch| {
            let rng = EpochRng::new(arch, job.hyper, 0, epoch);
            let order = job.epoch_order(&train_rows, rng.stream);
            let words = job.steps(&order, 0..order.len(), rng.stream);
            let steps = Steps { first: 0, width: job.step_width(), words: &words };
            steps
                .batches(job.hyper.batch_size)
                .for_each(|batch| train_batch(job, &rng, batch, &mut naive));
            (rng, order)
        });
        assert!(naive.states.concat().concat().iter().any(|&state| state > 128), "{index}");
        for (simd, parts) in Simd::supported().into_iter().flat_map(|simd| [(simd, 1), (simd, 3)]) {
            let mut context = Context::new(Some(parts), &Silent).unwrap();
            let mut fast = start.clone();
            context.simd = simd;
            for (rng, order) in &epochs {
                threads::epoch(job, &mut fast, rng, order, parts, &context).unwrap();
            }
            assert!(
                NaiveMachine::from_automata(arch, &fast) == naive,
                "problem {index}, {simd:?}, {parts} parts"
            );
        }
    }
}
