//! One fit: where it starts, the sites that it uses, and what there is to doubt of it.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use tabmill_base::text::count;
use tabmill_base::{Error, Note, Progress, Result};

use super::search::Search;
use super::{Data, Hyperparameters, Inference, Setup, inducing, sample};
use crate::covariance::{Covariance, Space};
use crate::kernel::Start;
use crate::machine::Machine;
use crate::mean::Mean;
use crate::parameters::Recipe;
use crate::plan::Plan;
use crate::real::dot;
use crate::solver::Kind;
use crate::solver::ski::Grid;

/// A grid's error may be this share of the noise, and less where many rows average the noise away.
const GRID_ERROR: f64 = 1e-6;
const COARSE_GRID_ERROR: f64 = 0.02;
const CHECKED_ROWS: usize = 192;

pub struct Job<'a> {
    pub recipe: &'a Recipe,
    pub plan: &'a Plan,
    pub space: &'a Space,
    pub mean: Mean,
    pub data: &'a Data,
    pub machine: Machine<'a>,
    /// For each class, the function that was most probable under the last kernel.
    pub modes: RefCell<Vec<Vec<f64>>>,
    /// When the search for hyperparameters must end, under a time limit.
    pub deadline: Option<Instant>,
}

impl Job<'_> {
    /// Learns from `earlier` hyperparameters, or else from the start, and conditions on the rows.
    pub fn run(
        &self,
        earlier: Option<&Hyperparameters>,
        notes: &mut Vec<Note>,
    ) -> Result<(Hyperparameters, Inference)> {
        let start = self.start()?;
        let search = Search::new(self, &start);
        let mut found = earlier.unwrap_or(&start).clone();
        if earlier.is_none() && search.has_work() {
            found = search.on_sample(found)?;
        }
        let mut setup = self.setup(&found)?;
        if search.has_work() {
            let ran_out;
            (found, ran_out) = search.with_solver(&setup, &found)?;
            if ran_out {
                let steps = count(self.recipe.given.max_iter, "step");
                notes.push(Note::new(
                    "round_limit",
                    format!("the likelihood was still rising after {steps}. Raise max_iter"),
                ));
            }
            if setup.method.kind == Kind::Ski {
                setup = self.setup(&found)?;
            }
        }
        if search.has_work() && self.is_late() {
            notes.push(Note::new("time_limit", "the time limit cut the search for a kernel short"));
        }
        self.machine.context.report(Progress::Stage("solving"));
        let mut inference = self.infer(&setup, &found, false)?.ok_or_else(|| {
            Error::data(
                "the kernel matrix cannot be solved with: its values or its distances are too \
                 large. Rescale the columns, or give hyperparameters in their units",
            )
        })?;
        if self.data.has_classes && self.space.is_normalized && !self.is_late() {
            self.refine(&mut inference)?;
        }
        notes.extend(self.doubts(&found, &inference));
        notes.extend(self.doubt_of_bound(&found, &inference)?);
        Ok((found, inference))
    }

    pub(super) fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// In single precision if that was asked for and is enough.
    pub fn infer(
        &self,
        setup: &Setup,
        given: &Hyperparameters,
        wants_gradient: bool,
    ) -> Result<Option<Inference>> {
        let found = match self.data.has_classes {
            true => self.classify(setup, given, wants_gradient)?,
            false => self.regress(setup, given, wants_gradient)?,
        };
        if found.is_some() || !setup.method.is_single {
            return Ok(found);
        }
        let mut double = setup.clone();
        double.method.is_single = false;
        self.infer(&double, given, wants_gradient)
    }

    /// The variance that the kernel has to account for.
    pub(super) fn signal(&self) -> f64 {
        if self.data.has_classes { 4.0 } else { self.data.power(0, 0.0) }
    }

    pub fn start(&self) -> Result<Hyperparameters> {
        let given = &self.recipe.given;
        let data = self.data;
        let follows_data = given.normalize || given.optimize;
        let is_scaled = given.normalize || (given.optimize && given.kernel.is_none());
        let start = Start {
            inputs: &self.space.inputs,
            follows_data,
            variance: is_scaled.then(|| self.signal()),
        };
        let noise = match given.noise {
            _ if data.has_classes => 0.0,
            _ if !data.noises.is_empty() => dot(&data.noises, &data.weights) / data.total_weight(),
            Some(noise) => noise,
            None => 0.1 * data.variance(0),
        };
        Ok(Hyperparameters { kernel: self.recipe.kernel.clone().settled(start)?, noise, steps: 0 })
    }

    /// The sites that suit a kernel.
    pub fn setup(&self, given: &Hyperparameters) -> Result<Setup> {
        let Self { data, plan, space, .. } = self;
        let context = self.machine.context;
        let covariance = Covariance::new(&given.kernel, space)?;
        let mut method = plan.method.clone();
        let most = self.recipe.given.n_inducing;
        let sites = match method.kind {
            Kind::Sparse if most < data.rows() => {
                let some = data.select(&sample(data.rows(), plan.candidates, method.seed));
                Arc::new(inducing::choose(
                    covariance,
                    &some,
                    given.noise,
                    most,
                    method.seed,
                    context,
                )?)
            }
            Kind::Ski => {
                let tolerable = given.noise * GRID_ERROR.min(1.0 / data.total_weight());
                method.grid = match self.recipe.given.grid_size {
                    Some(nodes) => Grid::even(&space.inputs, &plan.columns, nodes),
                    None => Grid::chosen(
                        &covariance,
                        (&space.inputs, &plan.columns),
                        (tolerable, plan.most_nodes),
                        context.simd,
                    ),
                };
                Arc::new(method.grid.points(space.inputs.all.len()))
            }
            _ => data.points.clone(),
        };
        Ok(Setup { method, sites })
    }

    /// An exact posterior's variance at a training row is always below that row's noise.
    fn doubt_of_bound(
        &self,
        found: &Hyperparameters,
        inference: &Inference,
    ) -> Result<Option<Note>> {
        let Inference { solver, unit, jitter, certainties, .. } = inference;
        let data = self.data;
        if solver.method.kind != Kind::Sparse || data.has_classes {
            return Ok(None);
        }
        let points = data.select(&sample(data.rows(), CHECKED_ROWS, solver.method.seed)).points;
        let prior: f64 = solver.covariance.diagonal((*points).as_ref()).iter().sum();
        let explained = certainties[0].explained((*points).as_ref(), false, self.machine)?.sum();
        let noise = found.noise * data.rows() as f64 / data.total_weight() + jitter;
        let share = (prior - explained) / points.nrows() as f64 * unit * unit / noise;
        let message = format!(
            "the inducing points miss a variance of {share:.1} times the noise's, so deviations are \
             too wide and means too smooth. Raise n_inducing"
        );
        Ok((share > 1.0).then(|| Note::new("few_inducing_points", message)))
    }

    fn doubts(&self, found: &Hyperparameters, inference: &Inference) -> Vec<Note> {
        let Inference { solver, unit, jitter, .. } = inference;
        let mut notes = Vec::new();
        if self.plan.method.is_single && !solver.method.is_single {
            let message = "float32 is too coarse for so little noise, so the host used float64";
            notes.push(Note::new("float64_used", message));
        }
        if *jitter > 0.0 {
            let message = format!(
                "the noise is too small for the arithmetic, so a jitter of {jitter:.1e} was added to \
                 its variance. Give at least that much noise"
            );
            notes.push(Note::new("jitter", message));
        }
        if !inference.is_converged {
            let message = match self.data.has_classes {
                true => {
                    "Newton's method did not converge, so the probabilities are rough. Give a smaller variance"
                }
                false => {
                    "conjugate gradients did not converge, so the means are rough. Raise max_cg_iter or preconditioner_rank"
                }
            };
            notes.push(Note::new("not_converged", message));
        }
        let error = solver.method.grid.error(
            &solver.covariance,
            &self.space.inputs,
            self.machine.context.simd,
        );
        let share = error * unit * unit / (found.noise + jitter);
        if share > COARSE_GRID_ERROR {
            let message = format!(
                "the grid is coarse for this kernel: its error is {share:.2} times the noise's variance. \
                 Raise grid_size, or choose the solver cg"
            );
            notes.push(Note::new("coarse_grid", message));
        }
        notes
    }
}
