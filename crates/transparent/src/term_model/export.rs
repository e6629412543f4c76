//! Exporting terms to ONNX. Each function mirrors the prediction code of the type that it takes.

use tabmill_learn::onnx::{DataType, Graph, ValueId};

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

pub fn term(graph: &Graph, term: &Term, features: &[ValueId]) -> ValueId {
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
