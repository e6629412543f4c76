//! The ensemble: a weighted sum of the raw scores of several models.

mod explain;
pub(crate) mod selection;
mod store;

use std::cell::RefCell;

pub use store::load;
use tabmill_base::math::{exp, ln};
use tabmill_base::{Context, Result};
use tabmill_device::{DeviceHandle, ResourceEstimate};
use tabmill_learn::onnx::{Graph, ValueId};
use tabmill_learn::{Family, Objective, Predictor, Stored, Target, Task};
use tabmill_table::{Features, Rows, Schema};

use crate::features::FeatureSet;
use crate::features::embedding::Embedding;
use crate::time::Trend;

/// The name that a model file gives as the family of an ensemble.
pub const ENSEMBLE: &str = "ensemble";
/// Added to a probability before its logarithm is taken. A mean of a few hundred votes, as in a
/// forest, cannot resolve smaller probabilities.
const PROBABILITY_FLOOR: f64 = 1e-3;

/// Maps a member's raw scores to the ensemble's scale. Only a family whose raw scores are
/// probabilities needs more than the identity.
#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Identity,
    Logit,
    Log,
}

impl Link {
    pub fn of(family: &'static dyn Family, target: &Target) -> Self {
        match target.task {
            _ if family.target(target).loss != Objective::Brier => Self::Identity,
            Task::Multiclass => Self::Log,
            _ => Self::Logit,
        }
    }

    pub fn apply(self, score: f64) -> f64 {
        let log = |probability: f64| ln(probability.clamp(0.0, 1.0) + PROBABILITY_FLOOR);
        match self {
            Self::Identity => score,
            Self::Logit => log(score) - log(1.0 - score),
            Self::Log => log(score),
        }
    }

    fn export(self, graph: &Graph, scores: ValueId) -> ValueId {
        let log = |probabilities| {
            graph.op(
                "Log",
                &[graph.op_scalar("Add", graph.clip(probabilities, 0.0, 1.0), PROBABILITY_FLOOR)],
            )
        };
        match self {
            Self::Identity => scores,
            Self::Logit => {
                graph.op("Sub", &[log(scores), log(graph.op("Sub", &[graph.scalar(1.0), scores]))])
            }
            Self::Log => log(scores),
        }
    }
}

pub struct Member {
    pub family: &'static dyn Family,
    pub feature_set: FeatureSet,
    pub weight: f64,
    pub predictor: Box<dyn Predictor>,
    /// What was taken out of its labels, and is put back into its scores.
    pub trend: Option<Trend>,
}

/// Predicts `offsets + sum(weight * (link(member's score) - centres))`.
pub struct Ensemble {
    members: Vec<Member>,
    /// For each output, the value that is subtracted from every member's score.
    centres: Vec<f64>,
    /// For each output, the value that the weighted sum is added to.
    offsets: Vec<f64>,
    /// The number of original features.
    width: usize,
    /// The link of each member.
    links: Vec<Link>,
    /// For each member and each of its columns, the two features that the column is computed from.
    source_features: Vec<Vec<[usize; 2]>>,
}

impl Ensemble {
    pub fn new(
        members: Vec<Member>,
        centres: Vec<f64>,
        offsets: Vec<f64>,
        schema: &Schema,
        target: &Target,
    ) -> Self {
        let links = members.iter().map(|member| Link::of(member.family, target)).collect();
        let sources =
            members.iter().map(|member| member.feature_set.source_features(schema)).collect();
        Self {
            members,
            centres,
            offsets,
            width: schema.features().count(),
            links,
            source_features: sources,
        }
    }

    /// Returns a family name and a predictor. If the ensemble is equivalent to its only member,
    /// that member is returned in its place.
    pub fn into_predictor(mut self) -> (&'static str, Box<dyn Predictor>) {
        let is_alone = matches!(&self.members[..], [only] if only.weight == 1.0 && only.trend.is_none() && only.feature_set == FeatureSet::default());
        if is_alone && self.links[0] == Link::Identity && self.centres == self.offsets {
            let member = self.members.remove(0);
            return (member.family.stored_name(), member.predictor);
        }
        (ENSEMBLE, Box::new(self))
    }

    /// For each of `rows`, how much of its `prediction` is owed to the slopes of trends. With
    /// `is_log_link`, the predictions are the exponentials of the raw scores.
    pub fn extrapolated(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        predictions: &[f64],
        is_log_link: bool,
    ) -> Vec<f64> {
        let mut sums = vec![0.0; rows.len()];
        for Member { trend, weight, .. } in &self.members {
            let Some(trend) = trend else { continue };
            for ((sum, change), prediction) in
                sums.iter_mut().zip(trend.changes(features, rows)).zip(predictions)
            {
                *sum += weight
                    * if trend.is_multiplicative || is_log_link {
                        prediction * (1.0 - exp(-change))
                    } else {
                        change
                    };
            }
        }
        sums
    }

    /// [`Self::extrapolated`] in an ONNX graph. `None` if no member has a trend.
    pub(crate) fn export_extrapolated(
        &self,
        graph: &Graph,
        features: &[ValueId],
        prediction: ValueId,
        is_log_link: bool,
    ) -> Option<ValueId> {
        let parts = self.members.iter().filter_map(|Member { trend, weight, .. }| {
            let trend = trend.as_ref()?;
            let mut part = trend.export_changes(graph, features);
            if trend.is_multiplicative || is_log_link {
                let left = graph.op("Exp", &[graph.op("Neg", &[part])]);
                part = graph.op("Mul", &[prediction, graph.op("Sub", &[graph.scalar(1.0), left])]);
            }
            Some(graph.op_scalar("Mul", part, *weight))
        });
        parts.reduce(|sum, part| graph.op("Add", &[sum, part]))
    }

    /// The text embedding, which all members that use one share.
    fn embedding(&self) -> Option<&Embedding> {
        self.members.iter().find_map(|member| member.feature_set.embedding.as_ref())
    }

    /// Adds one member's weighted and centred `scores` to `sums`.
    fn accumulate(&self, member: usize, scores: &[f64], sums: &mut [f64]) {
        let weight = self.members[member].weight;
        let link = self.links[member];
        for ((sum, &score), centre) in sums.iter_mut().zip(scores).zip(self.centres.iter().cycle())
        {
            *sum += weight * (link.apply(score) - centre);
        }
    }
}

impl Predictor for Ensemble {
    fn load_external_models(&self) -> Result<()> {
        self.embedding().map_or(Ok(()), Embedding::open)?;
        self.members.iter().try_for_each(|member| member.predictor.load_external_models())
    }

    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        // Embed the texts once, on the requested device. The members then find them in the cache.
        if let Some(embedding) = self.embedding() {
            embedding.vectors(features, rows, device.request(), context)?;
        }
        let mut sums = self.offsets.repeat(rows.len());
        let cpu = DeviceHandle::default();
        for (index, member) in self.members.iter().enumerate() {
            let is_excluded =
                member.family.kernels().is_some_and(|kernels| device.excludes(kernels));
            let device = if is_excluded { &cpu } else { device };
            let member_columns = member.feature_set.transform(features, rows, context)?;
            let mut scores =
                member.predictor.predict(&member_columns.features(), rows, device, context)?;
            if let Some(trend) = &member.trend {
                trend.restore_all(&mut scores, features, rows);
            }
            self.accumulate(index, &scores, &mut sums);
        }
        Ok(sums)
    }

    fn estimate_resources(&self, features: &Features<'_>) -> ResourceEstimate {
        total_resources(
            self.members.iter().map(|member| member.predictor.estimate_resources(features)),
        )
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        thread_local! {
            static BUFFERS: RefCell<[Vec<f64>; 2]> = RefCell::default();
        }
        scores.copy_from_slice(&self.offsets);
        BUFFERS.with_borrow_mut(|[member_row, member_scores]| {
            member_scores.resize(scores.len(), 0.0);
            for (index, member) in self.members.iter().enumerate() {
                member.feature_set.transform_row(row, member_row);
                member.predictor.predict_row(member_row, member_scores);
                if let Some(trend) = &member.trend {
                    let value = trend.at_row(row);
                    member_scores
                        .iter_mut()
                        .for_each(|score| *score = trend.restore(*score, value));
                }
                self.accumulate(index, member_scores, scores);
            }
        });
    }

    fn shift_scores(&mut self, amount: f64) -> bool {
        self.offsets.iter_mut().for_each(|offset| *offset += amount);
        true
    }

    fn store(&self) -> Stored {
        store::store(self)
    }

    fn export(&self, graph: &Graph, features: &[ValueId]) -> Option<ValueId> {
        let export = |member: &Member| {
            member.predictor.export(graph, &member.feature_set.export(graph, features)?)
        };
        // Every member is tried, so that each part that is refused gets named.
        let scores = Vec::from_iter(self.members.iter().map(export));
        let mut sums = graph.repeated(&self.offsets, features[0]);
        for ((member, link), scores) in self.members.iter().zip(&self.links).zip(scores) {
            let mut scores = scores?;
            if let Some(trend) = &member.trend {
                scores = trend.export(graph, features, scores);
            }
            let scores = link.export(graph, scores);
            let centred = graph.op("Sub", &[scores, graph.row_vector(&self.centres)]);
            sums = graph.op("Add", &[sums, graph.op_scalar("Mul", centred, member.weight)]);
        }
        Some(sums)
    }

    fn member_families(&self) -> Vec<&'static str> {
        self.members.iter().map(|member| member.family.stored_name()).collect()
    }
}

/// The resources of some models that predict one after another.
pub fn total_resources(estimates: impl Iterator<Item = ResourceEstimate>) -> ResourceEstimate {
    let mut total = ResourceEstimate::default();
    for estimate in estimates {
        total.cpu_bytes = total.cpu_bytes.max(estimate.cpu_bytes);
        total.gpu_bytes = total.gpu_bytes.max(estimate.gpu_bytes);
        total.kernels.retain(|kernels| !estimate.kernels.contains(kernels));
        total.kernels.extend(estimate.kernels);
        total.workloads.extend(estimate.workloads);
        total.data_gpu = total.data_gpu.or(estimate.data_gpu);
    }
    total
}
