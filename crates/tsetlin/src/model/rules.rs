//! The model as a list of rules. Clauses with the same literals and the same voter form one rule.

use indexmap::IndexMap;
use tabmill_base::{Context, PerWorker, Result};
use tabmill_device::DeviceHandle;
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{Contributions, Explainer, RuleExplainer, Target};
use tabmill_table::{Features, Schema};

use super::TsetlinModel;
use crate::architecture::OutputKind;
use crate::bits::Literal;
use crate::machine::Workspace;

struct Term {
    /// The first clause of the rule.
    clause: usize,
    /// The index of that clause's weight.
    weight_index: usize,
    /// The sum of the weights of all the rule's clauses.
    weight: i64,
}

pub struct RuleList {
    /// Sorted with the most influential first.
    terms: Vec<Term>,
    /// For each clause, the terms that it stands for.
    by_clause: Vec<Vec<usize>>,
}

impl TsetlinModel {
    fn rule_list(&self) -> &RuleList {
        self.rule_list.get_or_init(|| {
            let machine = &self.machine;
            let arch = &self.machine.arch;
            let mut identical = IndexMap::<(usize, Vec<Literal>), Vec<usize>>::new();
            for clause in 0..arch.total_clauses() {
                let literals = self.simplified_literals(clause);
                if !literals.is_empty() {
                    identical.entry((clause / arch.n_clauses, literals)).or_default().push(clause);
                }
            }
            let mut terms = Vec::new();
            for clauses in identical.into_values() {
                for (_, weight_index) in machine.weight_indices(clauses[0]) {
                    let weight = |&other: &usize| {
                        i64::from(machine.weights[weight_index + other - clauses[0]])
                    };
                    terms.push(Term {
                        clause: clauses[0],
                        weight_index,
                        weight: clauses.iter().map(weight).sum(),
                    });
                }
            }
            terms.retain(|term| term.weight != 0);
            let influence =
                |term: &Term| term.weight.abs() as f64 * self.coverage.spreads[term.clause];
            terms.sort_by(|a, b| influence(b).total_cmp(&influence(a)));
            let mut by_clause = vec![Vec::new(); arch.total_clauses()];
            terms.iter().enumerate().for_each(|(index, term)| by_clause[term.clause].push(index));
            RuleList { terms, by_clause }
        })
    }
}

impl Explainer for TsetlinModel {
    fn feature_importances(&self) -> Vec<f64> {
        self.feature_importance()
    }

    fn terms(&self, schema: &Schema, target: &Target) -> Vec<Settings> {
        let arch = &self.machine.arch;
        let columns = schema.features().collect::<Vec<_>>();
        let names = if arch.output_kind == OutputKind::Classes {
            &target.class_names
        } else {
            &target.names
        };
        let mut texts = vec![None; arch.total_clauses()];
        let row = |&Term { clause, weight_index, weight }: &Term| {
            let voter = weight_index / arch.n_clauses;
            let support = self.coverage.supports[clause];
            let text = texts[clause]
                .get_or_insert_with(|| self.rule_text(&self.simplified_literals(clause), &columns));
            let mean = Some(self.coverage.means[weight_index]).filter(|_| support > 0.0);
            let last = match arch.output_kind {
                OutputKind::Values => ("mean", json!(mean)),
                _ => (
                    "precision",
                    json!(mean.map(|fraction| if weight > 0 { fraction } else { 1.0 - fraction })),
                ),
            };
            let cells = [
                ("output", json!(names[voter])),
                ("rule", json!(text)),
                ("weight", json!(weight)),
                ("score", json!(target.oriented(weight as f64 * self.calibration.factors[voter]))),
                ("support", json!(support)),
                last,
            ];
            let fuzzy_literals = arch.is_fuzzy().then(|| ("tolerance", json!(arch.fuzzy_literals)));
            cells
                .into_iter()
                .chain(fuzzy_literals)
                .map(|(key, cell)| (key.to_owned(), cell))
                .collect()
        };
        self.rule_list().terms.iter().map(row).collect()
    }

    fn base_scores(&self) -> &[f64] {
        &self.calibration.intercepts
    }

    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        self.feature_contributions(features, context)
    }

    fn is_exact(&self) -> bool {
        false
    }

    fn rules(&self) -> Option<&dyn RuleExplainer> {
        Some(self)
    }
}

impl RuleExplainer for TsetlinModel {
    fn votes(
        &self,
        features: &Features<'_>,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<Vec<i32>> {
        self.votes_of(features, features.rows(), device, context)
    }

    fn fired_rules(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Vec<Vec<(usize, u32)>>> {
        let rules = self.rule_list();
        let step = self.machine.task_rows();
        let workspaces = PerWorker::<Workspace>::new(context);
        let rows = self.encoding.pack(features, features.rows(), context)?;
        let mut fired = vec![Vec::new(); rows.rows()];
        context.for_each(
            fired.chunks_mut(step).zip((0..).step_by(step)),
            |(chunk, first), worker| {
                let span = first..first + chunk.len();
                let workspace = &mut *workspaces.get(worker);
                self.machine.visit(&rows, span, workspace, context.simd, |clause, row, vote| {
                    chunk[row - first]
                        .extend(rules.by_clause[clause].iter().map(|&term| (term, vote)));
                });
                chunk.iter_mut().for_each(|terms| terms.sort_unstable());
            },
        )?;
        Ok(fired)
    }

    fn input_shape(&self) -> Option<Vec<usize>> {
        self.encoding.image.map(|image| image.shape())
    }
}
