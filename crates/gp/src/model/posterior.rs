//! How sure the process is: variances, covariances and drawn functions.

use std::f64::consts::TAU;

use faer::{Mat, MatRef};
use tabmill_base::memory::zeros;
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Result};
use tabmill_device::Seat;
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{Latent, Posterior, Spread};
use tabmill_table::Features;

use super::Process;
use crate::linear::{self, Triangle, add_tall_product, combine, spans};
use crate::machine::Machine;
use crate::plan::check_room;

impl Process {
    /// [`Certainty::explained`](crate::solver::Certainty::explained), by the one at `place`.
    fn explained(
        &self,
        place: usize,
        points: MatRef<'_, f64>,
        is_joint: bool,
        machine: Machine<'_>,
    ) -> Result<Mat<f64>> {
        let (kept, built) = &self.certainties[place];
        let certainty = match built.get() {
            Some(certainty) => certainty,
            None => {
                // On the CPU, so that the model's variances do not depend on where it first ran.
                let restored =
                    self.solver.restore(kept, Machine { seat: &Seat::default(), ..machine })?;
                built.get_or_init(|| restored)
            }
        };
        certainty.explained(points, is_joint, machine)
    }

    /// The outputs that the certainty at `place` is for, each with what its deviations are multiplied by.
    fn sharing(&self, place: usize) -> impl Iterator<Item = (usize, f64)> {
        let all = self.facts.stretches.iter().map(|own| own * self.facts.unit).enumerate();
        all.filter(move |own| self.certainties.len() == 1 || own.0 == place)
    }

    /// For each point and output.
    pub(super) fn variances(
        &self,
        points: MatRef<'_, f64>,
        machine: Machine<'_>,
    ) -> Result<Vec<f64>> {
        let prior = self.solver.covariance.diagonal(points);
        let outputs = self.outputs();
        let mut all = zeros(prior.len() * outputs, "the variances")?;
        for place in 0..self.certainties.len() {
            let explained = self.explained(place, points, false, machine)?;
            for (output, scale) in self.sharing(place) {
                for (row, prior) in prior.iter().enumerate() {
                    all[row * outputs + output] =
                        (prior - explained[(row, 0)]).max(0.0) * scale * scale;
                }
            }
        }
        Ok(all)
    }

    /// In the solver's unit.
    fn covariances(
        &self,
        place: usize,
        points: MatRef<'_, f64>,
        machine: Machine<'_>,
    ) -> Result<Mat<f64>> {
        let embedded = self.solver.covariance.embed::<f64>(points);
        let mut all = self.solver.covariance.matrix([&embedded; 2], machine.context)?;
        combine(
            all.as_mut(),
            self.explained(place, points, true, machine)?.as_ref(),
            |prior, own| prior - own,
        );
        for row in 0..all.nrows() {
            all[(row, row)] = all[(row, row)].max(0.0);
            (0..row).for_each(|own| all[(own, row)] = all[(row, own)]);
        }
        Ok(all)
    }

    fn joint(
        &self,
        points: MatRef<'_, f64>,
        means: &[f64],
        spread: Spread,
        machine: Machine<'_>,
    ) -> Result<Vec<f64>> {
        let rows = points.nrows();
        let outputs = self.outputs();
        let width = if let Spread::Draws { count, .. } = spread { count } else { rows };
        let values = rows as f64
            * (3.0 * (rows + self.sites.nrows()) as f64 + (outputs + 2) as f64 * width as f64);
        check_room(8.0 * values, rows)?;
        let mut all = zeros(rows * width * outputs, "a covariance matrix")?;
        for place in 0..self.certainties.len() {
            let covariances = self.covariances(place, points, machine)?;
            let Spread::Draws { count, seed, .. } = spread else {
                for (output, scale) in self.sharing(place) {
                    let values = covariances.col_iter().flat_map(|own| own.iter());
                    all[output..]
                        .iter_mut()
                        .step_by(outputs)
                        .zip(values)
                        .for_each(|(own, value)| *own = value * scale * scale);
                }
                continue;
            };
            let root = square_root(covariances, machine.context)?;
            for (output, scale) in self.sharing(place) {
                let stream = Stream::new(seed, Purpose::Samples).branch(output as u64);
                let normals = Mat::from_fn(rows, count, |row, draw| {
                    normal(stream.branch(draw as u64), row as u64)
                });
                let mut draws = linear::zeros(rows, count, "the samples")?;
                add_tall_product(
                    draws.as_mut(),
                    [root.as_ref(), normals.as_ref()],
                    scale,
                    machine.context,
                )?;
                for (row, cell) in (output..).step_by(outputs).take(rows).enumerate() {
                    let pairs = all[cell * count..].iter_mut().zip(draws.row(row).iter());
                    pairs.for_each(|(own, draw)| *own = means[cell] + draw);
                }
            }
        }
        Ok(all)
    }
}

/// Box and Muller's transform.
fn normal(stream: Stream, place: u64) -> f64 {
    (-2.0 * (1.0 - stream.unit(2 * place)).ln()).sqrt() * (TAU * stream.unit(2 * place + 1)).cos()
}

/// The Cholesky factor, after the least jitter that gives one.
fn square_root(mut matrix: Mat<f64>, context: &Context<'_>) -> Result<Mat<f64>> {
    let size = matrix.nrows();
    let mut jitter = 1e-12 * (0..size).map(|own| matrix[(own, own)]).fold(1e-280, f64::max);
    while jitter.is_finite() {
        (0..size).for_each(|own| matrix[(own, own)] += jitter);
        if let Some(factor) = Triangle::<f64>::of(matrix.as_ref(), context)?.factorise(context)? {
            return Ok(Mat::from_fn(
                size,
                size,
                |row, own| if row < own { 0.0 } else { factor.at(row, own) },
            ));
        }
        jitter *= 10.0;
    }
    Err(tabmill_base::Error::data(
        "the covariances are not finite. Give rows nearer to the training rows",
    ))
}

impl Posterior for Process {
    fn latent(
        &self,
        features: &Features<'_>,
        spread: Spread,
        seat: &Seat,
        context: &Context<'_>,
    ) -> Result<Latent> {
        let machine = Machine { context, seat };
        let mut all = Latent { means: Vec::new(), spread: Vec::new() };
        let length =
            if spread == Spread::Variances { super::ROWS_AT_ONCE } else { features.len().max(1) };
        for own in spans(features.len(), length) {
            let points = self.space.inputs.read(features, &features.rows().slice(own), context)?;
            all.means.extend(self.means(points.as_ref(), machine)?);
            match spread {
                Spread::Variances => all.spread.extend(self.variances(points.as_ref(), machine)?),
                _ => all.spread = self.joint(points.as_ref(), &all.means, spread, machine)?,
            }
        }
        Ok(all)
    }

    fn noises(&self) -> Vec<f64> {
        let noise = self.facts.noise * self.facts.noise_factor.unwrap_or(1.0) + self.facts.jitter;
        self.facts.stretches.iter().map(|stretch| noise * stretch * stretch).collect()
    }

    fn facts(&self) -> Settings {
        let method = &self.solver.method;
        let all = [
            ("kernel", json!(self.kernel.to_string())),
            ("noise", json!((!self.task.has_probabilities()).then_some(self.facts.noise))),
            ("jitter", json!(self.facts.jitter)),
            ("log_marginal_likelihood", json!(self.facts.log_likelihood)),
            ("steps", json!(self.facts.steps)),
            ("solver", json!(method.kind)),
            ("dtype", json!(if method.is_single { "float32" } else { "float64" })),
            ("sites", json!(self.sites.nrows())),
        ];
        all.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}
