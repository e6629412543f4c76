//! A model for each of several targets, each trained on the rows that have that target.

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::text::quoted;
use tabmill_base::{Context, Error, Result};
use tabmill_device::{Demand, Seat};
use tabmill_onnx::{Graph, Wire};
use tabmill_table::bins::Binning;
use tabmill_table::{Features, Label, Rows, Schema};

use crate::learner::Loader;
use crate::parameters::{Settings, json};
use crate::{
    Contributions, Division, Examples, Explainer, Fitted, Form, HeldOut, Latent, Learner,
    Posterior, Predictor, Spread, Stored, Target, Task, Training, Truth,
};

/// The models of several targets as one.
pub struct PerTarget {
    models: Vec<Box<dyn Predictor>>,
    start: Vec<f64>,
}

fn prefix(output: usize) -> String {
    format!("target_{output}.")
}

/// One of several targets by itself. A label becomes two classes.
fn single_target(target: &Target, output: usize) -> Target {
    let single = Target { names: vec![target.names[output].clone()], ..target.clone() };
    if target.task != Task::Multilabel {
        return single;
    }
    let classes = vec![Label::Int(0), Label::Int(1)];
    let class_names = classes.iter().map(ToString::to_string).collect();
    Target { task: Task::Binary, classes, class_names, ..single }
}

/// The rows of a table that have one target.
struct Subset {
    positions: Vec<usize>,
    in_table: Vec<usize>,
    truth: Truth,
}

impl Subset {
    fn new(Examples { features, truth }: Examples<'_>, output: usize) -> Self {
        let positions: Vec<usize> = truth.rows_with_target(output).collect();
        let all = truth.select(&positions);
        Self {
            in_table: positions.iter().map(|&row| features.rows().at(row)).collect(),
            truth: Truth {
                targets: all.of_output(output).to_vec(),
                further: Vec::new(),
                baseline: all.baseline.of_output(output),
                ..all
            },
            positions,
        }
    }
}

/// Trains on one target. The held-out rows are numbered as in the whole table that they are from.
fn fit_one(
    learner: &dyn Learner,
    training: Training<'_>,
    output: usize,
    seat: &Seat,
    context: &Context<'_>,
) -> Result<Fitted> {
    let tables = [&[training.examples], training.valid].concat();
    let subsets: Vec<_> = tables.iter().map(|&table| Subset::new(table, output)).collect();
    if subsets.iter().any(|subset| subset.positions.is_empty()) {
        return Err(Error::data(
            "the training rows or the validation rows have no value of it. Give both some, or choose boost",
        ));
    }
    let features: Vec<_> = (tables.iter().zip(&subsets))
        .map(|(table, subset)| table.features.select(Rows::List(&subset.in_table)))
        .collect();
    let examples: Vec<_> = (features.iter().zip(&subsets))
        .map(|(features, subset)| Examples { features, truth: &subset.truth })
        .collect();
    let within = |fold: &Vec<usize>| -> Vec<usize> {
        fold.iter().filter_map(|row| subsets[0].positions.binary_search(row).ok()).collect()
    };
    let folds = training.chosen_folds().transpose()?.unwrap_or_default();
    let is_usable = |fold: &Vec<usize>| (1..subsets[0].positions.len()).contains(&fold.len());
    let folds: Vec<_> = folds.iter().map(within).filter(is_usable).collect();
    let earlier = training.earlier.map(|stored| stored.nested(&prefix(output)));
    let single = Training {
        target: &single_target(training.target, output),
        examples: examples[0],
        valid: &examples[1..],
        earlier: earlier.as_ref(),
        checkpoint: None,
        division: Division::WHOLE,
        seconds: training.seconds / training.target.names.len() as f64,
        ..training.with_parts(&folds)
    };
    let mut fitted = learner.fit(single, seat, context)?;
    if let Some(held_out) = &mut fitted.held_out {
        held_out.rows = match &subsets[..] {
            [_, .., scored] => scored.positions.clone(),
            _ => held_out.rows.iter().map(|&row| subsets[0].positions[row]).collect(),
        };
    }
    Ok(fitted)
}

/// The held-out rows of all targets together. A target is NaN in the rows that its model did not score.
fn join_held_out(training: Training<'_>, fits: &[Fitted]) -> Result<Option<HeldOut>> {
    let Some(first) = fits.iter().find_map(|fitted| fitted.held_out.as_ref()) else {
        return Ok(None);
    };
    let table = training.valid.last().unwrap_or(&training.examples).truth;
    let mut rows = match training.chosen_folds() {
        Some(folds) => folds?.concat(),
        None if !training.valid.is_empty() => (0..table.rows()).collect(),
        None => {
            let scored = fits.iter().flat_map(|fitted| &fitted.held_out);
            let mut rows: Vec<usize> = scored.flat_map(|held| &held.rows).copied().collect();
            rows.sort_unstable();
            rows.dedup();
            rows
        }
    };
    let mut places = vec![0; table.rows()];
    rows.iter().enumerate().for_each(|(place, &row)| places[row] = place);
    let mut scores = training.constant_scores().repeat(rows.len());
    let mut targets = vec![vec![f64::NAN; rows.len()]; fits.len()];
    for (output, fitted) in fits.iter().enumerate() {
        for (&row, &score) in
            fitted.held_out.iter().flat_map(|held| held.rows.iter().zip(&held.scores))
        {
            scores[places[row] * fits.len() + output] = score;
            targets[output][places[row]] = table.of_output(output)[row];
        }
    }
    let truth = Truth { targets: targets.remove(0), further: targets, ..table.select(&rows) };
    if !training.valid.is_empty() {
        rows.clear();
    }
    let method = match table.has_missing_targets() {
        true => format!("each target's own rows; for the first, {}", first.method),
        false => first.method.clone(),
    };
    Ok(Some(HeldOut { truth, rows, scores, method }))
}

/// One number from each list in turn.
fn interleaved(lists: &[Vec<f64>]) -> Vec<f64> {
    (0..lists[0].len()).flat_map(|place| lists.iter().map(move |list| list[place])).collect()
}

impl PerTarget {
    fn new(models: Vec<Box<dyn Predictor>>) -> Self {
        Self { start: models.iter().flat_map(|model| model.start()).copied().collect(), models }
    }

    /// Trains the `learner` on each target in turn.
    pub fn fit(
        learner: &dyn Learner,
        training: Training<'_>,
        seat: &Seat,
        context: &Context<'_>,
    ) -> Result<Fitted> {
        if training.earlier.is_some_and(|stored| !Self::is_stored_in(stored)) {
            return Err(Error::data(
                "the model to go on from learned its targets together, and these rows lack some. Give complete rows, or leave init_model out",
            ));
        }
        let fit = |(output, name): (usize, &String)| {
            fit_one(learner, training, output, seat, context)
                .map_err(|error| error.within(format!("the target {}", quoted(name))))
        };
        let fits: Vec<Fitted> =
            training.target.names.iter().enumerate().map(fit).collect::<Result<_>>()?;
        let held_out = join_held_out(training, &fits)?;
        let mut notes = Vec::new();
        for note in fits.iter().flat_map(|fitted| &fitted.notes) {
            if !notes.contains(note) {
                notes.push(note.clone());
            }
        }
        let parameters = fits[0].parameters.clone();
        let predictor = Self::new(fits.into_iter().map(|fitted| fitted.predictor).collect());
        Ok(Fitted {
            predictor: Box::new(predictor),
            held_out,
            history: Vec::new(),
            parameters,
            notes,
        })
    }

    pub(crate) fn is_stored_in(stored: &Stored) -> bool {
        let first = prefix(0);
        stored.0.keys().any(|name| name.starts_with(&first))
    }

    pub(crate) fn load(
        load: Loader,
        stored: &Stored,
        schema: &Schema,
        target: &Target,
    ) -> Result<Box<dyn Predictor>> {
        if target.names.len() < 2 {
            return Err(Error::model_file("it has a model for each target, but only one target"));
        }
        let model =
            |output| load(&stored.nested(&prefix(output)), schema, &single_target(target, output));
        Ok(Box::new(Self::new((0..target.names.len()).map(model).collect::<Result<_>>()?)))
    }

    fn posteriors(&self) -> impl Iterator<Item = &dyn Posterior> {
        self.models.iter().filter_map(|model| model.posterior())
    }

    fn stored(&self, arrays: impl Fn(&dyn Predictor) -> Stored) -> Stored {
        let mut stored = Stored::default();
        for (output, model) in self.models.iter().enumerate() {
            stored.nest(&prefix(output), arrays(&**model));
        }
        stored
    }
}

impl Predictor for PerTarget {
    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        seat: &Seat,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        let scores = self.models.iter().map(|model| model.predict(features, rows, seat, context));
        Ok(interleaved(&scores.collect::<Result<Vec<_>>>()?))
    }

    fn demand(&self, features: &Features<'_>) -> Demand {
        let works = self.models.iter().flat_map(|model| model.demand(features).works);
        Demand { works: works.collect(), ..self.models[0].demand(features) }
    }

    fn binning(&self) -> Option<&Binning> {
        None
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        self.models
            .iter()
            .zip(scores.chunks_mut(1))
            .for_each(|(model, score)| model.predict_row(row, score));
    }

    fn store(&self) -> Stored {
        self.stored(|model| model.store())
    }

    fn store_for_training(&self) -> Stored {
        self.stored(|model| model.store_for_training())
    }

    fn export(&self, graph: &Graph, features: &[Wire]) -> Option<Wire> {
        let scores = self.models.iter().map(|model| model.export(graph, features));
        Some(graph.join(&scores.collect::<Option<Vec<_>>>()?))
    }

    fn posterior(&self) -> Option<&dyn Posterior> {
        (self.posteriors().count() == self.models.len()).then_some(self)
    }
}

impl Posterior for PerTarget {
    fn latent(
        &self,
        features: &Features<'_>,
        spread: Spread,
        seat: &Seat,
        context: &Context<'_>,
    ) -> Result<Latent> {
        let mut means = Vec::new();
        let mut spreads = Vec::new();
        for (posterior, output) in self.posteriors().zip(0..) {
            let wanted = match spread {
                Spread::Draws { count, seed } => {
                    Spread::draws(count, Stream::new(seed, Purpose::Samples).bits(output))
                }
                other => other,
            };
            let latent = posterior.latent(features, wanted, seat, context)?;
            means.push(latent.means);
            spreads.push(latent.spread);
        }
        // The draws of one row and output lie together.
        let run = if let Spread::Draws { count, .. } = spread { count.max(1) } else { 1 };
        let starts = (0..spreads[0].len()).step_by(run);
        let runs = starts.flat_map(|start| spreads.iter().map(move |list| &list[start..][..run]));
        Ok(Latent { means: interleaved(&means), spread: runs.flatten().copied().collect() })
    }

    fn noises(&self) -> Vec<f64> {
        self.posteriors().flat_map(Posterior::noises).collect()
    }

    /// Those of the first target with the likelihood of all, and under `targets` those of each.
    fn facts(&self) -> Settings {
        const LIKELIHOOD: &str = "log_marginal_likelihood";
        let each: Vec<Settings> = self.posteriors().map(Posterior::facts).collect();
        let likelihood: f64 = each.iter().filter_map(|facts| facts.get(LIKELIHOOD)?.as_f64()).sum();
        let mut facts = each[0].clone();
        facts.insert(LIKELIHOOD.to_owned(), json!(likelihood));
        facts.insert("targets".to_owned(), json!(each));
        facts
    }
}

impl Explainer for PerTarget {
    fn importance(&self) -> Vec<f64> {
        let shares: Vec<_> = self.models.iter().map(|model| model.importance()).collect();
        let mean = |of_feature: &[f64]| of_feature.iter().sum::<f64>() / shares.len() as f64;
        interleaved(&shares).chunks(shares.len()).map(mean).collect()
    }

    fn terms(&self, schema: &Schema, target: &Target) -> Vec<Settings> {
        let mut all = Vec::new();
        for (output, model) in self.models.iter().enumerate() {
            for mut term in model.terms(schema, &single_target(target, output)) {
                term.insert("output".to_owned(), target.names[output].clone().into());
                all.push(term);
            }
        }
        all
    }

    fn start(&self) -> &[f64] {
        &self.start
    }

    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        let mut base = Vec::new();
        let mut values = Vec::new();
        for model in &self.models {
            let of_target = model.contributions(features, context)?;
            base.extend(of_target.base);
            values.push(of_target.values);
        }
        Ok(Contributions { base, values: interleaved(&values) })
    }

    fn is_exact(&self) -> bool {
        self.models.iter().all(|model| model.is_exact())
    }

    fn form(&self) -> Option<Form> {
        self.models[0].form()
    }
}
