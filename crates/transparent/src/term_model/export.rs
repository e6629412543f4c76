//! Exporting terms to ONNX. Each function mirrors the prediction code of the type that it takes.

use tabmill_learn::onnx::{Graph, Kind, Wire};

use super::term::{MAX_FACTOR, SECONDS_PER_DAY};
use super::{Axis, NumericFactor, Term};

fn bin(graph: &Graph, axis: &Axis, feature: Wire) -> Wire {
    let piece = match &axis.edges {
        Some(edges) => {
            let is_present =
                graph.cast(graph.op("Not", &[graph.op("IsNaN", &[feature])]), Kind::Whole);
            graph.op("Add", &[is_present, graph.passed(feature, "Greater", edges)])
        }
        None => graph.code(feature),
    };
    graph.look_up(&Vec::from_iter(axis.bins.iter().map(|&bin| bin.into())), 1, piece)
}

fn number(graph: &Graph, number: &NumericFactor, feature: Wire) -> Wire {
    let filled = graph.filled(feature, number.fill);
    let needs_clipping = graph.by(
        "Greater",
        graph.op("Abs", &[filled]),
        if number.is_clipped { -1.0 } else { MAX_FACTOR },
    );
    let value = graph.op("Where", &[needs_clipping, graph.clip(filled, number.bounds), filled]);
    number
        .origin
        .map_or(value, |origin| graph.by("Div", graph.by("Sub", value, origin), SECONDS_PER_DAY))
}

pub fn term(graph: &Graph, term: &Term, features: &[Wire]) -> Wire {
    let cell = term.axes.iter().fold(None, |cell, axis| {
        let axis_bin = bin(graph, axis, features[axis.feature]);
        Some(cell.map_or(axis_bin, |cell| {
            graph.op("Add", &[graph.by("Mul", cell, axis.bin_count as f64), axis_bin])
        }))
    });
    let values = match cell {
        Some(cell) => graph.look_up(&term.values, term.means.len(), graph.cast(cell, Kind::Whole)),
        None => graph.repeated(&term.values, features[0]),
    };
    term.factors.iter().fold(values, |product, factor| {
        graph.op("Mul", &[product, number(graph, factor, features[factor.feature])])
    })
}
