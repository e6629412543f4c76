//! Exporting terms to ONNX. Each function mirrors the prediction code of the type that it takes.

use tabmill_learn::onnx::{DataType, Graph, Tensor, ValueId};

use super::term::{MAX_FACTOR, SECONDS_PER_DAY};
use super::{Axis, NumericFactor, Term};

fn bin(graph: &Graph, axis: &Axis, feature: ValueId) -> ValueId {
    let piece = match &axis.edges {
        Some(edges) => {
            let is_present =
                graph.cast(graph.op("Not", &[graph.op("IsNaN", &[feature])]), DataType::Int64);
            graph.op("Add", &[is_present, graph.count_edges(feature, "Greater", edges)])
        }
        None => graph.level_code(feature),
    };
    graph.look_up(&Vec::from_iter(axis.bins.iter().map(|&bin| bin.into())), 1, piece)
}

fn number(graph: &Graph, number: &NumericFactor, feature: ValueId) -> ValueId {
    let filled = graph.fill_missing(feature, number.fill);
    let needs_clipping = graph.op_scalar(
        "Greater",
        graph.op("Abs", &[filled]),
        if number.is_clipped { -1.0 } else { MAX_FACTOR },
    );
    let [low, high] = number.bounds;
    let value = graph.op("Where", &[needs_clipping, graph.clip(filled, low, high), filled]);
    number.origin.map_or(value, |origin| {
        graph.op_scalar("Div", graph.op_scalar("Sub", value, origin), SECONDS_PER_DAY)
    })
}

fn term(graph: &Graph, term: &Term, features: &[ValueId]) -> ValueId {
    let cell = term.axes.iter().fold(None, |cell, axis| {
        let axis_bin = bin(graph, axis, features[axis.feature]);
        Some(cell.map_or(axis_bin, |cell| {
            graph.op("Add", &[graph.op_scalar("Mul", cell, axis.bin_count as f64), axis_bin])
        }))
    });
    let values = match cell {
        Some(cell) => {
            graph.look_up(&term.values, term.means.len(), graph.cast(cell, DataType::Int64))
        }
        None => graph.repeated(&term.values, features[0]),
    };
    term.factors.iter().fold(values, |product, factor| {
        graph.op("Mul", &[product, number(graph, factor, features[factor.feature])])
    })
}

/// The sum of the linear `terms` of n-grams, whose weights are never missing or large.
fn gram_terms(graph: &Graph, terms: &[&Term], features: &[ValueId]) -> ValueId {
    let factors = || terms.iter().map(|term| &term.factors[0]);
    let bounds = |factor: &NumericFactor| match factor.is_clipped {
        true => factor.bounds,
        false => [f64::NEG_INFINITY, f64::INFINITY],
    };
    let grams = graph.concat(&Vec::from_iter(factors().map(|factor| features[factor.feature])));
    let grams = graph.clip_columns(grams, &Vec::from_iter(factors().map(bounds)));
    let slopes = Vec::from_iter(terms.iter().flat_map(|term| term.values.iter().copied()));
    let slopes = graph.constant(&[terms.len(), terms[0].means.len()], Tensor::Doubles(&slopes));
    graph.op("MatMul", &[grams, slopes])
}

pub fn sum(graph: &Graph, terms: &[Term], features: &[ValueId]) -> ValueId {
    let is_of_gram = |term: &&Term| {
        term.axes.is_empty()
            && matches!(&term.factors[..], [only] if graph.is_in_matrix(features[only.feature]))
    };
    let (of_grams, others): (Vec<_>, Vec<_>) = terms.iter().partition(is_of_gram);
    let mut parts = Vec::from_iter(others.into_iter().map(|other| term(graph, other, features)));
    parts.extend((!of_grams.is_empty()).then(|| gram_terms(graph, &of_grams, features)));
    graph.op("Sum", &parts)
}
