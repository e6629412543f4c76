//! One model for each of several targets, each trained on the rows where its target is present.

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::text::quoted;
use tabmill_base::{Context, Error, Result};
use tabmill_device::{DeviceHandle, ResourceEstimate};
use tabmill_onnx::{Graph, ValueId};
use tabmill_table::{Features, Label, Rows, Schema};

use crate::parameters::{Settings, json};
use crate::{
    Contributions, Explainer, FitInput, FitResult, FoldTask, LabelledData, Labels,
    LatentPrediction, Learner, Posterior, Predictor, Spread, Stored, Target, Task, TermKind,
    TransparentExplainer, ValidationScore,
};

/// A predictor with one single-target model for each output.
pub struct PerTargetPredictor {
    models: Vec<Box<dyn Predictor>>,
    base_scores: Vec<f64>,
}

fn prefix(output: usize) -> String {
    format!("target_{output}.")
}

/// The description of one of several targets on its own. A multilabel column becomes binary.
fn single_target(target: &Target, output: usize) -> Target {
    let single = Target { names: vec![target.names[output].clone()], ..target.clone() };
    if target.task != Task::Multilabel {
        return single;
    }
    let classes = vec![Label::Int(0), Label::Int(1)];
    let class_names = classes.iter().map(ToString::to_string).collect();
    Target { task: Task::Binary, classes, class_names, ..single }
}

/// The rows of a data set in which one target is present.
struct Subset {
    /// Their indices in the data set.
    positions: Vec<usize>,
    /// Their indices in the underlying table.
    table_rows: Vec<usize>,
    labels: Labels,
}

impl Subset {
    fn new(data: LabelledData<'_>, output: usize) -> Self {
        let LabelledData { features, labels } = data;
        let positions: Vec<usize> = labels.rows_with_target(output).collect();
        let selected = labels.select(&positions);
        Self {
            table_rows: positions.iter().map(|&row| features.rows().at(row)).collect(),
            labels: Labels {
                targets: selected.output_targets(output).to_vec(),
                extra_targets: Vec::new(),
                baseline: selected.baseline.for_output(output),
                ..selected
            },
            positions,
        }
    }
}

/// Trains on one target. The held-out rows of the result are indices into the full data set.
fn fit_one(
    learner: &dyn Learner,
    input: FitInput<'_>,
    output: usize,
    device: &DeviceHandle,
    context: &Context<'_>,
) -> Result<FitResult> {
    let tables = [&[input.train], input.valid].concat();
    let subsets: Vec<_> = tables.iter().map(|&table| Subset::new(table, output)).collect();
    if subsets.iter().any(|subset| subset.positions.is_empty()) {
        return Err(Error::data(
            "the training rows or the validation rows have no value of it. Give both some, or choose boost",
        ));
    }
    let features: Vec<_> = (tables.iter().zip(&subsets))
        .map(|(table, subset)| table.features.select(Rows::List(&subset.table_rows)))
        .collect();
    let data: Vec<_> = (features.iter().zip(&subsets))
        .map(|(features, subset)| LabelledData { features, labels: &subset.labels })
        .collect();
    let to_subset = |fold: &Vec<usize>| -> Vec<usize> {
        fold.iter().filter_map(|row| subsets[0].positions.binary_search(row).ok()).collect()
    };
    let is_usable = |fold: &Vec<usize>| (1..subsets[0].positions.len()).contains(&fold.len());
    let folds: Vec<_> = input.folds.iter().map(to_subset).filter(is_usable).collect();
    let init_model = input.init_model.map(|stored| stored.nested(&prefix(output)));
    let single = FitInput {
        target: &single_target(input.target, output),
        train: data[0],
        valid: &data[1..],
        init_model: init_model.as_ref(),
        checkpoint: None,
        fold_task: FoldTask::WHOLE,
        time_limit: input.time_limit / input.target.names.len() as f64,
        ..input.with_folds(&folds)
    };
    let mut notes = Vec::new();
    let target_folds = input
        .has_default_folds
        .then(|| learner.validation_policy(single).split(single, &mut notes));
    let mut fitted =
        learner.fit(single.with_folds(target_folds.as_ref().unwrap_or(&folds)), device, context)?;
    fitted.notes.append(&mut notes);
    if let Some(validation) = &mut fitted.validation {
        validation.rows = match &subsets[..] {
            [_, .., scored] => scored.positions.clone(),
            _ => validation.rows.iter().map(|&row| subsets[0].positions[row]).collect(),
        };
    }
    Ok(fitted)
}

/// Combines the held-out scores of all targets. A target is NaN in the rows that its model did not
/// score.
fn join_validation_scores(
    input: FitInput<'_>,
    fits: &[FitResult],
) -> Result<Option<ValidationScore>> {
    let Some(first) = fits.iter().find_map(|fitted| fitted.validation.as_ref()) else {
        return Ok(None);
    };
    let table = input.valid.last().unwrap_or(&input.train).labels;
    let mut rows =
        if input.valid.is_empty() { input.folds.concat() } else { (0..table.rows()).collect() };
    if input.has_default_folds {
        let scored = fits.iter().flat_map(|fitted| &fitted.validation);
        rows = scored.flat_map(|validation| &validation.rows).copied().collect();
        rows.sort_unstable();
        rows.dedup();
    }
    let mut index_of_row = vec![0; table.rows()];
    rows.iter().enumerate().for_each(|(index, &row)| index_of_row[row] = index);
    let mut scores = input.constant_scores().repeat(rows.len());
    let mut targets = vec![vec![f64::NAN; rows.len()]; fits.len()];
    for (output, fitted) in fits.iter().enumerate() {
        for (&row, &score) in fitted
            .validation
            .iter()
            .flat_map(|validation| validation.rows.iter().zip(&validation.scores))
        {
            scores[index_of_row[row] * fits.len() + output] = score;
            targets[output][index_of_row[row]] = table.output_targets(output)[row];
        }
    }
    let labels =
        Labels { targets: targets.remove(0), extra_targets: targets, ..table.select(&rows) };
    if !input.valid.is_empty() {
        rows.clear();
    }
    let method = match table.has_missing_targets() {
        true => format!("each target's own rows; for the first, {}", first.method),
        false => first.method.clone(),
    };
    Ok(Some(ValidationScore { labels, rows, scores, method }))
}

/// Takes one number from each list in turn.
fn interleaved(lists: &[Vec<f64>]) -> Vec<f64> {
    (0..lists[0].len()).flat_map(|index| lists.iter().map(move |list| list[index])).collect()
}

impl PerTargetPredictor {
    fn new(models: Vec<Box<dyn Predictor>>) -> Self {
        Self {
            base_scores: models.iter().flat_map(|model| model.base_scores()).copied().collect(),
            models,
        }
    }

    /// Trains the `learner` on each target in turn.
    pub fn fit(
        learner: &dyn Learner,
        input: FitInput<'_>,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<FitResult> {
        if input.init_model.is_some_and(|stored| !Self::is_stored_in(stored)) {
            return Err(Error::data(
                "the initial model learned its targets together, and these rows lack some. Give complete rows, or leave init_model out",
            ));
        }
        let fit = |(output, name): (usize, &String)| {
            fit_one(learner, input, output, device, context)
                .map_err(|error| error.within(format!("the target {}", quoted(name))))
        };
        let fits: Vec<FitResult> =
            input.target.names.iter().enumerate().map(fit).collect::<Result<_>>()?;
        let validation = join_validation_scores(input, &fits)?;
        let mut notes = Vec::new();
        for note in fits.iter().flat_map(|fitted| &fitted.notes) {
            if !notes.contains(note) {
                notes.push(note.clone());
            }
        }
        let parameters = fits[0].parameters.clone();
        let predictor = Self::new(fits.into_iter().map(|fitted| fitted.predictor).collect());
        Ok(FitResult {
            predictor: Box::new(predictor),
            validation,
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
        load: impl Fn(&Stored, &Target) -> Result<Box<dyn Predictor>>,
        stored: &Stored,
        target: &Target,
    ) -> Result<Box<dyn Predictor>> {
        if target.names.len() < 2 {
            return Err(Error::model_file("it has a model for each target, but only one target"));
        }
        let model = |output| load(&stored.nested(&prefix(output)), &single_target(target, output));
        Ok(Box::new(Self::new((0..target.names.len()).map(model).collect::<Result<_>>()?)))
    }

    fn posteriors(&self) -> impl Iterator<Item = &dyn Posterior> {
        self.models.iter().filter_map(|model| model.posterior())
    }

    fn stored(&self, store: impl Fn(&dyn Predictor) -> Stored) -> Stored {
        let mut stored = Stored::default();
        for (output, model) in self.models.iter().enumerate() {
            stored.nest(&prefix(output), store(&**model));
        }
        stored
    }
}

impl Predictor for PerTargetPredictor {
    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        let scores = self.models.iter().map(|model| model.predict(features, rows, device, context));
        Ok(interleaved(&scores.collect::<Result<Vec<_>>>()?))
    }

    fn estimate_resources(&self, features: &Features<'_>) -> ResourceEstimate {
        let works =
            self.models.iter().flat_map(|model| model.estimate_resources(features).workloads);
        ResourceEstimate {
            workloads: works.collect(),
            ..self.models[0].estimate_resources(features)
        }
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

    fn export(&self, graph: &Graph, features: &[ValueId]) -> Option<ValueId> {
        let scores = self.models.iter().map(|model| model.export(graph, features));
        Some(graph.concat(&scores.collect::<Option<Vec<_>>>()?))
    }

    fn posterior(&self) -> Option<&dyn Posterior> {
        (self.posteriors().count() == self.models.len()).then_some(self)
    }
}

impl Posterior for PerTargetPredictor {
    fn latent(
        &self,
        features: &Features<'_>,
        spread: Spread,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<LatentPrediction> {
        let mut means = Vec::new();
        let mut spreads = Vec::new();
        for (posterior, output) in self.posteriors().zip(0..) {
            let target_spread = match spread {
                Spread::Draws { count, seed } => {
                    Spread::draws(count, Stream::new(seed, Purpose::Samples).bits(output))
                }
                other => other,
            };
            let latent = posterior.latent(features, target_spread, device, context)?;
            means.push(latent.means);
            spreads.push(latent.spread);
        }
        // The draws of one row and output are contiguous, so they are interleaved in blocks.
        let block = if let Spread::Draws { count, .. } = spread { count.max(1) } else { 1 };
        let starts = (0..spreads[0].len()).step_by(block);
        let blocks =
            starts.flat_map(|start| spreads.iter().map(move |list| &list[start..][..block]));
        Ok(LatentPrediction {
            means: interleaved(&means),
            spread: blocks.flatten().copied().collect(),
        })
    }

    fn noise_variances(&self) -> Vec<f64> {
        self.posteriors().flat_map(Posterior::noise_variances).collect()
    }

    /// The first target's values, with the log marginal likelihood summed over all targets. Each
    /// target's own values are under the key `targets`.
    fn fitted_parameters(&self) -> Settings {
        const LIKELIHOOD: &str = "log_marginal_likelihood";
        let per_target: Vec<Settings> =
            self.posteriors().map(Posterior::fitted_parameters).collect();
        let likelihood: f64 =
            per_target.iter().filter_map(|facts| facts.get(LIKELIHOOD)?.as_f64()).sum();
        let mut facts = per_target[0].clone();
        facts.insert(LIKELIHOOD.to_owned(), json!(likelihood));
        facts.insert("targets".to_owned(), json!(per_target));
        facts
    }
}

impl Explainer for PerTargetPredictor {
    fn feature_importances(&self) -> Vec<f64> {
        let importances: Vec<_> =
            self.models.iter().map(|model| model.feature_importances()).collect();
        let mean = |per_target: &[f64]| per_target.iter().sum::<f64>() / importances.len() as f64;
        interleaved(&importances).chunks(importances.len()).map(mean).collect()
    }

    fn terms(&self, schema: &Schema, target: &Target) -> Vec<Settings> {
        let mut terms = Vec::new();
        for (output, model) in self.models.iter().enumerate() {
            for mut term in model.terms(schema, &single_target(target, output)) {
                term.insert("output".to_owned(), target.names[output].clone().into());
                terms.push(term);
            }
        }
        terms
    }

    fn base_scores(&self) -> &[f64] {
        &self.base_scores
    }

    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        let mut base = Vec::new();
        let mut values = Vec::new();
        for model in &self.models {
            let contributions = model.contributions(features, context)?;
            base.extend(contributions.base);
            values.push(contributions.values);
        }
        Ok(Contributions { base, values: interleaved(&values) })
    }

    fn is_exact(&self) -> bool {
        self.models.iter().all(|model| model.is_exact())
    }

    fn transparent(&self) -> Option<&dyn TransparentExplainer> {
        self.models[0].transparent().map(|_| self as _)
    }
}

impl TransparentExplainer for PerTargetPredictor {
    fn term_kind(&self) -> TermKind {
        self.models[0].transparent().expect("the inner models are transparent").term_kind()
    }
}
