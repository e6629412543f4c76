//! Learning the hyperparameters: on a sample first, where that is cheap, and then with the solver.

use std::cell::{Cell, RefCell};

use tabmill_base::{Progress, Result};
use tabmill_device::Seat;

use super::lbfgs::Climb;
use super::{Data, Hyperparameters, Inference, Job, Setup, sample};
use crate::kernel::Part;
use crate::machine::Machine;
use crate::solver::{Kind, Method};

/// The rows of the sample are this share of all, within these limits.
const SAMPLE_SHARE: usize = 4;
const SAMPLE_ROWS: [usize; 2] = [300, 1000];
/// Tried on the length scales of a lone kernel, whose likelihood often has a summit at "all is noise".
const LENGTH_FACTORS: [f64; 5] = [1.0, 0.25, 1.0 / 16.0, 1.0 / 64.0, 1.0 / 256.0];
/// Separable classes would raise it for ever, while the Laplace approximation's probabilities sink to a half.
const MOST_LOGIT_VARIANCE: f64 = 25.0;
/// The prior of the default kernel: the logarithm of a length scale is normal, so far above its
/// start and with this deviation, and the density of the noise's logarithm rises with this slope.
const LENGTH_PRIOR: [f64; 2] = [1.0, 1.5];
const NOISE_PRIOR: f64 = 2.0;

/// Its places are the logarithms of what is learned: the kernel's free values, and then the noise.
pub struct Search<'a> {
    job: &'a Job<'a>,
    start: &'a Hyperparameters,
    bounds: Vec<[f64; 2]>,
}

impl<'a> Search<'a> {
    /// With wide limits, that take in both the start and the data's own scales.
    pub fn new(job: &'a Job<'a>, start: &'a Hyperparameters) -> Self {
        let spreads = || job.space.inputs.all.iter().map(|own| own.spread);
        let signal = job.signal();
        let of_kernel = start.kernel.free().into_iter().map(|(part, value)| match part {
            Part::Length => {
                [spreads().fold(value, f64::min) / 1e5, spreads().fold(value, f64::max) * 1e5]
            }
            Part::Period | Part::Alpha => [value / 1e5, value * 1e5],
            Part::Variance if job.data.has_classes => {
                [value.min(signal) / 1e12, value.max(MOST_LOGIT_VARIANCE)]
            }
            Part::Variance => [value.min(signal) / 1e12, value.max(signal) * 1e6],
        });
        let of_noise = job.data.learns_noise.then_some([start.noise * 1e-8, 100.0 * signal]);
        let all = of_kernel.filter(|_| job.recipe.given.optimize).chain(of_noise);
        Self {
            job,
            start,
            bounds: all.map(|own| own.map(|limit| limit.clamp(1e-300, 1e300).ln())).collect(),
        }
    }

    pub fn has_work(&self) -> bool {
        !self.bounds.is_empty()
    }

    fn place(&self, given: &Hyperparameters) -> Vec<f64> {
        let free = given.kernel.free().into_iter().filter(|_| self.job.recipe.given.optimize);
        let noise = self.job.data.learns_noise.then_some(given.noise);
        free.map(|own| own.1).chain(noise).map(f64::ln).collect()
    }

    fn at(&self, place: &[f64]) -> Hyperparameters {
        let (mut own, mut values) = (self.start.clone(), place.iter().map(|own| own.exp()));
        if self.job.recipe.given.optimize {
            own.kernel.visit_free(&mut |_, value| *value = values.next().unwrap_or(*value));
        }
        own.noise = values.next().unwrap_or(own.noise);
        own
    }

    /// The log prior, whose gradient is added to `gradient`. A length scale for each of many columns
    /// can explain a few rows' noise away; a kernel of the user's own is left to the likelihood.
    fn prior(&self, place: &[f64], gradient: &mut [f64]) -> f64 {
        let given = &self.job.recipe.given;
        let free = self.start.kernel.free();
        let [shift, deviation] = LENGTH_PRIOR;
        if given.kernel.is_some() || !given.optimize {
            return 0.0;
        }
        let of_one = |(own, slope): (usize, &mut f64)| {
            let (height, steepness) = match free.get(own) {
                Some((Part::Length, start)) => {
                    let distance = (place[own] - start.ln() - shift) / deviation;
                    (-0.5 * distance * distance, -distance / deviation)
                }
                Some(_) => (0.0, 0.0),
                // It is flat above the start, so that two or three rows do not become all noise.
                None => {
                    let ratio = place[own].exp() / self.start.noise;
                    (-NOISE_PRIOR * ratio.recip().ln_1p(), NOISE_PRIOR / (1.0 + ratio))
                }
            };
            *slope += steepness;
            height
        };
        gradient.iter_mut().enumerate().map(of_one).sum()
    }

    fn some_rows(&self, count: usize) -> Data {
        self.job
            .data
            .select(&sample(self.job.data.rows(), count, self.job.plan.method.seed))
            .tempered()
    }

    /// A better start than `from`, by the exact solver on a few rows.
    pub fn on_sample(&self, from: Hyperparameters) -> Result<Hyperparameters> {
        let rows = self.job.data.rows();
        let [fewest, most] = SAMPLE_ROWS;
        let data = self.some_rows((rows / SAMPLE_SHARE).clamp(fewest, most));
        let machine = Machine { seat: &Seat::default(), ..self.job.machine };
        let job = Job { data: &data, machine, modes: RefCell::default(), ..*self.job };
        let method = Method { kind: Kind::Cholesky, is_single: false, ..job.plan.method.clone() };
        let setup = Setup { method, sites: data.points.clone() };
        let mut best = (f64::MIN, from.clone());
        let is_lone = job.recipe.given.optimize && from.kernel.leaves().len() == 1;
        for factor in LENGTH_FACTORS.into_iter().filter(|_| is_lone && !job.is_late()) {
            let mut own = from.clone();
            own.kernel.visit_free(&mut |part, value| {
                *value *= if part == Part::Length { factor } else { 1.0 }
            });
            // Each is judged with the noise that suits it, or a noisy target would favour the shortest.
            for noise in [1.0, 8.0].into_iter().take(1 + usize::from(data.learns_noise)) {
                own.noise = from.noise * noise;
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
        let found = self.climb(&job, "learning the kernel on a sample", &setup, &best.1)?.0;
        // A sample cannot see faint effects, and the search could not return from where it put them.
        let pairs = self.place(&best.1).into_iter().zip(self.place(&found));
        Ok(self.at(&pairs
            .map(|(first, last)| last.clamp(first - 7.0, first + 3.0))
            .collect::<Vec<_>>()))
    }

    /// The best that the job's own solver finds, and whether its steps ran out.
    pub fn with_solver(
        &self,
        setup: &Setup,
        from: &Hyperparameters,
    ) -> Result<(Hyperparameters, bool)> {
        let (mut setup, kind, most) =
            (setup.clone(), setup.method.kind, self.job.recipe.given.search_rows);
        // The bound's gradient is a small difference of large sums.
        setup.method.is_single &= kind != Kind::Sparse;
        let some = (kind != Kind::Ski && most < self.job.data.rows()).then(|| self.some_rows(most));
        let job = Job {
            data: some.as_ref().unwrap_or(self.job.data),
            modes: RefCell::default(),
            ..*self.job
        };
        if matches!(kind, Kind::Cholesky | Kind::Cg) {
            setup.sites = job.data.points.clone();
        }
        self.climb(&job, "learning the kernel", &setup, from)
    }

    fn climb(
        &self,
        job: &Job<'_>,
        stage: &str,
        setup: &Setup,
        from: &Hyperparameters,
    ) -> Result<(Hyperparameters, bool)> {
        let context = job.machine.context;
        let given = &job.recipe.given;
        let bounds = &self.bounds;
        let evaluate = |place: &[f64]| {
            if job.is_late() {
                return Ok(None);
            }
            let found = job.infer(setup, &self.at(place), true)?;
            Ok(found.map(|Inference { log_likelihood, mut gradient, .. }| {
                gradient.drain(..if given.optimize { 0 } else { gradient.len() - 1 });
                gradient.truncate(place.len());
                (log_likelihood + self.prior(place, &mut gradient), gradient)
            }))
        };
        let steps = Cell::new(1);
        let most_steps = given.max_iter;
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
        // A gain of a half is one standard error in one hyperparameter. Many take long over the last bit.
        let tolerance: f64 = match setup.method.kind {
            Kind::Cg | Kind::Ski => 0.2,
            Kind::Sparse => 0.01 + 1e-6 * job.data.rows() as f64,
            Kind::Cholesky if setup.method.is_single || job.data.has_classes => 5e-3,
            Kind::Cholesky => 1e-4,
        };
        let tolerance = tolerance.max((2e-3 * (bounds.len() as f64 - 15.0)).min(0.1));
        let start = self
            .place(from)
            .into_iter()
            .zip(bounds)
            .map(|(own, [low, high])| own.clamp(*low, *high));
        let climb = Climb { bounds, tolerance, most_steps, evaluate: &evaluate, watch: &watch };
        let (place, ran_out) = climb.from(start.collect())?;
        Ok((Hyperparameters { steps: steps.get(), ..self.at(&place) }, ran_out))
    }
}
