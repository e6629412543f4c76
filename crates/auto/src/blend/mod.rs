//! A weighted sum of the raw scores of several models.

mod explain;
mod store;

use std::cell::RefCell;

pub use store::load;
use tabmill_base::math::ln;
use tabmill_base::{Context, Result};
use tabmill_device::{Demand, Seat};
use tabmill_learn::onnx::{Graph, Wire};
use tabmill_learn::{Family, Objective, Predictor, Stored, Target, Task};
use tabmill_table::bins::Binning;
use tabmill_table::{Features, Rows, Schema};

use crate::view::View;
use crate::view::embedding::Embedding;

/// What a model file calls its family.
pub const ENSEMBLE: &str = "ensemble";
/// An average of some hundred votes says nothing of chances below this.
const LEAST_CHANCE: f64 = 1e-3;

/// From a family's raw scores to those of the blend.
#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Same,
    Logit,
    Log,
}

impl Link {
    pub fn of(family: &Family, target: &Target) -> Self {
        match target.task {
            _ if family.target(target).loss != Objective::Brier => Self::Same,
            Task::Multiclass => Self::Log,
            _ => Self::Logit,
        }
    }

    pub fn apply(self, score: f64) -> f64 {
        let log = |chance: f64| ln(chance.clamp(0.0, 1.0) + LEAST_CHANCE);
        match self {
            Self::Same => score,
            Self::Logit => log(score) - log(1.0 - score),
            Self::Log => log(score),
        }
    }

    fn export(self, graph: &Graph, scores: Wire) -> Wire {
        let log = |chances| {
            graph.op("Log", &[graph.by("Add", graph.clip(chances, [0.0, 1.0]), LEAST_CHANCE)])
        };
        match self {
            Self::Same => scores,
            Self::Logit => {
                graph.op("Sub", &[log(scores), log(graph.op("Sub", &[graph.number(1.0), scores]))])
            }
            Self::Log => log(scores),
        }
    }
}

pub struct Member {
    pub family: &'static Family,
    pub view: View,
    pub weight: f64,
    pub predictor: Box<dyn Predictor>,
}

pub struct Blend {
    members: Vec<Member>,
    /// For each output: what is taken from every member's score, and what their sum is added to.
    centres: Vec<f64>,
    offsets: Vec<f64>,
    width: usize,
    /// Of each member.
    links: Vec<Link>,
    owners: Vec<Vec<[usize; 2]>>,
}

impl Blend {
    pub fn new(
        members: Vec<Member>,
        [centres, offsets]: [Vec<f64>; 2],
        schema: &Schema,
        target: &Target,
    ) -> Self {
        let links = members.iter().map(|own| Link::of(own.family, target)).collect();
        let owners = members.iter().map(|own| own.view.owners(schema)).collect();
        Self { members, centres, offsets, width: schema.features().count(), links, owners }
    }

    /// Its only member, if that gives the same scores by itself, or else itself.
    pub fn simplest(mut self) -> (&'static str, Box<dyn Predictor>) {
        let is_alone =
            matches!(&self.members[..], [own] if own.weight == 1.0 && own.view == View::default());
        if is_alone && self.links[0] == Link::Same && self.centres == self.offsets {
            let own = self.members.remove(0);
            return (own.family.kind(), own.predictor);
        }
        (ENSEMBLE, Box::new(self))
    }

    /// The one that its members share.
    fn embedding(&self) -> Option<&Embedding> {
        self.members.iter().find_map(|own| own.view.embedding.as_ref())
    }

    fn add(&self, member: usize, own: &[f64], sums: &mut [f64]) {
        let weight = self.members[member].weight;
        let link = self.links[member];
        for ((sum, &score), centre) in sums.iter_mut().zip(own).zip(self.centres.iter().cycle()) {
            *sum += weight * (link.apply(score) - centre);
        }
    }
}

impl Predictor for Blend {
    fn open(&self) -> Result<()> {
        self.embedding().map_or(Ok(()), Embedding::open)?;
        self.members.iter().try_for_each(|own| own.predictor.open())
    }

    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        seat: &Seat,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        if let Some(embedding) = self.embedding() {
            embedding.vectors(features, rows, seat.request(), context)?;
        }
        let mut sums = self.offsets.repeat(rows.len());
        let cpu = Seat::default();
        for (number, member) in self.members.iter().enumerate() {
            let is_excluded = member.family.kernels.is_some_and(|kernels| seat.excludes(kernels));
            let seat = if is_excluded { &cpu } else { seat };
            let seen = member.view.of(features, rows, context)?;
            self.add(
                number,
                &member.predictor.predict(&seen.features(), rows, seat, context)?,
                &mut sums,
            );
        }
        Ok(sums)
    }

    fn demand(&self, features: &Features<'_>) -> Demand {
        let mut all = Demand::default();
        for own in self.members.iter().map(|own| own.predictor.demand(features)) {
            (all.cpu_bytes, all.gpu_bytes) =
                (all.cpu_bytes.max(own.cpu_bytes), all.gpu_bytes.max(own.gpu_bytes));
            all.kernels.retain(|kernels| !own.kernels.contains(kernels));
            all.kernels.extend(own.kernels);
            all.works.extend(own.works);
            all.home = all.home.or(own.home);
        }
        all
    }

    fn binning(&self) -> Option<&Binning> {
        None
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        thread_local! {
            static SPACE: RefCell<[Vec<f64>; 2]> = RefCell::default();
        }
        scores.copy_from_slice(&self.offsets);
        SPACE.with_borrow_mut(|[seen, own]| {
            own.resize(scores.len(), 0.0);
            for (number, member) in self.members.iter().enumerate() {
                member.view.of_row(row, seen);
                member.predictor.predict_row(seen, own);
                self.add(number, own, scores);
            }
        });
    }

    fn shift(&mut self, by: f64) -> bool {
        self.offsets.iter_mut().for_each(|offset| *offset += by);
        true
    }

    fn store(&self) -> Stored {
        store::store(self)
    }

    fn export(&self, graph: &Graph, features: &[Wire]) -> Option<Wire> {
        let mut sums = graph.repeated(&self.offsets, features[0]);
        for (member, link) in self.members.iter().zip(&self.links) {
            let own = link.export(
                graph,
                member.predictor.export(graph, &member.view.export(graph, features)?)?,
            );
            let centred = graph.op("Sub", &[own, graph.line(&self.centres)]);
            sums = graph.op("Add", &[sums, graph.by("Mul", centred, member.weight)]);
        }
        Some(sums)
    }

    fn members(&self) -> Vec<&'static str> {
        self.members.iter().map(|own| own.family.kind()).collect()
    }
}
