//! A process in a model file.

use std::sync::{Arc, OnceLock};

use faer::{Mat, MatRef};
use serde::{Deserialize, Serialize};
use tabmill_base::{Error, Result};
use tabmill_learn::{Stored, Target, Tensor};
use tabmill_table::Schema;

use super::{Facts, Process};
use crate::covariance::{Covariance, Space};
use crate::inputs::Inputs;
use crate::kernel::{Kernel, Start};
use crate::linear::flat;
use crate::solver::{Kept, Kind, Method, Solver};

/// Whether it has gaps, its centre and spread, and its range.
const VALUES_PER_INPUT: usize = 5;

#[derive(Serialize, Deserialize)]
struct Header {
    kernel: String,
    is_normalized: bool,
    sites: usize,
    background: usize,
    method: Method,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_distilled: bool,
    #[serde(flatten)]
    facts: Facts,
}

impl Process {
    pub(super) fn stored(&self) -> Stored {
        let Solver { method, sites, .. } = &self.solver;
        let header = Header {
            kernel: self.kernel.to_string(),
            is_normalized: self.space.is_normalized,
            sites: sites.nrows(),
            background: self.background.nrows(),
            method: method.clone(),
            is_distilled: self.is_distilled(),
            facts: self.facts.clone(),
        };
        let inputs = self.space.inputs.all.iter();
        let inputs = inputs.flat_map(|own| {
            [own.has_gaps.into(), own.centre, own.spread, own.range[0], own.range[1]]
        });
        let matrix = |own: &Mat<f64>| Tensor::F64(flat(own.as_ref()));
        let mut stored = Stored::from([
            ("header", Tensor::U8(serde_json::json!(header).to_string().into_bytes())),
            ("inputs", Tensor::F64(inputs.collect())),
            ("sites", matrix(sites)),
            ("weights", matrix(&self.weights)),
            ("coefficients", matrix(&self.coefficients)),
            ("background", matrix(&self.background)),
        ]);
        for (place, (Kept { numbers, counts }, _)) in self.certainties.iter().enumerate() {
            stored.0.insert(format!("certainty.{place}.numbers"), Tensor::F64(numbers.clone()));
            stored.0.insert(format!("certainty.{place}.counts"), Tensor::U32(counts.clone()));
        }
        stored
    }
}

pub fn load(stored: &Stored, schema: &Schema, target: &Target) -> Result<Process> {
    let damaged =
        |name: &str| Error::model_file(format!("its {name} cannot be those of this process"));
    let Header { kernel, is_normalized, sites, background, method, is_distilled, facts } =
        serde_json::from_slice(stored.bytes("header")?).map_err(|_| damaged("settings"))?;
    let matrix = |name: &str, rows: usize, columns: usize, may_have_gaps: bool| {
        let values = stored.numbers(name)?;
        let is_sound = values.iter().all(|own| own.is_finite() || (may_have_gaps && own.is_nan()));
        match is_sound && rows.checked_mul(columns) == Some(values.len()) {
            true => Ok(MatRef::from_column_major_slice(values, rows, columns).to_owned()),
            false => Err(damaged(name)),
        }
    };
    let mut inputs = Inputs::new(schema);
    let outputs = target.outputs();
    let width = inputs.all.len();
    let has_classes = target.task.has_probabilities();
    let measures = matrix("inputs", VALUES_PER_INPUT, width, false)?;
    for (input, own) in inputs.all.iter_mut().zip(measures.col_iter()) {
        (input.has_gaps, input.centre, input.spread, input.range) =
            (own[0] != 0.0, own[1], own[2], [own[3], own[4]]);
    }
    let is_sound = [facts.centres.len(), facts.stretches.len()] == [outputs; 2]
        && facts.unit > 0.0
        && sites > 0
        && (1..=super::BACKGROUND_ROWS).contains(&background)
        && inputs.all.iter().all(|own| own.spread > 0.0)
        && (method.kind != Kind::Ski
            || (method.grid.is_sound(width) && method.grid.nodes() == sites));
    if !is_sound {
        return Err(damaged("settings"));
    }
    let start = Start { inputs: &inputs, follows_data: false, variance: None };
    let kernel = kernel
        .parse::<Kernel>()
        .and_then(|own| own.settled(start))
        .map_err(|_| damaged("kernels"))?;
    let weights = matrix("weights", sites, outputs, false)?;
    let background = matrix("background", background, width, true)?;
    let coefficients = matrix("coefficients", facts.mean.width(&inputs), outputs, false)?;
    let space = Space { inputs, is_normalized };
    let covariance = Arc::new(Covariance::new(&kernel, &space)?.in_unit(facts.unit));
    let solver =
        Solver { method, covariance, sites: Arc::new(matrix("sites", sites, width, true)?) };
    let certainty = |place: usize| {
        let numbers = stored.numbers(&format!("certainty.{place}.numbers"))?.to_vec();
        let kept =
            Kept { numbers, counts: stored.counts(&format!("certainty.{place}.counts"))?.to_vec() };
        if solver.accepts(&kept) { Ok((kept, OnceLock::new())) } else { Err(damaged("variances")) }
    };
    let count = if has_classes { outputs } else { 1 };
    let certainties = (0..count).filter(|_| !is_distilled).map(certainty).collect::<Result<_>>()?;
    let sites = solver.covariance.embed((*solver.sites).as_ref());
    Ok(Process {
        task: target.task,
        space,
        kernel,
        facts,
        solver,
        sites,
        weights,
        coefficients,
        background,
        certainties,
    })
}
