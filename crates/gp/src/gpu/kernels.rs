//! Running the kernels of `gp.wgsl` and `gp.cu`, in single precision.
//!
//! Points are stored axis after axis. The *program* has four words for each leaf (its shape, its
//! first axis, the end of its axes, its alpha), two for each term (its leaves as bits, its variance),
//! and each axis's cap. Weights have [`SIDES`] numbers for each site.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{cast_slice, pod_collect_to_vec};
use faer::reborrow::ReborrowMut;
use faer::{Mat, MatMut, MatRef};
use tabmill_base::{Context, Result};
use tabmill_device::{Buffer, Gpu, Kernel, Queue};

use crate::covariance::{Covariance, Embedded};
use crate::kernel::Shape;
use crate::linear::{self, spans};
use crate::real::Real;

const WGSL: &str = include_str!("gp.wgsl");
static PTX: &str = include_str!("gp.ptx");
static FILL: Kernel =
    Kernel { name: "fill_covariances", wgsl: WGSL, bindings: &[1, 2, 3, 4], ptx: PTX };
static WEIGH: Kernel =
    Kernel { name: "weigh_covariances", wgsl: WGSL, bindings: &[1, 2, 3, 4, 5], ptx: PTX };
pub static APPLY_GAINS: Kernel =
    Kernel { name: "apply_gains", wgsl: "", bindings: &[1, 2], ptx: PTX };

/// The right-hand sides of one pass.
pub const SIDES: usize = 16;
/// Software Vulkan ends a thread's loops after 65,535 steps in all.
const MOST_LOOP_STEPS: usize = 30_000;
/// Threads enough to fill a large GPU.
const AMPLE_THREADS: usize = 1 << 17;
const MOST_POINTS: usize = 1 << 17;

/// A kernel that has been sent to a GPU.
pub struct Program<'a> {
    covariance: &'a Covariance,
    queue: Queue,
    words: Buffer,
}

/// The steps of the loops that one value takes.
fn loop_steps(covariance: &Covariance) -> usize {
    let products: usize = covariance.terms.iter().map(|own| own.leaves.len() + 2).sum();
    covariance.axes.len() + 2 * covariance.leaves.len() + products + 3
}

/// Whether one value takes few enough steps for any GPU.
pub fn suits(covariance: &Covariance) -> bool {
    loop_steps(covariance) <= MOST_LOOP_STEPS / 2
}

impl<'a> Program<'a> {
    pub fn new(gpu: &Arc<Gpu>, covariance: &'a Covariance) -> Result<Self> {
        let bits = |value: f64| (value as f32).min(f32::MAX).to_bits();
        let mut words = Vec::new();
        for leaf in &covariance.leaves {
            let shape = match leaf.shape {
                Shape::Rbf | Shape::Periodic => 0,
                Shape::Matern12 => 1,
                Shape::Matern32 => 2,
                Shape::Matern52 => 3,
                Shape::RationalQuadratic => 4,
                Shape::Linear => 5,
            };
            words.extend([shape, leaf.axes.start as u32, leaf.axes.end as u32, bits(leaf.alpha)]);
        }
        for term in &covariance.terms {
            words.extend([term.leaves.iter().map(|leaf| 1 << leaf).sum(), bits(term.variance)]);
        }
        words.extend(covariance.axes.iter().map(|axis| bits(axis.cap)));
        let mut queue = gpu.queue()?;
        Ok(Self { covariance, words: queue.filled(&words)?, queue })
    }

    fn send<T: Real>(&mut self, points: &Embedded<T>, rows: Range<usize>) -> Result<Buffer> {
        let axes = (0..points.ncols()).flat_map(|axis| &points.col_as_slice(axis)[rows.clone()]);
        self.queue.filled(cast_slice(&axes.map(|own| own.wide() as f32).collect::<Vec<_>>()))
    }

    fn receive(&mut self, buffer: &Buffer) -> Result<Vec<f32>> {
        self.queue.read(buffer, buffer.words(), pod_collect_to_vec)
    }

    /// The points that one buffer can hold.
    fn most_points(&self) -> usize {
        (self.queue.most_words() / self.covariance.axes.len().max(SIDES)).clamp(1, MOST_POINTS)
    }

    /// Runs `kernel` on so many rows and columns, with `splits` threads to a row. Each dispatch is
    /// short, since GPUs have watchdogs.
    fn sweep(
        &mut self,
        kernel: &Kernel,
        [rows, columns, splits]: [usize; 3],
        buffers: &[&Buffer],
    ) -> Result<()> {
        let Covariance { leaves, terms, .. } = self.covariance;
        let stretch =
            (MOST_LOOP_STEPS / loop_steps(self.covariance)).min(columns.div_ceil(splits)).min(512);
        let buffers = [&[&self.words], buffers].concat();
        (0..columns).step_by(stretch * splits).try_for_each(|first| {
            let arguments = [rows, columns, first, stretch, leaves.len(), terms.len()];
            self.queue.run(kernel, &arguments, &buffers, [rows.div_ceil(Kernel::THREADS), splits])
        })
    }

    /// As [`Covariance::fill`].
    pub fn fill<T: Real>(
        &mut self,
        [points, others]: [&Embedded<T>; 2],
        first: [usize; 2],
        mut out: MatMut<'_, T>,
    ) -> Result<()> {
        for rows in spans(out.nrows(), self.most_points()) {
            let points = self.send(points, first[0] + rows.start..first[0] + rows.end)?;
            let width = (self.queue.most_words().min(1 << 24) / rows.len()).min(self.most_points());
            for columns in spans(out.ncols(), width) {
                let others = self.send(others, first[1] + columns.start..first[1] + columns.end)?;
                let output = self.queue.buffer(rows.len() * columns.len())?;
                // What a dispatch that was dropped would leave.
                self.queue.write(&output, output.words() - 1, &[f32::NAN])?;
                let splits = (AMPLE_THREADS / rows.len()).clamp(1, columns.len().div_ceil(16));
                self.sweep(
                    &FILL,
                    [rows.len(), columns.len(), splits],
                    &[&points, &others, &output],
                )?;
                let values = self.receive(&output)?;
                if values[values.len() - 1].is_nan() {
                    return Err(self.queue.distrust("a kernel matrix came back unfinished"));
                }
                let place = out.rb_mut().submatrix_mut(
                    rows.start,
                    columns.start,
                    rows.len(),
                    columns.len(),
                );
                let values = MatRef::from_column_major_slice(&values, rows.len(), columns.len());
                linear::combine(place, values, |_, own| T::of(own.into()));
            }
        }
        Ok(())
    }

    /// As [`Covariance::product`].
    pub fn product(
        &mut self,
        [points, sites]: [&Embedded<f32>; 2],
        weights: MatRef<'_, f64>,
        context: &Context<'_>,
    ) -> Result<Mat<f64>> {
        let mut out = linear::zeros(points.nrows(), weights.ncols(), "a kernel product")?;
        let sizes: Vec<f64> =
            weights.col_iter().map(|own| own.norm_max().max(f64::MIN_POSITIVE)).collect();
        let most = self.most_points();
        for columns in spans(sites.nrows(), most.min(1 << 14)) {
            let sites = self.send(sites, columns.clone())?;
            for sides in spans(weights.ncols(), SIDES) {
                let mut narrow = vec![0f32; SIDES * columns.len()];
                for (site, row) in columns.clone().zip(narrow.chunks_mut(SIDES)) {
                    sides.clone().zip(row).for_each(|(side, own)| {
                        *own = (weights[(site, side)] / sizes[side]) as f32
                    });
                }
                let narrow = self.queue.filled(cast_slice(&narrow))?;
                for rows in spans(points.nrows(), most) {
                    context.check()?;
                    let splits = (most / rows.len()).clamp(1, columns.len().div_ceil(256));
                    let points = self.send(points, rows.clone())?;
                    let output = self.queue.buffer(splits * SIDES * rows.len())?;
                    self.queue.clear(&output, output.words())?;
                    self.sweep(
                        &WEIGH,
                        [rows.len(), columns.len(), splits],
                        &[&points, &sites, &output, &narrow],
                    )?;
                    for plane in self.receive(&output)?.chunks(SIDES * rows.len()) {
                        for (side, values) in sides.clone().zip(plane.chunks(rows.len())) {
                            let sums = out.col_as_slice_mut(side)[rows.clone()].iter_mut();
                            sums.zip(values)
                                .for_each(|(sum, &own)| *sum += f64::from(own) * sizes[side]);
                        }
                    }
                }
            }
        }
        Ok(out)
    }
}

#[cfg(test)]
mod tests {
    use naga::back::msl;
    use naga::valid::{Capabilities, ValidationFlags, Validator};

    use super::*;

    #[test]
    fn the_wgsl_kernels_translate_to_metal() {
        let module = naga::front::wgsl::parse_str(WGSL).unwrap();
        let info = Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module);
        let options = msl::Options { lang_version: (2, 0), ..Default::default() };
        let (source, _) =
            msl::write_string(&module, &info.unwrap(), &options, &Default::default()).unwrap();
        assert!(
            [&FILL, &WEIGH]
                .iter()
                .all(|own| source.contains(&format!("kernel void {}(", own.name)))
        );
    }
}
