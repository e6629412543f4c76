//! The parameters that users may set.

use tabmill_base::{Error, Result};
use tabmill_learn::parameters;
use tabmill_learn::parameters::Domain::{
    BelowOne, Boolean, Choice, Expression, Integer, NonNegative,
};
use tabmill_learn::parameters::{Settings, parse};

use crate::kernel::Kernel;
use crate::solver::SolverKind;
use crate::solver::ski::MAX_NODES;

parameters! {
    pub struct Parameters {
        /// The covariance function. By default a scaled Matérn 5/2 with a length scale for each
        /// column.
        kernel: Option<String> = null, Expression;
        /// The prior mean function.
        mean: String = "zero", Choice(&["zero", "constant", "linear"]);
        /// The variance of the noise, in the target's units. By default it is learned.
        noise: Option<f64> = null, NonNegative;
        /// The solver for the kernel matrix.
        solver: String = "auto", Choice(&["auto", "cholesky", "cg", "sparse", "ski"]);
        /// The maximum number of inducing points of `sparse`.
        n_inducing: usize = 512, Integer(1, 100_000);
        /// Whether to learn the hyperparameters that are not fixed.
        optimize: bool = true, Boolean;
        /// Whether to centre the target, and initialise unset length scales and variances from the
        /// data.
        normalize: bool = true, Boolean;
        /// The precision that kernels are built in, and that `cholesky` factorises in.
        dtype: String = "float64", Choice(&["float64", "float32"]);
        /// The maximum number of L-BFGS iterations for the hyperparameters.
        max_iter: usize = 200, Integer(1, 1_000_000);
        /// The maximum number of rows that hyperparameters are optimised on; `ski` uses all. The
        /// model is then fitted on all.
        search_rows: usize = 20_000, Integer(10, 1_000_000_000);
        /// The number of grid nodes along each axis of `ski`. By default as many as the kernel
        /// needs.
        grid_size: Option<usize> = null, Integer(4, MAX_NODES);
        /// The maximum rank of the preconditioner of `cg` and `ski`. By default 1,000, or what fits
        /// in memory.
        preconditioner_rank: Option<usize> = null, Integer(0, 100_000);
        /// The number of random probe vectors from which `cg` and `ski` estimate the likelihood and
        /// its gradient.
        n_probes: usize = 15, Integer(1, 10_000);
        /// The maximum number of iterations of one solve by `cg` or `ski`.
        max_cg_iter: usize = 1000, Integer(1, 1_000_000);
        /// The fraction of rows held out for the score, before the fit on all. With 0 there is no
        /// score.
        validation_fraction: f64 = 0.2, BelowOne;
        /// Whether the model may hold training rows. If not, it holds synthetic points and has no
        /// posterior.
        store_rows: bool = true, Boolean;
    }
}

/// The family's learner: its checked parameters, and the parsed kernel.
pub struct GpLearner {
    pub parameters: Parameters,
    pub kernel: Kernel,
}

impl GpLearner {
    pub fn new(settings: &Settings) -> Result<Self> {
        let parameters: Parameters = parse("gp", &Parameters::declared(), settings)?;
        let kernel = parameters.kernel.as_deref().unwrap_or("matern").parse();
        Ok(Self { kernel: kernel.map_err(|error: Error| error.within("gp.kernel"))?, parameters })
    }

    /// Returns the solver that the user chose, or `None` for `auto`.
    pub fn solver(&self) -> Option<SolverKind> {
        let kinds = [SolverKind::Cholesky, SolverKind::Cg, SolverKind::Sparse, SolverKind::Ski];
        kinds.into_iter().find(|kind| kind.name() == self.parameters.solver)
    }
}
