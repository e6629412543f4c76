//! The plain twin of training: one automaton at a time, with one byte for each.

use bytemuck::cast_slice;
use tabmill_base::{Context, Silent, Simd};

use super::course::{Course, Steps};
use super::dice::{Dice, NOISE_STARTS, draw, urge};
use super::threads;
use crate::automata::{Automata, PLANES, place};
use crate::bits::{Literal, is_set};
use crate::design::Design;
use crate::specimen::Specimen;

#[derive(Clone, Debug, PartialEq)]
struct Plain {
    /// For each clause and bit, the states of the bit and of its negation.
    states: Vec<Vec<[u8; 2]>>,
    weights: Vec<i32>,
}

impl Plain {
    fn of(design: &Design, automata: &Automata) -> Self {
        let words = design.words();
        let state = |planes: &[u64], bit, is_negated| {
            let at = Literal { bit, is_negated }.place();
            let digit = |plane| (planes[place(words, at / 64, plane)] >> (at % 64) & 1) << plane;
            (0..PLANES).map(digit).sum::<u64>() as u8
        };
        let clause = |planes: &[_]| {
            let both = |bit| [false, true].map(|own| state(cast_slice(planes), bit, own));
            (0..design.bits()).map(both).collect()
        };
        Self {
            states: automata.planes.chunks(words).map(clause).collect(),
            weights: automata.weights.clone(),
        }
    }
}

/// The bits of each patch of a row, or of the row itself.
pub fn views(design: &Design, row: &[u32]) -> Vec<Vec<bool>> {
    let Some(patches) = &design.patches else {
        return vec![(0..design.row_bits).map(|bit| is_set(row, bit)).collect()];
    };
    let points = |[deep, high, wide]: [usize; 3]| {
        (0..deep).flat_map(move |z| (0..high).flat_map(move |y| (0..wide).map(move |x| [z, y, x])))
    };
    let [deep, high, wide] = patches.image.sides;
    let starts = [0, 1, 2].map(|axis| patches.image.sides[axis] - patches.sides[axis] + 1);
    let view = |start: [usize; 3]| {
        let mut bits = Vec::new();
        for plane in 0..design.row_bits / (deep * high * wide) {
            bits.extend(points(patches.sides).map(|[z, y, x]| {
                is_set(
                    row,
                    ((plane * deep + start[0] + z) * high + start[1] + y) * wide + start[2] + x,
                )
            }));
        }
        (0..3).for_each(|axis| bits.extend((1..starts[axis]).map(|place| start[axis] >= place)));
        bits
    };
    points(starts).map(view).collect()
}

fn has(words: &[u64], bit: usize, side: usize) -> bool {
    let at = Literal { bit, is_negated: side == 1 }.place();
    words[at / 64] >> (at % 64) & 1 == 1
}

fn learn(course: Course<'_>, dice: &Dice, batch: Steps<'_>, now: &mut Plain) {
    let Course { design, tuning, rows, .. } = course;
    let frozen = now.clone();
    let literals = || (0..design.bits()).flat_map(|bit| [(bit, 0), (bit, 1)]);
    for step in batch.iter() {
        let views = views(design, rows.row(step.row));
        let judge = |clause: usize| {
            let included =
                || literals().filter(|&(bit, side)| frozen.states[clause][bit][side] >= 128);
            let vote = |view: &Vec<bool>| {
                let fails =
                    |&(bit, side): &_| has(&dice.live, bit, side) && view[bit] == (side == 1);
                design.tolerance.saturating_sub(included().filter(fails).count() as u32)
            };
            let votes: Vec<u32> = views.iter().map(vote).collect();
            let most = *votes.iter().max().unwrap();
            let best: Vec<_> = views.iter().zip(votes).filter(|own| own.1 == most).collect();
            let view = best[draw(dice.picks(step.number), clause as u32) as usize % best.len()].0;
            (most as i32, view, included().count() as u32 >= tuning.full_at)
        };
        for (lesson, &[voter, goal]) in step.lessons.iter().enumerate() {
            let first = design.pool_of(voter as usize) * design.per_pool;
            let awake = (first..first + design.per_pool).filter(|&clause| !dice.is_dropped(clause));
            let judged: Vec<_> = awake
                .map(|clause| {
                    (clause, voter as usize * design.per_pool + clause - first, judge(clause))
                })
                .collect();
            let vote = judged.iter().map(|&(_, at, (vote, ..))| vote * frozen.weights[at]).sum();
            let (rises, limit) = urge(design.aim, tuning.margin, goal as i32, vote);
            let [choices, noises] = dice.lesson(step.number, lesson);
            for (clause, at, (vote, view, is_full)) in judged {
                if draw(choices, clause as u32) >= limit {
                    continue;
                }
                let is_type_one = rises == (frozen.weights[at] >= 0);
                let weight = &mut now.weights[at];
                if vote > 0 && design.is_coalesced {
                    *weight += if rises { 1 } else { -1 };
                } else if vote > 0 && tuning.is_weighted {
                    *weight =
                        weight.signum() * (weight.abs() + if is_type_one { 1 } else { -1 }).max(1);
                }
                let noise = &dice.noise[draw(noises, clause as u32) as usize % NOISE_STARTS..];
                for (bit, side) in literals().filter(|&(bit, side)| has(&dice.live, bit, side)) {
                    let state = &mut now.states[clause][bit][side];
                    let holds = view[bit] != (side == 1);
                    let by_chance = i32::from(has(noise, bit, side));
                    let false_excluded = i32::from(!holds && *state < 128);
                    let change = match (is_type_one, vote > 0) {
                        (false, false) => 0,
                        (false, true) => false_excluded,
                        (true, true) if design.is_fuzzy() => {
                            i32::from(holds && !is_full) - false_excluded
                        }
                        (true, true) if holds && !is_full => 1,
                        (true, _) => -by_chance,
                    };
                    let top = i32::from(tuning.top);
                    *state = (i32::from(*state) + change).clamp(255 - top, top) as u8;
                }
            }
        }
    }
}

#[test]
fn the_fast_path_equals_the_plain_one_state_for_state() {
    for (number, specimen) in Specimen::all(40).iter().enumerate() {
        let course = specimen.course();
        let design = &specimen.design;
        let start = Automata::new(design, 0).unwrap();
        let mut plain = Plain::of(design, &start);
        let members = specimen.members();
        assert!(plain.states.concat().concat().iter().all(|&state| state == 127));
        let epochs = [0, 1].map(|epoch| {
            let dice = Dice::new(design, course.tuning, 0, epoch);
            let order = course.order(&members, dice.stream);
            let words = course.steps(&order, 0..order.len(), dice.stream);
            let steps = Steps { first: 0, width: course.step_width(), words: &words };
            steps
                .batches(course.tuning.batch)
                .for_each(|batch| learn(course, &dice, batch, &mut plain));
            (dice, order)
        });
        assert!(plain.states.concat().concat().iter().any(|&state| state > 128), "{number}");
        for (simd, parts) in Simd::supported().into_iter().flat_map(|own| [(own, 1), (own, 3)]) {
            let mut context = Context::new(Some(parts), &Silent).unwrap();
            let mut fast = start.clone();
            context.simd = simd;
            for (dice, order) in &epochs {
                threads::epoch(course, &mut fast, (dice, order), parts, &context).unwrap();
            }
            assert!(
                Plain::of(design, &fast) == plain,
                "specimen {number}, {simd:?}, {parts} parts"
            );
        }
    }
}
