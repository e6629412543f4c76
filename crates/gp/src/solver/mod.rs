//! Four ways to work with K + D, the kernel matrix of the training rows plus their noise.
//!
//! Each gives the same answers through [`Factor`], so likelihoods, means and classification are
//! written once. Each predicts a mean as a weighted sum of the kernel at its *sites*: the rows, the
//! inducing points or the nodes of a grid. Formulas use P = 1/D, and B = I + √P K √P.

mod cg;
mod cholesky;
mod conjugate;
mod estimated;
mod iterative;
pub mod pivots;
pub mod ski;
mod sparse;

use std::sync::Arc;

use faer::{Mat, MatRef};
use serde::{Deserialize, Serialize};
use tabmill_base::{Error, Result};

use crate::covariance::{Covariance, Slopes};
use crate::inputs::Points;
use crate::linear::{column, times};
use crate::machine::Machine;
use crate::real::{Real, dot};
use ski::Grid;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Cholesky,
    Cg,
    Sparse,
    Ski,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cholesky => "cholesky",
            Self::Cg => "cg",
            Self::Sparse => "sparse",
            Self::Ski => "ski",
        }
    }
}

/// A solver with its settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Method {
    pub kind: Kind,
    pub is_single: bool,
    /// The most columns of an iterative solver's preconditioner.
    pub rank: usize,
    pub probes: usize,
    pub most_steps: usize,
    pub seed: u64,
    pub grid: Grid,
}

/// A solver with its kernel and sites.
#[derive(Clone)]
pub struct Solver {
    pub method: Method,
    pub covariance: Arc<Covariance>,
    pub sites: Arc<Points>,
}

/// Right-hand sides, and for each the weights of the sites that it leads to.
#[derive(Clone)]
pub struct Solved {
    pub sides: Mat<f64>,
    pub weights: Mat<f64>,
}

impl Solved {
    /// Solving is linear, so mixtures of the columns are solved too.
    pub fn mixed(&self, shares: MatRef<'_, f64>) -> Self {
        Self {
            sides: times(self.sides.as_ref(), shares),
            weights: times(self.weights.as_ref(), shares),
        }
    }
}

pub struct Solution {
    pub solved: Solved,
    /// The inner products of the sides under the inverse of K + D.
    pub gram: Mat<f64>,
    /// Of B. The sparse solver adds the trace term of its bound.
    pub log_determinant: f64,
    pub is_converged: bool,
}

/// K + D, ready to be solved with.
pub trait Factor {
    fn solve(&self, sides: Mat<f64>, machine: Machine<'_>) -> Result<Solution>;

    /// With l and r the solutions for the columns of `left` and `right`, the gradient of
    /// ½ Σ lᵀ K r - ½ `times` × the log determinant, with l and r held still.
    fn slopes(&self, sides: [&Solved; 2], times: f64, machine: Machine<'_>) -> Result<Slopes>;

    fn certainty(&self) -> Arc<dyn Certainty>;
}

/// How much of the prior covariance the training rows take away.
pub trait Certainty: Send + Sync {
    /// Of each point's variance, as a column; or if it `is_joint`, of each pair's covariance.
    fn explained(
        &self,
        points: MatRef<'_, f64>,
        is_joint: bool,
        machine: Machine<'_>,
    ) -> Result<Mat<f64>>;

    /// What [`Solver::restore`] needs.
    fn kept(&self) -> Kept;
}

#[derive(Clone, Default)]
pub struct Kept {
    pub numbers: Vec<f64>,
    pub counts: Vec<u32>,
}

/// Runs `$call` with `T` as the method's float.
macro_rules! in_precision {
    ($method:expr, $call:expr) => {
        if $method.is_single {
            type T = f32;
            $call
        } else {
            type T = f64;
            $call
        }
    };
}

impl Solver {
    /// For training rows at `points`, whose noise has these inverse variances. `None` means that
    /// the noise is too small for the arithmetic.
    pub fn factorise(
        &self,
        points: &Arc<Points>,
        precisions: Vec<f64>,
        machine: Machine<'_>,
    ) -> Result<Option<Box<dyn Factor>>> {
        fn boxed(factor: Option<impl Factor + 'static>) -> Option<Box<dyn Factor>> {
            factor.map(|own| Box::new(own) as _)
        }
        Ok(match self.method.kind {
            Kind::Cholesky => in_precision!(
                self.method,
                boxed(cholesky::Exact::<T>::new(self, precisions, machine)?.map(Arc::new))
            ),
            Kind::Sparse => boxed(sparse::Bound::new(self, points, precisions, machine)?),
            Kind::Cg => boxed(cg::factorise(self, precisions, machine)?),
            Kind::Ski => boxed(ski::factorise(self, points, &precisions, machine)?),
        })
    }

    /// Whether `kept` has the shape that [`Self::restore`] counts on.
    pub fn accepts(&self, Kept { numbers, counts }: &Kept) -> bool {
        let sites = self.sites.nrows();
        numbers.iter().all(|own| own.is_finite())
            && match self.method.kind {
                Kind::Cholesky | Kind::Cg => {
                    numbers.len() == sites && numbers.iter().all(|&own| own >= 0.0)
                }
                Kind::Sparse => numbers.len() == sites * (sites + 1),
                Kind::Ski => self.method.grid.accepts(numbers, counts),
            }
    }

    pub fn restore(&self, kept: &Kept, machine: Machine<'_>) -> Result<Arc<dyn Certainty>> {
        fn shared(certainty: Option<impl Certainty + 'static>) -> Option<Arc<dyn Certainty>> {
            certainty.map(|own| Arc::new(own) as _)
        }
        let certainty = match self.method.kind {
            Kind::Cholesky => in_precision!(
                self.method,
                shared(cholesky::Exact::<T>::new(self, kept.numbers.clone(), machine)?)
            ),
            Kind::Sparse => shared(Some(sparse::Inducing::restore(self, &kept.numbers, machine)?)),
            Kind::Cg => shared(cg::system(self, kept.numbers.clone(), machine)?),
            Kind::Ski => shared(ski::restore(self, kept, machine)?),
        };
        certainty.ok_or_else(|| {
            Error::data("the kernel matrix cannot be factorised here, as the noise is too small. Fit again with more noise")
        })
    }
}

/// The inner product of each column of `left` with that of `right`.
fn paired<T: Real>(left: MatRef<'_, T>, right: MatRef<'_, T>) -> Vec<f64> {
    (0..left.ncols()).map(|place| dot(column(left, place), column(right, place))).collect()
}
