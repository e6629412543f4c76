//! RuleFit: a lasso over the nodes of small boosted trees and over winsorised numeric columns
//! (Friedman and Popescu 2008).

use std::collections::{BTreeMap, HashSet};

use tabmill_base::{Context, Result};
use tabmill_device::{DeviceHandle, ResourceEstimate};
use tabmill_learn::parameters::Domain::{Boolean, Integer, NonNegative};
use tabmill_learn::parameters::{Setting, json};
use tabmill_learn::{Family, FitInput, FitResult, Learner, PathStep, TermKind, ValidationPolicy};
use tabmill_table::bins::ColumnBins;
use tabmill_table::{ColumnSchema, Role};

use crate::constraints::sign;
use crate::linear::{Design, PathResult, Penalty, TermConstraints, fit_path};
use crate::memory;
use crate::term_model::{Axis, NumericFactor, Term, rounded_edge, value_counts};
use crate::validation::{self, Validation};

/// Linear terms are scaled to the standard deviation of a typical rule, so both are penalised
/// alike.
const RULE_STD_DEV: f64 = 0.4;
/// The default number of trees is limited so that rows times trees stays near this.
const ROW_TREE_BUDGET: usize = 5_000_000;

tabmill_learn::parameters! {
    pub struct Parameters {
        /// The maximum number of rules and linear terms that the model keeps.
        max_terms: usize = 50, Integer(1, 10_000);
        /// The maximum number of conditions in a rule.
        max_depth: usize = 3, Integer(1, 6);
        /// The rounds of boosting that rules are taken from. Unset, it falls from 60 to 5 as the
        /// rows and outputs increase.
        n_estimators: Option<usize> = null, Integer(1, 10_000);
        /// Whether numeric columns are also candidates as linear terms, clipped to their middle
        /// 95%.
        linear_terms: bool = true, Boolean;
        /// The lasso's penalty. Unset, held-out rows choose it.
        alpha: Option<f64> = null, NonNegative;
        /// Whether further fits are made to give a held-out score, if the penalty is given.
        held_out_score: bool = true, Boolean;
    }
}

/// A rule's condition on one feature, as an axis whose bin 1 holds the values that pass all
/// `steps`. Missing values pass only if training had some.
fn condition(
    feature: usize,
    steps: &[&PathStep],
    binning: &ColumnBins,
    column: &ColumnSchema,
) -> Axis {
    let passes = |bin: usize| {
        (bin > 0 || column.has_missing()) && steps.iter().all(|step| step.is_taken[bin])
    };
    let fine = match binning {
        ColumnBins::Edges(edges) => Axis::unmerged(feature, column, edges.values().to_vec()),
        ColumnBins::Levels(bins) => {
            Axis::new(feature, None, [0].iter().chain(bins).map(|&bin| bin.into()).collect())
        }
    };
    Axis { bin_count: 2, ..fine.merged(|bin| passes(bin).into()) }
}

/// The sign that a rule's coefficient must have to respect the monotone constraints: 0 if it is
/// free, and `None` if no sign would.
fn required_sign(axes: &[Axis], input: FitInput<'_>) -> Option<f64> {
    let mut rule_sign = 0.0;
    for axis in axes.iter().filter(|axis| sign(input, axis.feature) != 0.0) {
        let axis_sign = match axis.bins[1..] {
            [_] => continue,
            [low, high] => sign(input, axis.feature) * (f64::from(high) - f64::from(low)),
            _ => return None,
        };
        (axis_sign * rule_sign >= 0.0).then(|| rule_sign = axis_sign)?;
    }
    Some(rule_sign)
}

impl Parameters {
    fn rounds(&self, input: FitInput<'_>) -> usize {
        let outputs = input.target.outputs();
        self.n_estimators.unwrap_or(
            (ROW_TREE_BUDGET / input.train.labels.rows()).min(60).div_ceil(outputs).max(5),
        )
    }

    /// The distinct rules of a booster, the shortest first.
    fn rules(
        &self,
        input: FitInput<'_>,
        rounds: usize,
        context: &Context<'_>,
    ) -> Result<Vec<Vec<Axis>>> {
        let Setting::Object(settings) = json!({
            "n_estimators": rounds, "learning_rate": 0.15, "max_depth": self.max_depth, "max_leaf_nodes": 2 * self.max_depth,
            "subsample": 0.6, "max_features": 0.7, "max_bins": 48, "categorical": "native", "max_pairs": 0, "early_stopping": false,
            "min_samples_leaf": (input.train.labels.rows() / 100).max(2),
        }) else {
            unreachable!("it is an object")
        };
        let booster = tabmill_trees::Boost
            .learner(&settings)?
            .fit(input, &DeviceHandle::default(), context)?
            .predictor;
        let trees = booster.trees().expect("a booster has trees");
        let binning =
            trees.binning().expect("a booster of the table's own features has their bins");
        let columns: Vec<_> = input.schema.features().collect();
        let mut counts_by_feature = BTreeMap::new();
        let mut rules = Vec::new();
        for path in trees.decision_paths() {
            let mut steps = BTreeMap::<usize, Vec<&PathStep>>::new();
            path.iter().for_each(|step| steps.entry(step.feature).or_default().push(step));
            let mut axes: Vec<Axis> = steps
                .iter()
                .map(|(&feature, steps)| {
                    condition(feature, steps, &binning.columns[feature], columns[feature])
                })
                .collect();
            for Axis { feature, edges, .. } in &mut axes {
                let counts = counts_by_feature
                    .entry(*feature)
                    .or_insert_with(|| value_counts(input.train.features, *feature));
                edges.iter_mut().flatten().for_each(|edge| *edge = rounded_edge(*edge, counts));
            }
            rules.extend(axes.iter().all(|axis| axis.is_valid(&columns)).then_some(axes));
        }
        let mut seen = HashSet::new();
        rules.retain(|rule| seen.insert(json!(rule).to_string()));
        rules.sort_by_key(Vec::len);
        Ok(rules)
    }

    fn design(&self, input: FitInput<'_>, rounds: usize, context: &Context<'_>) -> Result<Design> {
        let features = input.train.features;
        let outputs = input.target.outputs();
        let mut design = Design::new(TermKind::Rules, input);
        let rules = self.rules(input, rounds, context)?;
        let numeric = input
            .schema
            .features()
            .enumerate()
            .filter(|(_, column)| self.linear_terms && column.role == Role::Numeric);
        for (feature, _) in numeric {
            context.check()?;
            let constraints =
                TermConstraints { sign: sign(input, feature), std_dev: Some(RULE_STD_DEV) };
            design.add(
                Term::new(
                    vec![NumericFactor::fit(input.train, feature, true)],
                    Vec::new(),
                    outputs,
                ),
                features,
                constraints,
                |_| true,
            );
        }
        for (sign, axes) in
            rules.into_iter().filter_map(|rule| Some((required_sign(&rule, input)?, rule)))
        {
            context.check()?;
            let last = (1 << axes.len()) - 1;
            design.add(
                Term::new(Vec::new(), axes, outputs),
                features,
                TermConstraints { sign, std_dev: None },
                |cell| cell == last,
            );
        }
        Ok(design)
    }
}

impl Learner for Parameters {
    fn estimate_resources(&self, input: FitInput<'_>, _: usize) -> Result<ResourceEstimate> {
        let features = input.train.features;
        let trees = self.rounds(input) * input.target.outputs();
        let bytes_per_row = 4 * trees * self.max_depth + 8 * features.width();
        memory::check_budget(
            "rulefit",
            input,
            (1 + input.folds.len().max(1)) * features.len() * bytes_per_row,
        )
    }

    fn validation_policy(&self, input: FitInput<'_>) -> ValidationPolicy {
        validation::policy(input, self.held_out_score || self.alpha.is_none())
    }

    fn fit(
        &self,
        input: FitInput<'_>,
        _: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<FitResult> {
        let validation = Validation::new(input);
        let rounds = self.rounds(input);
        let penalty = Penalty { alpha: self.alpha, l1_ratio: 1.0, max_terms: Some(self.max_terms) };
        let PathResult { model, scores, alpha } = fit_path(
            validation.fit_each(|fold| self.design(fold, rounds, context))?,
            &penalty,
            &validation,
            context,
        )?;
        let remark = validation.refit_remark(self.alpha.is_none());
        let used = Self { alpha: Some(alpha), n_estimators: Some(rounds), ..self.clone() };
        validation.finish(model, scores, &remark, &used, context)
    }
}
