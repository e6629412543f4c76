//! The table of vectors, from the numbers that training moves.
//!
//! A curve is a line in the robustly scaled value plus a step across each piece, so what is learned
//! at one value carries over to its neighbours. A rare level moves less than a common one.

use crate::inputs::{Encoded, Input, Inputs, add_scaled};
use crate::shape::{SIZE, Vector};

/// A level of so many rows moves half as fast as the most common.
const ROWS_FOR_HALF_PACE: f32 = 10.0;
/// In interquartile ranges. Scaled values approach it smoothly (Holzmüller et al. 2024).
const FARTHEST: f64 = 3.0;
/// How far a curve's steps move it, all together.
const STEPS_PACE: f32 = 2.0;

/// A curve's own numbers are its gap's vector, then its slope, then its steps.
pub struct Vectors<'a> {
    inputs: &'a Inputs,
    /// For each knot its scaled value, and for each other vector its pace.
    factors: Vec<f32>,
}

impl<'a> Vectors<'a> {
    pub fn new(inputs: &'a Inputs, rows: &Encoded) -> Self {
        let counts = inputs.totals(rows, |_, share| share.abs().into());
        let pace = |&rows: &f64| rows as f32 / (rows as f32 + ROWS_FOR_HALF_PACE);
        let mut factors: Vec<f32> = counts.iter().map(pace).collect();
        for (input, &start) in inputs.all.iter().zip(&inputs.starts) {
            if let Input::Curve(knots) = input {
                let scaled = scaled(knots, &counts[start + 1..][..knots.len()]);
                factors[start + 1..].iter_mut().zip(scaled).for_each(|(own, value)| *own = value);
            }
        }
        Self { inputs, factors }
    }

    /// The first knot and the number of knots of each curve.
    pub fn curves(&self) -> impl Iterator<Item = (usize, usize)> {
        self.inputs.all.iter().zip(&self.inputs.starts).filter_map(|(input, start)| match input {
            Input::Curve(knots) => Some((start + 1, knots.len())),
            _ => None,
        })
    }

    #[inline(always)]
    pub fn table(&self, own: &[Vector], table: &mut [Vector]) {
        for ((vector, own), factor) in table.iter_mut().zip(own).zip(&self.factors) {
            *vector = own.map(|number| number * factor);
        }
        for (first, knots) in self.curves() {
            let mut sum = [0.0; SIZE];
            let pace = STEPS_PACE / (knots as f32).sqrt();
            // Less the mean over the knots, so that a step does not shift the whole curve.
            (1..knots).for_each(|step| {
                add_scaled(&mut sum, -pace * share_above(step, knots), &own[first + step]);
            });
            for knot in 0..knots {
                add_scaled(&mut sum, if knot > 0 { pace } else { 0.0 }, &own[first + knot]);
                table[first + knot] = sum;
                add_scaled(&mut table[first + knot], self.factors[first + knot], &own[first]);
            }
        }
    }

    /// The gradient by its own numbers, from that by the table.
    #[inline(always)]
    pub fn gradient(&self, of_table: &[Vector], out: &mut [Vector]) {
        for ((vector, own), factor) in out.iter_mut().zip(of_table).zip(&self.factors) {
            *vector = own.map(|number| number * factor);
        }
        for (first, knots) in self.curves() {
            let mut above = [0.0; SIZE];
            let mut slope = [0.0; SIZE];
            let pace = STEPS_PACE / (knots as f32).sqrt();
            for knot in (first..first + knots).rev() {
                add_scaled(&mut above, pace, &of_table[knot]);
                add_scaled(&mut slope, self.factors[knot], &of_table[knot]);
                out[knot] = above;
            }
            (1..knots).for_each(|step| {
                add_scaled(&mut out[first + step], -share_above(step, knots), &above);
            });
            out[first] = slope;
        }
    }
}

#[inline(always)]
fn share_above(step: usize, knots: usize) -> f32 {
    (knots - step) as f32 / knots as f32
}

/// Each knot's distance from the median, in interquartile ranges, or failing that in half ranges.
fn scaled(knots: &[f64], counts: &[f64]) -> impl Iterator<Item = f32> {
    let total: f64 = counts.iter().sum();
    let [low, median, high] = [0.25, 0.5, 0.75].map(|share| {
        let mut seen = 0.0;
        let reached = counts.iter().position(|count| {
            seen += count;
            seen >= share * total
        });
        knots[reached.unwrap_or(0)] / 2.0
    });
    let spread =
        if high > low { high - low } else { knots[knots.len() - 1] / 4.0 - knots[0] / 4.0 };
    knots.iter().map(move |knot| {
        let far = ((knot / 2.0 - median) / spread.max(f64::MIN_POSITIVE)).clamp(-1e6, 1e6);
        (far / (1.0 + (far / FARTHEST).powi(2)).sqrt()) as f32
    })
}
