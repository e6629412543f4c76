//! The kernels beside their twins on the CPU: whether they agree, and which is quicker.

use std::sync::Arc;
use std::time::Instant;

use faer::Mat;
use tabmill_base::{Context, Error, ErrorKind, Result, Silent};
use tabmill_device::{Gpu, KernelSet, Line, Timing};

use super::costs::{FILL, PRODUCT, distances};
use super::kernels::{Program, SIDES};
use crate::covariance::Covariance;
use crate::linear::cast;
use crate::specimen::{self, EVERY_SHAPE};

pub static KERNELS: KernelSet = KernelSet { name: "gp", self_test, measure };

/// As a share of the largest value.
const TOLERANCE: f64 = 2e-5;

fn self_test(gpu: &Arc<Gpu>) -> Result<()> {
    let context = &Context::new(Some(1), &Silent)?;
    let (space, points) = specimen::table(270, true);
    for expression in ["3 * matern", EVERY_SHAPE] {
        let covariance = Covariance::new(&specimen::kernel(expression, &space), &space)?;
        let [all, some] = [270, 19].map(|rows| covariance.embed::<f32>(points.subrows(0, rows)));
        let weights = Mat::from_fn(270, SIDES + 1, |row, side| ((row * (side + 2)) as f64).sin());
        let mut program = Program::new(gpu, &covariance)?;
        let mut matrix = Mat::zeros(270, 19);
        program.fill([&all, &some], [0, 0], matrix.as_mut())?;
        let trials = [
            (
                "building a kernel matrix",
                cast(matrix.as_ref()),
                cast(covariance.between([&all, &some], context.simd).as_ref()),
            ),
            (
                "multiplying by a kernel matrix",
                program.product([&some, &all], weights.as_ref(), context)?,
                covariance.product([&some, &all], weights.as_ref(), context)?,
            ),
        ];
        for (step, found, truth) in trials {
            let is_close = |own: &f64| own.abs() <= TOLERANCE * truth.norm_max();
            if !(found - &truth).col_iter().flat_map(|own| own.iter()).all(is_close) {
                return Err(Error::new(ErrorKind::Device, format!("{step} gave a wrong result")));
            }
        }
    }
    Ok(())
}

fn measure(gpu: &Arc<Gpu>, context: &Context<'_>) -> Result<Vec<Timing>> {
    let (space, points) = specimen::table(2048, false);
    let covariance = Covariance::new(&specimen::kernel("matern", &space), &space)?;
    let line = |is_product: bool, is_gpu: bool| {
        let at = |rows: usize| {
            let points = covariance.embed::<f32>(points.subrows(0, rows));
            let weights = Mat::ones(rows, SIDES);
            let sides = [&points; 2];
            let mut best = f64::INFINITY;
            for _ in 0..3 {
                let started = Instant::now();
                match (is_product, is_gpu) {
                    (false, false) => drop(covariance.matrix(sides, context)?),
                    (false, true) => Program::new(gpu, &covariance)?.fill(
                        sides,
                        [0, 0],
                        Mat::zeros(rows, rows).as_mut(),
                    )?,
                    (true, false) => drop(covariance.product(sides, weights.as_ref(), context)?),
                    (true, true) => drop(Program::new(gpu, &covariance)?.product(
                        sides,
                        weights.as_ref(),
                        context,
                    )?),
                }
                best = best.min(started.elapsed().as_secs_f64());
            }
            Ok::<_, Error>((distances((rows * rows) as f64, covariance.axes.len()), best))
        };
        Ok::<_, Error>(Line::through([at(64)?, at(points.nrows())?]))
    };
    let timing = |(cost, is_product)| {
        Ok(Timing::new(
            cost,
            context.threads(),
            [line(is_product, false)?, line(is_product, true)?],
        ))
    };
    [(&FILL, false), (&PRODUCT, true)].into_iter().map(timing).collect()
}
