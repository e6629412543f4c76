//! Chooses the solver for a problem, and estimates its memory.

use sysinfo::System;
use tabmill_base::cgroup;
use tabmill_base::memory::format_size;
use tabmill_base::text::{count, grouped, quoted};
use tabmill_base::{Error, Result};
use tabmill_learn::FitInput;

use crate::inputs::Inputs;
use crate::kernel::KernelType;
use crate::parameters::GpLearner;
use crate::solver::ski::{Grid, MAX_AUTO_NODES, MAX_NODES};
use crate::solver::{SolverConfig, SolverKind};

/// The maximum number of rows that `cholesky` factorises in some seconds.
const MAX_EXACT_ROWS: f64 = 12_000.0;
/// The maximum number of rows for which `cholesky` optimises the hyperparameters in about a minute.
const MAX_EXACT_ROWS_WHEN_OPTIMISING: f64 = 5000.0;
/// Eliminating a spare inducing point costs the square of the pool's size, so they are limited.
const MAX_SPARE_INDUCING_POINTS: usize = 512;
/// About how many more factorisations each class takes.
const NEWTON_STEPS: usize = 4;
const DEFAULT_PRECONDITIONER_RANK: usize = 1000;
const DEFAULT_PRECONDITIONER_BYTES: usize = 400_000_000;
const CANDIDATES_PER_POINT: usize = 30;
const CANDIDATE_BYTES: usize = 150_000_000;
/// Any machine is assumed to have this much memory, so the system is not queried for less.
const ASSUMED_FREE_BYTES: usize = 250_000_000;
/// The vectors of conjugate gradients, and the tiles of all solvers.
const WORKING_BYTES: usize = 200_000_000;

pub struct Plan {
    pub config: SolverConfig,
    /// The features that a grid would span.
    pub grid_columns: Vec<usize>,
    pub max_nodes: usize,
    /// The number of rows that inducing points are chosen among.
    pub n_candidates: usize,
    pub bytes: usize,
    pub reason: String,
}

/// The dimensions of a problem, from which each solver's time and memory follow.
struct Problem<'a> {
    learner: &'a GpLearner,
    rows: usize,
    /// The number of values kept for each row, as features and as axes.
    width: usize,
    /// The number of Cholesky factors that are kept at once.
    factors: usize,
    is_classification: bool,
    budget: Option<usize>,
    /// The columns of a grid, or why there can be none.
    grid: Result<Vec<usize>, String>,
}

impl Plan {
    pub fn new(learner: &GpLearner, input: FitInput<'_>, inputs: &Inputs) -> Result<Self> {
        let is_classification = input.target.task.has_probabilities();
        let leaves = learner.kernel.leaves();
        let used_columns = leaves.iter().map(|leaf| inputs.resolve(leaf.columns.as_deref()));
        let used_columns = used_columns.collect::<Result<Vec<_>>>()?.concat();
        let problem = Problem {
            learner,
            rows: input.train.features.len(),
            width: 2 * inputs.features.len() + used_columns.len() + 8 * input.target.outputs(),
            factors: if is_classification { input.target.outputs() } else { 1 },
            is_classification,
            budget: input.storage.spill().map(|spill| spill.budget),
            grid: grid_columns(learner, inputs, used_columns),
        };
        let (kind, reason) = learner
            .solver()
            .map_or_else(|| problem.choose_solver(), |kind| (kind, "as requested".to_owned()));
        problem.check(kind)?;
        let parameters = &learner.parameters;
        let config = SolverConfig {
            kind,
            is_float32: parameters.dtype == "float32" && kind != SolverKind::Ski,
            preconditioner_rank: problem.rank(kind),
            n_probes: parameters.n_probes,
            max_cg_iter: parameters.max_cg_iter,
            seed: input.seed,
            grid: Grid::default(),
        };
        let bytes = problem.bytes(kind);
        let reason = format!("solver {}, {reason}", kind.name());
        Ok(Self {
            config,
            max_nodes: problem.nodes(),
            n_candidates: problem.candidates(),
            grid_columns: problem.grid.unwrap_or_default(),
            bytes,
            reason,
        })
    }
}

/// Returns the size of the pool that `n_inducing` inducing points are chosen from.
pub fn inducing_pool_size(n_inducing: usize) -> usize {
    n_inducing + n_inducing.min(MAX_SPARE_INDUCING_POINTS)
}

/// Returns the columns that a grid for `ski` would span, or why there can be no grid.
fn grid_columns(
    learner: &GpLearner,
    inputs: &Inputs,
    mut used_columns: Vec<usize>,
) -> Result<Vec<usize>, String> {
    used_columns.sort_unstable();
    used_columns.dedup();
    let unsuitable = used_columns
        .iter()
        .map(|&column| &inputs.features[column])
        .find(|input| input.is_categorical() || input.has_missing);
    if learner.kernel.leaves().iter().any(|leaf| leaf.kind == KernelType::Linear) {
        Err("needs a stationary kernel, which linear is not".to_owned())
    } else if !(1..=3).contains(&used_columns.len()) {
        Err(format!("takes up to 3 columns, and the kernel uses {}", used_columns.len()))
    } else if let Some(input) = unsuitable {
        Err(format!(
            "needs numbers without missing values, which {} does not hold",
            quoted(&input.name)
        ))
    } else {
        Ok(used_columns)
    }
}

fn machine_bytes() -> usize {
    let mut system = System::new();
    system.refresh_memory();
    let limits = [system.total_memory(), cgroup::memory_limit().unwrap_or(0)];
    limits.into_iter().filter(|&limit| limit > 0).min().map_or(usize::MAX, |limit| limit as usize)
}

impl Problem<'_> {
    fn choose_solver(&self) -> (SolverKind, String) {
        let parameters = &self.learner.parameters;
        let optimises =
            parameters.optimize || (parameters.noise.is_none() && !self.is_classification);
        let effort = if self.is_classification { NEWTON_STEPS * self.factors } else { 1 };
        let limit = if optimises { MAX_EXACT_ROWS_WHEN_OPTIMISING } else { MAX_EXACT_ROWS };
        let max_rows = (limit / (effort as f64).cbrt()) as usize;
        let rows = count(self.rows, "row");
        let is_small = self.rows <= max_rows;
        if is_small && self.fits(SolverKind::Cholesky) {
            return (SolverKind::Cholesky, format!("as it is exact, and quick for {rows}"));
        }
        let reason = match is_small {
            true => {
                format!("as cholesky would need {}", format_size(self.bytes(SolverKind::Cholesky)))
            }
            false => format!("as cholesky is slow for over {} rows", grouped(max_rows)),
        };
        match &self.grid {
            _ if self.is_classification => (SolverKind::Sparse, reason),
            _ if is_small && self.fits(SolverKind::Cg) => (SolverKind::Cg, reason),
            Ok(columns) if columns.len() <= 2 && self.fits(SolverKind::Ski) => (
                SolverKind::Ski,
                format!("{reason}, and a grid can cover {}", count(columns.len(), "column")),
            ),
            _ => (SolverKind::Sparse, format!("{reason}, and a grid does not suit the columns")),
        }
    }

    fn check(&self, kind: SolverKind) -> Result<()> {
        let name = kind.name();
        let message = match (kind, &self.grid) {
            (SolverKind::Cg | SolverKind::Ski, _) if self.is_classification => {
                format!(
                    "the solver {name} is for regression. For classes choose cholesky or sparse"
                )
            }
            (SolverKind::Ski, Err(reason)) => {
                format!("the solver ski {reason}. Choose sparse or cg")
            }
            (SolverKind::Ski, _) if self.nodes() > MAX_NODES => {
                format!("the grid would have over {} nodes. Lower grid_size", grouped(MAX_NODES))
            }
            _ if self.fits(kind) => return Ok(()),
            _ => {
                let limit = match self.budget {
                    Some(budget) => format!("the budget is {}", format_size(budget)),
                    None => format!("this machine has {}", format_size(machine_bytes())),
                };
                let others = [SolverKind::Sparse, SolverKind::Cg]
                    .into_iter()
                    .filter(|&other| other == SolverKind::Sparse || !self.is_classification);
                let others = others.filter(|&other| self.fits(other));
                let others: Vec<_> = others
                    .map(|other| format!("{} ({})", other.name(), format_size(self.bytes(other))))
                    .collect();
                let hint = match others.is_empty() {
                    true => {
                        "Choose the solver sparse with a lower n_inducing, or give it more memory"
                            .to_owned()
                    }
                    false => format!("Choose the solver {}", others.join(" or ")),
                };
                let rows = count(self.rows, "row");
                let needed = format_size(self.bytes(kind));
                format!(
                    "the solver {name} needs about {needed} of memory for {rows}, and {limit}. {hint}"
                )
            }
        };
        Err(Error::parameter(message))
    }

    fn fits(&self, kind: SolverKind) -> bool {
        let bytes = self.bytes(kind);
        self.budget.is_none_or(|budget| bytes <= budget)
            && (bytes <= ASSUMED_FREE_BYTES || bytes <= machine_bytes())
    }

    fn axes(&self) -> u32 {
        self.grid.as_ref().map_or(1, Vec::len) as u32
    }

    fn nodes(&self) -> usize {
        let chosen =
            self.budget.map_or(MAX_AUTO_NODES, |budget| (budget >> 14).clamp(1024, MAX_AUTO_NODES));
        self.learner
            .parameters
            .grid_size
            .map_or(chosen, |grid_size| grid_size.saturating_pow(self.axes()))
    }

    fn sites(&self, kind: SolverKind) -> usize {
        match kind {
            SolverKind::Cholesky | SolverKind::Cg => self.rows,
            SolverKind::Sparse => self.rows.min(self.learner.parameters.n_inducing),
            SolverKind::Ski => self.nodes(),
        }
    }

    fn candidates(&self) -> usize {
        let pool = inducing_pool_size(self.sites(SolverKind::Sparse));
        let max_bytes =
            self.budget.map_or(CANDIDATE_BYTES, |budget| (budget / 4).min(CANDIDATE_BYTES));
        (max_bytes / 8 / pool).clamp(2 * pool, CANDIDATES_PER_POINT * pool).min(self.rows)
    }

    fn rank(&self, kind: SolverKind) -> usize {
        let max_bytes = self.budget.map_or(DEFAULT_PRECONDITIONER_BYTES, |budget| {
            (budget / 4).min(DEFAULT_PRECONDITIONER_BYTES)
        });
        let default_rank = DEFAULT_PRECONDITIONER_RANK.min(max_bytes / 8 / self.sites(kind));
        self.learner.parameters.preconditioner_rank.unwrap_or(default_rank).min(self.sites(kind))
    }

    fn bytes(&self, kind: SolverKind) -> usize {
        let [rows, sites, rank, factors] =
            [self.rows, self.sites(kind), self.rank(kind), self.factors].map(|count| count as f64);
        let relative_float_size =
            if self.learner.parameters.dtype == "float32" { 0.5 } else { 1.0 };
        let working = |height: f64| {
            (8.0 * height * self.learner.parameters.n_probes as f64).min(WORKING_BYTES as f64 / 8.0)
        };
        let values = match kind {
            SolverKind::Cholesky => {
                relative_float_size * rows * (factors * rows / 2.0 + 3.0 * rows.min(256.0))
            }
            SolverKind::Sparse => {
                (8.0 + 2.0 * factors) * sites * sites + 2.0 * sites * self.candidates() as f64
            }
            SolverKind::Cg => (rows + 2.0 * rank) * rank + working(rows),
            SolverKind::Ski => {
                let stencil = 4f64.powi(self.axes() as i32);
                let observations = rows.min(stencil * sites);
                (sites + 2.0 * rank) * rank
                    + 4.0 * stencil * observations
                    + working(observations.max(sites))
            }
        };
        (8.0 * (values + rows * self.width as f64)) as usize
    }
}

/// Refuses a joint distribution over `rows` points if the machine has less memory than `bytes`.
pub fn check_joint_memory(bytes: f64, rows: usize) -> Result<()> {
    if bytes as usize <= ASSUMED_FREE_BYTES || bytes as usize <= machine_bytes() {
        return Ok(());
    }
    let rows = count(rows, "row");
    let needed = format_size(bytes as usize);
    let available = format_size(machine_bytes());
    Err(Error::parameter(format!(
        "the joint distribution of {rows} needs about {needed} of memory, and this machine has \
         {available}. Give fewer rows or draws, or ask only for standard deviations"
    )))
}
