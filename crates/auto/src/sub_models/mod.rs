//! Training the sub-models of a table whose rows depend on each other: one for [`later`] rows, one for
//! new [`entities`], and the [`forecaster`] of some series. Each is a small search on its own splits.

mod entities;
mod forecaster;
mod later;

use tabmill_base::clock::Stopwatch;
use tabmill_base::{Context, ErrorKind, Note, Progress, Result};
use tabmill_device::DeviceHandle;
use tabmill_learn::{FitInput, LabelledData, Labels, Predictor};
use tabmill_table::{Computed, Rows, Schema};

use crate::checks::timeline::Timeline;
use crate::dependence::{Dependence, is_fixed_panel};
use crate::forecast::{Backtest, History};
use crate::routed::{Part, PartSettings, RoutedEnsemble, Router, RowKind, Uncertainty};
use crate::search::{
    Candidate, SearchConfig, SearchMode, SearchResult, SubModelConfig, TimeLimit, search,
};
use crate::splits::Splits;

/// With fewer series, nothing shows how much one differs from another.
const MIN_SERIES_FOR_NEW_ONES: usize = 4;
const MAX_ROWS_FOR_MISSING_TIME: usize = 2000;

/// A trained sub-model.
pub struct SubModel {
    /// Its model and scores. Its validation rows are among the training rows, and in their units.
    pub result: SearchResult,
    /// Its predictions over time, if its rows are later ones.
    pub timeline: Option<Timeline>,
    settings: PartSettings,
}

impl SubModel {
    /// The rows that it is for.
    pub fn rows(&self) -> RowKind {
        self.settings.rows
    }
}

/// The sub-models of one fit.
#[derive(Default)]
pub struct SubModels {
    /// Those that could be trained.
    pub models: Vec<SubModel>,
    /// Why any other could not.
    pub notes: Vec<Note>,
    /// Whether new entities are unlikely, although they have a model.
    pub has_fixed_entities: bool,
    router: Router,
    history: Option<History>,
}

/// What the sub-models of a fit are trained with.
#[derive(Clone, Copy)]
pub struct SubModelJob<'a> {
    /// That of the main search, with the time limit of the whole fit.
    pub config: SearchConfig<'a>,
    /// The training rows.
    pub input: FitInput<'a>,
    /// A small booster.
    pub probe: &'a Candidate,
    /// The number of forward periods, if the user gave one.
    pub periods: Option<usize>,
    /// The caller's context.
    pub context: &'a Context<'a>,
}

impl SubModelJob<'_> {
    /// The job of the next of so many remaining `searches`, which share the time that is left.
    fn next_of(mut self, searches: usize, rows: RowKind) -> Self {
        self.config.time_limit = self.config.time_limit.map(|limit| TimeLimit {
            seconds: (limit.seconds_until(0.97) / searches as f64).max(0.02 * limit.seconds),
            stopwatch: Stopwatch::start(),
            seconds_before: 0.0,
        });
        self.context.report(Progress::Planned(&format!("a model for {}", rows.describe())));
        self
    }

    fn search(
        self,
        input: FitInput<'_>,
        labels: &Labels,
        splits: &Splits,
        sub_model: &SubModelConfig<'_>,
    ) -> Result<SearchResult> {
        let config = SearchConfig {
            mode: SearchMode::Portfolio,
            executor: None,
            sub_model: Some(sub_model),
            ..self.config
        };
        let input =
            FitInput { train: LabelledData { labels, ..input.train }, checkpoint: None, ..input };
        search(config, input, splits, self.context)
    }

    /// Trains the sub-models that a `dependence` calls for.
    pub fn train(self, dependence: Dependence) -> Result<SubModels> {
        let panel = dependence.entity.zip(dependence.axis());
        let has_fixed_entities =
            panel.is_some_and(|(entity, axis)| is_fixed_panel(self.input, entity, axis));
        let mut trained = SubModels { has_fixed_entities, ..SubModels::default() };
        if let Some(time) = dependence.time {
            let job = self.next_of(1 + dependence.entity.iter().len(), RowKind::Later);
            if let Some(end) = trained.add(
                later::train(job, time, dependence.entity),
                RowKind::Later,
                self.context,
            )? {
                trained.router.time = end;
            }
        }
        if let Some(entity) = dependence.entity.filter(|_| !trained.was_interrupted()) {
            let job = self.next_of(1, RowKind::NewEntities);
            trained.router.entity =
                trained.add(entities::train(job, entity), RowKind::NewEntities, self.context)?;
        }
        Ok(trained)
    }

    /// Trains the sub-models of some series. The model is of no use without its forecaster, so any failure is an error.
    pub fn train_forecaster(self, backtest: &Backtest) -> Result<SubModels> {
        let history = &backtest.history;
        let mut trained = SubModels { history: Some(history.truncated()), ..SubModels::default() };
        let kinds = [RowKind::Later, RowKind::LaterFromHistory];
        let kinds = &kinds[..if history.layout.known_ahead.is_empty() { 1 } else { 2 }];
        for (done, &rows) in kinds.iter().enumerate() {
            trained.models.push(forecaster::train(
                self.next_of(kinds.len() + 1 - done, rows),
                backtest,
                rows,
            )?);
        }
        if history.count() >= MIN_SERIES_FOR_NEW_ONES && !trained.was_interrupted() {
            let model = entities::train_for_series(self.next_of(1, RowKind::NewEntities), backtest);
            trained.add(model.map(|model| (model, ())), RowKind::NewEntities, self.context)?;
        }
        Ok(trained)
    }
}

impl SubModels {
    fn was_interrupted(&self) -> bool {
        let notes = self.models.iter().flat_map(|model| &model.result.notes);
        notes.chain(&self.notes).any(|note| note.code == "interrupted")
    }

    /// Keeps a sub-model and returns what came with it. One that failed leaves a note.
    fn add<T>(
        &mut self,
        outcome: Result<(SubModel, T)>,
        rows: RowKind,
        context: &Context<'_>,
    ) -> Result<Option<T>> {
        let (code, cause) = match outcome {
            Ok((model, routing)) => {
                self.models.push(model);
                return Ok(Some(routing));
            }
            Err(error) if error.kind() == ErrorKind::Data => ("doubtful_score", error.to_string()),
            Err(error)
                if error.kind() == ErrorKind::Interrupted && context.accepts_best_so_far() =>
            {
                ("interrupted", "the search was interrupted".to_owned())
            }
            Err(error) => return Err(error),
        };
        let message = format!(
            "there is no model for {}, so the scores and intervals are optimistic for them: \
             {cause}",
            rows.describe()
        );
        self.notes.push(Note::new(code, message));
        Ok(None)
    }

    /// Measures the errors of the `main` predictor when the time is hidden. They may be measured on
    /// training rows, as an interval adds them to the held-out errors.
    pub fn calibrate_missing_time(
        &mut self,
        main: &dyn Predictor,
        FitInput { train, target, .. }: FitInput<'_>,
        context: &Context<'_>,
    ) -> Result<()> {
        let Some(period) = self.router.time.filter(|_| !self.was_interrupted()) else {
            return Ok(());
        };
        let positions =
            Rows::Span(0..train.labels.rows()).stratified_sample(MAX_ROWS_FOR_MISSING_TIME);
        let rows =
            Vec::from_iter(positions.iter().map(|&position| train.features.rows().at(position)));
        let missing = Computed {
            rows: train.features.rows().span().end,
            compute: |_: &Rows<'_>, out: &mut [f64]| out.fill(f64::NAN),
        };
        let features = train.features.replacing(period.axis.feature, &missing);
        let mut scores =
            main.predict(&features, &Rows::List(&rows), &DeviceHandle::default(), context)?;
        let labels = train.labels.select(&positions);
        labels.baseline.add_to(&mut scores);
        self.router.missing_time =
            Uncertainty::new(target, &labels, &target.inverse_link(&scores, context)?);
        Ok(())
    }

    /// One predictor of these and the `main` one, which is of this `family`.
    pub fn into_predictor(
        self,
        family: &'static str,
        main: Box<dyn Predictor>,
        schema: &Schema,
    ) -> RoutedEnsemble {
        let settings = PartSettings {
            rows: RowKind::LikeTraining,
            uncertainty: None,
            is_non_negative: false,
            correction_weight: None,
        };
        let mut parts = vec![Part { settings, family, predictor: main.into() }];
        for SubModel { result, settings, .. } in self.models {
            // Without a column of times no row is known to be later, so all get the cautious intervals.
            if settings.rows == RowKind::Later
                && self.router.time.is_none()
                && self.history.is_none()
            {
                parts[0].settings.uncertainty = settings.uncertainty;
                continue;
            }
            parts.push(Part {
                settings,
                family: result.family,
                predictor: result.predictor.into(),
            });
        }
        RoutedEnsemble::new(parts, self.router, self.history, schema)
    }
}
