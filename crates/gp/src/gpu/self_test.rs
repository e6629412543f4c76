//! Runs the GPU kernels beside their CPU versions, to test that they agree and to time both.

use std::sync::Arc;
use std::time::Instant;

use faer::Mat;
use tabmill_base::{Context, Error, ErrorKind, Result, Silent};
use tabmill_device::{Gpu, KernelSet, LinearCost, Measurement, Timing};

use super::costs::{FILL, PRODUCT, work_units};
use super::kernels::{Program, RHS_PER_PASS};
use crate::covariance::Covariance;
use crate::fixtures::{self, EVERY_KERNEL_TYPE};
use crate::linalg::cast;

pub static KERNELS: KernelSet = KernelSet { name: "gp", self_test, measure };

/// The error allowed, as a fraction of the largest value.
const TOLERANCE: f64 = 2e-5;

fn self_test(gpu: &Arc<Gpu>) -> Result<()> {
    let context = &Context::new(Some(1), &Silent)?;
    let (space, points) = fixtures::table(270, true);
    for expression in ["3 * matern", EVERY_KERNEL_TYPE] {
        let covariance = Covariance::new(&fixtures::kernel(expression, &space), &space)?;
        let [many, few] = [270, 19].map(|rows| covariance.embed::<f32>(points.subrows(0, rows)));
        let weights =
            Mat::from_fn(270, RHS_PER_PASS + 1, |row, column| ((row * (column + 2)) as f64).sin());
        let mut program = Program::new(gpu, &covariance)?;
        let mut matrix = Mat::zeros(270, 19);
        program.fill(&many, &few, [0, 0], matrix.as_mut())?;
        let comparisons = [
            (
                "building a kernel matrix",
                cast(matrix.as_ref()),
                cast(covariance.serial_matrix(&many, &few, context.simd).as_ref()),
            ),
            (
                "multiplying by a kernel matrix",
                program.product(&few, &many, weights.as_ref(), context)?,
                covariance.product(&few, &many, weights.as_ref(), context)?,
            ),
        ];
        for (step, actual, expected) in comparisons {
            let is_close = |error: &f64| error.abs() <= TOLERANCE * expected.norm_max();
            if !(actual - &expected).col_iter().flat_map(|column| column.iter()).all(is_close) {
                return Err(Error::new(ErrorKind::Device, format!("{step} gave a wrong result")));
            }
        }
    }
    Ok(())
}

fn measure(gpu: &Arc<Gpu>, context: &Context<'_>) -> Result<Vec<Timing>> {
    let (space, points) = fixtures::table(2048, false);
    let covariance = Covariance::new(&fixtures::kernel("matern", &space), &space)?;
    let fit_cost = |is_product: bool, is_gpu: bool| {
        let time_rows = |rows: usize| {
            let points = covariance.embed::<f32>(points.subrows(0, rows));
            let weights = Mat::ones(rows, RHS_PER_PASS);
            let mut best = f64::INFINITY;
            for _ in 0..3 {
                let started = Instant::now();
                match (is_product, is_gpu) {
                    (false, false) => drop(covariance.matrix(&points, &points, context)?),
                    (false, true) => Program::new(gpu, &covariance)?.fill(
                        &points,
                        &points,
                        [0, 0],
                        Mat::zeros(rows, rows).as_mut(),
                    )?,
                    (true, false) => {
                        drop(covariance.product(&points, &points, weights.as_ref(), context)?)
                    }
                    (true, true) => drop(Program::new(gpu, &covariance)?.product(
                        &points,
                        &points,
                        weights.as_ref(),
                        context,
                    )?),
                }
                best = best.min(started.elapsed().as_secs_f64());
            }
            let units = work_units((rows * rows) as f64, covariance.axes.len());
            Ok::<_, Error>(Measurement { units, seconds: best })
        };
        Ok::<_, Error>(LinearCost::from_measurements(time_rows(64)?, time_rows(points.nrows())?))
    };
    let timing = |(cost, is_product)| {
        Ok(Timing::new(
            cost,
            context.threads(),
            fit_cost(is_product, false)?,
            fit_cost(is_product, true)?,
        ))
    };
    [(&FILL, false), (&PRODUCT, true)].into_iter().map(timing).collect()
}
