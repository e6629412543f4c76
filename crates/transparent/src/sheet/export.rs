//! Terms as ONNX.

use tabmill_learn::onnx::{Graph, Kind, Wire};

use super::term::{DAY, LARGEST};
use super::{Axis, Number, Term};

fn bin(graph: &Graph, axis: &Axis, feature: Wire) -> Wire {
    let piece = match &axis.edges {
        Some(edges) => {
            let is_present =
                graph.cast(graph.op("Not", &[graph.op("IsNaN", &[feature])]), Kind::Whole);
            graph.op("Add", &[is_present, graph.passed(feature, "Greater", edges)])
        }
        None => graph.code(feature),
    };
    graph.look_up(&Vec::from_iter(axis.bins.iter().map(|&own| own.into())), 1, piece)
}

fn number(graph: &Graph, number: &Number, feature: Wire) -> Wire {
    let filled = graph.filled(feature, number.fill);
    let is_beyond = graph.by(
        "Greater",
        graph.op("Abs", &[filled]),
        if number.is_clipped { -1.0 } else { LARGEST },
    );
    let value = graph.op("Where", &[is_beyond, graph.clip(filled, number.ends), filled]);
    number.origin.map_or(value, |origin| graph.by("Div", graph.by("Sub", value, origin), DAY))
}

pub fn term(graph: &Graph, term: &Term, features: &[Wire]) -> Wire {
    let cell =
        term.axes.iter().fold(None, |cell, axis| {
            let own = bin(graph, axis, features[axis.feature]);
            Some(cell.map_or(own, |cell| {
                graph.op("Add", &[graph.by("Mul", cell, axis.count as f64), own])
            }))
        });
    let values = match cell {
        Some(cell) => graph.look_up(&term.values, term.means.len(), graph.cast(cell, Kind::Whole)),
        None => graph.repeated(&term.values, features[0]),
    };
    term.numbers.iter().fold(values, |product, own| {
        graph.op("Mul", &[product, number(graph, own, features[own.feature])])
    })
}
