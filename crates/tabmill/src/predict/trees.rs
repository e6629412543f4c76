//! The outputs that only a tree model has: staged predictions, and a text dump of its trees.

use std::fmt::Write;

use serde_json::{Map, Value};
use tabmill_base::text::printable;
use tabmill_base::{Context, Error, Note, Observer, Result, catch_panic};
use tabmill_learn::TreeExplainer;

use crate::{Input, Model, PredictOptions, families};

/// A booster's predictions after each of several numbers of rounds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Staged {
    /// The raw scores for each row, stage and output.
    pub raw: Vec<f64>,
    /// The responses for each row, stage and response.
    pub responses: Vec<f64>,
    /// Notes about the table, as for predictions.
    pub notes: Vec<Note>,
}

impl Model {
    /// The number of rounds that the trees were grown in. `None` unless it is a tree model.
    pub fn rounds(&self) -> Option<usize> {
        self.predictor.trees().map(TreeExplainer::rounds)
    }

    pub(crate) fn trees(&self) -> Result<&dyn TreeExplainer> {
        self.predictor
            .trees()
            .ok_or_else(|| Error::parameter("the model is not one set of trees. An automatic run gives an ensemble, even of one \
                 booster. Fit with --models boost or forest, or models=, and no effort"))
    }

    /// The model's trees, after checking that it is a booster and that `rounds` are valid stages.
    pub(crate) fn booster(&self, rounds: &[usize]) -> Result<&dyn TreeExplainer> {
        let trees = self.trees()?;
        if !families::find(&self.manifest.family)?.capabilities().staged_predict {
            return Err(Error::parameter(
                "the trees of a forest do not build on each other, so it has no stages. Predict with all",
            ));
        }
        if !rounds.is_sorted() {
            return Err(Error::parameter(
                "the rounds are out of order. Give them in ascending order",
            ));
        }
        if rounds.last() > Some(&trees.rounds()) {
            let trained_rounds = trees.rounds();
            return Err(Error::parameter(format!(
                "the model has {trained_rounds} rounds. Ask for no more than that"
            )));
        }
        Ok(trees)
    }

    /// Predicts a table after each number of `rounds`, in one pass on the CPU. The numbers must be
    /// in ascending order.
    ///
    /// # Errors
    /// As for [`Self::predict_with`], and if the model is not a booster of that many rounds.
    pub fn staged(
        &self,
        input: Input<'_>,
        rounds: &[usize],
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<Staged> {
        catch_panic(|| {
            let trees = self.booster(rounds)?;
            let context = Context::new(options.threads, observer)?;
            let target = &self.manifest.target;
            let mut raw = Vec::new();
            let outputs = target.outputs();
            let notes =
                self.for_each_batch(input, options, &context, |features, baseline, _| {
                    let scores =
                        trees.staged_scores(features, rounds, &context)?.into_iter().enumerate();
                    raw.extend(scores.map(|(cell, score)| {
                        score + baseline.at(cell / outputs / rounds.len(), cell % outputs)
                    }));
                    Ok(())
                })?;
            let responses = target.inverse_link(&raw, &context)?;
            target.orient_scores(&mut raw);
            Ok(Staged { responses, raw, notes })
        })
    }

    /// Formats the trees as indented text.
    ///
    /// # Errors
    /// If it has no trees.
    pub fn dump(&self) -> Result<String> {
        self.trees()?;
        let terms = self.terms();
        let mut text = format!("start {:?}\n", self.start());
        for tree in terms.chunk_by(|a, b| a["tree"] == b["tree"]) {
            write_terms(tree, &mut text).expect("a string takes any text");
        }
        Ok(text)
    }
}

/// Writes the terms of one tree, or the terms that follow the trees and belong to none.
fn write_terms(terms: &[Map<String, Value>], text: &mut String) -> std::fmt::Result {
    let cell = |term: &Map<String, Value>, name: &str| {
        term[name]
            .as_str()
            .map_or_else(|| term[name].to_string(), |string| printable(string).to_string())
    };
    if terms[0]["tree"].is_null() {
        return terms.iter().try_for_each(|term| {
            writeln!(
                text,
                "{} {}: {}",
                cell(term, "column"),
                cell(term, "condition"),
                cell(term, "value")
            )
        });
    }
    let output = if terms[0]["output"].is_null() {
        String::new()
    } else {
        format!(", for {}", cell(&terms[0], "output"))
    };
    writeln!(text, "tree {}{output}", terms[0]["tree"])?;
    let mut stack = vec![(0, 1, "")];
    while let Some((node, depth, side)) = stack.pop() {
        let term = &terms[node];
        let indent = "  ".repeat(depth);
        let Some((yes, no)) = term["yes"].as_u64().zip(term["no"].as_u64()) else {
            writeln!(text, "{indent}{side}{} (node {node}, {} rows)", term["value"], term["rows"])?;
            continue;
        };
        writeln!(text, "{indent}{side}{} {}", cell(term, "column"), cell(term, "condition"))?;
        stack.extend([(no as usize, depth + 1, "no: "), (yes as usize, depth + 1, "yes: ")]);
    }
    Ok(())
}
