//! The kernel among a grid's nodes, as a convolution by FFT. The whole grid is transformed at once,
//! so the kernel need not be a product over axes.

use std::sync::Arc;

use faer::reborrow::ReborrowMut;
use faer::{Mat, MatRef};
use rustfft::num_complex::Complex64;
use rustfft::{Fft, FftPlanner};
use tabmill_base::{Context, Result};
use tabmill_device::{Gpu, Library};

use super::Grid;
use crate::covariance::{Covariance, Embedded, Slopes};
use crate::gpu::libraries::convolve;
use crate::linear::{column, scale_columns, split_columns, upright};
use crate::machine::Machine;

pub struct Circulant {
    covariance: Arc<Covariance>,
    /// One for each axis, long enough that no lag wraps onto another.
    transforms: Vec<Arc<dyn Fft<f64>>>,
    /// Where each node lies in the padded grid.
    places: Vec<usize>,
    /// The padded grid as lags from an origin, and that origin.
    lags: [Embedded<f64>; 2],
    /// The kernel's transform, divided by its length.
    spectrum: Vec<f64>,
}

/// The least number from `least` on that has no prime factor above 5.
fn smooth_length(least: usize) -> usize {
    let strip = |number: usize, prime: usize| {
        std::iter::successors(Some(number), |own| (own % prime == 0).then(|| own / prime))
            .last()
            .unwrap_or(1)
    };
    (least..).find(|&own| [2, 3, 5].into_iter().fold(own, strip) == 1).unwrap_or(least)
}

impl Circulant {
    pub fn new(
        covariance: &Arc<Covariance>,
        grid: &Grid,
        columns: usize,
        context: &Context<'_>,
    ) -> Self {
        let lengths: Vec<usize> =
            grid.lines.iter().map(|own| smooth_length(2 * own.nodes - 1)).collect();
        let size = lengths.iter().product();
        let mut lags = Mat::zeros(size, columns);
        let mut places = vec![0];
        let mut stride = 1;
        for (line, &length) in grid.lines.iter().zip(&lengths) {
            for (place, value) in lags.col_as_slice_mut(line.column).iter_mut().enumerate() {
                let step = place / stride % length;
                let lag = if 2 * step > length { step as f64 - length as f64 } else { step as f64 };
                *value = line.start + line.spacing * lag;
            }
            places = (0..line.nodes)
                .flat_map(|step| places.iter().map(move |own| own + step * stride))
                .collect();
            stride *= length;
        }
        let lags = [lags.as_ref(), lags.subrows(0, 1)].map(|own| covariance.embed(own));
        let mut planner = FftPlanner::new();
        let transforms = lengths.iter().map(|&own| planner.plan_fft_forward(own)).collect();
        let mut own =
            Self { covariance: covariance.clone(), transforms, places, lags, spectrum: Vec::new() };
        let values = covariance.between([&own.lags[0], &own.lags[1]], context.simd);
        let mut values = values.col_as_slice(0).iter().map(Complex64::from).collect();
        own.transform(&mut values);
        own.spectrum = values.iter().map(|own| own.re / size as f64).collect();
        own
    }

    /// Along each axis in turn, moving it from first to last.
    fn transform(&self, values: &mut Vec<Complex64>) {
        let mut turned =
            vec![Complex64::ZERO; if self.transforms.len() > 1 { values.len() } else { 0 }];
        for transform in &self.transforms {
            transform.process(values);
            if !turned.is_empty() {
                let runs = values.len() / transform.len();
                for (run, values) in values.chunks(transform.len()).enumerate() {
                    turned[run..]
                        .iter_mut()
                        .step_by(runs)
                        .zip(values)
                        .for_each(|(own, value)| *own = *value);
                }
                std::mem::swap(values, &mut turned);
            }
        }
    }

    /// The first column as the real part, and any second as the imaginary part.
    fn padded(&self, columns: MatRef<'_, f64>) -> Vec<Complex64> {
        let mut values = vec![Complex64::ZERO; self.spectrum.len()];
        self.places
            .iter()
            .zip(column(columns, 0))
            .for_each(|(&place, own)| values[place].re = *own);
        if columns.ncols() > 1 {
            self.places
                .iter()
                .zip(column(columns, 1))
                .for_each(|(&place, own)| values[place].im = *own);
        }
        values
    }

    pub fn product(&self, values: MatRef<'_, f64>, machine: Machine<'_>) -> Result<Mat<f64>> {
        if let Some(out) = machine.with(Library::Fourier, |gpu| self.product_on(gpu, values))? {
            return Ok(out);
        }
        let mut out = values.to_owned();
        let context = machine.context.for_work(self.spectrum.len() * values.ncols() * 10);
        context.for_each(split_columns(out.as_mut(), 2), |(_, mut pair), _| {
            // The kernel is real, so one transform serves two columns, if they are of one size.
            let sizes: Vec<f64> =
                pair.as_ref().col_iter().map(|own| own.norm_max().max(f64::MIN_POSITIVE)).collect();
            scale_columns(pair.rb_mut(), sizes.iter().map(|own| 1.0 / own));
            let mut padded = self.padded(pair.as_ref());
            self.transform(&mut padded);
            // The inverse transform is the conjugate of the transform of the conjugate.
            padded.iter_mut().zip(&self.spectrum).for_each(|(own, gain)| *own = own.conj() * gain);
            self.transform(&mut padded);
            for (node, &place) in self.places.iter().enumerate() {
                let parts = [padded[place].re, -padded[place].im];
                sizes
                    .iter()
                    .enumerate()
                    .for_each(|(own, size)| pair[(node, own)] = parts[own] * size);
            }
        })?;
        Ok(out)
    }

    fn product_on(&self, gpu: &Arc<Gpu>, values: MatRef<'_, f64>) -> Result<Mat<f64>> {
        let size = self.spectrum.len();
        let mut out = values.to_owned();
        let lengths: Vec<usize> = self.transforms.iter().map(|own| own.len()).collect();
        for (_, mut group) in split_columns(out.as_mut(), ((1 << 22) / size).clamp(1, 256)) {
            let padded =
                (0..group.ncols()).flat_map(|own| self.padded(group.as_ref().subcols(own, 1)));
            let padded: Vec<f64> = padded.flat_map(|own| [own.re, own.im]).collect();
            for (own, grid) in
                convolve(gpu, &lengths, &self.spectrum, &padded)?.chunks(2 * size).enumerate()
            {
                self.places
                    .iter()
                    .enumerate()
                    .for_each(|(node, place)| group[(node, own)] = grid[2 * place]);
            }
        }
        Ok(out)
    }

    /// The weight of each lag is the correlation of the two sides at it.
    pub fn slopes(&self, sides: [MatRef<'_, f64>; 2], context: &Context<'_>) -> Result<Slopes> {
        let size = self.spectrum.len();
        let mut sums = vec![Complex64::ZERO; size];
        for place in 0..sides[0].ncols() {
            let both = context.for_work(size * 20).map(sides, |side, _| {
                let mut values = self.padded(side.subcols(place, 1));
                self.transform(&mut values);
                values
            })?;
            sums.iter_mut()
                .zip(both[0].iter().zip(&both[1]))
                .for_each(|(sum, own)| *sum += own.0.conj() * own.1);
        }
        self.transform(&mut sums);
        let weights: Vec<f64> = sums.iter().map(|own| own.re / size as f64).collect();
        Ok(self.covariance.slopes(
            [&self.lags[0], &self.lags[1]],
            [0, 0],
            upright(&weights),
            context.simd,
        ))
    }
}
