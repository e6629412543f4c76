//! The rows that are learned from.

use std::sync::Arc;

use faer::Mat;
use tabmill_learn::{Target, Task, Truth};

use crate::inputs::{Points, select};
use crate::real::dot;

#[derive(Clone)]
pub struct Data {
    pub points: Arc<Points>,
    /// For each row and output. Values have their centre taken away and are divided by their
    /// stretch; classes are 0 or 1.
    pub targets: Mat<f64>,
    pub weights: Vec<f64>,
    /// Each row's own variance, or none.
    pub noises: Vec<f64>,
    pub has_classes: bool,
    pub centres: Vec<f64>,
    /// Each output's spread over the first's, so that one kernel serves all.
    pub stretches: Vec<f64>,
}

impl Data {
    pub fn new(points: Arc<Points>, target: &Target, truth: &Truth, is_normalized: bool) -> Self {
        let (outputs, has_classes) = (target.outputs(), target.task.has_probabilities());
        let targets = Mat::from_fn(truth.rows(), outputs, |row, output| match target.task {
            Task::Multiclass => f64::from(truth.targets[row] as usize == output),
            _ => truth.of_output(output)[row],
        });
        let mut own = Self {
            points,
            targets,
            weights: (0..truth.rows()).map(|row| truth.weight(row)).collect(),
            noises: truth.noises.clone(),
            has_classes,
            centres: vec![0.0; outputs],
            stretches: vec![1.0; outputs],
        };
        if is_normalized && !has_classes {
            let spreads: Vec<f64> =
                (0..outputs).map(|output| own.variance(output).sqrt()).collect();
            for (output, spread) in spreads.iter().enumerate() {
                let (centre, stretch) = (own.average(output), spread / spreads[0]);
                own.targets
                    .col_as_slice_mut(output)
                    .iter_mut()
                    .for_each(|own| *own = (*own - centre) / stretch);
                (own.centres[output], own.stretches[output]) = (centre, stretch);
            }
        }
        own
    }

    pub fn rows(&self) -> usize {
        self.weights.len()
    }

    pub fn total_weight(&self) -> f64 {
        self.weights.iter().sum()
    }

    pub fn average(&self, output: usize) -> f64 {
        // About one of the values, so that a constant's average is itself.
        let (values, total) = (self.targets.col_as_slice(output), self.total_weight());
        values[0]
            + values
                .iter()
                .zip(&self.weights)
                .map(|(own, weight)| weight / total * (own - values[0]))
                .sum::<f64>()
    }

    /// The mean square about `centre`, or 1 if that is 0.
    pub fn power(&self, output: usize, centre: f64) -> f64 {
        let squares: Vec<f64> =
            self.targets.col(output).iter().map(|own| (own - centre).powi(2)).collect();
        let power = dot(&squares, &self.weights) / self.total_weight();
        if power > 1e-280 { power } else { 1.0 }
    }

    pub fn variance(&self, output: usize) -> f64 {
        self.power(output, self.average(output))
    }

    pub fn select(&self, rows: &[usize]) -> Self {
        let some = |all: &[f64]| rows.iter().filter_map(|&row| all.get(row)).copied().collect();
        Self {
            points: Arc::new(select((*self.points).as_ref(), rows)),
            targets: select(self.targets.as_ref(), rows),
            weights: some(&self.weights),
            noises: some(&self.noises),
            has_classes: self.has_classes,
            centres: self.centres.clone(),
            stretches: self.stretches.clone(),
        }
    }
}
