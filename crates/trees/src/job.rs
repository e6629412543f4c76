//! What the boosters of one call to `fit` share, and what is prepared for each.

use std::borrow::Cow;
use std::sync::Arc;

use tabmill_base::math::{exp, exponent_above, ln, power_of_two};
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Note, Result};
use tabmill_device::Seat;
use tabmill_learn::{Examples, Joint, Loss, Predictor, Training, Truth};
use tabmill_table::bins::{Layout, Room};

use crate::bins::{Binner, Bins};
use crate::boosting::Booster;
use crate::budget::Budget;
use crate::columns::{Columns, Evidence, Plan};
use crate::constraints::Constraints;
use crate::dropout::Dropout;
use crate::grower::Grower;
use crate::predict::{self, Ensemble};
use crate::recipe::Recipe;
use crate::store::{Lesson, LocalStore, MergedStore, Part, RowStore, TreeStart};
use crate::sums::Scale;

/// So many rows are drawn at a forest's full rate, however few have most of the weight.
const MIN_HEAVY_ROWS: usize = 20;

pub struct Job<'a> {
    pub training: Training<'a>,
    pub seat: &'a Seat,
    pub context: &'a Context<'a>,
    pub budget: Budget<'a>,
    /// The model to go on from.
    pub earlier: Option<Ensemble>,
    plan: Plan,
    constraints: Constraints,
    loss: Loss,
    /// Of the training rows and then of each validation table, starting from the earlier model's scores.
    pub truths: Vec<Cow<'a, Truth>>,
    mean_weight: f64,
    /// The geometric mean, which a few very heavy rows hardly move. The L2 penalty is in this unit.
    typical_weight: f64,
}

/// Columns with their bins.
pub struct Binned<'a> {
    pub columns: Columns<'a>,
    pub layout: Layout,
    constraints: Constraints,
    /// Of the training rows and then of each validation table.
    pub tables: Vec<Bins>,
}

/// All that one booster needs.
pub struct Fold<'a> {
    pub held_out: &'a [usize],
    pub binned: Arc<Binned<'a>>,
    pub lesson: Lesson<'a>,
    pub dropout: Dropout,
    seed: u64,
}

/// A forest's leaves are so small that the weights within one hardly matter. So it draws rows by their
/// weights, up to this one, and each tree sees the population that the rows stand for.
fn min_drawn_weight(truth: &Truth) -> f64 {
    let Some(weights) = &truth.weights else { return 0.0 };
    let shard = &truth.shard;
    let typical = shard.sum(weights.iter().map(|weight| weight * weight))
        / shard.sum(weights.iter().copied());
    let heaviest = |mut weights: Vec<f64>| {
        weights.sort_unstable_by(|a, b| b.total_cmp(a));
        weights.truncate(MIN_HEAVY_ROWS);
        weights
    };
    let heavy = shard.merged(heaviest(weights.clone()), |a, b| heaviest([a, b].concat()));
    heavy.into_iter().fold(typical, f64::min)
}

impl<'a> Job<'a> {
    pub fn new(
        recipe: &Recipe,
        training: Training<'a>,
        boosters: usize,
        seat: &'a Seat,
        context: &'a Context<'a>,
    ) -> Result<(Self, Vec<Note>)> {
        let Training { schema, target, examples, .. } = training;
        let constraints = Constraints::new(schema, training.directions, recipe.groups.as_deref())?;
        let (plan, notes) = Plan::new(recipe, training, context)?;
        let earlier =
            training.earlier.map(|stored| predict::load(stored, schema, target)).transpose()?;
        let truth = |Examples { features, truth }: Examples<'a>| {
            let Some(earlier) = &earlier else { return Ok(Cow::Borrowed(truth)) };
            let baseline = truth
                .baseline
                .over(earlier.predict(features, features.rows(), seat, context)?, target.outputs());
            Ok(Cow::Owned(Truth { baseline, ..truth.clone() }))
        };
        let truths = [examples]
            .into_iter()
            .chain(training.valid.iter().copied())
            .map(truth)
            .collect::<Result<_>>()?;
        let mean = |weights: &Vec<f64>| {
            examples.truth.shard.sum(weights.iter().copied()) / examples.truth.all_rows() as f64
        };
        let loss = Loss::of(target, examples.truth);
        let mean_weight = examples.truth.weights.as_ref().map_or(1.0, mean);
        let geometric_mean = |weights: &Vec<f64>| {
            let logarithms = weights.iter().map(|&weight| ln(weight));
            exp(examples.truth.shard.sum(logarithms) / examples.truth.all_rows() as f64)
        };
        let typical_weight = examples.truth.weights.as_ref().map_or(1.0, geometric_mean);
        let budget = Budget::new(training, boosters, context.threads());
        Ok((
            Self {
                training,
                seat,
                context,
                budget,
                earlier,
                plan,
                constraints,
                loss,
                truths,
                mean_weight,
                typical_weight,
            },
            notes,
        ))
    }

    /// The bins that all boosters can share, unless each needs its own.
    pub fn shared_bins(&self, recipe: &Recipe) -> Result<Option<Arc<Binned<'_>>>> {
        (!self.plan.needs_evidence())
            .then(|| self.bin(recipe, self.plan.plain(), &mut { self.budget.bins }))
            .transpose()
    }

    /// One for each list of rows to hold out, of which the first has the number `first`.
    pub fn folds<'s>(
        &'s self,
        recipe: &Recipe,
        (held_out, first): (&'s [Vec<usize>], usize),
        shared: Option<&Arc<Binned<'s>>>,
    ) -> Result<Vec<Fold<'s>>> {
        let mut room = self.budget.bins;
        let fold = |(held_out, number): (&'s Vec<usize>, u64)| {
            let own = Stream::new(self.training.seed, Purpose::HoldOut).branch(number).bits(0);
            let mut lesson = self.lesson(held_out);
            let seed = if number == 0 { self.training.seed } else { own };
            let binned = match shared {
                Some(binned) => binned.clone(),
                None => {
                    let (outputs, evidence) = self.evidence(&lesson, held_out, seed)?;
                    let rows = (&held_out[..], Stream::new(seed, Purpose::Buckets));
                    let pairs = (recipe, &self.constraints);
                    let columns = self.plan.with_statistics(
                        self.training,
                        (&outputs, &evidence),
                        rows,
                        pairs,
                        self.context,
                    )?;
                    drop(evidence);
                    self.bin(recipe, columns, &mut room)?
                }
            };
            if recipe.is_forest {
                lesson.min_weight = min_drawn_weight(&self.truths[0]);
            }
            Ok(Fold {
                held_out,
                binned,
                lesson,
                dropout: Dropout::new(recipe.dropout, Stream::new(seed, Purpose::Dropout)),
                seed,
            })
        };
        held_out.iter().zip(first as u64..).map(fold).collect()
    }

    fn lesson(&self, held_out: &[usize]) -> Lesson<'_> {
        let Training { target, custom_loss, class_weights, .. } = self.training;
        let truth = &*self.truths[0];
        let mut is_held = held_out.iter().copied().peekable();
        let learned = (0..truth.rows()).filter(move |row| is_held.next_if_eq(row).is_none());
        Lesson {
            loss: &self.loss,
            base: match self.earlier {
                Some(_) => vec![0.0; target.outputs()],
                None => self.loss.base_scores(truth, learned.clone()),
            },
            joint: Joint::new(target, custom_loss, || Truth {
                shard: truth.shard.among(learned.clone()),
                ..truth.select(&Vec::from_iter(learned))
            }),
            // A power of two near the mean, so that weights fit f32.
            weight_unit: power_of_two(exponent_above(self.mean_weight)),
            mean_weight: truth.weights.as_ref().map(|_| self.mean_weight),
            min_weight: 0.0,
            class_weights,
        }
    }

    /// The outputs that get statistics, and each one's rounded derivatives at the starting scores.
    fn evidence(
        &self,
        lesson: &Lesson<'_>,
        held_out: &[usize],
        seed: u64,
    ) -> Result<(Vec<usize>, Vec<Vec<Evidence>>)> {
        let mut outputs: Vec<usize> = (0..lesson.base.len()).collect();
        if self.training.target.task.has_probabilities() {
            // The most common classes or labels.
            outputs.sort_by(|&a, &b| lesson.base[b].total_cmp(&lesson.base[a]));
        }
        outputs.truncate(self.plan.ranked_outputs());
        let part = Part { host: None, gpu: None, truth: &self.truths[0], held_out };
        let layout = Layout::default();
        let seat = Seat::default();
        let own = LocalStore::new(&[part], &layout, &seat, lesson, self.context)?;
        let mut store = MergedStore::new(own, &self.truths[0].shard, &layout, held_out);
        let peaks = store.begin_round()?;
        let noise = Stream::new(seed, Purpose::Rounding);
        let evidence = outputs.iter().map(|&output| {
            store.begin_tree(TreeStart {
                output,
                scale: Scale::new(peaks[output]),
                noise,
                sample: None,
            })?;
            Ok(store.own.rounded().map(|own| [own.gradient as i16, own.hessian as i16]).collect())
        });
        let evidence = evidence.collect::<Result<_>>()?;
        Ok((outputs, evidence))
    }

    /// Takes what stays in memory out of the `room`.
    fn bin<'s>(
        &self,
        recipe: &Recipe,
        columns: Columns<'s>,
        room: &mut Room<'_>,
    ) -> Result<Arc<Binned<'s>>> {
        let binner = Binner { binning: &columns.binning, seat: self.seat, context: self.context };
        let (layout, own) = columns.view(self.training.examples.features, true, |view| {
            let layout = columns.layout(self.training, view, recipe.fewest_rows);
            binner.bin(view, &layout, true, room).map(|bins| (layout, bins))
        })?;
        let mut tables = vec![own];
        // A forest has no use for scores before it is whole.
        for valid in self.training.valid.iter().filter(|_| !recipe.is_forest) {
            tables.push(columns.view(valid.features, false, |view| {
                binner.bin(view, &layout.for_table(&columns.binning, view), false, room)
            })?);
        }
        Ok(Arc::new(Binned {
            constraints: columns.constrain(&self.constraints),
            columns,
            layout,
            tables,
        }))
    }

    /// One of `count` that will be at work together.
    pub fn booster<'s>(
        &'s self,
        recipe: &'s Recipe,
        fold: &'s Fold<'s>,
        count: usize,
        context: &'s Context<'s>,
    ) -> Result<Booster<'s, MergedStore<'s, LocalStore<'s>>>> {
        let Binned { layout, constraints, tables, .. } = &*fold.binned;
        let all: Vec<Vec<usize>> =
            self.truths[1..tables.len()].iter().map(|own| (0..own.rows()).collect()).collect();
        let held_out = [fold.held_out].into_iter().chain(all.iter().map(Vec::as_slice));
        let parts: Vec<_> = tables
            .iter()
            .zip(&self.truths)
            .zip(held_out)
            .map(|((bins, truth), held)| bins.part(truth, held))
            .collect();
        Ok(Booster {
            recipe,
            loss: &self.loss,
            constraints,
            grower: Grower::new(
                recipe.shape,
                constraints,
                layout,
                self.budget.histogram_bytes / count,
                context,
            ),
            store: MergedStore::new(
                LocalStore::new(&parts, layout, self.seat, &fold.lesson, context)?,
                &self.truths[0].shard,
                layout,
                fold.held_out,
            ),
            dropout: fold.dropout.clone(),
            penalty: recipe.penalty * self.typical_weight / fold.lesson.weight_unit,
            seed: fold.seed,
        })
    }
}
