//! Which solver a problem gets, and what memory that takes.

use sysinfo::System;
use tabmill_base::cgroup;
use tabmill_base::memory::size;
use tabmill_base::text::{count, grouped, quoted};
use tabmill_base::{Error, Result};
use tabmill_learn::Training;

use crate::fit::inducing::pool_size;
use crate::inputs::Inputs;
use crate::kernel::Shape;
use crate::parameters::Recipe;
use crate::solver::ski::{Grid, MOST_CHOSEN_NODES, MOST_NODES};
use crate::solver::{Kind, Method};

/// The rows that are factorised in some seconds, and in about a minute of searching.
const MOST_EXACT_ROWS: [f64; 2] = [12_000.0, 5000.0];
/// About how many more factorisations each class takes.
const NEWTON_STEPS: usize = 4;
const USUAL_RANK: usize = 1000;
const USUAL_PRECONDITIONER_BYTES: usize = 400_000_000;
const CANDIDATES_A_POINT: usize = 30;
const CANDIDATE_BYTES: usize = 150_000_000;
/// Any machine has this much, so it is not asked.
const SURE_BYTES: usize = 250_000_000;
/// The vectors of conjugate gradients, and the tiles of all solvers.
const WORKING_BYTES: usize = 200_000_000;

pub struct Plan {
    pub method: Method,
    /// The features that a grid would span.
    pub columns: Vec<usize>,
    pub most_nodes: usize,
    /// The rows that inducing points are chosen among.
    pub candidates: usize,
    pub bytes: usize,
    pub reason: String,
}

struct Shapes<'a> {
    recipe: &'a Recipe,
    rows: usize,
    /// The values kept for each row, as features and as axes.
    width: usize,
    /// The factors that are kept at once.
    factors: usize,
    has_classes: bool,
    budget: Option<usize>,
    /// The columns of a grid, or why there can be none.
    grid: Result<Vec<usize>, String>,
}

impl Plan {
    pub fn new(recipe: &Recipe, training: Training<'_>, inputs: &Inputs) -> Result<Self> {
        let has_classes = training.target.task.has_probabilities();
        let leaves = recipe.kernel.leaves();
        let used = leaves.iter().map(|leaf| inputs.find(leaf.columns.as_deref()));
        let used = used.collect::<Result<Vec<_>>>()?.concat();
        let shapes = Shapes {
            recipe,
            rows: training.examples.features.len(),
            width: 2 * inputs.all.len() + used.len() + 8 * training.target.outputs(),
            factors: if has_classes { training.target.outputs() } else { 1 },
            has_classes,
            budget: training.storage.spill().map(|spill| spill.budget),
            grid: grid_columns(recipe, inputs, used),
        };
        let (kind, why) = recipe
            .solver()
            .map_or_else(|| shapes.choose(), |kind| (kind, "as requested".to_owned()));
        shapes.check(kind)?;
        let given = &recipe.given;
        let method = Method {
            kind,
            is_single: given.dtype == "float32" && kind != Kind::Ski,
            rank: shapes.rank(kind),
            probes: given.n_probes,
            most_steps: given.max_cg_iter,
            seed: training.seed,
            grid: Grid::default(),
        };
        let bytes = shapes.bytes(kind);
        let reason = format!("solver {}, {why}", kind.name());
        Ok(Self {
            method,
            most_nodes: shapes.nodes(),
            candidates: shapes.candidates(),
            columns: shapes.grid.unwrap_or_default(),
            bytes,
            reason,
        })
    }
}

fn grid_columns(
    recipe: &Recipe,
    inputs: &Inputs,
    mut used: Vec<usize>,
) -> Result<Vec<usize>, String> {
    used.sort_unstable();
    used.dedup();
    let odd = used.iter().map(|&own| &inputs.all[own]).find(|own| own.has_levels() || own.has_gaps);
    if recipe.kernel.leaves().iter().any(|leaf| leaf.shape == Shape::Linear) {
        Err("needs a kernel of distances, which linear is not".to_owned())
    } else if !(1..=3).contains(&used.len()) {
        Err(format!("takes up to 3 columns, and the kernel uses {}", used.len()))
    } else if let Some(input) = odd {
        Err(format!("needs numbers without gaps, which {} does not hold", quoted(&input.name)))
    } else {
        Ok(used)
    }
}

fn machine_bytes() -> usize {
    let mut system = System::new();
    system.refresh_memory();
    let limits = [system.total_memory(), cgroup::memory_limit().unwrap_or(0)];
    limits.into_iter().filter(|&own| own > 0).min().map_or(usize::MAX, |own| own as usize)
}

impl Shapes<'_> {
    fn choose(&self) -> (Kind, String) {
        let given = &self.recipe.given;
        let searches = given.optimize || (given.noise.is_none() && !self.has_classes);
        let effort = if self.has_classes { NEWTON_STEPS * self.factors } else { 1 };
        let most = (MOST_EXACT_ROWS[usize::from(searches)] / (effort as f64).cbrt()) as usize;
        let rows = count(self.rows, "row");
        let is_few = self.rows <= most;
        if is_few && self.fits(Kind::Cholesky) {
            return (Kind::Cholesky, format!("as it is exact, and quick for {rows}"));
        }
        let why = match is_few {
            true => format!("as cholesky would need {}", size(self.bytes(Kind::Cholesky))),
            false => format!("as cholesky is slow for over {} rows", grouped(most)),
        };
        match &self.grid {
            _ if self.has_classes => (Kind::Sparse, why),
            _ if is_few && self.fits(Kind::Cg) => (Kind::Cg, why),
            Ok(columns) if columns.len() <= 2 && self.fits(Kind::Ski) => (
                Kind::Ski,
                format!("{why}, and a grid can cover {}", count(columns.len(), "column")),
            ),
            _ => (Kind::Sparse, format!("{why}, and a grid does not suit the columns")),
        }
    }

    fn check(&self, kind: Kind) -> Result<()> {
        let name = kind.name();
        let problem = match (kind, &self.grid) {
            (Kind::Cg | Kind::Ski, _) if self.has_classes => {
                format!(
                    "the solver {name} is for regression. For classes choose cholesky or sparse"
                )
            }
            (Kind::Ski, Err(why)) => format!("the solver ski {why}. Choose sparse or cg"),
            (Kind::Ski, _) if self.nodes() > MOST_NODES => {
                format!("the grid would have over {} nodes. Lower grid_size", grouped(MOST_NODES))
            }
            _ if self.fits(kind) => return Ok(()),
            _ => {
                let limit = match self.budget {
                    Some(budget) => format!("the budget is {}", size(budget)),
                    None => format!("this machine has {}", size(machine_bytes())),
                };
                let others = [Kind::Sparse, Kind::Cg]
                    .into_iter()
                    .filter(|&own| own == Kind::Sparse || !self.has_classes);
                let others = others.filter(|&own| self.fits(own));
                let others: Vec<_> = others
                    .map(|own| format!("{} ({})", own.name(), size(self.bytes(own))))
                    .collect();
                let cure = match others.is_empty() {
                    true => {
                        "Choose the solver sparse with a lower n_inducing, or give it more memory"
                            .to_owned()
                    }
                    false => format!("Choose the solver {}", others.join(" or ")),
                };
                let rows = count(self.rows, "row");
                let needed = size(self.bytes(kind));
                format!(
                    "the solver {name} needs about {needed} of memory for {rows}, and {limit}. {cure}"
                )
            }
        };
        Err(Error::parameter(problem))
    }

    fn fits(&self, kind: Kind) -> bool {
        let bytes = self.bytes(kind);
        self.budget.is_none_or(|budget| bytes <= budget)
            && (bytes <= SURE_BYTES || bytes <= machine_bytes())
    }

    fn axes(&self) -> u32 {
        self.grid.as_ref().map_or(1, Vec::len) as u32
    }

    fn nodes(&self) -> usize {
        let chosen =
            self.budget.map_or(MOST_CHOSEN_NODES, |own| (own >> 14).clamp(1024, MOST_CHOSEN_NODES));
        self.recipe.given.grid_size.map_or(chosen, |own| own.saturating_pow(self.axes()))
    }

    fn sites(&self, kind: Kind) -> usize {
        match kind {
            Kind::Cholesky | Kind::Cg => self.rows,
            Kind::Sparse => self.rows.min(self.recipe.given.n_inducing),
            Kind::Ski => self.nodes(),
        }
    }

    fn candidates(&self) -> usize {
        let pool = pool_size(self.sites(Kind::Sparse));
        let room = self.budget.map_or(CANDIDATE_BYTES, |own| (own / 4).min(CANDIDATE_BYTES));
        (room / 8 / pool).clamp(2 * pool, CANDIDATES_A_POINT * pool).min(self.rows)
    }

    fn rank(&self, kind: Kind) -> usize {
        let room = self
            .budget
            .map_or(USUAL_PRECONDITIONER_BYTES, |own| (own / 4).min(USUAL_PRECONDITIONER_BYTES));
        let usual = USUAL_RANK.min(room / 8 / self.sites(kind));
        self.recipe.given.preconditioner_rank.unwrap_or(usual).min(self.sites(kind))
    }

    fn bytes(&self, kind: Kind) -> usize {
        let [rows, sites, rank, factors] =
            [self.rows, self.sites(kind), self.rank(kind), self.factors].map(|own| own as f64);
        let float = if self.recipe.given.dtype == "float32" { 0.5 } else { 1.0 };
        let working = |height: f64| {
            (8.0 * height * self.recipe.given.n_probes as f64).min(WORKING_BYTES as f64 / 8.0)
        };
        let values = match kind {
            Kind::Cholesky => float * rows * (factors * rows / 2.0 + 3.0 * rows.min(256.0)),
            Kind::Sparse => {
                (8.0 + 2.0 * factors) * sites * sites + 2.0 * sites * self.candidates() as f64
            }
            Kind::Cg => (rows + 2.0 * rank) * rank + working(rows),
            Kind::Ski => {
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

/// Refuses a joint distribution over so many `rows` if the machine lacks its `bytes`.
pub fn check_room(bytes: f64, rows: usize) -> Result<()> {
    if bytes as usize <= SURE_BYTES || bytes as usize <= machine_bytes() {
        return Ok(());
    }
    let rows = count(rows, "row");
    let needed = size(bytes as usize);
    let had = size(machine_bytes());
    Err(Error::parameter(format!(
        "the joint distribution of {rows} needs about {needed} of memory, and this machine has {had}. \
         Give fewer rows or draws, or ask for deviations"
    )))
}
