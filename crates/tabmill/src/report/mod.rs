//! The model report: one HTML page that has no script and loads nothing.

mod chart;
mod decisions;
mod html;
mod partial_dependence;
mod summary;
mod terms;
mod timeline;
mod validation;

use tabmill_base::text::{count, number};
use tabmill_base::{Error, ErrorKind, Observer, Result, catch_panic};

use self::html::{bars, cards, escape, figure, list, paragraph, section, table};
use crate::evaluate::DEFAULT_RESAMPLES;
use crate::{Entry, Input, Model, PredictOptions};

const MAX_IMPORTANCE_BARS: usize = 12;

impl Model {
    /// Renders an HTML report: the score and how it was obtained, the leaderboard, curves,
    /// importance, partial dependence, notes and the device plan. If a `table` is given, partial
    /// dependence is averaged over its rows, and it is scored if it has the target.
    ///
    /// # Errors
    /// If the table could not be predicted, or `observer` interrupts.
    pub fn report(
        &self,
        table: Option<Input<'_>>,
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<String> {
        self.report_beside(None, table, options, observer)
    }

    /// [`Self::report`], with any `other` model [compared](Self::compare) on the table.
    ///
    /// # Errors
    /// Also if the two cannot be compared.
    pub fn report_beside(
        &self,
        other: Option<&Self>,
        table: Option<Input<'_>>,
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<String> {
        if table.is_none()
            && (other.is_some() || options.by.is_some() || options.threshold.is_some())
        {
            return Err(Error::parameter(
                "by, threshold and compare need a table with the target. Give one",
            ));
        }
        catch_panic(|| {
            let effects = partial_dependence::section(self, table, options, observer)?;
            let lift = &self.manifest.validation.diagnostics.lift;
            let figures = timeline::figures(self)
                + &validation::figures(self)
                + &decisions::lift_figures(self, lift);
            let sections = [
                summary::sections(self),
                section("Leaderboard", &html::table("", self.leaderboard_rows())),
                section("On held-out rows", &(cards(&figures) + &decisions::lift_table(lift))),
                section(
                    "On the given table",
                    &table
                        .map(|input| self.scores_on(other, input, options, observer))
                        .transpose()?
                        .unwrap_or_default(),
                ),
                section("The whole model", &terms::section(self)),
                section("Reasons", &terms::reasons(self, table, options, observer)?),
                section("Importance", &self.importance_bars()),
                section("Effects", &effects),
                section("Device plan", &self.plan_table()),
            ];
            Ok(format!(
                "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
                 <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
                 <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\
                 <title>{title}</title><style>{}</style></head>\n<body><main><h1>{title}</h1>\n{}\n\
                 <footer>Trained by {}. Fingerprint {}.</footer></main></body></html>\n",
                include_str!("style.css"),
                sections.join("\n"),
                escape(self.imported_from().unwrap_or(&self.manifest.written_by)),
                escape(self.fingerprint()),
                title = escape(&format!("A model of {}", self.targets().join(", "))),
            ))
        })
    }

    /// A short HTML fragment, for display in a notebook.
    #[doc(hidden)]
    pub fn summary_html(&self) -> String {
        let parts = [
            paragraph(&self.description()),
            table("", self.leaderboard_rows()),
            paragraph(&self.validation_summary()),
            self.note_list(),
        ];
        format!("<div>{}</div>", parts.concat())
    }

    /// One line that gives the task, the target and the size of the training table.
    #[doc(hidden)]
    pub fn description(&self) -> String {
        let classes = match self.classes().len() {
            0 => String::new(),
            classes => format!(" ({})", count(classes, "class")),
        };
        let rows = count(self.rows() as usize, "row");
        let features = count(self.schema().features().count(), "column");
        let origin = match self.imported_from() {
            Some(library) => format!("with {features}, imported from {library}"),
            None => format!("from {rows} and {features}"),
        };
        format!("{} model of {}{classes}, {origin}", self.task(), self.targets().join(", "))
    }

    /// Says how the model was scored, and its decision rule unless that is the most probable class.
    #[doc(hidden)]
    pub fn validation_summary(&self) -> String {
        let target = &self.manifest.target;
        let scored_on = self.leaderboard().first().and_then(|entry| entry.scored_on.as_ref());
        let decision = match target.decision.threshold {
            Some(threshold) => format!(
                " It predicts {} from a probability of {}.",
                target.class_names[target.positive_class()],
                number(Some(threshold))
            ),
            None if target.decision.costs.is_empty() => String::new(),
            None => " It predicts the class with the lowest expected cost.".to_owned(),
        };
        let kind = self.leaderboard().first().and_then(|entry| entry.rows);
        let method = match (scored_on, kind) {
            (None, _) if self.imported_from().is_some() => {
                "An imported model has no score until it is evaluated on a table.".to_owned()
            }
            (None, _) => "No rows were held out, so there is no score.".to_owned(),
            (Some(rows), None) => format!("Scored on {rows}."),
            (Some(rows), Some(kind)) => {
                format!("The first score is for {}. Scored on {rows}.", kind.describe())
            }
        };
        let others = self.other_headlines().map(|(name, score)| format!(" The {name} is {score}."));
        method + &others.collect::<String>() + &decision
    }

    /// The name and the value of the main score on each kind of row but the first.
    fn other_headlines(&self) -> impl Iterator<Item = (String, String)> {
        let mut kinds = Vec::new();
        let firsts = self.leaderboard().iter().filter_map(move |entry| {
            let kind = entry.rows.filter(|kind| !kinds.contains(kind))?;
            kinds.push(kind);
            Some((format!("{} on {}", entry.metric, kind.describe()), number(entry.score)))
        });
        firsts.skip(1)
    }

    /// The leaderboard as a header and rows of text. An imported model has neither.
    #[doc(hidden)]
    pub fn leaderboard_rows(&self) -> Vec<Vec<String>> {
        let entries = self.leaderboard();
        let is_search = self.leaderboard().len() > 1;
        let metrics =
            entries.iter().take(1).flat_map(|entry| entry.scores.iter().map(|(name, _)| name));
        let header = ["model"]
            .into_iter()
            .chain(entries.first().and_then(|entry| entry.rows).map(|_| "scored on"))
            .chain(metrics)
            .chain(is_search.then_some("weight"))
            .chain(["rounds", "fit time"]);
        let row = |entry: &Entry| {
            let rounds = ["n_estimators", "epochs"]
                .into_iter()
                .find_map(|name| entry.params.get(name)?.as_f64());
            let scores = entry.scores.iter().map(|(_, score)| number(score));
            let weight = is_search.then(|| format!("{:.0}%", 100.0 * entry.weight));
            [entry.name.clone()]
                .into_iter()
                .chain(entry.rows.map(|rows| rows.describe().to_owned()))
                .chain(scores)
                .chain(weight)
                .chain([number(rounds), format!("{:.2} s", entry.fit_time)])
                .collect()
        };
        let header = (!entries.is_empty()).then(|| header.map(String::from).collect());
        header.into_iter().chain(entries.iter().map(row)).collect()
    }

    fn note_list(&self) -> String {
        list("notes", self.notes().iter().map(|note| &*note.message))
    }

    fn scores_on(
        &self,
        other: Option<&Self>,
        input: Input<'_>,
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<String> {
        let is_required = other.is_some() || options.by.is_some();
        if matches!(input, Input::StandardInput) {
            return Ok(paragraph("It was not scored, since standard input can be read only once."));
        }
        let resamples = options.resamples.or(Some(DEFAULT_RESAMPLES));
        let options = &PredictOptions { resamples, ..options.clone() };
        let evaluation = match other {
            Some(other) => self.compare(other, input, &[], options, observer),
            None => self.evaluate_with(input, &[], options, observer),
        };
        match evaluation {
            Ok(evaluation) => Ok(decisions::evaluation(self, &evaluation)),
            Err(error) if error.kind() == ErrorKind::Data && !is_required => Ok(paragraph(
                "It was not scored, since it lacks the target, or has values there that the model does not know.",
            )),
            Err(error) => Err(error),
        }
    }

    fn importance_bars(&self) -> String {
        let mut importances = self.importance();
        importances.retain(|&(_, importance)| importance > 0.0);
        let shown = &importances[..importances.len().min(MAX_IMPORTANCE_BARS)];
        let subtitle =
            format!("{} of the {} that it uses", shown.len(), count(importances.len(), "column"));
        if shown.is_empty() {
            String::new()
        } else {
            figure("Feature importance", &subtitle, &bars(shown))
        }
    }

    fn plan_table(&self) -> String {
        let header =
            ["family", "device", "threads", "instructions", "why"].map(String::from).to_vec();
        let rows = self.plan().iter().map(|placement| {
            let device = placement
                .hardware
                .iter()
                .fold(placement.device.clone(), |name, hardware| format!("{name}, {hardware}"));
            vec![
                placement.name.clone(),
                device,
                placement.threads.to_string(),
                placement.simd.clone(),
                placement.reason.clone(),
            ]
        });
        table("words", (!self.plan().is_empty()).then_some(header).into_iter().chain(rows))
    }
}
