//! Generalised linear models: which terms they have, and which solver fits them.

use std::collections::BTreeSet;

use tabmill_base::text::{grouped, listed, quoted, suggestion};
use tabmill_base::{Context, Error, Note, Result};
use tabmill_device::{DeviceHandle, ResourceEstimate};
use tabmill_learn::parameters::Domain::{
    Boolean, ColumnLists, LevelOfColumn, NonNegative, UnitInterval,
};
use tabmill_learn::parameters::{Setting, Settings};
use tabmill_learn::{FitInput, FitResult, LabelledData, Learner, TermKind, ValidationPolicy};
use tabmill_table::{
    ColumnSchema, Encoded, Features, Levels, Origin, Role, Schema, StorageKind, Value,
};

use crate::constraints::sign;
use crate::likelihood::Distribution;
use crate::linear::{Design, Diagnostics, PathResult, Penalty, TermConstraints, fit_path, solve};
use crate::memory;
use crate::term_model::{Axis, NumericFactor, Term, TermModel, exposure_weights};
use crate::validation::{self, Validation};

/// The limit on coefficients without a penalty, because Newton's method takes cubic time.
const MAX_UNPENALISED_COEFFICIENTS: usize = 2000;
const MAX_CELLS: usize = 1_000_000;
const MAX_FACTORS: usize = 3;

tabmill_learn::parameters! {
    pub struct Parameters {
        /// The strength of the penalty that is added to the mean loss. With none, there are
        /// standard errors.
        alpha: f64 = 0.0, NonNegative;
        /// Whether held-out rows choose the penalty, unless one is given.
        choose_alpha: bool = false, Boolean;
        /// The elastic net mix: the fraction of the penalty that is L1 (lasso). The rest is L2
        /// (ridge).
        l1_ratio: f64 = 0.5, UnitInterval;
        /// Whether numeric columns are standardised for the penalty, rather than left in their
        /// units.
        standardize: bool = true, Boolean;
        /// The reference level of a column, which the others are compared with. Unset, it is the
        /// level with the most exposure, weight or rows, and under a penalty every level has a coefficient.
        reference: Option<Settings> = null, LevelOfColumn;
        /// Interaction terms to add: products of two or three columns.
        interactions: Option<Vec<Vec<Setting>>> = null, ColumnLists;
        /// Whether further fits are made to give a held-out score.
        held_out_score: bool = true, Boolean;
    }
}

/// A setting as text, without the quotes of JSON.
fn setting_text(setting: &Setting) -> String {
    setting.as_str().map_or_else(|| setting.to_string(), str::to_owned)
}

/// The index of the feature that a `setting` of some `parameter` names.
fn find_feature(parameter: &str, setting: &Setting, columns: &[&ColumnSchema]) -> Result<usize> {
    let name = setting.as_u64().map_or_else(|| setting_text(setting), |index| format!("x{index}"));
    columns.iter().position(|column| column.name == name).ok_or_else(|| {
        let hint = suggestion(&name, columns.iter().map(|column| &column.name));
        Error::parameter(format!(
            "glm.{parameter} has {}, which is not a feature. {hint}",
            quoted(name)
        ))
    })
}

impl Parameters {
    fn is_penalised(&self) -> bool {
        self.alpha > 0.0 || self.choose_alpha
    }

    /// The features of each term: every main effect, then the interactions.
    fn products(&self, input: FitInput<'_>, columns: &[&ColumnSchema]) -> Result<Vec<Vec<usize>>> {
        let mut products: Vec<Vec<usize>> =
            (0..columns.len()).map(|feature| vec![feature]).collect();
        for setting in self.interactions.iter().flatten() {
            let features: Vec<usize> = setting
                .iter()
                .map(|column| find_feature("interactions", column, columns))
                .collect::<Result<_>>()?;
            let problem = match features.len() {
                _ if features.iter().any(|&feature| sign(input, feature) != 0.0) => {
                    "with a monotone column, whose direction an interaction could reverse. Leave \
                     one of them out"
                }
                2..=MAX_FACTORS if cell_count(&features, columns) <= MAX_CELLS => {
                    products.push(features);
                    continue;
                }
                2..=MAX_FACTORS => {
                    "which has over a million combinations of levels. Merge some levels"
                }
                _ => "which is not two or three columns. Give pairs, such as [[\"age\", \"plan\"]]",
            };
            return Err(Error::parameter(format!(
                "glm.interactions has {}, {problem}",
                Setting::from(setting.clone())
            )));
        }
        Ok(products)
    }

    /// For each feature, the bin of its reference level, if the user chose one.
    fn references(&self, schema: &Schema, columns: &[&ColumnSchema]) -> Result<Vec<Option<usize>>> {
        let mut references = vec![None; columns.len()];
        // Feature selection may have dropped a column.
        let is_dropped = |name: &str| {
            schema.columns.iter().any(|column| column.name == name && column.role == Role::Dropped)
        };
        for (name, level) in self.reference.iter().flatten().filter(|(name, _)| !is_dropped(name)) {
            let feature = find_feature("reference", &name.as_str().into(), columns)?;
            let level = setting_text(level);
            let levels = columns[feature].labels();
            references[feature] = match Levels::new(levels)
                .encode(Value::Text(&level), Origin::File)
            {
                Encoded::Number(code) if !code.is_nan() => Some(code as usize + 1),
                _ => {
                    let hint = if levels.is_empty() {
                        "It is read as a number, which has no levels. Give the column the role categorical".to_owned()
                    } else {
                        suggestion(&level, levels)
                    };
                    return Err(Error::parameter(format!(
                        "glm.reference has {}, which is not a level of {}. {hint}",
                        quoted(level),
                        quoted(name)
                    )));
                }
            };
        }
        Ok(references)
    }

    /// The design matrix: main effects, indicators of missing values, and interactions.
    fn design(&self, input: FitInput<'_>, context: &Context<'_>) -> Result<Design> {
        let features = input.train.features;
        let columns: Vec<_> = input.schema.features().collect();
        let outputs = input.target.outputs();
        let mut design = Design::new(TermKind::Coefficients, input);
        let mut references = self.references(input.schema, &columns)?;
        // An ordered category with a monotone constraint is treated as a number: its rank.
        let is_level =
            |feature: &&usize| columns[**feature].has_labels() && sign(input, **feature) == 0.0;
        let axis = |&feature: &usize| {
            let is_ordered = is_level(&&feature) && !columns[feature].order.is_empty();
            let edges = if is_ordered { edges_of_ranks(features, feature) } else { Vec::new() };
            Axis::unmerged(feature, columns[feature], edges)
        };
        for (feature, reference) in references.iter_mut().enumerate() {
            let piece = reference.filter(|_| is_level(&&feature));
            *reference = piece.map(|piece| axis(&feature).bin(piece as f64 - 1.0));
        }
        for product in self.products(input, &columns)? {
            context.check()?;
            let first = product[0];
            let is_alone = product.len() == 1;
            if is_alone && !self.is_penalised() && is_level(&&first) && references[first].is_none()
            {
                references[first] = bin_with_most_exposure(&axis(&first), input);
            }
            let numbers = product.iter().filter(|feature| !is_level(feature)).map(|&feature| {
                match NumericFactor::fit(input.train, feature, false) {
                    number if columns[feature].role == Role::Datetime => number.in_days(),
                    number => number,
                }
            });
            let term = Term::new(
                numbers.collect(),
                product.iter().filter(is_level).map(axis).collect(),
                outputs,
            );
            let is_free: Vec<bool> = (0..term.row_counts.len())
                .map(|cell| {
                    term.bins(cell)
                        .into_iter()
                        .zip(&term.axes)
                        .all(|(bin, axis)| references[axis.feature] != Some(bin))
                })
                .collect();
            let constraints = TermConstraints {
                sign: sign(input, first),
                std_dev: self.standardize.then_some(1.0),
            };
            design.add(term, features, constraints, |cell| is_free[cell]);
            if is_alone && !is_level(&&first) && columns[first].has_missing() {
                design.add(
                    Term::new(Vec::new(), vec![axis(&first)], outputs),
                    features,
                    TermConstraints { sign: 0.0, ..constraints },
                    |cell| cell == 0,
                );
            }
        }
        Ok(design)
    }

    /// The maximum-likelihood fit, with notes on collinearity and perfect separation.
    fn fit_unpenalised(
        &self,
        input: FitInput<'_>,
        context: &Context<'_>,
    ) -> Result<(TermModel, Vec<Note>)> {
        let design = self.design(input, context)?;
        let solution = solve(&design, 0.0, context)?;
        Ok((
            design.model(&solution.coefficients, &solution.errors, true),
            diagnostic_notes(&solution.diagnostics, &design, input),
        ))
    }
}

/// The default reference level. The first wins a tie, and a missing value is no level.
fn bin_with_most_exposure(axis: &Axis, input: FitInput<'_>) -> Option<usize> {
    let LabelledData { features, labels } = input.train;
    let weights = exposure_weights(input.target, labels);
    let mut exposures = vec![0.0; axis.bin_count];
    for (row, level) in features.values(axis.feature, features.rows()).into_iter().enumerate() {
        exposures[axis.bin(level)] += weights[row];
    }
    // Rounding keeps the scale of the weights from breaking a tie.
    let levels = (1..axis.bin_count).filter(|&bin| exposures[bin] > 0.0);
    levels.rev().max_by(|&a, &b| (exposures[a] as f32).total_cmp(&(exposures[b] as f32)))
}

/// Edges that give a bin to each level of an ordered category that occurs in the rows. The other
/// levels join the nearest one.
fn edges_of_ranks(features: &Features<'_>, feature: usize) -> Vec<f64> {
    let values = features.values(feature, features.rows());
    let ranks: BTreeSet<u32> =
        values.into_iter().filter(|rank| !rank.is_nan()).map(|rank| rank as u32).collect();
    ranks
        .iter()
        .zip(ranks.iter().skip(1))
        .map(|(&low, &high)| f64::from(low + high) / 2.0)
        .collect()
}

/// The number of combinations of levels in a `product` of features.
fn cell_count(product: &[usize], columns: &[&ColumnSchema]) -> usize {
    product.iter().fold(1, |cells: usize, &feature| {
        cells.saturating_mul(columns[feature].labels().len().max(1))
    })
}

fn diagnostic_notes(diagnostics: &Diagnostics, design: &Design, input: FitInput<'_>) -> Vec<Note> {
    let columns: Vec<_> = input.schema.features().collect();
    let names = |flawed: &[usize]| {
        let name = |term: &Term| {
            Vec::from_iter(term.features().into_iter().map(|feature| &*columns[feature].name))
                .join(" × ")
        };
        let mut names: Vec<String> = flawed
            .iter()
            .filter(|&&column| column > 0)
            .map(|&column| name(&design.terms[design.columns[column].term]))
            .collect();
        names.dedup();
        (!names.is_empty()).then(|| listed(names))
    };
    let collinear = names(&diagnostics.collinear).map(|names| {
        let message = format!(
            "earlier terms are collinear with {names}, or some of their levels, \
            so those coefficients are 0. Drop such columns, centre or rescale large numbers, or \
            give glm.alpha"
        );
        Note::new("collinear_columns", message).with_count(diagnostics.collinear.len())
    });
    let separating = names(&diagnostics.separating).map(|names| {
        let message = format!(
            "some rows are predicted perfectly by {names} (perfect separation), so the likelihood \
             has no finite maximum. A weak prior keeps all coefficients finite, and those of \
             these terms are not to be trusted. Merge rare levels, or give glm.alpha"
        );
        Note::new("perfect_separation", message).with_count(diagnostics.separating.len())
    });
    let overdispersion = diagnostics.overdispersion.map(|dispersion| {
        let message = format!(
            "the counts vary {dispersion:.1} times as much as Poisson counts (overdispersion), so \
             the p-values are too small. For quasi-Poisson standard errors, multiply by {:.2}",
            dispersion.sqrt()
        );
        Note::new("overdispersion", message)
    });
    let likelihood = &design.likelihood;
    let has_weighted_counts =
        likelihood.distribution == Distribution::Tweedie(1.0) && likelihood.has_unequal_weights();
    let sandwich = has_weighted_counts.then(|| {
        let message = "the rows are weighted, so the GLM has sandwich standard errors. If the weights \
            are exposures, Poisson standard errors need the count as the target, and --exposure";
        Note::new("sandwich_errors", message)
    });
    [collinear, separating, overdispersion, sandwich].into_iter().flatten().collect()
}

impl Learner for Parameters {
    fn estimate_resources(&self, input: FitInput<'_>, _: usize) -> Result<ResourceEstimate> {
        let features = input.train.features;
        let columns: Vec<_> = input.schema.features().collect();
        let products = self.products(input, &columns)?;
        let outputs = input.target.outputs();
        let unknowns =
            outputs * products.iter().map(|product| cell_count(product, &columns)).sum::<usize>();
        if unknowns > MAX_UNPENALISED_COEFFICIENTS && !self.is_penalised() {
            return Err(Error::parameter(format!(
                "the GLM would have {} coefficients, and without a penalty the limit is {}. Set \
                 glm.choose_alpha to true, or drop columns of many levels",
                grouped(unknowns),
                grouped(MAX_UNPENALISED_COEFFICIENTS)
            )));
        }
        let stored = |product: &Vec<usize>| {
            if let StorageKind::Sparse(stored) = features.storage_kind(product[0]) {
                2 * stored
            } else {
                features.len()
            }
        };
        let designs = if self.is_penalised() { 1 + input.folds.len().max(1) } else { 1 };
        memory::check_budget(
            "glm",
            input,
            8 * designs
                * (products.iter().map(stored).sum::<usize>() + 8 * outputs * features.len()),
        )
    }

    fn validation_policy(&self, input: FitInput<'_>) -> ValidationPolicy {
        validation::policy(input, self.held_out_score || self.choose_alpha && self.alpha == 0.0)
    }

    fn fit(
        &self,
        input: FitInput<'_>,
        _: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<FitResult> {
        let chooses_alpha = self.choose_alpha && self.alpha == 0.0;
        let mut validation = Validation::new(input);
        let PathResult { model, scores, alpha } = if self.is_penalised() {
            let penalty = Penalty {
                alpha: (!chooses_alpha).then_some(self.alpha),
                l1_ratio: self.l1_ratio,
                max_terms: None,
            };
            fit_path(
                validation.fit_each(|fold| self.design(fold, context))?,
                &penalty,
                &validation,
                context,
            )?
        } else {
            let (mut models, mut notes): (Vec<_>, Vec<_>) = validation
                .fit_each(|fold| self.fit_unpenalised(fold, context))?
                .into_iter()
                .unzip();
            let scores = validation.scores(&models, context)?;
            validation.notes.extend(notes.pop().into_iter().flatten());
            PathResult { model: models.pop().expect("one is of all rows"), scores, alpha: 0.0 }
        };
        let remark = validation.refit_remark(chooses_alpha);
        validation.finish(model, scores, &remark, &Self { alpha, ..self.clone() }, context)
    }
}
