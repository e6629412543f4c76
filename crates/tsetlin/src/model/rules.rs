//! The model as a list of rules. Clauses that say the same for the same voter are one rule.

use indexmap::IndexMap;
use tabmill_base::{Context, PerWorker, Result};
use tabmill_device::Seat;
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{Contributions, Explainer, Rules, Target};
use tabmill_table::{Features, Schema};

use super::Tsetlin;
use super::machine::Bench;
use crate::bits::Literal;
use crate::design::Aim;

struct Term {
    /// The first that says it, and where that one's weight is.
    clause: usize,
    at: usize,
    weight: i64,
}

pub struct Rulebook {
    /// The most influential first.
    terms: Vec<Term>,
    /// For each clause, the terms that it stands for.
    of_clause: Vec<Vec<usize>>,
}

impl Tsetlin {
    fn rulebook(&self) -> &Rulebook {
        self.rulebook.get_or_init(|| {
            let machine = &self.machine;
            let design = &self.machine.design;
            let mut alike = IndexMap::<(usize, Vec<Literal>), Vec<usize>>::new();
            for clause in 0..design.clauses() {
                let literals = self.merged(clause);
                if !literals.is_empty() {
                    alike.entry((clause / design.per_pool, literals)).or_default().push(clause);
                }
            }
            let mut terms = Vec::new();
            for clauses in alike.into_values() {
                for (_, at) in machine.weighers(clauses[0]) {
                    let weight =
                        |&other: &usize| i64::from(machine.weights[at + other - clauses[0]]);
                    terms.push(Term {
                        clause: clauses[0],
                        at,
                        weight: clauses.iter().map(weight).sum(),
                    });
                }
            }
            terms.retain(|term| term.weight != 0);
            let influence =
                |term: &Term| term.weight.abs() as f64 * self.coverage.spreads[term.clause];
            terms.sort_by(|a, b| influence(b).total_cmp(&influence(a)));
            let mut of_clause = vec![Vec::new(); design.clauses()];
            terms.iter().enumerate().for_each(|(number, term)| of_clause[term.clause].push(number));
            Rulebook { terms, of_clause }
        })
    }
}

impl Explainer for Tsetlin {
    fn importance(&self) -> Vec<f64> {
        self.shares()
    }

    fn terms(&self, schema: &Schema, target: &Target) -> Vec<Settings> {
        let design = &self.machine.design;
        let columns = schema.features().collect::<Vec<_>>();
        let names = if design.aim == Aim::Classes { &target.class_names } else { &target.names };
        let mut texts = vec![None; design.clauses()];
        let row = |&Term { clause, at, weight }: &Term| {
            let voter = at / design.per_pool;
            let support = self.coverage.supports[clause];
            let text =
                texts[clause].get_or_insert_with(|| self.worded(&self.merged(clause), &columns));
            let mean = Some(self.coverage.means[at]).filter(|_| support > 0.0);
            let last = match design.aim {
                Aim::Values => ("mean", json!(mean)),
                _ => (
                    "precision",
                    json!(mean.map(|share| if weight > 0 { share } else { 1.0 - share })),
                ),
            };
            let cells = [
                ("output", json!(names[voter])),
                ("rule", json!(text)),
                ("weight", json!(weight)),
                ("score", json!(target.oriented(weight as f64 * self.scale.factors[voter]))),
                ("support", json!(support)),
                last,
            ];
            let tolerance = design.is_fuzzy().then(|| ("tolerance", json!(design.tolerance)));
            cells.into_iter().chain(tolerance).map(|(key, cell)| (key.to_owned(), cell)).collect()
        };
        self.rulebook().terms.iter().map(row).collect()
    }

    fn start(&self) -> &[f64] {
        &self.scale.start
    }

    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        self.shared_out(features, context)
    }

    fn is_exact(&self) -> bool {
        false
    }

    fn rules(&self) -> Option<&dyn Rules> {
        Some(self)
    }
}

impl Rules for Tsetlin {
    fn votes(
        &self,
        features: &Features<'_>,
        seat: &Seat,
        context: &Context<'_>,
    ) -> Result<Vec<i32>> {
        self.votes_of(features, features.rows(), seat, context)
    }

    fn fired(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Vec<Vec<(usize, u32)>>> {
        let book = self.rulebook();
        let step = self.machine.task_rows();
        let benches = PerWorker::<Bench>::new(context);
        let rows = self.encoding.pack(features, features.rows(), context)?;
        let mut all = vec![Vec::new(); rows.rows()];
        context.for_each(
            all.chunks_mut(step).zip((0..).step_by(step)),
            |(own, first), worker| {
                let span = first..first + own.len();
                let bench = &mut *benches.get(worker);
                self.machine.visit(&rows, span, (bench, context.simd), |clause, row, vote| {
                    own[row - first]
                        .extend(book.of_clause[clause].iter().map(|&term| (term, vote)));
                });
                own.iter_mut().for_each(|terms| terms.sort_unstable());
            },
        )?;
        Ok(all)
    }

    fn input_shape(&self) -> Option<Vec<usize>> {
        self.encoding.image.map(|image| image.shape())
    }
}
