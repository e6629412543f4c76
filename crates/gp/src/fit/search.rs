//! Learning the hyperparameters: on a sample first, where that is cheap, and then with the solver.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::text::count;
use tabmill_base::{Error, Note, Progress, Result};

use super::lbfgs::Climb;
use super::{Data, Hyperparameters, Inference, Setup, inducing};
use crate::covariance::{Covariance, Space};
use crate::kernel::{Part, Start};
use crate::machine::Machine;
use crate::mean::Mean;
use crate::parameters::Recipe;
use crate::plan::Plan;
use crate::solver::ski::Grid;
use crate::solver::{Kind, Method};

/// The rows of the sample are this share of all, within these limits.
const SAMPLE_SHARE: usize = 4;
const SAMPLE_ROWS: [usize; 2] = [300, 1000];
/// Tried on the length scales of a lone kernel, whose likelihood often has a summit at "all is noise".
const LENGTH_FACTORS: [f64; 5] = [1.0, 0.25, 1.0 / 16.0, 1.0 / 64.0, 1.0 / 256.0];
/// Beyond this the Laplace approximation is poor, and separable classes would drive it on for ever.
const MOST_LOGIT_VARIANCE: f64 = 1e3;
/// A grid's error may be this share of the noise, and less where many rows average the noise away.
const GRID_ERROR: f64 = 1e-6;
const COARSE_GRID_ERROR: f64 = 0.02;

pub struct Job<'a> {
    pub recipe: &'a Recipe,
    pub plan: &'a Plan,
    pub space: &'a Space,
    pub mean: Mean,
    pub data: &'a Data,
    pub machine: Machine<'a>,
    /// For each class, the function that was most probable under the last kernel.
    pub modes: RefCell<Vec<Vec<f64>>>,
}

/// `count` of so many `rows`, in order.
pub fn sample(rows: usize, count: usize, seed: u64) -> Vec<usize> {
    let (stream, mut all) = (Stream::new(seed, Purpose::RowSample), (0..rows).collect::<Vec<_>>());
    for place in 0..count.min(rows) {
        all.swap(place, place + (stream.unit(place as u64) * (rows - place) as f64) as usize);
    }
    all.truncate(count);
    all.sort_unstable();
    all
}

impl Job<'_> {
    /// Learns from `earlier` hyperparameters, or else from the start, and conditions on the rows.
    pub fn run(
        &self,
        earlier: Option<&Hyperparameters>,
        notes: &mut Vec<Note>,
    ) -> Result<(Hyperparameters, Inference)> {
        let start = self.start()?;
        let (mut found, bounds) = (earlier.unwrap_or(&start).clone(), self.bounds(&start));
        if earlier.is_none() && !bounds.is_empty() {
            found = self.on_sample(found, &bounds)?;
        }
        let mut setup = self.setup(&found)?;
        if !bounds.is_empty() {
            let mut searching = setup.clone();
            // The bound's gradient is a small difference of large sums.
            searching.method.is_single &= setup.method.kind != Kind::Sparse;
            let (method, most) = (&setup.method, self.recipe.given.search_rows);
            let some = (method.kind != Kind::Ski && most < self.data.rows())
                .then(|| self.data.select(&sample(self.data.rows(), most, method.seed)));
            let job = Job {
                data: some.as_ref().unwrap_or(self.data),
                modes: RefCell::default(),
                ..*self
            };
            if matches!(method.kind, Kind::Cholesky | Kind::Cg) {
                searching.sites = job.data.points.clone();
            }
            let ran_out;
            (found, ran_out) = job.climb("learning the kernel", &searching, &found, &bounds)?;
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
        self.machine.context.report(Progress::Stage("solving"));
        let inference = self.infer(&setup, &found, false)?.ok_or_else(|| {
            Error::data(
                "the kernel matrix cannot be solved with, as its values are too large for the noise. \
                 Rescale the columns, or set normalize, or use float64",
            )
        })?;
        notes.extend(self.doubts(&found, &inference));
        Ok((found, inference))
    }

    pub fn infer(
        &self,
        setup: &Setup,
        given: &Hyperparameters,
        wants_gradient: bool,
    ) -> Result<Option<Inference>> {
        match self.data.has_classes {
            true => self.classify(setup, given, wants_gradient),
            false => self.regress(setup, given, wants_gradient),
        }
    }

    /// The variance that the kernel has to account for.
    fn signal(&self) -> f64 {
        match self.mean {
            _ if self.data.has_classes => 4.0,
            Mean::Zero => self.data.power(0, 0.0),
            _ => self.data.variance(0),
        }
    }

    pub fn start(&self) -> Result<Hyperparameters> {
        let (given, data) = (&self.recipe.given, self.data);
        let follows_data = given.normalize || given.optimize;
        let is_scaled = given.normalize || (given.optimize && given.kernel.is_none());
        let start = Start {
            inputs: &self.space.inputs,
            follows_data,
            variance: is_scaled.then(|| self.signal()),
        };
        let noise = match given.noise {
            _ if data.has_classes => 0.0,
            _ if !data.noises.is_empty() => {
                crate::real::dot(&data.noises, &data.weights) / data.total_weight()
            }
            Some(noise) => noise,
            None => 0.1 * data.variance(0),
        };
        Ok(Hyperparameters { kernel: self.recipe.kernel.clone().settled(start)?, noise, steps: 0 })
    }

    fn learns_noise(&self) -> bool {
        self.recipe.given.noise.is_none() && self.data.noises.is_empty() && !self.data.has_classes
    }

    /// The logarithms of what is learned.
    fn place(&self, given: &Hyperparameters) -> Vec<f64> {
        let free = given.kernel.free().into_iter().filter(|_| self.recipe.given.optimize);
        free.map(|own| own.1)
            .chain(self.learns_noise().then_some(given.noise))
            .map(f64::ln)
            .collect()
    }

    fn at(&self, like: &Hyperparameters, place: &[f64]) -> Hyperparameters {
        let (mut own, mut values) = (like.clone(), place.iter().map(|own| own.exp()));
        if self.recipe.given.optimize {
            own.kernel.visit_free(&mut |_, value| *value = values.next().unwrap_or(*value));
        }
        own.noise = values.next().unwrap_or(own.noise);
        own
    }

    /// Wide limits that take in both the start and the data's own scales.
    fn bounds(&self, start: &Hyperparameters) -> Vec<[f64; 2]> {
        let spreads = || self.space.inputs.all.iter().map(|own| own.spread);
        let (signal, is_single) = (self.signal(), self.plan.method.is_single);
        let of_kernel = start.kernel.free().into_iter().map(|(part, value)| match part {
            Part::Length => {
                [spreads().fold(value, f64::min) / 1e5, spreads().fold(value, f64::max) * 1e5]
            }
            Part::Period | Part::Alpha => [value / 1e5, value * 1e5],
            Part::Variance if self.data.has_classes => {
                [value.min(signal) / 1e12, value.max(MOST_LOGIT_VARIANCE)]
            }
            Part::Variance => {
                [value.min(signal) / 1e12, value.max(signal) * if is_single { 1e3 } else { 1e6 }]
            }
        });
        let of_noise = [start.noise * if is_single { 1e-4 } else { 1e-8 }, 100.0 * signal];
        let all = of_kernel
            .filter(|_| self.recipe.given.optimize)
            .chain(self.learns_noise().then_some(of_noise));
        all.map(|own| own.map(|limit| limit.clamp(1e-300, 1e300).ln())).collect()
    }

    fn on_sample(&self, start: Hyperparameters, bounds: &[[f64; 2]]) -> Result<Hyperparameters> {
        let (rows, [fewest, most]) = (self.data.rows(), SAMPLE_ROWS);
        let data = self.data.select(&sample(
            rows,
            (rows / SAMPLE_SHARE).clamp(fewest, most),
            self.plan.method.seed,
        ));
        let job = Job {
            data: &data,
            machine: Machine { seat: &Default::default(), ..self.machine },
            modes: RefCell::default(),
            ..*self
        };
        let method = Method { kind: Kind::Cholesky, is_single: false, ..self.plan.method.clone() };
        let (setup, mut best) =
            (Setup { method, sites: data.points.clone() }, (f64::MIN, start.clone()));
        let is_lone = self.recipe.given.optimize && start.kernel.leaves().len() == 1;
        for factor in LENGTH_FACTORS.into_iter().filter(|_| is_lone) {
            let mut own = start.clone();
            own.kernel.visit_free(&mut |part, value| {
                *value *= if part == Part::Length { factor } else { 1.0 }
            });
            // Each is judged with the noise that suits it, or a noisy target would favour the shortest.
            for noise in [1.0, 8.0].into_iter().take(1 + usize::from(self.learns_noise())) {
                own.noise = start.noise * noise;
                let height =
                    job.infer(&setup, &own, false)?.map_or(f64::MIN, |own| own.log_likelihood);
                if height > best.0 + 1.0 {
                    best = (height, own.clone());
                }
            }
        }
        if rows < 2 * data.rows() {
            return Ok(best.1);
        }
        let mut found = job.climb("learning the kernel on a sample", &setup, &best.1, bounds)?.0;
        // A sample cannot see faint effects, and the search could not return from where it put them.
        let (first, last) = (self.place(&best.1), self.place(&found));
        let near = first.iter().zip(last).map(|(first, last)| last.clamp(first - 7.0, first + 3.0));
        found = self.at(&found, &near.collect::<Vec<_>>());
        Ok(found)
    }

    fn climb(
        &self,
        stage: &str,
        setup: &Setup,
        from: &Hyperparameters,
        bounds: &[[f64; 2]],
    ) -> Result<(Hyperparameters, bool)> {
        let (context, most_steps) = (self.machine.context, self.recipe.given.max_iter);
        let evaluate = |place: &[f64]| {
            let found = self.infer(setup, &self.at(from, place), true)?;
            Ok(found.map(|Inference { log_likelihood, mut gradient, .. }| {
                gradient.drain(..if self.recipe.given.optimize { 0 } else { gradient.len() - 1 });
                gradient.truncate(place.len());
                (log_likelihood, gradient)
            }))
        };
        let steps = Cell::new(0);
        let watch = |step, height| {
            steps.set(step);
            context.report(Progress::round(
                stage,
                [step, most_steps],
                "log_likelihood",
                &[("training", height)],
            ));
            !context.has_enough()
        };
        // A gain of a half is one standard error in one hyperparameter.
        let tolerance = match setup.method.kind {
            Kind::Cg | Kind::Ski => 0.2,
            Kind::Sparse => 0.01 + 1e-6 * self.data.rows() as f64,
            Kind::Cholesky if setup.method.is_single || self.data.has_classes => 5e-3,
            Kind::Cholesky => 1e-4,
        };
        let start = self
            .place(from)
            .into_iter()
            .zip(bounds)
            .map(|(own, [low, high])| own.clamp(*low, *high));
        let climb = Climb { bounds, tolerance, most_steps, evaluate: &evaluate, watch: &watch };
        let (place, ran_out) = climb.from(start.collect())?;
        Ok((Hyperparameters { steps: steps.get().max(1), ..self.at(from, &place) }, ran_out))
    }

    /// The sites that suit a kernel.
    pub fn setup(&self, given: &Hyperparameters) -> Result<Setup> {
        let (Self { data, plan, space, .. }, context) = (self, self.machine.context);
        let (covariance, mut method) =
            (Covariance::new(&given.kernel, space)?, plan.method.clone());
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

    fn doubts(&self, found: &Hyperparameters, inference: &Inference) -> Vec<Note> {
        let (Inference { solver, unit, jitter, .. }, mut notes) = (inference, Vec::new());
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
                    "Newton's method did not converge, so the probabilities are rough. Use float64, or a smaller variance"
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
