//! Generalised linear models: which terms they have, and which solver they get.

use std::collections::BTreeSet;

use tabmill_base::text::{grouped, listed, quoted, suggestion};
use tabmill_base::{Context, Error, Note, Result};
use tabmill_device::{Demand, Seat};
use tabmill_learn::parameters::Domain::{ColumnLists, Flag, LevelOfColumn, NotNegative, UpToOne};
use tabmill_learn::parameters::{Setting, Settings};
use tabmill_learn::{Fitted, Form, Learner, Training};
use tabmill_table::{ColumnSchema, Encoded, Features, Keeping, Levels, Origin, Role, Value};

use crate::linear::{Design, Flaws, Freedom, Penalty, along_path, sign, solve};
use crate::scoring::{self, Exams};
use crate::sheet::{Axis, Number, Sheet, Term};

/// Newton's method takes their cube in time.
const MOST_UNPENALISED: usize = 2000;
const MOST_CELLS: usize = 1_000_000;
const MOST_FACTORS: usize = 3;

tabmill_learn::parameters! {
    pub struct Parameters {
        /// The penalty that is added to the mean loss. With none, there are standard errors.
        alpha: f64 = 0.0, NotNegative;
        /// Whether held-out rows choose the penalty, unless one is given.
        choose_alpha: bool = false, Flag;
        /// The share of the penalty that is a lasso. The rest is a ridge.
        l1_ratio: f64 = 0.5, UpToOne;
        /// Whether the penalty sees each number in standard deviations, and not in its own unit.
        standardize: bool = true, Flag;
        /// The level of a column that the others are compared with. Unset, it is the first, and under a
        /// penalty every level has a coefficient.
        reference: Option<Settings> = null, LevelOfColumn;
        /// Products of two or three columns to add.
        interactions: Option<Vec<Vec<Setting>>> = null, ColumnLists;
        /// Whether further fits are made to give a held-out score.
        held_out_score: bool = true, Flag;
    }
}

fn word(given: &Setting) -> String {
    given.as_str().map_or_else(|| given.to_string(), str::to_owned)
}

fn feature(parameter: &str, given: &Setting, columns: &[&ColumnSchema]) -> Result<usize> {
    let name = given.as_u64().map_or_else(|| word(given), |own| format!("x{own}"));
    columns.iter().position(|own| own.name == name).ok_or_else(|| {
        let cure = suggestion(&name, columns.iter().map(|own| &own.name));
        Error::parameter(format!(
            "glm.{parameter} has {}, which is not a feature. {cure}",
            quoted(name)
        ))
    })
}

impl Parameters {
    fn is_penalised(&self) -> bool {
        self.alpha > 0.0 || self.choose_alpha
    }

    /// The features of each term.
    fn products(
        &self,
        training: Training<'_>,
        columns: &[&ColumnSchema],
    ) -> Result<Vec<Vec<usize>>> {
        let mut all: Vec<Vec<usize>> = (0..columns.len()).map(|own| vec![own]).collect();
        for given in self.interactions.iter().flatten() {
            let features: Vec<usize> = given
                .iter()
                .map(|own| feature("interactions", own, columns))
                .collect::<Result<_>>()?;
            let problem = match features.len() {
                _ if features.iter().any(|&own| sign(training, own) != 0.0) => {
                    "with a monotone column, which a product could turn round. Leave one of them out"
                }
                2..=MOST_FACTORS if cells(&features, columns) <= MOST_CELLS => {
                    all.push(features);
                    continue;
                }
                2..=MOST_FACTORS => {
                    "which has over a million combinations of levels. Merge some levels"
                }
                _ => "which is not two or three columns. Give pairs, such as [[\"age\", \"plan\"]]",
            };
            return Err(Error::parameter(format!(
                "glm.interactions has {}, {problem}",
                Setting::from(given.clone())
            )));
        }
        Ok(all)
    }

    /// For each feature, the bin that has no coefficient, if the user chose one.
    fn references(&self, columns: &[&ColumnSchema]) -> Result<Vec<Option<usize>>> {
        let mut all = vec![None; columns.len()];
        for (name, level) in self.reference.iter().flatten() {
            let feature = feature("reference", &name.as_str().into(), columns)?;
            let level = word(level);
            let levels = columns[feature].labels();
            all[feature] = match Levels::new(levels).encode(Value::Text(&level), Origin::File) {
                Encoded::Number(own) if !own.is_nan() => Some(own as usize + 1),
                _ => {
                    let cure = if levels.is_empty() {
                        "Give the column the role categorical".to_owned()
                    } else {
                        suggestion(&level, levels)
                    };
                    return Err(Error::parameter(format!(
                        "glm.reference has {}, which is not a level of {}. {cure}",
                        quoted(level),
                        quoted(name)
                    )));
                }
            };
        }
        Ok(all)
    }

    fn design(&self, training: Training<'_>, context: &Context<'_>) -> Result<Design> {
        let features = training.examples.features;
        let columns: Vec<_> = training.schema.features().collect();
        let outputs = training.target.outputs();
        let mut design = Design::new(Form::Coefficients, training);
        let mut references = self.references(&columns)?;
        // A monotone ordered category is one number, its rank.
        let is_level =
            |feature: &&usize| columns[**feature].has_labels() && sign(training, **feature) == 0.0;
        let axis = |&feature: &usize| {
            let is_ordered = is_level(&&feature) && !columns[feature].order.is_empty();
            let edges = if is_ordered { edges_of_ranks(features, feature) } else { Vec::new() };
            Axis::of_pieces(feature, columns[feature], edges)
        };
        for (feature, reference) in references.iter_mut().enumerate() {
            let piece = reference.filter(|_| is_level(&&feature));
            *reference = piece.map(|piece| axis(&feature).bin(piece as f64 - 1.0));
        }
        for product in self.products(training, &columns)? {
            context.check()?;
            let first = product[0];
            let is_alone = product.len() == 1;
            if is_alone && !self.is_penalised() && is_level(&&first) && references[first].is_none()
            {
                references[first] = features
                    .values(first, features.rows())
                    .into_iter()
                    .reduce(f64::min)
                    .map(|own| axis(&first).bin(own));
            }
            let numbers =
                product.iter().filter(|own| !is_level(own)).map(|&own| {
                    match Number::fit(training.examples, own, false) {
                        number if columns[own].role == Role::Datetime => number.in_days(),
                        number => number,
                    }
                });
            let term = Term::new(
                numbers.collect(),
                product.iter().filter(is_level).map(axis).collect(),
                outputs,
            );
            let is_free: Vec<bool> = (0..term.rows.len())
                .map(|cell| {
                    term.bins(cell)
                        .into_iter()
                        .zip(&term.axes)
                        .all(|(bin, own)| references[own.feature] != Some(bin))
                })
                .collect();
            let freedom = Freedom {
                sign: sign(training, first),
                deviations: self.standardize.then_some(1.0),
            };
            design.add(term, features, freedom, |cell| is_free[cell]);
            if is_alone && !is_level(&&first) && columns[first].has_gaps() {
                design.add(
                    Term::new(Vec::new(), vec![axis(&first)], outputs),
                    features,
                    Freedom { sign: 0.0, ..freedom },
                    |cell| cell == 0,
                );
            }
        }
        Ok(design)
    }

    fn exactly(&self, training: Training<'_>, context: &Context<'_>) -> Result<(Sheet, Vec<Note>)> {
        let design = self.design(training, context)?;
        let found = solve(&design, 0.0, context)?;
        Ok((
            design.sheet(&found.coefficients, &found.errors, true),
            notes(&found.flaws, &design, training),
        ))
    }
}

/// A bin for each level of an ordered category that rows have. The others join the nearest.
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

fn cells(product: &[usize], columns: &[&ColumnSchema]) -> usize {
    product
        .iter()
        .fold(1, |cells: usize, &own| cells.saturating_mul(columns[own].labels().len().max(1)))
}

fn notes(flaws: &Flaws, design: &Design, training: Training<'_>) -> Vec<Note> {
    let columns: Vec<_> = training.schema.features().collect();
    let names = |flawed: &[usize]| {
        let name = |term: &Term| {
            Vec::from_iter(term.features().into_iter().map(|own| &*columns[own].name)).join(" × ")
        };
        let mut all: Vec<String> = flawed
            .iter()
            .filter(|&&own| own > 0)
            .map(|&own| name(&design.terms[design.columns[own].term]))
            .collect();
        all.dedup();
        (!all.is_empty()).then(|| listed(all))
    };
    let collinear = names(&flaws.collinear).map(|names| {
        let message = format!("earlier terms determine {names}, or some of their levels, so those coefficients are 0. Drop such columns, centre or rescale large numbers, or give glm.alpha");
        Note::new("collinear_columns", message).counting(flaws.collinear.len())
    });
    let separating = names(&flaws.separating).map(|names| {
        let message = format!(
            "some rows are predicted perfectly by {names}, so the likelihood has no finite best. A weak prior keeps all coefficients \
             finite, and those of these terms are not to be trusted. Merge rare levels, or give glm.alpha"
        );
        Note::new("perfect_separation", message).counting(flaws.separating.len())
    });
    collinear.into_iter().chain(separating).collect()
}

impl Learner for Parameters {
    fn demand(&self, training: Training<'_>, _: usize) -> Result<Demand> {
        let features = training.examples.features;
        let columns: Vec<_> = training.schema.features().collect();
        let products = self.products(training, &columns)?;
        let outputs = training.target.outputs();
        let unknowns = outputs * products.iter().map(|own| cells(own, &columns)).sum::<usize>();
        if unknowns > MOST_UNPENALISED && !self.is_penalised() {
            return Err(Error::parameter(format!(
                "the GLM would have {} coefficients, and without a penalty takes {}. Set glm.choose_alpha to true, or drop columns of many levels",
                grouped(unknowns),
                grouped(MOST_UNPENALISED)
            )));
        }
        let stored = |own: &Vec<usize>| {
            if let Keeping::Sparse(stored) = features.keeping(own[0]) {
                2 * stored
            } else {
                features.len()
            }
        };
        let designs = if self.is_penalised() { 1 + training.folds.unwrap_or(1) } else { 1 };
        scoring::demand(
            "glm",
            training,
            8 * designs
                * (products.iter().map(stored).sum::<usize>() + 8 * outputs * features.len()),
        )
    }

    fn fit(&self, training: Training<'_>, _: &Seat, context: &Context<'_>) -> Result<Fitted> {
        let chooses = self.choose_alpha && self.alpha == 0.0;
        let mut exams = Exams::new(training, self.held_out_score || chooses)?;
        let (sheet, scores, alpha) = if self.is_penalised() {
            let penalty = Penalty {
                alpha: (!chooses).then_some(self.alpha),
                l1_ratio: self.l1_ratio,
                most_terms: None,
            };
            along_path(exams.each(|own| self.design(own, context))?, &penalty, &exams, context)?
        } else {
            let (mut sheets, mut notes): (Vec<_>, Vec<_>) =
                exams.each(|own| self.exactly(own, context))?.into_iter().unzip();
            let scores = exams.scores(&sheets, context)?;
            exams.notes.extend(notes.pop().into_iter().flatten());
            (sheets.pop().expect("one is of all rows"), scores, 0.0)
        };
        let role = if chooses { ", which also chose the penalty" } else { "" }.to_owned()
            + exams.refitted();
        exams.finish(sheet, scores, (&role, &Self { alpha, ..self.clone() }), context)
    }
}
