//! The exact solver: the Cholesky factor of B.

use std::sync::Arc;

use faer::reborrow::ReborrowMut;
use faer::{Mat, MatMut, MatRef};
use tabmill_base::Result;

use super::{Certainty, Factor, Kept, Solution, Solved, Solver, paired};
use crate::covariance::{Covariance, Embedded, Slopes};
use crate::linear::{
    self, PANEL, STEPS_A_NANOSECOND, Triangle, add_product, cast, column_mut, scale_rows,
    scaled_rows, spans, split_columns,
};
use crate::machine::Machine;
use crate::real::Real;

pub struct Exact<T> {
    covariance: Arc<Covariance>,
    sites: Embedded<T>,
    precisions: Vec<f64>,
    roots: Vec<f64>,
    factor: Triangle<T>,
}

/// Multiplies each value by the factors of its row and its column.
fn scale_both<T: Real>(mut tile: MatMut<'_, T>, rows: &[f64], columns: &[f64]) {
    for (place, other) in columns[..tile.ncols()].iter().enumerate() {
        let pairs = column_mut(tile.rb_mut(), place).iter_mut().zip(rows);
        pairs.for_each(|(own, root)| *own *= T::of(root * other));
    }
}

impl<T: Real> Exact<T> {
    pub fn new(
        solver: &Solver,
        precisions: Vec<f64>,
        machine: Machine<'_>,
    ) -> Result<Option<Self>> {
        let covariance = solver.covariance.clone();
        let sites = covariance.embed::<T>((*solver.sites).as_ref());
        let roots: Vec<f64> = precisions.iter().map(|own| own.sqrt()).collect();
        let matrix =
            Triangle::build(roots.len(), covariance.cost(), machine.context, |first, mut tile| {
                machine.fill(&covariance, [&sites; 2], first, tile.rb_mut())?;
                scale_both(tile.rb_mut(), &roots[first[0]..], &roots[first[1]..]);
                (0..tile.ncols()).for_each(|own| tile[(own, own)] += T::ONE);
                Ok(())
            })?;
        let factor = machine.factorise(matrix)?;
        Ok(factor.map(|factor| Self { covariance, sites, precisions, roots, factor }))
    }

    /// Writes the columns whose inner products are the explained covariances, from point `first` on.
    fn whiten(
        &self,
        points: &Embedded<T>,
        first: usize,
        mut out: MatMut<'_, T>,
        machine: Machine<'_>,
    ) -> Result<()> {
        machine.fill(&self.covariance, [&self.sites, points], [0, first], out.rb_mut())?;
        scale_rows(out.rb_mut(), &self.roots);
        self.factor.forward(out);
        Ok(())
    }
}

impl<T: Real> Factor for Arc<Exact<T>> {
    fn solve(&self, sides: Mat<f64>, machine: Machine<'_>) -> Result<Solution> {
        let mut values = cast::<f64, T>(scaled_rows(sides.as_ref(), &self.roots).as_ref());
        self.factor.share(values.as_mut(), machine.context, Triangle::forward)?;
        let half = cast::<T, f64>(values.as_ref());
        let gram = linear::gram(half.as_ref(), machine.context)?;
        self.factor.share(values.as_mut(), machine.context, Triangle::backward)?;
        let weights = scaled_rows(cast(values.as_ref()).as_ref(), &self.roots);
        let log_determinant = self.factor.log_determinant();
        Ok(Solution {
            solved: Solved { sides, weights },
            gram,
            log_determinant,
            is_converged: true,
        })
    }

    /// The inverse is made a few columns at a time, from the diagonal down, and used at once.
    fn slopes(&self, sides: [&Solved; 2], times: f64, machine: Machine<'_>) -> Result<Slopes> {
        let [left, right] = sides.map(|own| cast::<f64, T>(own.weights.as_ref()));
        let size = self.roots.len();
        let simd = machine.context.simd;
        let context = machine.context.for_work(size * size * (size / STEPS_A_NANOSECOND + 8));
        let parts = context.map(spans(size, self.factor.task_width()), |columns, _| {
            let start = columns.start;
            let width = columns.len();
            let top = columns.start / PANEL * PANEL;
            let mut inverse = Mat::zeros(size - top, width);
            (0..width).for_each(|own| inverse[(start - top + own, own)] = T::of(-times));
            self.factor.solve(inverse.as_mut());
            // A pair below the diagonal also stands for its mirror image.
            let mut weights = inverse.subrows_mut(start - top, size - start);
            scale_both(weights.rb_mut(), &self.roots[start..], &self.roots[start..]);
            for (left, right) in [(&left, &right), (&right, &left)] {
                let left = left.subrows(start, size - start);
                let right = right.subrows(start, width);
                add_product(weights.rb_mut(), left, right.transpose(), 0.5);
            }
            scale_rows(weights.rb_mut(), &[0.5; PANEL][..width]);
            self.covariance.slopes([&self.sites; 2], [start; 2], weights.as_ref(), simd)
        })?;
        Ok(self.covariance.sum_slopes(parts))
    }

    fn certainty(&self) -> Arc<dyn Certainty> {
        self.clone()
    }
}

impl<T: Real> Certainty for Exact<T> {
    fn explained(
        &self,
        points: MatRef<'_, f64>,
        is_joint: bool,
        machine: Machine<'_>,
    ) -> Result<Mat<f64>> {
        let points = self.covariance.embed::<T>(points);
        let size = self.roots.len();
        let width = self.factor.task_width();
        let context =
            machine.context.for_work(points.nrows() * size * (size / STEPS_A_NANOSECOND + 2));
        if is_joint {
            let mut all = linear::zeros(size, points.nrows(), "a covariance matrix")?;
            context.try_for_each(split_columns(all.as_mut(), width), |(first, part), _| {
                self.whiten(&points, first, part, machine)
            })?;
            let all = cast(all.as_ref());
            return linear::gram(all.as_ref(), context);
        }
        let mut variances = Mat::zeros(points.nrows(), 1);
        let tasks = variances.col_as_slice_mut(0).chunks_mut(width).enumerate();
        context.try_for_each(tasks, |(place, out), _| {
            let mut part = Mat::zeros(size, out.len());
            self.whiten(&points, place * width, part.as_mut(), machine)?;
            out.copy_from_slice(&paired(part.as_ref(), part.as_ref()));
            Ok(())
        })?;
        Ok(variances)
    }

    fn kept(&self) -> Kept {
        Kept { numbers: self.precisions.clone(), counts: Vec::new() }
    }
}
