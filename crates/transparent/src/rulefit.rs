//! A lasso over the nodes of small boosted trees, and over clipped numbers (Friedman and Popescu 2008).

use std::collections::{BTreeMap, HashSet};

use tabmill_base::{Context, Result};
use tabmill_device::{Demand, Seat};
use tabmill_learn::parameters::Domain::{Flag, NotNegative, Whole};
use tabmill_learn::parameters::{Setting, json};
use tabmill_learn::{Fitted, Form, Learner, Training, Turn};
use tabmill_table::bins::ColumnBins;
use tabmill_table::{ColumnSchema, Role};

use crate::linear::{Design, Freedom, Penalty, along_path, sign};
use crate::scoring::{self, Exams};
use crate::sheet::{Axis, Number, Term, runs, tidied};

/// A typical rule has this standard deviation, which puts numbers on a par with it.
const DEVIATION_OF_RULES: f64 = 0.4;
/// The rows times the trees that are grown by default.
const ROWS_OF_ALL_TREES: usize = 5_000_000;

tabmill_learn::parameters! {
    pub struct Parameters {
        /// The most rules and numbers that the model keeps.
        max_terms: usize = 50, Whole(1, 10_000);
        /// The most conditions of a rule.
        max_depth: usize = 3, Whole(1, 6);
        /// The rounds of boosting that rules are taken from. Unset, it falls with the rows and outputs
        /// from 60 to 5.
        n_estimators: Option<usize> = null, Whole(1, 10_000);
        /// Whether numeric columns are candidates as they are, clipped to their middle 95%.
        linear_terms: bool = true, Flag;
        /// The lasso's penalty. Unset, held-out rows choose it.
        alpha: Option<f64> = null, NotNegative;
        /// Whether further fits are made to give a held-out score, if the penalty is given.
        held_out_score: bool = true, Flag;
    }
}

/// Bin 1 has what all `turns` on a feature let pass. Gaps pass only if training had some.
fn condition(feature: usize, turns: &[&Turn], rule: &ColumnBins, column: &ColumnSchema) -> Axis {
    let passes =
        |bin: usize| (bin > 0 || column.has_gaps()) && turns.iter().all(|own| own.is_taken[bin]);
    let fine = match rule {
        ColumnBins::Edges(edges) => Axis::of_pieces(feature, column, edges.values().to_vec()),
        ColumnBins::Levels(bins) => {
            Axis::new(feature, None, [0].iter().chain(bins).map(|&own| own.into()).collect())
        }
    };
    Axis { count: 2, ..fine.merged(|bin| passes(bin).into()) }
}

/// The sign that keeps a rule from going against any direction, or 0. None if no sign does.
fn bound(axes: &[Axis], training: Training<'_>) -> Option<f64> {
    let mut found = 0.0;
    for axis in axes.iter().filter(|own| sign(training, own.feature) != 0.0) {
        let own = match axis.bins[1..] {
            [_] => continue,
            [low, high] => sign(training, axis.feature) * (f64::from(high) - f64::from(low)),
            _ => return None,
        };
        (own * found >= 0.0).then(|| found = own)?;
    }
    Some(found)
}

impl Parameters {
    fn rounds(&self, training: Training<'_>) -> usize {
        let outputs = training.target.outputs();
        self.n_estimators.unwrap_or(
            (ROWS_OF_ALL_TREES / training.examples.truth.rows()).min(60).div_ceil(outputs).max(5),
        )
    }

    /// The distinct rules of a booster, the shortest first.
    fn rules(
        &self,
        training: Training<'_>,
        rounds: usize,
        context: &Context<'_>,
    ) -> Result<Vec<Vec<Axis>>> {
        let Setting::Object(settings) = json!({
            "n_estimators": rounds, "learning_rate": 0.15, "max_depth": self.max_depth, "max_leaf_nodes": 2 * self.max_depth,
            "subsample": 0.6, "max_features": 0.7, "max_bins": 48, "categorical": "native", "max_pairs": 0, "early_stopping": false,
            "min_samples_leaf": (training.examples.truth.rows() / 100).max(2),
        }) else {
            unreachable!("it is an object")
        };
        let booster = (tabmill_trees::BOOST.learner)(&settings)?
            .fit(training, &Seat::default(), context)?
            .predictor;
        let (trees, binning) = booster.trees().zip(booster.binning()).expect("a booster has both");
        let columns: Vec<_> = training.schema.features().collect();
        let mut values = BTreeMap::new();
        let mut all = Vec::new();
        for path in trees.paths() {
            let mut turns = BTreeMap::<usize, Vec<&Turn>>::new();
            path.iter().for_each(|own| turns.entry(own.feature).or_default().push(own));
            let mut axes: Vec<Axis> = turns
                .iter()
                .map(|(&own, turns)| condition(own, turns, &binning.columns[own], columns[own]))
                .collect();
            for Axis { feature, edges, .. } in &mut axes {
                let runs = values
                    .entry(*feature)
                    .or_insert_with(|| runs(training.examples.features, *feature));
                edges.iter_mut().flatten().for_each(|edge| *edge = tidied(*edge, runs));
            }
            all.extend(axes.iter().all(|own| own.is_sound(&columns)).then_some(axes));
        }
        let mut seen = HashSet::new();
        all.retain(|own| seen.insert(json!(own).to_string()));
        all.sort_by_key(Vec::len);
        Ok(all)
    }

    fn design(
        &self,
        training: Training<'_>,
        rounds: usize,
        context: &Context<'_>,
    ) -> Result<Design> {
        let features = training.examples.features;
        let outputs = training.target.outputs();
        let mut design = Design::new(Form::Rules, training);
        let rules = self.rules(training, rounds, context)?;
        let numeric = training
            .schema
            .features()
            .enumerate()
            .filter(|own| self.linear_terms && own.1.role == Role::Numeric);
        for (feature, _) in numeric {
            context.check()?;
            let freedom =
                Freedom { sign: sign(training, feature), deviations: Some(DEVIATION_OF_RULES) };
            design.add(
                Term::new(vec![Number::fit(training.examples, feature, true)], Vec::new(), outputs),
                features,
                freedom,
                |_| true,
            );
        }
        for (sign, axes) in rules.into_iter().filter_map(|own| Some((bound(&own, training)?, own)))
        {
            context.check()?;
            let last = (1 << axes.len()) - 1;
            design.add(
                Term::new(Vec::new(), axes, outputs),
                features,
                Freedom { sign, deviations: None },
                |cell| cell == last,
            );
        }
        Ok(design)
    }
}

impl Learner for Parameters {
    fn demand(&self, training: Training<'_>, _: usize) -> Result<Demand> {
        let features = training.examples.features;
        let trees = self.rounds(training) * training.target.outputs();
        let of_row = 4 * trees * self.max_depth + 8 * features.width();
        scoring::demand(
            "rulefit",
            training,
            (1 + training.folds.unwrap_or(1)) * features.len() * of_row,
        )
    }

    fn fit(&self, training: Training<'_>, _: &Seat, context: &Context<'_>) -> Result<Fitted> {
        let exams = Exams::new(training, self.held_out_score || self.alpha.is_none())?;
        let rounds = self.rounds(training);
        let penalty =
            Penalty { alpha: self.alpha, l1_ratio: 1.0, most_terms: Some(self.max_terms) };
        let (sheet, scores, alpha) = along_path(
            exams.each(|own| self.design(own, rounds, context))?,
            &penalty,
            &exams,
            context,
        )?;
        let role = if self.alpha.is_none() { ", which also chose the penalty" } else { "" }
            .to_owned()
            + exams.refitted();
        exams.finish(
            sheet,
            scores,
            (&role, &Self { alpha: Some(alpha), n_estimators: Some(rounds), ..self.clone() }),
            context,
        )
    }
}
